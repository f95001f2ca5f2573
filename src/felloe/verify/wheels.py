"""Verifying a set of wheels that is meant to be installed together."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, product
from typing import TYPE_CHECKING

from felloe.binary import System
from felloe.environment import InstalledPackage, find_python, inspect_interpreter
from felloe.environment.neighbours import PartlyReadWheels, fits_beside
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, Place, codes
from felloe.globs import Patterns
from felloe.gpu_code import GpuSurvey
from felloe.platforms import InstalledGraph, Site, host_platform, platform_for_set
from felloe.sdk import Catalog, Profile, all_profiles
from felloe.sdk.targets import GpuRules
from felloe.verify.archive import check_archive, check_contents
from felloe.verify.audience import Publisher
from felloe.verify.checks import check_linking, check_wheels
from felloe.verify.context import (
    JudgedWheels,
    check_passed_over,
    choose_context,
    context_paths,
    is_environment,
    read_all_needed,
    read_further,
    read_nearest,
    refuse_misfits,
    refuse_unused,
    required_among,
)
from felloe.verify.options import VerifyOptions
from felloe.verify.report import Reporter, Verification
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan, Progress, Wheel
from felloe.wheel.scan import scan

if TYPE_CHECKING:
    from felloe.cleanroom import RunReport

# A context library that has not been read yet may be the answer to these.
_MAY_NEED_MORE_CONTEXT = (codes.SYMBOL_MISSING, codes.NOT_CHECKED, codes.LIBRARY_OFF_PATH)
# Past this depth the rest of a chain of libraries is read at once, since each round links the whole set.
_USUAL_ROUNDS = 8


def verify_wheels(
    wheels: Iterable[str | os.PathLike[str]],
    options: VerifyOptions | None = None,
    *,
    progress: Progress | None = None,
) -> Verification:
    """Check that wheels which are installed together will work on another machine.

    A defect is a finding of the result. Raises Error only if the checks cannot be made.
    """
    options = options or VerifyOptions()
    report = Reporter(options)
    profiles = options.profiles()
    survey = GpuSurvey(GpuRules(all_profiles(profiles)), jobs=options.jobs)
    gpus = survey.rules.parse_flags(options.gpu, _this_machines_gpus)
    environments = list(filter(is_environment, options.with_))
    offered = context_paths(value for value in options.with_ if value not in environments)
    installed = _installed_in(environments)
    runs_code = bool(options.imports or options.run)
    trial = None
    if isinstance(wheels, str | os.PathLike):
        wheels = [wheels]
    with ExitStack() as stack:
        opened = [stack.enter_context(Wheel(path)) for path in wheels]
        if not opened:
            raise SettingsError("there is no wheel to verify", "name at least one")
        refuse_misfits(offered, [wheel.name for wheel in opened])
        plans = [scan(wheel, jobs=options.jobs, progress=progress) for wheel in opened]
        wheel_counts: Counter[str] = Counter(plan.name.project for plan in plans)
        for wheel, plan in zip(opened, plans, strict=True):
            found = _check_alone(wheel, plan)
            if len(plans) > 1:
                found = _attributed(found, plan, wheel_counts)
            report.add(report.sift(found))

        sets = _installable_sets(plans)
        if runs_code and len(sets) > 1:
            raise Error("these wheels cannot be installed together", "run the code on one set at a time")
        refuse_unused(offered, [[plan.name for plan in members] for members in sets])
        offered_paths = list(dict.fromkeys(chain.from_iterable(offered.values())))
        for members in sets:
            siblings = _shared_wheels(members, plans)
            chosen = choose_context(offered_paths, [plan.name for plan in (*members, *siblings)])
            context = PartlyReadWheels(chosen, stack, options.jobs, progress)
            if installed:
                siblings += _from_environment(installed, [*members, *siblings], context)
            wheel_set, found = _link(members, siblings, context, options, profiles)
            found += check_wheels(wheel_set, survey, gpus)
            found += check_passed_over(offered_paths, wheel_set.graph)
            found, _ = report.sift_set(found, wheel_set)
            if len(sets) > 1:
                found = _attributed(found, members[0], wheel_counts)
            report.add(found)
            if runs_code:
                trial = _run_code([*plans, *context.plans], installed, wheel_set.graph, options, report)
    return replace(report.finish(), trial=trial)


def _installed_in(environments: list[str]) -> list[InstalledPackage]:
    """Return the packages of some environments. Of two with one name, the first counts."""
    packages: dict[str, InstalledPackage] = {}
    for environment in environments:
        packages = inspect_interpreter(find_python(environment, "--with")).packages | packages
    # An editable install does not show where its wheel would put its files.
    return [package for package in packages.values() if not package.is_editable]


def _from_environment(
    installed: list[InstalledPackage], plans: list[Plan], context: PartlyReadWheels
) -> list[Plan]:
    """Return what a set requires of an environment. A wheel of `--with` outranks an installed package."""
    in_wheels = {plan.name.project for plan in context.plans}
    required = [plan for plan in required_among(installed, plans) if plan.name.project not in in_wheels]
    for plan in required:
        if not all(fits_beside(plan.name, other.name) for other in plans):
            raise SettingsError(
                f"--with has {plan.name} installed, which cannot be beside {plans[0].name}",
                "give an environment for the wheel's own Python and machine",
            )
    return required


def _this_machines_gpus() -> list[str]:
    from felloe.hardware import detect

    return [gpu.target for gpu in detect().gpus if gpu.target]


def _check_alone(wheel: Wheel, plan: Plan) -> list[Finding]:
    findings = [*plan.findings, *check_archive(wheel)]
    if not _is_damaged(plan):
        findings += check_contents(plan)
    return findings


def _link(
    members: list[Plan],
    siblings: list[Plan],
    context: PartlyReadWheels,
    options: VerifyOptions,
    profiles: list[Profile],
) -> tuple[WheelSet, list[Finding]]:
    """Resolve the set, reading no more of the context than it takes to answer its libraries and symbols."""
    platform = platform_for_set(members)
    # Code that is for any system runs on this one.
    if platform.target.system is System.ANY and (options.imports or options.run):
        platform = host_platform()
    system = platform.target.system
    catalog = Catalog(system, profiles)
    excluded = Patterns("--exclude", options.exclude, system.ignores_case)
    if context.wheels:
        read_nearest(context, members, platform, catalog)
    rounds = 0
    while True:
        site = Site(members, [*siblings, *context.plans])
        wheel_set = WheelSet(InstalledGraph(site, platform, catalog, excluded), Publisher())
        findings = check_linking(wheel_set)
        is_settled = all(finding.code not in _MAY_NEED_MORE_CONTEXT for finding in findings)
        if is_settled or not read_further(context, platform, catalog):
            return wheel_set, findings
        rounds += 1
        if rounds >= _USUAL_ROUNDS:
            read_all_needed(context, platform)


def _run_code(
    plans: list[Plan],
    installed: list[InstalledPackage],
    graph: InstalledGraph,
    options: VerifyOptions,
    report: Reporter,
) -> "RunReport":
    from felloe.cleanroom import CodeToRun, run_in_clean_room

    code = CodeToRun(imports=options.imports, statements=options.run, timeout=options.timeout)
    projects = {plan.name.project for plan in plans}
    borrowed = [package for package in installed if package.project not in projects]
    python = options.python or next(filter(is_environment, options.with_), None)
    run = run_in_clean_room(
        plans, graph, code, python=python, use_sandbox=not options.no_sandbox, borrowed=borrowed
    )
    report.add(report.sift(run.findings))
    report.mark_asked(graph, run.asked_names)
    return run.report


def _is_damaged(plan: Plan) -> bool:
    return any(finding.code == codes.MEMBER_DAMAGED for finding in plan.findings)


def _installable_sets(plans: list[Plan]) -> list[list[Plan]]:
    """Return the plans as one set, or each alone if they are builds for several Pythons or machines.

    With a damaged wheel among them, there is no set to check.
    """
    if any(map(_is_damaged, plans)):
        return []
    targets = {plan.target for plan in plans if plan.name.system is not System.ANY}
    has_repeats = len({plan.name.project for plan in plans}) < len(plans)
    overlap = all(one.overlaps(other) for one, other in product(targets, repeat=2))
    if has_repeats or not overlap:
        return [[plan] for plan in plans]
    return [plans]


def _shared_wheels(members: list[Plan], plans: list[Plan]) -> list[Plan]:
    """Return the other given wheels that go with `members`, for each project that has exactly one."""
    judged = JudgedWheels(plan.name for plan in members)
    by_project: dict[str, list[Plan]] = {}
    for plan in plans:
        if judged.go_with(plan.name):
            by_project.setdefault(plan.name.project, []).append(plan)
    return [builds[0] for builds in by_project.values() if len(builds) == 1]


def _attributed(findings: Iterable[Finding], plan: Plan, wheel_counts: Counter[str]) -> list[Finding]:
    """Put the project in front of each path, or the whole file name if that project has several wheels."""
    project = plan.name.project
    owner = project if wheel_counts[project] == 1 else str(plan.name)
    attributed = []
    for finding in findings:
        if finding.project not in ("", project):
            places = [Place(str(place), owner) for place in finding.places]
        elif finding.path:
            places = [Place(place.path, owner) for place in finding.places]
        else:
            places = [Place(owner)]
        attributed.append(finding.about(places))
    return attributed

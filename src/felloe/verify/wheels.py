"""Verifying a set of wheels that is meant to be installed together."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from felloe.binary import System
from felloe.environment.neighbours import PartlyReadWheels
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, Place, codes
from felloe.globs import Patterns
from felloe.platforms import InstalledGraph, Site, host_platform, platform_for_set
from felloe.sdk import Catalog, Profile
from felloe.sdk.targets import GpuRules
from felloe.verify.archive import check_archive, check_contents
from felloe.verify.commands import check_commands
from felloe.verify.companions import check_opened
from felloe.verify.context import (
    choose_context,
    context_paths,
    goes_with,
    read_further,
    read_nearest,
    refuse_misfits,
)
from felloe.verify.gate import Report, check_contents_of_set, check_linking
from felloe.verify.options import VerifyOptions
from felloe.verify.platform_tags import check_platform_tag
from felloe.verify.result import Verification
from felloe.verify.siblings import check_siblings
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan, Progress, Wheel
from felloe.wheel.scan import scan

if TYPE_CHECKING:
    from felloe.cleanroom import RunReport

# A context library that has not been read yet may be the answer to these.
_MAY_NEED_MORE_CONTEXT = (codes.SYMBOL_MISSING, codes.NOT_CHECKED, codes.LIBRARY_OFF_PATH)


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
    report, profiles = Report(options), options.profiles()
    gpus = GpuRules(Catalog(System.ANY, profiles).profiles).parse_flags(options.gpu, _this_machines_gpus)
    offered = context_paths(options.with_)
    trial = None
    with ExitStack() as stack:
        paths = [wheels] if isinstance(wheels, str | os.PathLike) else wheels
        opened = [stack.enter_context(Wheel(path)) for path in paths]
        if not opened:
            raise SettingsError("there is no wheel to verify", "name at least one")
        refuse_misfits(offered, [wheel.name for wheel in opened])
        plans = [scan(wheel, jobs=options.jobs, progress=progress) for wheel in opened]
        for wheel, plan in zip(opened, plans, strict=True):
            found = _check_alone(wheel, plan)
            report.add(report.sift(_attributed(found, plan, plans) if len(plans) > 1 else found))

        sets = [] if any(map(_is_damaged, plans)) else _installable_sets(plans)
        runs_code = bool(options.imports or options.run)
        if runs_code and len(sets) > 1:
            raise Error("these wheels cannot be installed together", "run the code on one set at a time")
        for members in sets:
            siblings = _shared_wheels(members, plans)
            chosen = choose_context(offered, [plan.name for plan in (*members, *siblings)])
            context = PartlyReadWheels(chosen, stack, options.jobs, progress)
            wheel_set, found = _link(members, siblings, context, options, profiles)
            found += _check_tags(wheel_set)
            found += check_contents_of_set(wheel_set, gpus, options.jobs)
            found += [*check_siblings(wheel_set), *check_commands(wheel_set), *check_opened(wheel_set)]
            found = report.sift(found, wheel_set)
            report.add(_attributed(found, members[0], plans) if len(sets) > 1 else found)
            if runs_code:
                trial = _run_code([*opened, *context.wheels], wheel_set.graph, options, report)
    findings, passed = report.finish()
    return Verification(findings=findings, passed=passed, trial=trial)


def _this_machines_gpus() -> list[str]:
    from felloe.hardware import detect

    return [gpu.target for gpu in detect().gpus if gpu.target]


def _check_alone(wheel: Wheel, plan: Plan) -> list[Finding]:
    findings = [*plan.findings, *check_archive(wheel)]
    if not _is_damaged(plan):
        findings += check_contents(plan)
    return findings


def _check_tags(wheel_set: WheelSet) -> Iterator[Finding]:
    for plan in wheel_set.site.wheels:
        for finding in check_platform_tag(plan):
            yield finding.about([wheel_set.site.place(plan, place.path) for place in finding.places])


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
    while True:
        site = Site(members, [*siblings, *context.plans])
        wheel_set = WheelSet(InstalledGraph(site, platform, catalog, excluded))
        findings = check_linking(wheel_set)
        is_settled = all(finding.code not in _MAY_NEED_MORE_CONTEXT for finding in findings)
        if is_settled or not read_further(context, platform, catalog):
            return wheel_set, findings


def _run_code(
    wheels: list[Wheel], graph: InstalledGraph, options: VerifyOptions, report: Report
) -> "RunReport":
    from felloe.cleanroom import Code, run_in_clean_room

    code = Code(imports=options.imports, statements=options.run, timeout=options.timeout)
    run = run_in_clean_room(wheels, graph, code, python=options.python, use_sandbox=not options.no_sandbox)
    report.add(report.sift(run.findings))
    report.mark_asked(graph, run.asked_names)
    return run.report


def _is_damaged(plan: Plan) -> bool:
    return any(finding.code == codes.MEMBER_DAMAGED for finding in plan.findings)


def _installable_sets(plans: list[Plan]) -> list[list[Plan]]:
    """Return the plans as one set, or each alone if they are builds for several Pythons or machines."""
    targets = {plan.target for plan in plans if plan.name.system is not System.ANY}
    has_repeats = len({plan.name.project for plan in plans}) < len(plans)
    overlap = all(one.overlaps(other) for one in targets for other in targets)
    if has_repeats or not overlap:
        return [[plan] for plan in plans]
    return [plans]


def _shared_wheels(members: list[Plan], plans: list[Plan]) -> list[Plan]:
    """Return the other given wheels that go with `members`, for each project that has exactly one."""
    names = [plan.name for plan in members]
    by_project: dict[str, list[Plan]] = {}
    for plan in plans:
        if goes_with(plan.name, names):
            by_project.setdefault(plan.name.project, []).append(plan)
    return [builds[0] for builds in by_project.values() if len(builds) == 1]


def _attributed(findings: Iterable[Finding], plan: Plan, plans: Sequence[Plan]) -> list[Finding]:
    """Put the project in front of each path, or the whole file name if that project has several wheels."""
    project = plan.name.project
    is_unique = sum(other.name.project == project for other in plans) == 1
    owner = project if is_unique else str(plan.name)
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

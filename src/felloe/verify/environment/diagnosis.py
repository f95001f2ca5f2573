"""Checking an installed environment, and tracing what is found to its causes."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from felloe.binary import Target
from felloe.environment.plans import installed_plan
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.gpu_code import GpuSurvey
from felloe.hardware import detect
from felloe.platforms import stale_builds
from felloe.sdk import Catalog
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.verify.builds import check_numpy_builds, describe_frameworks
from felloe.verify.checks import check_installed
from felloe.verify.environment.causes import Causes, Fault
from felloe.verify.environment.demands import report_demand
from felloe.verify.environment.fallback import find_fallbacks, report_fallback
from felloe.verify.environment.first_loaded import find_races, report_race
from felloe.verify.environment.installation import examine
from felloe.verify.environment.installed_set import InstalledSet
from felloe.verify.environment.library_remedies import Remedy
from felloe.verify.environment.opened import check_opened_by_python
from felloe.verify.environment.remedies import Remedies
from felloe.verify.environment.toolkits import find_mixed_toolkits, report_mixed_toolkit
from felloe.verify.options import VerifyOptions
from felloe.verify.report import EnvironmentSummary, Reporter, Verification, join_causes
from felloe.verify.requirements import Demand
from felloe.verify.usage import Usage

# These concern other machines, or how a wheel was made. They tell this machine's user nothing.
_FOR_PUBLISHERS = (
    codes.SEARCH_PATH_LEAK,
    codes.NEEDS_LIBPYTHON,
    codes.PAGE_SIZE,
    codes.SEGMENT_LAYOUT,
    codes.BUNDLED_STUB,
)


class Diagnosis(NamedTuple):
    """A verification, and the faults that its findings were folded from."""

    verification: Verification
    faults: Sequence[Fault]


def verify_environment(
    python: str | os.PathLike[str] | None = None, options: VerifyOptions | None = None
) -> Verification:
    """Check what is installed for a Python, or in an environment's or a site-packages folder.

    The default is `options.env`, or else the running Python. Libraries are looked for as an import in this
    process's environment would, with its LD_LIBRARY_PATH. Without `options.gpu`, the GPUs are this machine's.
    """
    return diagnose(python, options or VerifyOptions()).verification


def diagnose(python: str | os.PathLike[str] | None, options: VerifyOptions) -> Diagnosis:
    """Like `verify_environment`, and also return each cause with its consequences."""
    report = Reporter(options)
    installation = examine(os.fspath(python or options.env or sys.executable))
    target = Target.from_tag(installation.platform_tag)
    catalog = Catalog(target.system, options.profiles())
    survey = GpuSurvey(GpuRules(catalog.profiles), jobs=options.jobs)
    gpus = _gpus(survey.rules, options)
    summary = EnvironmentSummary(
        path=installation.path,
        python=str(installation.python),
        platform=installation.platform_tag,
        package_count=len(installation.packages),
        frameworks=(),
        gpus=tuple(map(str, gpus)),
        failed_packages=(),
        remedies=(),
    )
    runs_code = bool(options.imports or options.run)
    if not installation.packages:
        if runs_code:
            raise Error(
                f"nothing is installed in {installation.path}", "install the packages, then run the code"
            )
        return Diagnosis(replace(report.finish(), environment=summary), [])

    find_stale = partial(stale_builds, target=target, python=installation.python)
    plans = [installed_plan(package, find_stale, gpu_code=bool(gpus)) for package in installation.packages]
    installed = InstalledSet(installation, plans, catalog, options.exclude)
    found = [
        *check_installed(installed, survey, gpus),
        *check_opened_by_python(installed),
        *check_numpy_builds(installed),
    ]
    findings, usage = report.sift_set(found, installed)
    faults = [Fault(finding) for finding in join_causes(dict.fromkeys(findings))]
    for fault in _further_faults(installed, usage, has_gpu=bool(gpus)):
        faults += [replace(fault, finding=finding) for finding in report.sift([fault.finding])]
    trial = None
    if runs_code:
        from felloe.verify.environment.trial import Trial

        trial = Trial(installed, options)
        faults = [replace(fault, finding=each) for fault in faults for each in trial.settle([fault.finding])]
        faults += map(Fault, report.sift(trial.outcome([fault.finding for fault in faults])))

    causes = Causes(installed)
    has_driver = bool(gpus) and not options.gpu
    faults = [
        each
        for each in faults
        if _bears_on_user(each.finding, causes, installed, options, has_driver=has_driver)
    ]
    faults = causes.fold(faults)
    remedies = Remedies(installed, usage, causes)
    for fault in faults:
        hint = "; ".join(map(str, remedies.for_faults([fault])))
        fault.finding = replace(fault.finding, hint=hint)
        fault.consequences = [replace(each, hint=hint) for each in fault.consequences]
    report.add(report.sift(fault.folded() for fault in faults))

    errors = [fault for fault in faults if fault.folded().severity == "error"]
    # Requirements are met together, since a package may need one in a way that its code does not show.
    to_mend = errors or faults
    if any(isinstance(fault.origin, Demand) for fault in errors):
        to_mend = [fault for fault in faults if fault in errors or isinstance(fault.origin, Demand)]
    summary = replace(
        summary,
        frameworks=tuple(describe_frameworks(installed)),
        failed_packages=_failed_packages(installed, errors),
        remedies=tuple(_shell_lines(remedies.for_faults(to_mend))),
    )
    verification = replace(report.finish(), environment=summary, trial=trial.report if trial else None)
    return Diagnosis(verification, faults)


def _gpus(rules: GpuRules, options: VerifyOptions) -> list[GpuTarget]:
    def detected() -> list[str]:
        names = []
        for gpu in detect().gpus:
            name = gpu.runs_as or gpu.target
            if gpu.visible and name and rules.vendor(GpuTarget.parse(name)):
                names.append(name)
        return names

    return rules.parse_flags(options.gpu or ["native"], detected)


def _further_faults(installed: InstalledSet, usage: Usage, *, has_gpu: bool) -> Iterator[Fault]:
    """Yield the faults that concern a package or a process as a whole."""
    for demand in installed.demands:
        if not demand.is_met:
            yield Fault(report_demand(installed, demand), demand)
    for fallback in find_fallbacks(installed, usage, has_gpu=has_gpu):
        yield Fault(report_fallback(installed, fallback), fallback)
    for race in find_races(installed):
        yield Fault(report_race(installed, race), race)
    for toolkit in find_mixed_toolkits(installed):
        yield Fault(report_mixed_toolkit(toolkit), toolkit)


def _bears_on_user(
    finding: Finding, causes: Causes, installed: InstalledSet, options: VerifyOptions, *, has_driver: bool
) -> bool:
    """Return whether a finding says something about this machine, or about what was not checked."""
    if finding.severity == "note":
        return finding.code == codes.NOT_CHECKED
    if finding.severity == "error":
        return True
    # An environment need not hold any GPU code.
    if finding.code == codes.GPU_UNKNOWN and not finding.path:
        return bool(options.gpu)
    # An image is built on a machine with no GPU, and gets the driver where it runs.
    lacked = [edge.name for edge in causes.unfound(finding)]
    if lacked and all(map(installed.graph.catalog.is_driver, lacked)):
        return has_driver
    return finding.code not in _FOR_PUBLISHERS


def _failed_packages(installed: InstalledSet, errors: Sequence[Fault]) -> tuple[str, ...]:
    plans = []
    for fault in errors:
        plans += [installed.plan_of(finding) for finding in fault.findings if finding.severity == "error"]
    return tuple(sorted({str(plan.name.project) for plan in plans if plan}))


def _shell_lines(remedies: Sequence[Remedy]) -> Iterator[str]:
    for remedy in remedies:
        # A name from a package may hold a line break, and what follows it must stay a comment.
        yield "# " + " ".join(remedy.reason.splitlines())
        yield from remedy.commands

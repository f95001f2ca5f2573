"""Which checks run on a set of wheels and on an installed environment, and in what order."""

from collections.abc import Iterator, Sequence

from felloe.findings import Finding, codes
from felloe.gpu_code import GpuSurvey, check_gpu_coverage
from felloe.sdk.targets import GpuTarget
from felloe.verify.archive import check_platform_tag
from felloe.verify.binaries import (
    check_binaries,
    check_jumps,
    check_refusals,
    check_unread_files,
    check_unread_symbols,
)
from felloe.verify.builds import check_builds
from felloe.verify.clashes import check_file_clashes, check_library_clashes
from felloe.verify.commands import check_commands
from felloe.verify.companions import check_companions, check_opened
from felloe.verify.loading import check_libraries
from felloe.verify.modules import check_modules, check_stable_abi
from felloe.verify.requirements import check_requirements, check_siblings
from felloe.verify.symbols import check_symbols
from felloe.verify.torch_abi import check_torch_abi
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan


def check_linking(wheel_set: WheelSet) -> list[Finding]:
    """Report the libraries and symbols that will not be found."""
    findings = list(check_libraries(wheel_set))
    lacking_versions = {each.place for each in findings if each.code == codes.SYMBOL_VERSION_MISSING}
    findings += check_symbols(wheel_set, lacking_versions)
    findings += check_companions(wheel_set)
    return findings


def check_wheels(wheel_set: WheelSet, survey: GpuSurvey, gpus: Sequence[GpuTarget]) -> Iterator[Finding]:
    """Report all else that keeps wheels from working on another machine. It follows `check_linking`."""
    site = wheel_set.site
    for plan in site.wheels:
        for finding in check_platform_tag(plan):
            yield _in_set(finding, plan, wheel_set)
    yield from check_modules(wheel_set)
    yield from check_stable_abi(wheel_set)
    yield from check_torch_abi(wheel_set)
    yield from _check_libraries_held(wheel_set)
    if len(site.plans) > 1:
        yield from check_requirements(site)
        yield from check_builds(wheel_set)
    if gpus:
        yield from check_gpu_coverage(site, survey, gpus)
    yield from check_unread_files(wheel_set)
    yield from check_unread_symbols(wheel_set)
    yield from check_siblings(wheel_set)
    yield from check_commands(wheel_set)
    yield from check_opened(wheel_set)


def check_installed(wheel_set: WheelSet, survey: GpuSurvey, gpus: Sequence[GpuTarget]) -> Iterator[Finding]:
    """Report what keeps the files of installed packages from working here."""
    site = wheel_set.site
    for plan in site.plans:
        for finding in plan.findings:
            yield _in_set(finding, plan, wheel_set)
    yield from check_linking(wheel_set)
    yield from check_modules(wheel_set)
    yield from _check_libraries_held(wheel_set)
    yield from check_builds(wheel_set)
    if gpus:
        yield from check_gpu_coverage(site, survey, gpus)
    for finding in check_unread_files(wheel_set):
        # The notes are about files for other machines, which will never be loaded here.
        if finding.severity != "note":
            yield finding
    yield from check_unread_symbols(wheel_set)


def _check_libraries_held(wheel_set: WheelSet) -> Iterator[Finding]:
    yield from check_binaries(wheel_set)
    yield from check_refusals(wheel_set)
    yield from check_jumps(wheel_set)
    yield from check_library_clashes(wheel_set)
    yield from check_file_clashes(wheel_set)


def _in_set(finding: Finding, plan: Plan, wheel_set: WheelSet) -> Finding:
    """Return a finding about one wheel with its files as the whole set names them."""
    return finding.about([wheel_set.site.place(plan, place.path) for place in finding.places])

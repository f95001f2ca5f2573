"""Refusing a GPU that the slimmed wheels would not serve."""

from collections.abc import Sequence

from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.gpu_code import Caution, check_gpu_coverage, select
from felloe.platforms import Site
from felloe.sdk.targets import GpuTarget
from felloe.settings import IgnoreList
from felloe.slim.step import Slimmer
from felloe.wheel import Plan


def find_gaps(
    slimmers: Sequence[Slimmer], gpus: Sequence[str], waived: frozenset[Caution], ignored: IgnoreList
) -> list[Finding]:
    """Return the errors that `verify --gpu` would report for the wheels, once they are slimmed for `gpus`."""
    plans: list[Plan] = []
    for slimmer in slimmers:
        # Trimming keeps all that the GPUs can run, so only the removal of files changes the answer.
        removed = []
        for path, file in slimmer.files.items():
            if select(file, gpus, slimmer.rules, waived).is_removed:
                removed.append(path)
        plans.append(slimmer.plan.with_entries({}, removed))

    # Two builds of one project are never installed together, so one cannot stand in for the other.
    has_repeats = len({plan.name.project for plan in plans}) < len(plans)
    sets = [[plan] for plan in plans] if has_repeats else [plans]
    targets = [GpuTarget.parse(gpu) for gpu in gpus]
    gaps = []
    for members in sets:
        for finding in check_gpu_coverage(Site(members), slimmers[0].survey, targets):
            is_accepted = ignored.covers(codes.SLIM_NOT_COVERED, finding.place)
            if finding.code == codes.GPU_NOT_COVERED and not is_accepted:
                gaps.append(finding)
    return ignored.keep(dict.fromkeys(gaps))


def gaps_error(gaps: Sequence[Finding]) -> SettingsError:
    """Return the error that stops a run whose wheels would have these gaps."""
    listed = "".join(f"\n  [{gap.code}] {gap.path}: {gap.message}" for gap in gaps)
    return SettingsError(
        f"the slimmed wheel would fail `felloe verify --gpu`, so nothing was written{listed}",
        f"{gaps[0].hint}; if that GPU never uses the file, pass --ignore gpu-not-covered:GLOB",
        findings=gaps,
    )

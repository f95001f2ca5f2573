"""Refusing a GPU that the slimmed wheels would not serve."""

from collections.abc import Sequence

from felloe.binary.gpu import DeviceCode
from felloe.blob import Blob
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.gpu_code import Caution, select
from felloe.sdk.targets import GpuTarget
from felloe.settings import IgnoreList
from felloe.slim.step import Slimmer
from felloe.verify import check_gpu_coverage
from felloe.wheel import Plan


def find_gaps(
    slimmers: Sequence[Slimmer], gpus: Sequence[str], waived: frozenset[Caution], ignored: IgnoreList
) -> list[Finding]:
    """Return the errors that `verify --gpu` would report for the wheels, once they are slimmed for `gpus`."""
    plans: list[Plan] = []
    known: dict[Blob, DeviceCode] = {}
    for slimmer in slimmers:
        # Trimming keeps all that the GPUs can run, so only the removal of files changes the answer.
        removed = []
        known |= {entry.blob: DeviceCode() for entry in slimmer.plan.entries.values()}
        for path, file in slimmer.survey.items():
            known[file.entry.blob] = file.code
            if select(file, gpus, slimmer.rules, waived).is_removed:
                removed.append(path)
        plans.append(slimmer.plan.with_entries({}, removed))

    # Two builds of one project are never installed together, so one cannot stand in for the other.
    has_repeats = len({plan.name.project for plan in plans}) < len(plans)
    sets = [[plan] for plan in plans] if has_repeats else [plans]
    targets = [GpuTarget.parse(gpu) for gpu in gpus]
    gaps = []
    for members in sets:
        for finding in check_gpu_coverage(members, slimmers[0].rules.gpu_rules, targets, known=known):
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

"""What slimming did to a wheel's download and installed size."""

from dataclasses import dataclass
from pathlib import Path

from felloe.findings import Finding, in_order
from felloe.gpu_code import estimate_packed_size
from felloe.settings import IgnoreList
from felloe.slim.slimmer import LEFT_ALONE_CODES, Action, LeftAlone, Slimmed
from felloe.wheel import Wheel


@dataclass(frozen=True, slots=True)
class Sizes:
    """A size in bytes, before and after slimming."""

    before: int
    after: int


@dataclass(frozen=True, slots=True)
class FileReport:
    """One file that was slimmed or removed."""

    path: str
    action: Action
    download: Sizes
    installed: Sizes


@dataclass(frozen=True, slots=True, kw_only=True)
class SlimResult:
    """One wheel that `slim` or `split` wrote."""

    source: Path
    path: Path
    # The GPUs that it is for. Empty for the whole wheel that `split` puts in `all`.
    targets: tuple[str, ...]
    # After a dry run, nothing was written and the download sizes are estimates.
    is_estimate: bool
    download: Sizes
    installed: Sizes
    files: tuple[FileReport, ...]
    left_alone: tuple[LeftAlone, ...]
    findings: tuple[Finding, ...]


def describe(
    source: Wheel, slimmed: Slimmed, gpus: tuple[str, ...], path: Path, ignored: IgnoreList, *, dry_run: bool
) -> SlimResult:
    """Compare `source` with the wheel at `path`, or with its plan after a dry run."""
    packed, sizes = {}, {}
    if dry_run:
        for name in slimmed.actions.keys() & slimmed.plan.entries.keys():
            blob = slimmed.plan.entries[name].blob
            packed[name], sizes[name] = estimate_packed_size(blob), blob.size
        files = _file_reports(source, slimmed, packed, sizes)
        download, installed = source.archive.size, _installed_size(source)
        for file in files:
            download -= file.download.before - file.download.after
            installed -= file.installed.before - file.installed.after
    else:
        with Wheel(path) as written:
            for name, member in written.members.items():
                packed[name], sizes[name] = member.packed_size, member.size
            download, installed = written.archive.size, _installed_size(written)
        files = _file_reports(source, slimmed, packed, sizes)

    left_alone = []
    for left in slimmed.left_alone:
        if not ignored.covers(LEFT_ALONE_CODES[left.kind], left.path):
            left_alone.append(left)
    return SlimResult(
        source=source.path,
        path=path,
        targets=gpus,
        is_estimate=dry_run,
        download=Sizes(source.archive.size, download),
        installed=Sizes(_installed_size(source), installed),
        files=files,
        left_alone=tuple(left_alone),
        findings=in_order(ignored.keep(slimmed.plan.findings)),
    )


def _file_reports(
    source: Wheel, slimmed: Slimmed, packed: dict[str, int], sizes: dict[str, int]
) -> tuple[FileReport, ...]:
    reports = []
    for name, action in slimmed.actions.items():
        # A file that the input held as a link has no sizes of its own there.
        member = source.members.get(name)
        download = Sizes(member.packed_size if member else 0, packed.get(name, 0))
        installed = Sizes(member.size if member else 0, sizes.get(name, 0))
        reports.append(FileReport(name, action, download, installed))
    return tuple(sorted(reports, key=lambda report: report.download.after - report.download.before))


def _installed_size(wheel: Wheel) -> int:
    return sum(member.size for member in wheel.members.values())

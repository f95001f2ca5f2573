"""Estimating what slimming would save, without making the edits."""

from dataclasses import dataclass

from felloe.archive import Member
from felloe.binary.elf.holes import can_have_holes
from felloe.blob import Blob, EditedBlob, Zeros
from felloe.gpu_code.selection import Trim, gpus_in, select
from felloe.gpu_code.survey import GpuSurvey, SurveyedFile
from felloe.wheel import Plan

# What deflate makes of a long run of zeros.
_ZEROS_PER_BYTE = 1000


@dataclass(frozen=True, slots=True)
class Saving:
    """Bytes that `felloe slim --gpu TARGET` would take off a wheel, with no other flag."""

    download: int
    installed: int


def estimate_savings(plan: Plan, survey: GpuSurvey) -> dict[str, Saving]:
    """Return what slimming would save, for each GPU that the wheel has machine code for."""
    files = survey.files(plan).values()
    savings = {}
    for gpu in gpus_in(files, survey.rules):
        download = installed = 0
        for file in files:
            selection = select(file, [gpu], survey.rules)
            blob = file.entry.blob
            if selection.is_removed:
                download += estimate_packed_size(blob)
                installed += blob.size
            for trim in selection.trims:
                download += _packed_size_of_dropped(blob, trim)
            if selection.trims and can_shrink(plan, file):
                installed += sum(trim.dropped_size for trim in selection.trims)
        savings[gpu] = Saving(download, installed)
    return savings


def can_shrink(plan: Plan, file: SurveyedFile) -> bool:
    """Tell whether dropped code can be cut out of the file, and not only replaced by zeros."""
    containers = file.code.containers
    if not containers[0].section:
        return len(containers) == 1 and not file.code.unreadable
    return can_have_holes(file.entry.binary, map(str, plan.name.tags))


def estimate_packed_size(blob: Blob, start: int = 0, stop: int | None = None) -> int:
    """Estimate what a range of `blob` takes in a wheel, from what its sources took in theirs."""
    stop = blob.size if stop is None else stop
    if isinstance(blob, Member):
        return blob.estimate_packed_size(start, stop)
    if isinstance(blob, Zeros):
        return (stop - start) // _ZEROS_PER_BYTE
    if isinstance(blob, EditedBlob):
        spans = blob.spans_between(start, stop)
        return sum(estimate_packed_size(span.source, span.start, span.start + span.size) for span in spans)
    return stop - start


def _packed_size_of_dropped(blob: Blob, trim: Trim) -> int:
    container = trim.container
    packed_size = estimate_packed_size(blob, container.offset, container.offset + container.size)
    return packed_size * trim.dropped_size // container.size

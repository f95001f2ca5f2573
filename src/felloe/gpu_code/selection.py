"""Choosing what to keep for some GPUs, and estimating what dropping the rest would save."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from felloe.archive import Member
from felloe.binary.elf.holes import can_have_holes
from felloe.binary.gpu import Container, GpuImage
from felloe.blob import Blob, EditedBlob, Zeros
from felloe.findings import codes
from felloe.gpu_code.survey import GpuSurvey, SurveyedFile
from felloe.sdk.targets import GpuRules, GpuTarget, TargetLike
from felloe.wheel import Plan

# Why code that the GPUs cannot use stays, unless the user says otherwise.
Caution = Literal["protected", "unwrapped", "orphan"]
# The flag of `felloe slim` that waives each, the most rewarding first.
WAIVERS: dict[Caution, str] = {
    "protected": "--include-protected",
    "unwrapped": "--include-unwrapped",
    "orphan": "--empty-orphans",
}


class Trim(NamedTuple):
    """A container, and the images that stay in it."""

    container: Container
    kept: tuple[GpuImage, ...]
    dropped: tuple[GpuImage, ...]

    @property
    def dropped_size(self) -> int:
        """The bytes of the file that the dropped images take."""
        return sum(map(self.container.stored_size, self.dropped))


@dataclass(slots=True)
class FileSelection:
    """What happens to one file."""

    is_removed: bool = False
    trims: list[Trim] = field(default_factory=list)
    # Bytes that stay although the GPUs cannot use them, by the cautions that keep them.
    left_alone: Counter[tuple[Caution, ...]] = field(default_factory=Counter)


def select(
    file: SurveyedFile, gpus: Sequence[str], rules: GpuRules, waived: frozenset[Caution] = frozenset()
) -> FileSelection:
    """Decide what to drop from `file`. Code under a caution stays, unless that caution is `waived`."""
    selection = FileSelection()
    file_cautions: list[Caution] = []
    if file.protection:
        file_cautions.append("protected")

    def may_drop(size: int, cautions: list[Caution]) -> bool:
        standing = tuple(caution for caution in cautions if caution not in waived)
        if standing:
            selection.left_alone[standing] += size
        return not standing

    if _is_wholly_for_other_gpus(file, gpus, rules):
        if not _is_chosen_by_name(file.named_targets, gpus, rules):
            file_cautions.append("orphan")
        selection.is_removed = may_drop(file.entry.blob.size, file_cautions)
        return selection

    for container in file.code.containers:
        trim = _trim(container, gpus, rules)
        if not trim.dropped:
            continue
        cautions = list(file_cautions)
        if file.is_unwrapped(container):
            cautions.append("unwrapped")
        if not any(image.target for image in trim.kept):
            cautions.append("orphan")
        if may_drop(trim.dropped_size, cautions):
            selection.trims.append(trim)
    return selection


def is_named_for_other_gpus(path: str, rules: GpuRules, gpus: Sequence[GpuTarget]) -> bool:
    """Tell, from its path alone, whether a file is kernel data that none of `gpus` would open."""
    if not gpus:
        return False
    _, named = rules.of_kernel_data(path)
    return _is_chosen_by_name(named, gpus, rules) and _is_all_useless(named, gpus, rules)


def drop_kernel_data(plan: Plan, survey: GpuSurvey, gpus: Sequence[GpuTarget]) -> Plan:
    """Return `plan` without the files of kernel data for other GPUs. No file is edited.

    Files for a GPU's family, for another vendor, or for no target at all, stay.
    """
    dropped = []
    for path in plan.entries:
        if not is_named_for_other_gpus(path, survey.rules, gpus):
            continue
        # A file may hold more than its name says: `k_sm80.fatbin` may have PTX for every later GPU.
        file = survey.file(plan, path)
        if file is not None and _is_wholly_for_other_gpus(file, gpus, survey.rules):
            dropped.append(path)
    saved = sum(plan.entries[path].blob.size for path in dropped)
    message = (
        f"--gpu left out {len(dropped)} files for other GPUs, which saved {saved:,} bytes before compression"
    )
    return plan.with_entries({}, removed=dropped).with_findings([codes.GPU_DATA_DROPPED.at("", message)])


def gpus_in(files: Iterable[SurveyedFile], rules: GpuRules) -> list[str]:
    """Return the GPUs that the files hold machine code for, in order."""
    gpus = set()
    for file in files:
        for code in file.targets(machine_code_only=True):
            gpus.add(rules.gpu_of(code))
    return sorted(filter(None, gpus), key=target_order)


def target_order(target: str) -> tuple[str, int, str]:
    """Return a sort key that puts sm_90a before sm_100, and gfx90a before gfx1030."""
    parsed = GpuTarget.parse(target)
    if parsed.cuda:
        return parsed.cuda.kind, parsed.cuda.capability, target
    return "", len(parsed.name), target


def _trim(container: Container, gpus: Sequence[str], rules: GpuRules) -> Trim:
    kept, dropped = [], []
    for image in container.images:
        if _is_useless(image.target, gpus, rules):
            dropped.append(image)
        else:
            kept.append(image)
    return Trim(container, tuple(kept), tuple(dropped))


def _is_useless(code: TargetLike, gpus: Sequence[TargetLike], rules: GpuRules) -> bool:
    return not any(rules.must_keep(code, gpu) for gpu in gpus)


def _is_all_useless(targets: Iterable[TargetLike], gpus: Sequence[TargetLike], rules: GpuRules) -> bool:
    return all(_is_useless(code, gpus, rules) for code in targets)


def _is_chosen_by_name(named: Sequence[TargetLike], gpus: Sequence[TargetLike], rules: GpuRules) -> bool:
    """Tell whether these GPUs' runtime picks such a file by its name. Nothing says when another is opened."""
    return any(rules.is_same_vendor(code, gpu) for code in named for gpu in gpus)


def _is_wholly_for_other_gpus(file: SurveyedFile, gpus: Sequence[TargetLike], rules: GpuRules) -> bool:
    """Tell whether the file can only go whole, and neither its name nor its content fits the GPUs."""
    is_code_object = any(container.format == "code-object" for container in file.code.containers)
    if not file.named_targets and not is_code_object:
        return False
    # What cannot be read may be for any GPU, whatever the file is called.
    if file.code.unreadable:
        return False
    targets = file.targets()
    return bool(targets) and _is_all_useless(targets, gpus, rules)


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

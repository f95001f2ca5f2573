"""Slimming as a step from one plan to another, with a list of the code that it leaves alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from felloe.archive import Spool
from felloe.binary import Elf, read_binary
from felloe.errors import FormatError
from felloe.findings import Code, Finding, codes
from felloe.gpu_code import (
    WAIVERS,
    Caution,
    FileSelection,
    GpuSurvey,
    SurveyedFile,
    can_shrink,
    select,
    target_order,
)
from felloe.sizes import format_size
from felloe.slim.editing import Method, SlimmedFile, check_slimmed, slim_file
from felloe.slim.torch_arch_list import correct_arch_list
from felloe.wheel import Entry, Plan, Progress, working
from felloe.wheel.gpu_record import GPU_RECORD, GpuRecord, read_gpu_record

Kind = Caution | Literal["unreadable"]

LEFT_ALONE_CODES: dict[Kind, Code] = {
    "protected": codes.SLIM_PROTECTED,
    "unwrapped": codes.SLIM_UNWRAPPED,
    "orphan": codes.SLIM_ORPHANS,
    "unreadable": codes.SLIM_UNREADABLE,
}

Action = Method | Literal["removed", "stripped", "stubbed"]


@dataclass(frozen=True, slots=True)
class LeftAlone:
    """Bytes of one file that stay, although the GPUs cannot use them or felloe cannot tell."""

    path: str
    size: int
    # The first of the cautions that keep them.
    kind: Kind
    reason: str
    # Together, these flags would drop them. There is none for what cannot be read.
    flags: tuple[str, ...]


def _left_alone_in(
    path: str, file: SurveyedFile, selection: FileSelection, slimmed: SlimmedFile | None
) -> Iterator[LeftAlone]:
    """Yield what stays in one file, a record for each reason."""
    reasons: dict[Caution, str] = {
        "protected": file.protection,
        "unwrapped": "containers with no wrapper",
        "orphan": "orphans, with nothing for these GPUs",
    }
    for cautions, size in selection.left_alone.items():
        reason = "; ".join(reasons[caution] for caution in cautions)
        yield LeftAlone(path, size, cautions[0], reason, tuple(WAIVERS[caution] for caution in cautions))
    if selection.is_removed:
        return
    faults: Counter[str] = Counter()
    for unreadable in file.code.unreadable:
        faults[unreadable.reason] += unreadable.size
    if slimmed is not None:
        for trim, reason in slimmed.failed:
            faults[reason] += trim.container.size
    for reason, size in faults.items():
        yield LeftAlone(path, size, "unreadable", reason, ())


def _findings_for(left_alone: Iterable[LeftAlone]) -> Iterator[Finding]:
    """Yield one finding for each reason, with its files under it."""
    groups: dict[tuple[Kind, str], list[LeftAlone]] = defaultdict(list)
    for left in left_alone:
        groups[left.kind, left.reason].append(left)
    for (kind, reason), group in groups.items():
        group.sort(key=lambda left: -left.size)
        size = format_size(sum(left.size for left in group))
        hint = "build it again, or upgrade felloe if the SDK is new"
        if group[0].flags:
            hint = f"`felloe slim {' '.join(group[0].flags)}` drops it"
        finding = LEFT_ALONE_CODES[kind].at(
            group[0].path, f"{size} of GPU code is left alone: {reason}", hint
        )
        yield replace(finding, files=tuple(left.path for left in group))


@dataclass(frozen=True, slots=True)
class Slimmed:
    """A slimmed plan, with what was done to each file and what was left alone."""

    plan: Plan
    actions: dict[str, Action]
    left_alone: tuple[LeftAlone, ...]
    is_changed: bool
    # Also those whose action is the slimming of their GPU code.
    stripped: tuple[str, ...] = ()


class Slimmer:
    """Reads a plan's GPU code once, and then slims it for any number of sets of GPUs."""

    def __init__(
        self, plan: Plan, survey: GpuSurvey, *, jobs: int | None = None, progress: Progress | None = None
    ) -> None:
        self.plan = plan
        self.survey = survey
        self.rules = survey.rules
        self.record = read_gpu_record(plan)
        self.files = survey.files(plan)
        self.targets: set[str] = set()
        for file in self.files.values():
            self.targets |= file.targets()
        self._jobs = jobs
        self._progress = progress
        self._spool = Spool()

    def serves(self, gpu: str) -> bool:
        """Tell whether the plan holds anything that `gpu` could use."""
        return any(self.rules.could_use(target, gpu) for target in self.targets)

    def lost_for(self, gpu: str) -> list[str]:
        """Return the targets that `gpu` could have used, and that an earlier slimming dropped."""
        return self.record.lost_for(gpu, self.rules.could_use) if self.record else []

    def slim(
        self, gpus: Sequence[str], waived: frozenset[Caution] = frozenset(), *, holes: bool = True
    ) -> Slimmed:
        """Slim the plan for `gpus`. One with no GPU code, or that a licence keeps whole, gets no record."""
        selections = {path: select(file, gpus, self.rules, waived) for path, file in self.files.items()}
        edited = self._edit_files(selections, gpus, holes)
        changed: dict[str, Entry] = {}
        actions: dict[str, Action] = {}
        dropped: set[str] = set()
        left_alone: list[LeftAlone] = []
        for path, file in self.files.items():
            selection, slimmed = selections[path], edited.get(path)
            if selection.is_removed:
                actions[path] = "removed"
                dropped |= file.targets()
            elif slimmed and slimmed.done:
                actions[path] = slimmed.method
                changed[path] = _changed_entry(file.entry, slimmed, gpus)
                for trim in slimmed.done:
                    dropped.update(image.target for image in trim.dropped)
            left_alone += _left_alone_in(path, file, selection, slimmed)
        removed = {path for path, action in actions.items() if action == "removed"}
        plan = self.plan.with_entries(changed, removed)
        is_protected = any(file.protection for file in self.files.values())
        is_changed = bool(dropped) or (bool(self.targets) and not is_protected)
        if is_changed:
            record = self._record(gpus, dropped, plan)
            plan = plan.with_file(f"{plan.dist_info}/{GPU_RECORD}", record.encode(), "lists the GPUs served")
            plan = correct_arch_list(plan, record, self.rules)
        plan = plan.with_findings([*self._emptied_folders(removed), *_findings_for(left_alone)])
        return Slimmed(plan, actions, tuple(left_alone), is_changed)

    def _edit_files(
        self, selections: dict[str, FileSelection], gpus: Sequence[str], holes: bool
    ) -> dict[str, SlimmedFile]:
        """Edit and check the files that have containers to trim, the largest first."""
        sizes = {}
        for path, selection in selections.items():
            if selection.trims:
                sizes[path] = sum(trim.container.size for trim in selection.trims)
        # Each container is counted twice: when it is rebuilt, and when it is checked.
        with working("slimming", 2 * sum(sizes.values()), self._jobs, self._progress) as workers:

            def edit(path: str) -> SlimmedFile:
                file, trims = self.files[path], selections[path].trims
                is_host_file = bool(trims[0].container.section)
                may_shrink = can_shrink(self.plan, file) and (holes or not is_host_file)
                try:
                    slimmed = slim_file(
                        file.entry.blob, trims, self._spool, workers.advance, may_shrink=may_shrink
                    )
                except FormatError as error:
                    raise FormatError(f"cannot slim {path}: {error.message}", "try --no-holes") from error
                check_slimmed(path, file.entry.blob, slimmed, gpus, self.rules, workers.advance)
                return slimmed

            paths = sorted(sizes, key=lambda path: -sizes[path])
            return dict(zip(paths, workers.pool.map(edit, paths), strict=True))

    def _emptied_folders(self, removed: Collection[str]) -> list[Finding]:
        """Warn of each folder of kernel data that is gone whole, since `verify` cannot see that."""
        rules = self.rules
        gone: dict[str, set[str]] = defaultdict(set)
        features = {}
        staying = set()
        for path, file in self.files.items():
            if not file.named_targets or rules.is_tuning_data(path):
                continue
            folder, _ = rules.of_kernel_data(path)
            if path in removed:
                gone[folder].update(file.named_targets)
                features[folder] = rules.feature_of(path)
            else:
                staying.add(folder)
        findings = []
        for folder in sorted(gone.keys() - staying):
            message = f"it had nothing for these GPUs, only for {listed_targets(gone[folder])}"
            if features[folder]:
                message += f", so they go without {features[folder]}"
            hint = "the library that reads it does not support them, with or without slimming"
            findings.append(codes.SLIM_NOT_COVERED.at(f"{folder}/", message, hint))
        return findings

    def _record(self, gpus: Sequence[str], dropped: set[str], slimmed: Plan) -> GpuRecord:
        machine_code: set[str] = set()
        for path, file in self.files.items():
            if path in slimmed.entries:
                machine_code |= file.targets(machine_code_only=True)
        dropped = dropped | set(self.record.dropped if self.record else ())
        return GpuRecord(
            targets=tuple(sorted(gpus, key=target_order)),
            machine_code=tuple(sorted(machine_code - dropped, key=target_order)),
            dropped=tuple(sorted(dropped, key=target_order)),
        )


def _changed_entry(entry: Entry, slimmed: SlimmedFile, gpus: Sequence[str]) -> Entry:
    binary = entry.binary
    if slimmed.method == "holes" and isinstance(binary, Elf):
        # The page size and the places of sections have changed.
        facts = read_binary(slimmed.blob.reader())
        assert isinstance(facts, Elf)
        binary = replace(facts, edit_risks=binary.edit_risks)
    reason = "; ".join(filter(None, (entry.reason, f"slimmed for {listed_targets(gpus)}")))
    return entry._replace(blob=slimmed.blob, binary=binary, reason=reason)


def listed_targets(targets: Iterable[str]) -> str:
    """Return targets in order, for a message."""
    return ", ".join(sorted(targets, key=target_order))

"""Slimming as a step from one plan to another."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from felloe.archive import Spool
from felloe.binary import Elf, read_binary
from felloe.errors import FormatError, SettingsError
from felloe.findings import Finding, codes
from felloe.gpu_code import Caution, FileSelection, GpuSurvey, can_shrink, select, target_order
from felloe.sdk import built_in_profiles
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.slim.cautions import LeftAlone, findings_for, left_alone_in
from felloe.slim.check import check_slimmed
from felloe.slim.editing import Method, SlimmedFile, slim_file
from felloe.slim.torch_arch_list import correct_arch_list
from felloe.wheel import Entry, Plan, Progress, working
from felloe.wheel.gpu_record import GPU_RECORD, GpuRecord, read_gpu_record

UNTRIED = "no slimmed kernel has been launched yet, so try the wheel on a GPU before you publish it"

Action = Method | Literal["removed"]


@dataclass(frozen=True, slots=True)
class Slimmed:
    """A slimmed plan, with what was done to each file and what was left alone."""

    plan: Plan
    actions: dict[str, Action]
    left_alone: tuple[LeftAlone, ...]
    is_changed: bool


def slim_plan(
    plan: Plan,
    gpus: Iterable[str],
    survey: GpuSurvey,
    *,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Return `plan` with only the GPU code that `gpus` could use, checked, and with its record.

    `gpus` are `--gpu` values. What is left alone becomes findings. Raises SettingsError for a GPU that
    nothing in the plan serves. The caller checks that all of it does.
    """
    targets = parse_gpus(gpus, survey.rules)
    slimmer = Slimmer(plan, survey, jobs=jobs, progress=progress)
    refuse_unserved([slimmer], targets)
    return slimmer.slim(targets).plan.with_findings([codes.SLIM_UNTRIED.at("", UNTRIED)])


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
        self.targets = {target for file in self.files.values() for target in file.targets()}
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
                dropped |= {image.target for trim in slimmed.done for image in trim.dropped}
            left_alone += left_alone_in(path, file, selection, slimmed)
        removed = {path for path, action in actions.items() if action == "removed"}
        plan = self.plan.with_entries(changed, removed)
        is_protected = any(file.protection for file in self.files.values())
        is_changed = bool(dropped) or (bool(self.targets) and not is_protected)
        if is_changed:
            record = self._record(gpus, dropped, plan)
            plan = plan.with_file(f"{plan.dist_info}/{GPU_RECORD}", record.encode(), "lists the GPUs served")
            plan = correct_arch_list(plan, record, self.rules)
        plan = plan.with_findings([*self._emptied_folders(removed), *findings_for(left_alone)])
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
        staying = set()
        for path, file in self.files.items():
            if not file.named_targets or rules.is_tuning_data(path):
                continue
            folder, _ = rules.of_kernel_data(path)
            if path in removed:
                gone[folder].update(file.named_targets)
            else:
                staying.add(folder)
        findings = []
        for folder in sorted(gone.keys() - staying):
            message = f"it had nothing for these GPUs, only for {_listed(gone[folder])}"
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


def parse_gpus(values: Iterable[str], rules: GpuRules) -> tuple[str, ...]:
    """Return the GPUs that `--gpu` values name, without suffixes or features, each once."""
    gpus = []
    for target in rules.parse_flags(values):
        gpu = rules.gpu_of(str(target.chip()))
        if gpu is None:
            raise SettingsError(
                f"{target} is a family of GPUs, and slimming needs to know each one",
                "name the GPUs, as in --gpu gfx1100,gfx1101; their family's code is kept too",
            )
        gpus.append(gpu)
    if not gpus:
        raise SettingsError("no GPU is named to slim for", "name one, as in --gpu sm_90 or --gpu gfx942")
    return tuple(dict.fromkeys(gpus))


def _require_real(gpu: str, rules: GpuRules, code: Iterable[str]) -> None:
    """Refuse a GPU that its vendor's profile does not list, unless some of `code` is named after it.

    PTX and generic code seem to serve any later number, so a slip such as sm_900 would drop all else.
    """
    vendor = rules.vendor(GpuTarget(gpu))
    if vendor is None:
        return
    listed = list(vendor.gpu.products)
    # A user's copy of a built-in profile may be older than that table.
    for profile in built_in_profiles():
        if profile.name == vendor.name:
            listed += profile.gpu.products
    if listed and gpu not in listed and gpu not in map(rules.gpu_of, code):
        raise SettingsError(
            f"{vendor.label} has no GPU {gpu} that felloe knows, and no code is named after it",
            "compare it with `felloe detect`; list a newer GPU in a copy of the profile, for --sdk",
        )


def refuse_unserved(slimmers: Sequence[Slimmer], gpus: Sequence[str]) -> None:
    """Raise SettingsError unless each of `gpus` exists, has code in these wheels, and has lost none."""
    for gpu in gpus:
        for slimmer in slimmers:
            lost = slimmer.lost_for(gpu)
            if lost and slimmer.record:
                raise SettingsError(
                    f"{slimmer.plan.name} was slimmed for {_listed(slimmer.record.targets)}, and has lost "
                    f"the code for {_listed(lost)} that {gpu} could use",
                    "start from the whole wheel",
                )
        if not any(slimmer.serves(gpu) for slimmer in slimmers):
            raise nothing_for(slimmers, gpu)
        _require_real(gpu, slimmers[0].rules, {target for slimmer in slimmers for target in slimmer.targets})


def nothing_for(slimmers: Sequence[Slimmer], wanted: str) -> SettingsError:
    """Return the error for wheels that hold no code for `wanted`, with what they do hold."""
    subject = f"{slimmers[0].plan.name} has" if len(slimmers) == 1 else f"the {len(slimmers)} wheels have"
    targets = {target for slimmer in slimmers for target in slimmer.targets}
    if targets:
        return SettingsError(
            f"{subject} no code for {wanted}, only for {_listed(targets)}",
            "name a GPU that can use one of those, or build for yours",
        )
    for slimmer in slimmers:
        for path, file in slimmer.files.items():
            if file.code.unreadable:
                reason = file.code.unreadable[0].reason
                return SettingsError(
                    f"{subject} no GPU code that felloe can read; in {path}, {reason}",
                    "build it again, or upgrade felloe if the SDK is new",
                )
    return SettingsError(
        f"{subject} no GPU code to slim",
        "kernels may be compiled at run time or lie in another wheel; for another vendor's, pass --sdk",
    )


def _changed_entry(entry: Entry, slimmed: SlimmedFile, gpus: Sequence[str]) -> Entry:
    binary = entry.binary
    if slimmed.method == "holes" and isinstance(binary, Elf):
        # The page size and the places of sections have changed.
        facts = read_binary(slimmed.blob.reader())
        assert isinstance(facts, Elf)
        binary = replace(facts, edit_risks=binary.edit_risks)
    reason = "; ".join(filter(None, (entry.reason, f"slimmed for {_listed(gpus)}")))
    return entry._replace(blob=slimmed.blob, binary=binary, reason=reason)


def _listed(targets: Iterable[str]) -> str:
    return ", ".join(sorted(targets, key=target_order))

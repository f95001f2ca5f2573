"""Listing the code that slimming leaves alone, with what is at stake."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from felloe.findings import Code, Finding, codes
from felloe.gpu_code import Caution, FileSelection, SurveyedFile
from felloe.sizes import format_size
from felloe.slim.editing import SlimmedFile
from felloe.slim.options import FLAGS

Kind = Caution | Literal["unreadable"]

CODES: dict[Kind, Code] = {
    "protected": codes.SLIM_PROTECTED,
    "unwrapped": codes.SLIM_UNWRAPPED,
    "orphan": codes.SLIM_ORPHANS,
    "unreadable": codes.SLIM_UNREADABLE,
}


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


def left_alone_in(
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
        yield LeftAlone(path, size, cautions[0], reason, tuple(FLAGS[caution] for caution in cautions))
    if selection.is_removed:
        return
    faults: Counter[str] = Counter()
    for unreadable in file.code.unreadable:
        faults[unreadable.reason] += unreadable.size
    for trim, reason in slimmed.failed if slimmed else []:
        faults[reason] += trim.container.size
    for reason, size in faults.items():
        yield LeftAlone(path, size, "unreadable", reason, ())


def findings_for(left_alone: Iterable[LeftAlone]) -> Iterator[Finding]:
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
        finding = CODES[kind].at(group[0].path, f"{size} of GPU code is left alone: {reason}", hint)
        yield replace(finding, files=tuple(left.path for left in group))

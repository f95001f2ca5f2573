"""What each flag of `felloe slim` would take off installed files, worked out without editing any."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from felloe.binary import Elf
from felloe.binary.elf.strip import strippable_size
from felloe.errors import FormatError
from felloe.gpu_code.selection import WAIVERS, Caution, can_shrink, select
from felloe.gpu_code.survey import SurveyedFile, protection_of
from felloe.sdk import Profile
from felloe.sdk.targets import GpuRules
from felloe.wheel import Plan

STRIP = "--strip"

# Bytes, by the flags that must all be given to save them.
Savings = Counter[tuple[str, ...]]


class Strippable(NamedTuple):
    """A binary with debug data or a symbol table, and the size of those."""

    path: str
    size: int
    # Why it should not be changed, if it should not.
    protection: str


def find_strippable(plan: Plan, profiles: Sequence[Profile]) -> Iterator[Strippable]:
    """Yield the libraries and programs that stripping would make smaller. GPU code needs its symbols."""
    for path, entry in plan.entries.items():
        if isinstance(entry.binary, Elf) and entry.binary.role in ("library", "program", "static"):
            with suppress(FormatError):
                size = strippable_size(entry.blob)
                if size:
                    yield Strippable(path, size, protection_of(plan, path, profiles))


def strip_savings(plan: Plan, profiles: Sequence[Profile]) -> Savings:
    """Return what `--strip` would save."""
    savings: Savings = Counter()
    for binary in find_strippable(plan, profiles):
        savings[(STRIP, WAIVERS["protected"]) if binary.protection else (STRIP,)] += binary.size
    return savings


def gpu_savings(
    plan: Plan, files: Mapping[str, SurveyedFile], gpus: Sequence[str], rules: GpuRules
) -> Savings:
    """Return what `--gpu` would save of a plan's surveyed `files`: under no flag, and under each waiver."""
    savings: Savings = Counter()
    for file in files.values():
        selection = select(file, gpus, rules)
        sizes: Counter[tuple[Caution, ...]] = selection.left_alone.copy()
        sizes[()] = sum(trim.dropped_size for trim in selection.trims)
        if selection.is_removed:
            sizes[()] = file.entry.blob.size
        goes_whole = sizes.total() == file.entry.blob.size
        # Code that can only be zeroed takes as much room as before.
        if sizes.total() and (goes_whole or can_shrink(plan, file)):
            for cautions, size in sizes.items():
                savings[tuple(WAIVERS[caution] for caution in cautions)] += size
    return savings


def in_turn(savings: Savings, flags: Sequence[str], given: Sequence[str] = ()) -> dict[str, int]:
    """Return what each of `flags` adds to the saving of those `given`, and of those before it."""
    added = dict.fromkeys(flags, 0)
    for needed, size in savings.items():
        lacking = [flag for flag in needed if flag not in given]
        if lacking and set(lacking) <= set(flags):
            added[max(lacking, key=flags.index)] += size
    return added

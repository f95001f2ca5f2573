"""Uniting the files of two wheels that were built for different architectures."""

import posixpath
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from felloe.binary import read_binary
from felloe.binary.macho import join_slices, split_slices
from felloe.blob import Blob
from felloe.errors import FormatError
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.verify import folded_name
from felloe.wheel import Entry, Plan

_RUN_BITS = 0o111


class Union(NamedTuple):
    """The files of the merged wheel, and an error for each path at which the two cannot be united."""

    entries: dict[str, Entry]
    conflicts: list[Finding]
    # The paths at which the files differ and a pattern chose one of them.
    chosen: list[str]


def unite(first: Plan, second: Plan, keep_first: Patterns, keep_second: Patterns) -> Union:
    """Return every file of either plan, with the binaries that both have joined into fat files."""
    union = Union(dict(first.entries), [], [])
    for path, theirs in _under_folders_of(first, second).items():
        ours = first.entries.get(path)
        taken = theirs._replace(origin="", reason=f"from the {_label(second)} wheel")
        if ours is None:
            union.entries[path] = taken
            continue
        ours = ours._replace(mode=ours.mode | theirs.mode & _RUN_BITS)
        union.entries[path] = ours
        # WHEEL differs by its tags, which are written anew.
        if path == f"{first.dist_info}/WHEEL" or _are_equal(ours.blob, theirs.blob):
            continue
        joined = _joined(ours.blob, first, theirs.blob, second)
        if joined is not None:
            reason = f"joined with the {_label(second)} code"
            union.entries[path] = ours._replace(
                blob=joined, binary=read_binary(joined.reader()), reason=reason
            )
        elif keep_first.match(path):
            union.chosen.append(path)
        elif keep_second.match(path):
            union.chosen.append(path)
            union.entries[path] = taken._replace(origin=ours.origin)
        elif path.startswith(f"{first.dist_info}/sboms/"):
            # Each document describes one architecture's libraries, and a wheel may hold any number.
            folder, name = posixpath.split(path)
            del union.entries[path]
            union.entries[f"{folder}/{_label(first)}-{name}"] = ours._replace(reason=f"was {name}")
            union.entries[f"{folder}/{_label(second)}-{name}"] = taken
        else:
            union.conflicts.append(_conflict(path, ours, theirs))
    union.conflicts.extend(_folders_spelled_apart(first, second))
    return union


def _folders_spelled_apart(first: Plan, second: Plan) -> Iterator[Finding]:
    """Report folders that are one on a Mac. It gets one spelling, and Python imports by no other."""
    ours = _folders(first.entries)
    by_folded = {folded_name(folder): folder for folder in ours}
    for folder in sorted(_folders(_under_folders_of(first, second)) - ours):
        other = by_folded.get(folded_name(folder))
        if other is not None and posixpath.dirname(other) == posixpath.dirname(folder):
            message = f"it and {other} are one folder on macOS"
            yield codes.NAME_COLLISION.at(folder, message, "spell it the same in both wheels")


def _folders(paths: Iterable[str]) -> set[str]:
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1]}


def _label(plan: Plan) -> str:
    return "-".join(plan.target.architectures)


def _under_folders_of(first: Plan, second: Plan) -> dict[str, Entry]:
    """Return the second plan's files. Two builds may spell `.dist-info` and `.data` differently."""
    folders = {second.dist_info: first.dist_info, second.data_folder: first.data_folder}
    entries = {}
    for path, entry in second.entries.items():
        top, slash, rest = path.partition("/")
        entries[folders.get(top, top) + slash + rest] = entry
    return entries


def _are_equal(one: Blob, other: Blob) -> bool:
    return one.size == other.size and one.sha256() == other.sha256()


def _joined(ours: Blob, first: Plan, theirs: Blob, second: Plan) -> Blob | None:
    """Return a fat file with each wheel's code for its own architectures, or None if either has none."""
    slices = []
    for blob, plan in ((ours, first), (theirs, second)):
        try:
            by_architecture = split_slices(blob)
        except FormatError:
            return None
        own = [by_architecture[name] for name in plan.target.architectures if name in by_architecture]
        if not own:
            return None
        slices += own
    return join_slices(slices)


def _conflict(path: str, ours: Entry, theirs: Entry) -> Finding:
    if ours.binary or theirs.binary:
        message = "the two files differ, and are not each a binary for its own wheel's architecture"
    else:
        line = _first_differing_line(ours.blob, theirs.blob)
        message = f"the two files differ, first on line {line}" if line else "the two files differ"
    hint = "make it the same on both architectures, or choose one with --keep-first or --keep-second"
    return codes.MERGE_CONFLICT.at(path, message, hint)


def _first_differing_line(one: Blob, other: Blob) -> int | None:
    """Return the line on which two texts part, or None if they are not text."""
    line = 1
    for ours, theirs in zip(one.chunks(), other.chunks(), strict=False):
        if b"\0" in ours or b"\0" in theirs:
            return None
        if ours != theirs:
            for our_line, their_line in zip(ours.split(b"\n"), theirs.split(b"\n"), strict=False):
                if our_line != their_line:
                    break
                line += 1
            return line
        line += ours.count(b"\n")
    return line

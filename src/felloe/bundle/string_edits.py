"""Overwriting strings in a bundled binary with others of the same length."""

from collections.abc import Iterator, Mapping

from felloe.binary import Elf, Pe
from felloe.binary.strings import string_ranges
from felloe.blob import CHUNK, Blob, Patch, PatchedBlob
from felloe.bundle.graph import BundleGraph
from felloe.bundle.self_checks import self_checking
from felloe.platforms import Node, encode
from felloe.wheel import Plan

_READS_VARIABLE = ((b"env(", b")"), (b'env("', b'")'), (b"${", b"}"))


def places_of(blob: Blob, text: str) -> list[int]:
    """Return the offsets of a C string. If it stands nowhere alone, those where it ends a sentence count."""
    alone, at_ends = [], []
    for offset, before in _occurrences(blob, encode(text) + b"\0"):
        last = before[-1:]
        if not b" " <= last <= b"~":
            alone.append(offset)
        elif not last.isalnum() and last != b"_":
            at_ends.append(offset)
    return alone or at_ends


def places_in_scripts(blob: Blob, name: str) -> list[int]:
    """Return the offsets at which a script inside a binary reads a variable, as in `$env(NAME)`."""
    offsets = []
    for opening, closing in _READS_VARIABLE:
        needle = opening + encode(name) + closing
        offsets += [offset + len(opening) for offset, _ in _occurrences(blob, needle)]
    return offsets


def _occurrences(blob: Blob, needle: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each offset of some bytes among a binary's strings, with the byte before it in that section."""
    reader = blob.reader()
    for part in string_ranges(reader):
        for offset in range(part.start, part.stop, CHUNK):
            data = reader.read(offset, min(CHUNK + len(needle) - 1, part.stop - offset))
            at = data.find(needle)
            while at >= 0:
                yield offset + at, reader.read(offset + at - 1, 1) if offset + at > part.start else b""
                at = data.find(needle, at + 1)


def may_edit_strings(node: Node, graph: BundleGraph) -> bool:
    """Whether a binary still loads with a string changed, which a signature would forbid."""
    if node in self_checking(graph):
        return False
    if isinstance(node.binary, Pe):
        return not node.binary.signed
    return isinstance(node.binary, Elf)


def with_strings(plan: Plan, path: str, overwrites: Mapping[int, bytes], reason: str) -> Plan:
    """Return the plan in which the binary at `path` has these bytes at these offsets."""
    entry = plan.entries[path]
    blob = PatchedBlob(entry.blob, Patch(tuple(sorted(overwrites.items()))))
    reasons = "; ".join(filter(None, (entry.reason, reason)))
    return plan.with_entries({path: entry._replace(blob=blob, reason=reasons)})

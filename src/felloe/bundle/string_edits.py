"""Overwriting strings in a bundled binary with others of the same length."""

from collections.abc import Mapping

from felloe.binary import Elf, Pe
from felloe.binary.strings import string_ranges
from felloe.blob import CHUNK, Blob, Patch, PatchedBlob
from felloe.bundle.graph import BundleGraph
from felloe.platforms import Node, encode
from felloe.wheel import Plan


def places_of(blob: Blob, text: str) -> list[int]:
    """Return the offsets of a C string. If it stands nowhere alone, those where it ends a sentence count."""
    needle = encode(text) + b"\0"
    alone, at_ends = [], []
    reader = blob.reader()
    for part in string_ranges(reader):
        for offset in range(part.start, part.stop, CHUNK):
            data = reader.read(offset - 1, min(CHUNK + len(needle), part.stop - offset + 1))
            at = data.find(needle, 1)
            while at >= 0:
                before = data[at - 1 : at]
                if offset + at - 1 == part.start or not b" " <= before <= b"~":
                    alone.append(offset + at - 1)
                elif not before.isalnum() and before != b"_":
                    at_ends.append(offset + at - 1)
                at = data.find(needle, at + 1)
    return alone or at_ends


def may_edit_strings(node: Node, graph: BundleGraph) -> bool:
    """Whether a binary still works, and may still be shipped, with a string changed."""
    if isinstance(node.binary, Pe):
        return not node.binary.signed
    return isinstance(node.binary, Elf)


def with_strings(plan: Plan, path: str, overwrites: Mapping[int, bytes], reason: str) -> Plan:
    """Return the plan in which the binary at `path` has these bytes at these offsets."""
    entry = plan.entries[path]
    blob = PatchedBlob(entry.blob, Patch(tuple(sorted(overwrites.items()))))
    reasons = "; ".join(filter(None, (entry.reason, reason)))
    return plan.with_entries({path: entry._replace(blob=blob, reason=reasons)})

"""Taking this machine's paths out of the small text files that name a bundled library, such as an ICD."""

import posixpath
import re

from felloe.blob import BytesBlob
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.source_files import real_path
from felloe.platforms import encode
from felloe.wheel import Entry, Plan

_LARGEST_LIST = 256 << 10
_LIBRARY_PATH = re.compile(rb"(?<![\w./])/[^\s\"'=;:,<>]+\.so[\d.]*")


def may_list_libraries(entry: Entry) -> bool:
    """Whether a file is a small text."""
    return entry.blob.size <= _LARGEST_LIST and b"\0" not in entry.read()


def name_libraries_in_data(plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
    """Put an included library's name, by which the loader finds it, in the place of its path."""
    names = {node.location: name for name, node in graph.included.items()}

    def renamed(match: re.Match[bytes]) -> bytes:
        path = match[0].decode("utf-8", "surrogateescape")
        if posixpath.basename(path) in graph.included and real_path(path) in names:
            return encode(posixpath.basename(path))
        return encode(names.get(real_path(path), path))

    changed = {}
    for path, file in layout.data.items():
        if not names or not file.reason or not may_list_libraries(file.entry):
            continue
        old = file.entry.read()
        new = _LIBRARY_PATH.sub(renamed, old)
        if new != old:
            reason = f"{file.reason}; names its library without this machine's path"
            changed[path] = plan.entries[path]._replace(blob=BytesBlob(new), reason=reason)
    return plan.with_entries(changed)

"""Libraries that check themselves against a file beside them, as FIPS builds of OpenSSL and NSS do.

Such a library keeps its name, its bytes and that file. So what it needs keeps the name that it asks for.
"""

import posixpath
from collections.abc import Iterator

from felloe.blob import Blob
from felloe.bundle.graph import BundleGraph, DataFile, Layout
from felloe.bundle.source_files import SourceFiles
from felloe.findings import Finding, codes
from felloe.platforms import Node
from felloe.wheel import Plan
from felloe.wheel.checksums import CERTAIN_SUFFIXES, FOLDERS, SUFFIXES, checksum_files, checksum_names

# A compiler may split a longer text among instructions.
_WHOLE_BYTES = 4


def self_checking(graph: BundleGraph) -> set[Node]:
    """Return the binaries that check themselves, and so must be neither renamed nor edited."""
    return set(_checksums(graph))


def names_to_keep(graph: BundleGraph) -> dict[Node, str]:
    """Return the file name that each copy must have, because it or one of its users checks itself."""
    copies = set(graph.copies())
    checking = _checksums(graph)
    names: dict[Node, str] = {node: _file_name(graph, node) for node in checking if node in copies}
    for node in checking:
        for name, library in graph.needs(node).items():
            if library in copies and library not in graph.private:
                names.setdefault(library, posixpath.basename(name))
    return names


def find_checksums(graph: BundleGraph, node: Node, files: SourceFiles) -> Iterator[DataFile]:
    """Yield the checksums beside a binary that is copied in, under the names that it will look for."""
    location = node.entry.copied_from
    if not location:
        return
    key = graph.platform.fold_case
    new_names = list(checksum_names(_file_name(graph, node)))
    found = set()
    for path in dict.fromkeys([graph.loaded[node].path, location]):
        folder, name = posixpath.split(path)
        for below in FOLDERS:
            place = posixpath.join(folder, below).rstrip("/")
            present = files.names_ending(place, SUFFIXES)
            for old_name in dict.fromkeys([name, _file_name(graph, node)]):
                stem = key(old_name.partition(".")[0])
                if not any(stem in each for each in present):
                    continue
                for old, new in zip(checksum_names(old_name), new_names, strict=True):
                    source = files.location_of(f"{place}/{old}") if key(old) in present else None
                    route = posixpath.join(below, new)
                    if source and route not in found and _may_read(graph, node, new):
                        found.add(route)
                        yield DataFile(node, route, files.entry(source))


def check_unchanged(plan: Plan, graph: BundleGraph, layout: Layout) -> Iterator[Finding]:
    """Report each self-checking binary that has another name or other bytes in the new wheel."""
    for node, checksums in _checksums(graph).items():
        path = layout.paths[node]
        entry = plan.entries.get(path)
        checks = f"it checks itself against {checksums[0]}"
        if posixpath.basename(path) != _file_name(graph, node):
            hint = f"keep the name {_file_name(graph, node)}, which --mangle may have taken"
            yield codes.SELF_CHECK_BROKEN.at(path, f"{checks}, and was renamed", hint)
        elif entry and entry.blob is not node.entry.blob:
            hint = (
                "leave out the flag that edits it or renames its libraries; "
                f"or leave it to the user's machine with --exclude {graph.loaded[node].name}"
            )
            yield codes.SELF_CHECK_BROKEN.at(path, f"{checks}, and had to be edited", hint)


def _checksums(graph: BundleGraph) -> dict[Node, list[str]]:
    """Return the checksum files of each self-checking binary, by their paths from its folder."""
    checksums: dict[Node, list[str]] = {}
    for file in graph.data:
        if not file.path.lower().endswith(SUFFIXES) or file.reader is None:
            continue
        folder, name = posixpath.split(file.path)
        if folder in FOLDERS and name in checksum_names(_file_name(graph, file.reader)):
            checksums.setdefault(file.reader, []).append(file.path)
    in_wheel = checksum_files(graph.plan)
    for node in graph.own():
        for path in in_wheel.get(node.path, ()):
            if not node.binary.is_alias and _may_read(graph, node, path):
                checksums.setdefault(node, []).append(path)
    return checksums


def _file_name(graph: BundleGraph, node: Node) -> str:
    """Return the name that a binary has in the wheel if nothing renames it."""
    if node.location in graph.site.binaries or graph.platform.target.system.ignores_case:
        return node.name
    return posixpath.basename(node.binary.soname) or graph.loaded[node].name


def _may_read(graph: BundleGraph, node: Node, checksum: str) -> bool:
    """Whether some code may read a checksum, which could also be one that only a download was tested by."""
    suffix = posixpath.splitext(checksum)[1].lower()
    if suffix in CERTAIN_SUFFIXES:
        return True
    # The check may be left to a library that it loads, or to the one that loads it.
    users = [edge.needer for edge in graph.edges_to(node)]
    readers = [node, *graph.needs(node).values(), *users]
    return any(_holds(reader.entry.blob, suffix) for reader in readers)


def _holds(blob: Blob, suffix: str) -> bool:
    """Whether a file holds the start of a suffix, or the word without its dot, as narrow or wide text."""
    start = suffix[:_WHOLE_BYTES]
    needles = (start.encode(), start.encode("utf-16-le"), b"\0%b\0" % suffix[1:].encode())
    overlap = max(map(len, needles))
    tail = b""
    for chunk in blob.chunks():
        window = tail + chunk
        if any(needle in window for needle in needles):
            return True
        tail = window[-overlap:]
    return False

"""The data that must lie beside a library."""

import dataclasses
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from felloe.binary.gpu import read_pack_reference
from felloe.bundle.graph import BundleGraph, DataFile
from felloe.bundle.host_search import HostSearch
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.self_checks import find_checksums
from felloe.bundle.sources import LibrarySources
from felloe.errors import Error, FormatError
from felloe.findings import codes
from felloe.platforms import InProvider, InWheel, Loaded, Node
from felloe.sdk import unhashed
from felloe.settings import IgnoreList
from felloe.wheel import Entry


class _Wanted(NamedTuple):
    # Globs from the library's folder, of which one should match.
    patterns: tuple[str, ...]
    is_required: bool
    # A glob for the library's name in the SDK.
    library: str


def with_data(graph: BundleGraph, sources: LibrarySources, options: BundleOptions) -> BundleGraph:
    """Return the graph with the data that its libraries name, or that the profiles name for them."""
    excluded = parse_globs(options, graph.platform).excluded
    ignored = IgnoreList(options.ignore)
    files = list(graph.data)
    matched = set(graph.matched)
    plugins = {node.location for node in graph.routes}
    for node, loaded in graph.loaded.items():
        if isinstance(node, InProvider) or node.binary.is_alias:
            continue
        found = dict(graph.named_data.get(node, {}))
        for checksum in find_checksums(graph, node, sources.files):
            found[checksum.path] = checksum.entry
        for wanted in (*_from_profiles(graph, loaded), *_kernel_packs(graph, node)):
            matched |= excluded.matching(*wanted.patterns)
            if excluded.match(*wanted.patterns):
                continue
            matching = _beside(loaded, wanted, sources)
            if not matching and wanted.is_required:
                _require(graph, node, wanted.patterns[0], ignored)
            found |= matching
        for path, entry in found.items():
            matched |= excluded.matching(path)
            if not excluded.match(path) and entry.copied_from not in plugins:
                files.append(DataFile(node, path, entry))
    return dataclasses.replace(graph, data=tuple(files), matched=frozenset(matched))


def _from_profiles(graph: BundleGraph, loaded: Loaded) -> Iterator[_Wanted]:
    """A library that came with the wheel gets only the required data that it lacks."""
    node = loaded.node
    is_own = isinstance(node, InWheel)
    for companion in graph.catalog.companions(loaded.path, node.binary.soname):
        for pattern in companion.data:
            if not (is_own and graph.site.files_matching(node.folder, pattern)):
                yield _Wanted((pattern,), True, companion.library)
        if not is_own:
            for pattern in companion.optional_data:
                yield _Wanted((pattern,), False, companion.library)


def _kernel_packs(graph: BundleGraph, node: Node) -> Iterator[_Wanted]:
    """Yield the packs that a ROCm library's kernels were moved to, as its own reference gives them."""
    is_own = isinstance(node, InWheel)
    if is_own and not node.binary.device_sections:
        return
    try:
        reference = read_pack_reference(node.entry.blob.reader())
    except FormatError as error:
        message = f"cannot tell where {graph.label(node)} keeps its kernels: {error.message}"
        raise FormatError(message, "install or build it again") from error
    if reference is None:
        return
    patterns = [path for path in reference.paths_for("*") if not path.startswith("/")]
    is_there = is_own and any(graph.site.files_matching(node.folder, pattern) for pattern in patterns)
    if patterns and not is_there:
        yield _Wanted(tuple(patterns), True, unhashed(node.name))


def _require(graph: BundleGraph, node: Node, pattern: str, ignored: IgnoreList) -> None:
    label = graph.label(node)
    # The closing check reports what the wheel's own library lacks.
    if isinstance(node, InWheel) or ignored.covers(codes.DATA_MISSING, label):
        return
    problem = f"reads {pattern} at run time, and none is beside {node.location}"
    hint = "install the SDK's data package, or pass --ignore data-missing"
    raise Error(f"{label} {problem}", hint, findings=[codes.DATA_MISSING.at(label, f"it {problem}", hint)])


def _beside(library: Loaded, wanted: _Wanted, sources: LibrarySources) -> dict[str, Entry]:
    """Return the wanted files that lie beside a library on this machine, by their paths from it."""
    if isinstance(library.node, InWheel):
        original = _sdk_copy(library, wanted.library, sources.search)
        if original is None:
            return {}
        library = original
    for folder in dict.fromkeys([library.node.folder, posixpath.dirname(library.path)]):
        found: dict[str, Entry] = {}
        for pattern in wanted.patterns:
            found |= sources.files.files_matching(folder, pattern)
        if found:
            return found
    return {}


def _sdk_copy(library: Loaded, pattern: str, search: HostSearch) -> Loaded | None:
    """Return the SDK's file of a library in the wheel, whose name may carry a hash and a full version."""
    name = unhashed(library.binary.soname or library.path)
    found = search.find(name, library)
    if found:
        return found
    for group in search.matching(pattern, library):
        for candidate in group:
            if f"{name}.".startswith(f"{candidate.binary.soname}."):
                return candidate
    return None

"""The data that must lie beside a library."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from felloe.binary.gpu import read_pack_reference
from felloe.bundle.finder import Finder
from felloe.bundle.graph import BundleGraph
from felloe.bundle.settings import BundleSettings
from felloe.errors import Error, FormatError
from felloe.findings import codes
from felloe.globs import Match
from felloe.platforms import InProvider, InWheel, Loaded, Node
from felloe.sdk import unhashed
from felloe.wheel import Entry


class DataFile(NamedTuple):
    """A file that a library reads at run time."""

    reader: Node
    # From the library's folder.
    path: str
    entry: Entry


class Data(NamedTuple):
    """The data files of a graph, and the patterns of `--exclude` that kept others out."""

    files: tuple[DataFile, ...] = ()
    matched: frozenset[Match] = frozenset()


class _Wanted(NamedTuple):
    # Globs from the library's folder, of which one should match.
    patterns: tuple[str, ...]
    is_required: bool
    # A glob for the library's name in the SDK.
    library: str


def find_data(graph: BundleGraph, finder: Finder, settings: BundleSettings) -> Data:
    """Return the data that the graph's libraries name, or that the profiles name for them."""
    files = []
    matched: set[Match] = set()
    plugins = {node.location for node in graph.routes}
    for node, loaded in graph.loaded.items():
        if isinstance(node, InProvider) or node.binary.is_alias:
            continue
        found = dict(graph.named_data.get(node, {}))
        for wanted in (*_from_profiles(graph, loaded), *_kernel_packs(graph, node)):
            matched |= settings.excluded.matching(*wanted.patterns)
            if settings.excluded.match(*wanted.patterns):
                continue
            matching = _beside(loaded, wanted, finder)
            if not matching and wanted.is_required:
                _require(graph, node, wanted.patterns[0], settings)
            found |= matching
        for path, entry in found.items():
            matched |= settings.excluded.matching(path)
            if not settings.excluded.match(path) and entry.copied_from not in plugins:
                files.append(DataFile(node, path, entry))
    return Data(tuple(files), frozenset(matched))


def _from_profiles(graph: BundleGraph, loaded: Loaded) -> Iterator[_Wanted]:
    """A library that came with the wheel gets only the required data that it lacks."""
    node = loaded.node
    is_own = isinstance(node, InWheel)
    for companion in graph.catalog.companions(loaded.path, node.binary.soname):
        for pattern in companion.data:
            if not (is_own and graph.site.files_matching(node.folder, pattern)):
                yield _Wanted((pattern,), True, companion.library)
        if not is_own:
            yield from (_Wanted((pattern,), False, companion.library) for pattern in companion.optional_data)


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


def _require(graph: BundleGraph, node: Node, pattern: str, settings: BundleSettings) -> None:
    label = graph.label(node)
    # The closing check reports what the wheel's own library lacks.
    if isinstance(node, InWheel) or settings.ignored.covers(codes.DATA_MISSING, label):
        return
    problem = f"reads {pattern} at run time, and none is beside {node.location}"
    hint = "install the SDK's data package, or pass --ignore data-missing"
    raise Error(f"{label} {problem}", hint, findings=[codes.DATA_MISSING.at(label, f"it {problem}", hint)])


def _beside(library: Loaded, wanted: _Wanted, finder: Finder) -> dict[str, Entry]:
    original = _sdk_copy(library, wanted.library, finder) if isinstance(library.node, InWheel) else library
    if original is None:
        return {}
    for folder in dict.fromkeys([original.node.folder, posixpath.dirname(original.path)]):
        found: dict[str, Entry] = {}
        for pattern in wanted.patterns:
            found |= finder.sources.files_matching(folder, pattern)
        if found:
            return found
    return {}


def _sdk_copy(library: Loaded, pattern: str, finder: Finder) -> Loaded | None:
    """Return the SDK's file of a library in the wheel, whose name may carry a hash and a full version."""
    name = unhashed(library.binary.soname or library.path)
    found = finder.find(name, library)
    if found:
        return found
    for group in finder.matching(pattern, library):
        for candidate in group:
            if f"{name}.".startswith(f"{candidate.binary.soname}."):
                return candidate
    return None

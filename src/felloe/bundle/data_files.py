"""The data that must lie beside a library."""

import posixpath
from typing import NamedTuple

from felloe.bundle.finder import Finder
from felloe.bundle.graph import BundleGraph
from felloe.bundle.settings import BundleSettings
from felloe.errors import Error
from felloe.findings import Finding
from felloe.globs import Match
from felloe.platforms import InProvider, InWheel, Loaded, Node
from felloe.sdk import Companion, unhashed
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


def find_data(graph: BundleGraph, finder: Finder, settings: BundleSettings) -> Data:
    """Return the data that the profiles name for the graph's libraries. Required data must be there."""
    files = []
    matched: set[Match] = set()
    for node, loaded in graph.loaded.items():
        if isinstance(node, InProvider) or node.binary.is_alias:
            continue
        for companion in graph.catalog.companions(loaded.path, node.binary.soname):
            for pattern in _wanted(graph, node, companion):
                matched |= settings.excluded.matching(pattern)
                if settings.excluded.match(pattern):
                    continue
                found = _beside(loaded, pattern, companion, finder)
                if not found and pattern in companion.data:
                    _require(graph, node, pattern, settings)
                for path, entry in found.items():
                    matched |= settings.excluded.matching(path)
                    if not settings.excluded.match(path):
                        files.append(DataFile(node, path, entry))
    return Data(tuple(files), frozenset(matched))


def _wanted(graph: BundleGraph, node: Node, companion: Companion) -> list[str]:
    """A library that came with the wheel gets only the required data that it lacks."""
    if isinstance(node, InWheel):
        return [pattern for pattern in companion.data if not graph.site.files_matching(node.folder, pattern)]
    return [*companion.data, *companion.optional_data]


def _require(graph: BundleGraph, node: Node, pattern: str, settings: BundleSettings) -> None:
    label = graph.label(node)
    # The closing check reports what the wheel's own library lacks.
    if isinstance(node, InWheel) or settings.ignored.covers("data-missing", label):
        return
    problem = f"reads {pattern} at run time, and none is beside {node.location}"
    hint = "install the SDK's data package, or pass --ignore data-missing"
    raise Error(
        f"{label} {problem}", hint, findings=[Finding("data-missing", "error", label, f"it {problem}", hint)]
    )


def _beside(library: Loaded, pattern: str, companion: Companion, finder: Finder) -> dict[str, Entry]:
    original = _sdk_copy(library, companion.library, finder) if isinstance(library.node, InWheel) else library
    if original is None:
        return {}
    for folder in dict.fromkeys([original.node.folder, posixpath.dirname(original.path)]):
        found = finder.sources.files_matching(folder, pattern)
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

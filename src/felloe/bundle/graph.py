"""The records that the steps of `felloe bundle` hand on: what a wheel loads, and where it all goes."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from felloe.findings import Finding
from felloe.globs import Match
from felloe.platforms import (
    Edge,
    Graph,
    InProvider,
    Installed,
    InWheel,
    Loaded,
    Node,
    OnDisk,
    Platform,
    PythonCode,
    Site,
    Source,
)
from felloe.sdk import Catalog, Sdk
from felloe.wheel import Entry, Plan


class Trees(NamedTuple):
    """The SDKs that `--tree` has copied whole into the wheel."""

    sdks: tuple[Sdk, ...] = ()
    # The folders that hold their libraries, counted from the installed packages.
    library_folders: tuple[str, ...] = ()
    matched: frozenset[Match] = frozenset()
    # The system libraries that a tree has its own build of, and that the wheel gets under another name.
    private: frozenset[str] = frozenset()


class DataFile(NamedTuple):
    """A file that a library reads at run time."""

    # With no reader, the path counts from the wheel's folder of libraries.
    reader: Node | None
    # From the library's folder.
    path: str
    entry: Entry
    # If a flag asked for it: that flag, and the path on this machine with no link at its end followed.
    reason: str = ""
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class BundleGraph(Graph):
    """The result of resolving. A node is in the wheel, in a provider, or on disk and to be copied."""

    platform: Platform
    catalog: Catalog
    # The wheel and its providers, before anything is copied.
    site: Site
    python: PythonCode
    edges: Mapping[Node, tuple[Edge, ...]]
    # How each node was first reached.
    loaded: Mapping[Node, Loaded]
    # Why each node that is not an entry point is in the graph.
    reasons: Mapping[Node, str]
    # The libraries that `--include` asked for, by the names that it matched.
    included: Mapping[str, Node]
    # The libraries whose names some binary spells out.
    named: frozenset[Node]
    # The copies of system libraries, which must not have the system's names.
    private: frozenset[Node]
    # From each plug-in to its opener, and the route from that one's folder to its own.
    routes: Mapping[Node, tuple[Node | None, str]]
    # The data that each library names, by the path from its own folder.
    named_data: Mapping[Node, Mapping[str, Entry]]
    # The paths of this machine that each library has built in.
    built_in_paths: Mapping[Node, Sequence[str]]
    # The libraries that each binary may open, and that nothing answers.
    unanswered: Mapping[Node, Sequence[str]]
    # The SDK of each file on disk that is part of one.
    sdks: Mapping[Node, Sdk]
    trees: Trees
    data: tuple[DataFile, ...] = ()
    # The globs of the options that have matched something.
    matched: frozenset[Match]
    findings: tuple[Finding, ...]

    @property
    def plan(self) -> Plan:
        """The wheel as it was built, with any trees."""
        return self.site.wheels[0]

    def own(self) -> list[InWheel]:
        """Return the wheel's own binaries."""
        return [node for node in self.edges if isinstance(node, InWheel)]

    def provided(self) -> list[InProvider]:
        """Return the providers' libraries that are used."""
        return [node for node in self.edges if isinstance(node, InProvider)]

    def copies(self) -> list[OnDisk]:
        """Return the files that must be copied in."""
        return [node for node in self.edges if isinstance(node, OnDisk)]

    def left_to_host(self) -> set[str]:
        """Return the names that `--exclude` has kept out."""
        return {edge.name for edge in self.all_edges() if edge.source is Source.EXCLUDED}

    def label(self, node: Node) -> str:
        """Return a member's path in its wheel, or the name by which a file on disk was found."""
        return label_of(self.loaded[node])


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """The paths in the new wheel."""

    # Of every node but the providers'.
    paths: Mapping[Node, str]
    data: Mapping[str, DataFile]
    # The library folders of embedded trees, counted from the installed packages.
    tree_folders: tuple[str, ...] = ()
    # The globs of `--mangle` and `--no-mangle` that have matched something.
    matched: frozenset[Match] = frozenset()


def label_of(loaded: Loaded) -> str:
    """Return what messages call a file."""
    return loaded.node.path if isinstance(loaded.node, Installed) else loaded.name


def own_name(loaded: Loaded) -> str:
    """Return the name by which a process knows a library once it is loaded."""
    return posixpath.basename(loaded.binary.soname) or loaded.name


def differ(nodes: Collection[Node]) -> bool:
    """Whether some of these files have different contents."""
    return len(nodes) > 1 and len({node.entry.blob.sha256() for node in nodes}) > 1

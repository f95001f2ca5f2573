"""Walking from a wheel's binaries to everything that they load."""

from collections import deque
from collections.abc import Iterable

from felloe.bundle.choosing import Choice, Chooser
from felloe.bundle.companions import required_companions
from felloe.bundle.graph import BundleGraph, label_of
from felloe.bundle.includes import find_included, worth_including
from felloe.findings import Finding
from felloe.globs import Match
from felloe.platforms import Edge, Installed, Loaded, Node, OnDisk, Reason, Source


def resolve(
    roots: Iterable[Installed], includes: Iterable[str], chooser: Chooser, *, allow_drivers: bool = False
) -> BundleGraph:
    """Return the graph of what `roots` load, and of what the globs in `includes` match."""
    walk = _Walk(chooser)
    for root in _entry_points_first(list(roots), chooser):
        walk.enter(Loaded.as_root(root))
    for pattern in includes:
        walk.include(pattern, allow_drivers)
    walk.answer_late()
    walk.connect_optional()
    return walk.graph()


def _entry_points_first(nodes: list[Installed], chooser: Chooser) -> list[Installed]:
    """Put first what nothing else needs, since that decides what the libraries below it inherit."""
    name_key = chooser.platform.name_key
    needed = {name_key(name) for node in nodes for name in node.binary.needed}
    return sorted(nodes, key=lambda node: name_key(node.name) in needed)


class _Walk:
    """The state of one walk, which ends in a graph."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._name_key = chooser.platform.name_key
        self._edges: dict[Node, list[Edge]] = {}
        self._loaded: dict[Node, Loaded] = {}
        self._reasons: dict[Node, str] = {}
        self._included: dict[str, Node] = {}
        self._matched: set[Match] = set()
        self._findings: list[Finding] = []
        self._settled: set[Node] = set()
        self._first_answers: dict[str, Node] = {}

    def enter(self, root: Loaded) -> None:
        """Add `root`, what it needs, and what any of those opens."""
        pending = deque([root])
        while pending:
            for loaded in self._load(pending.popleft()):
                pending += self._follow_opened(loaded)

    def include(self, pattern: str, allow_drivers: bool) -> None:
        """Add the libraries that one glob of `--include` matches."""
        found = find_included(pattern, self._chooser, self._loaded.values())
        if found:
            self._matched.add(Match("--include", pattern))
        kept = worth_including(pattern, found, self._chooser, allow_drivers=allow_drivers)
        for name, library in kept.items():
            left_out = self._chooser.left_out(name)
            if left_out and left_out.source is Source.EXCLUDED:
                message = f"--include and --exclude both match {name}, and it is bundled"
                self._findings.append(Finding.of("flags-conflict", "", message, "take it out of one of them"))
            self._included[name] = library.node
            self._reasons.setdefault(library.node, f"--include {pattern}")
            self._first_answers.setdefault(self._name_key(name), library.node)
            self.enter(library)

    def answer_late(self) -> None:
        """Answer names that were asked for before the file that knows where they are was loaded."""
        for edges in self._edges.values():
            for edge in list(edges):
                answer = self._first_answers.get(self._name_key(edge.name))
                if edge.source is Source.MISSING and answer:
                    edges.remove(edge)
                    edges.append(edge._replace(source=_source_of(answer), target=answer))

    def connect_optional(self) -> None:
        """Connect each library to those of its optional companions that are there anyway."""
        catalog = self._chooser.catalog
        by_name = {
            name: node for node, loaded in self._loaded.items() for name in (loaded.name, node.binary.soname)
        }
        for node, loaded in self._loaded.items():
            companions = catalog.companions(loaded.path, node.binary.soname)
            for pattern in (pattern for companion in companions for pattern in companion.may_open):
                present = [name for name in by_name if catalog.matches(name, [pattern])]
                if present:
                    target = by_name[present[-1]]
                    self._edges[node].append(
                        Edge(node, present[-1], _source_of(target), target, Reason.OPENED)
                    )
                elif isinstance(node, OnDisk):
                    message = f"it can use {pattern} at run time, which is optional and was not bundled"
                    hint = f"add it with --include '{pattern}'"
                    self._findings.append(Finding("companion-optional", "note", loaded.name, message, hint))

    def graph(self) -> BundleGraph:
        """Return what the walk has found."""
        finder = self._chooser.finder
        sdks = {node: finder.sdks.holding(node.location) for node in self._loaded if isinstance(node, OnDisk)}
        return BundleGraph(
            platform=self._chooser.platform,
            catalog=self._chooser.catalog,
            site=self._chooser.site,
            edges={node: tuple(edges) for node, edges in self._edges.items()},
            loaded=dict(self._loaded),
            reasons=dict(self._reasons),
            included=dict(self._included),
            sdks={node: sdk for node, sdk in sdks.items() if sdk},
            matched=frozenset(self._matched),
            findings=tuple(self._findings),
        )

    def _load(self, start: Loaded) -> list[Loaded]:
        """Add `start` and what it needs, as the loader would load them. Returns the files that are new."""
        unanswered: dict[tuple[Node, str], Choice] = {}

        def choose(name: str, needer: Loaded) -> Loaded | None:
            choice = self._chooser.choose(name, needer)
            if choice.found is None:
                unanswered[needer.node, name] = choice
            return choice.found

        new: list[Loaded] = []
        self._add(start, new)
        for needer, name, found in self._chooser.loader.load(start, choose, self._settled):
            if found is None:
                self._add_edge(needer, name, unanswered[needer.node, name], Reason.NEEDED)
            elif found.node is not needer.node:
                self._add_edge(needer, name, Choice(_source_of(found.node), found), Reason.NEEDED)
                self._first_answers.setdefault(self._name_key(name), found.node)
                self._add(found, new)
        return new

    def _follow_opened(self, opener: Loaded) -> list[Loaded]:
        """Add an edge for each library that `opener` opens by name. Returns those libraries."""
        libraries = []
        for names, choice in required_companions(opener, self._chooser):
            for name in dict.fromkeys(names):
                self._add_edge(opener, name, choice, Reason.OPENED)
            if choice.found:
                libraries.append(choice.found)
        for name in self._chooser.platform.forwards_to(opener.node):
            # A target that is absent matters only if that export is used, which the check of symbols finds.
            choice = self._chooser.choose(name, opener, beside=True)
            if choice.found and choice.found.node is not opener.node:
                self._add_edge(opener, name, choice, Reason.OPENED)
                libraries.append(choice.found)
        return libraries

    def _add(self, loaded: Loaded, new: list[Loaded]) -> None:
        if loaded.node not in self._loaded:
            self._loaded[loaded.node] = loaded
            self._edges[loaded.node] = []
            new.append(loaded)

    def _add_edge(self, needer: Loaded, name: str, choice: Choice, reason: Reason) -> None:
        target = choice.found.node if choice.found else None
        self._edges[needer.node].append(Edge(needer.node, name, choice.source, target, reason))
        self._matched |= choice.matched
        if target:
            self._reasons.setdefault(target, f"{reason} by {label_of(self._loaded[needer.node])}")


def _source_of(node: Node) -> Source:
    return Source.HOST if isinstance(node, OnDisk) else Source.WHEEL

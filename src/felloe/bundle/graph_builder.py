"""Collecting the nodes and edges of a graph: what each binary needs, and what its profile says it opens."""

import posixpath
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import NamedTuple

from felloe.bundle.graph import differ, label_of, own_name
from felloe.bundle.name_resolver import Answer, NameResolver
from felloe.bundle.source_files import SourceFiles
from felloe.findings import Finding, codes
from felloe.globs import Match
from felloe.platforms import (
    Edge,
    Installed,
    Loaded,
    Node,
    Reason,
    Source,
    breadth_first,
    is_on_paper,
    names_matching,
)
from felloe.sdk import is_exact


class GraphBuilder:
    """Collects nodes and edges. `resolve` makes one, fills it and freezes it into a graph."""

    def __init__(self, resolver: NameResolver) -> None:
        self._resolver = resolver
        self._name_key = resolver.platform.name_key
        self.edges: MutableMapping[Node, list[Edge]] = {}
        self.loaded: MutableMapping[Node, Loaded] = {}
        self.reasons: MutableMapping[Node, str] = {}
        self.included: dict[str, Node] = {}
        self.matched: set[Match] = set()
        self.findings: list[Finding] = []
        # The files that this builder has added, in order.
        self.added: list[Loaded] = []
        # The system's libraries that some file asks for.
        self.system_libraries: set[str] = set()
        self._by_own_name: MutableMapping[str, tuple[Loaded, ...]] = {}
        self._first_answers: MutableMapping[str, Loaded] = {}
        self._opened: set[tuple[Node, str]] = set()

    def on_trial(self) -> "GraphBuilder":
        """Return a builder that sees this one's files, and to which more can be added without changing it."""
        other = GraphBuilder(self._resolver)
        other.edges = ChainMap({}, self.edges)
        other.loaded = ChainMap({}, self.loaded)
        other.system_libraries = self.system_libraries.copy()
        other._by_own_name = ChainMap({}, self._by_own_name)
        other._first_answers = ChainMap({}, self._first_answers)
        return other

    def enter(self, root: Loaded) -> list[Loaded]:
        """Add `root`, what it needs, and what the profiles say that any of those opens.

        Returns the files that are new.
        """
        known = len(self.added)
        pending = deque([root])
        while pending:
            for loaded in self._load(pending.popleft()):
                opened = [*_required_companions(loaded, self._resolver), *_forwarded(loaded, self._resolver)]
                for names, answer in opened:
                    self.add_opened(loaded, names, answer)
                    if answer.found:
                        pending.append(answer.found)
        return self.added[known:]

    def include(self, name: str, library: Loaded, reason: str) -> None:
        """Add a library that nothing need name."""
        self.included[name] = library.node
        self.reasons.setdefault(library.node, reason)
        self._first_answers.setdefault(self._name_key(name), library)
        self.enter(library)

    def add_opened(self, opener: Loaded, names: Iterable[str], answer: Answer) -> None:
        """Record that `opener` opens a library by each of `names`. The first answer to a name stays."""
        for name in names:
            request = opener.node, self._resolver.platform.fold_case(name)
            if request not in self._opened:
                self._opened.add(request)
                self._add_edge(opener, name, answer, Reason.OPENED)

    def has_answered(self, name: str) -> bool:
        """Whether some file of the graph has found a library of this name."""
        return self._name_key(name) in self._first_answers

    def known_as(self, name: str) -> tuple[Loaded, ...]:
        """Return the files that a process knows by this name once they are loaded, in the order added."""
        return self._by_own_name.get(self._name_key(name), ())

    def answer_late(self) -> None:
        """Answer names that were asked for before the file that knows where they are was loaded."""
        included = set(map(self._name_key, self.included))
        for edges in self.edges.values():
            settled, late = [], []
            for edge in edges:
                key = self._name_key(edge.name)
                library = self._first_answers.get(key)
                is_open = edge.source is Source.MISSING or (edge.source is Source.DRIVER and key in included)
                if library and is_open:
                    late.append(edge._replace(source=Answer.of(library).source, target=library.node))
                else:
                    settled.append(edge)
            edges[:] = settled + late

    def _load(self, start: Loaded) -> list[Loaded]:
        """Add `start` and what it needs, as the loader would load them. Returns the files that are new."""
        if start.node in self.loaded:
            return []
        answers: dict[tuple[Node, str], Answer] = {}

        def choose(name: str, needer: Loaded) -> Loaded | None:
            answers[needer.node, name] = self._resolver.answer(name, needer)
            return answers[needer.node, name].found

        known = len(self.added)
        self._add(start)
        for needer, name, found in self._resolver.loader.load(start, choose, self.loaded):
            if found is None:
                self._add_edge(needer, name, answers[needer.node, name], Reason.NEEDED)
            elif found.node is not needer.node:
                answer = answers.get((needer.node, name), Answer.of(found))
                self._add_edge(needer, name, answer._replace(found=found), Reason.NEEDED)
                self._first_answers.setdefault(self._name_key(name), found)
                self._add(found)
        return self.added[known:]

    def _add(self, loaded: Loaded) -> None:
        if loaded.node not in self.loaded:
            self.loaded[loaded.node] = loaded
            self.edges[loaded.node] = []
            self.added.append(loaded)
            name = own_name(loaded)
            self._by_own_name[self._name_key(name)] = (*self.known_as(name), loaded)

    def _add_edge(self, needer: Loaded, name: str, answer: Answer, reason: Reason) -> None:
        target = answer.found.node if answer.found else None
        self.edges[needer.node].append(Edge(needer.node, name, answer.source, target, reason))
        self.matched |= answer.matched
        self.findings += answer.findings
        if answer.source is Source.SYSTEM:
            self.system_libraries.add(name)
        if target:
            self.reasons.setdefault(target, f"{reason} by {label_of(self.loaded[needer.node])}")


class OpenedLibrary(NamedTuple):
    """A library that is opened at run time, with every name that it must answer to."""

    names: tuple[str, ...]
    answer: Answer


def _required_companions(opener: Loaded, resolver: NameResolver) -> Iterator[OpenedLibrary]:
    """Yield an answer for each library that the profiles require of `opener`."""
    if opener.binary.is_alias:
        return
    patterns: list[str] = []
    for companion in resolver.catalog.companions(opener.path, opener.binary.soname):
        patterns += companion.opens
    for pattern, spelled in names_matching(opener.node.entry, patterns, resolver.platform).items():
        yield _answer_companion(pattern, spelled, opener, resolver)


def _forwarded(library: Loaded, resolver: NameResolver) -> Iterator[OpenedLibrary]:
    """Yield the libraries that some of this one's exports stand for."""
    for name in resolver.platform.forwards_to(library.node):
        # A target that is absent matters only if that export is used, which the check of symbols finds.
        answer = resolver.answer(name, library, beside=True)
        if answer.found and answer.found.node is not library.node:
            yield OpenedLibrary((name,), answer)


def _answer_companion(
    pattern: str, spelled: list[str], opener: Loaded, resolver: NameResolver
) -> OpenedLibrary:
    """Answer one glob, given the names that match it among those that the opener spells out."""
    for name in spelled or [pattern.rstrip("*")]:
        left_out = resolver.left_out(name)
        if left_out:
            return OpenedLibrary((name,), left_out)
    exact = [name for name in spelled if is_exact(name)]
    excluded = None
    for name in dict.fromkeys([*exact, *spelled]):
        answer = resolver.answer(name, opener, beside=True)
        if answer.found:
            return OpenedLibrary((name,), answer)
        if answer.source is Source.EXCLUDED:
            excluded = OpenedLibrary((name,), answer)
    if excluded:
        return excluded
    if exact:
        return OpenedLibrary((exact[0],), Answer(Source.MISSING))
    answer = resolver.answer_any_version(pattern, opener)
    if answer.found:
        soname = answer.found.binary.soname
        own_name = answer.found.name
        if resolver.catalog.matches(soname, [pattern]):
            own_name = soname
        return OpenedLibrary((posixpath.basename(own_name), *spelled), answer)
    if answer.source is Source.EXCLUDED:
        return OpenedLibrary((pattern.rstrip("*"),), answer)
    return OpenedLibrary((pattern,), answer)


def find_conflicts(
    builder: GraphBuilder, roots: Sequence[Installed], resolver: NameResolver, files: SourceFiles
) -> Iterator[Finding]:
    """Warn where a shared library's need depended on who loaded it. A wheel binds each need once."""
    answers: dict[str, set[Node]] = {}
    for edges in builder.edges.values():
        for edge in edges:
            if edge.target:
                answers.setdefault(edge.name, set()).add(edge.target)
    tried: set[tuple[str, ...]] = set()
    for root in roots:
        loaded = Loaded.as_root(root)
        folders = tuple(folder for folder in resolver.loader.folders(loaded) if not is_on_paper(folder))
        if folders not in tried and _offers_another(folders, answers, files):
            yield from _conflicts_below(loaded, builder, resolver)
        tried.add(folders)
    opens_any = any(edge.reason is Reason.OPENED for edges in builder.edges.values() for edge in edges)
    contested = {name for name, nodes in answers.items() if opens_any and differ(nodes)}
    if contested:
        for root in roots:
            yield from _conflicts_when_opened(root, builder, contested)


def _conflicts_when_opened(root: Node, builder: GraphBuilder, contested: set[str]) -> Iterator[Finding]:
    """Warn where a library that `root` may open got, for one of its needs, a namesake that was loaded."""

    def targets(node: Node, *reasons: Reason) -> list[Node]:
        return [edge.target for edge in builder.edges[node] if edge.target and edge.reason in reasons]

    at_start = dict.fromkeys(breadth_first([root], lambda node: targets(node, Reason.NEEDED)))
    first: dict[str, Node] = {}
    for node in breadth_first(at_start, lambda node: targets(node, *Reason)):
        for edge in builder.edges[node]:
            if edge.target is None or edge.name not in contested:
                continue
            earlier = first.setdefault(edge.name, edge.target)
            if node not in at_start and edge.reason is Reason.NEEDED and differ([earlier, edge.target]):
                here, in_wheel = builder.loaded[earlier].path, builder.loaded[edge.target].path
                message = (
                    f"when {label_of(builder.loaded[root])} opens it, its {edge.name} may be {here}; "
                    f"in the wheel it is always {in_wheel}"
                )
                hint = "give the libraries different names, or check that either will do"
                yield codes.LIBRARY_AMBIGUOUS.at(
                    label_of(builder.loaded[node]), message, hint, severity="warning"
                )


def _offers_another(folders: Iterable[str], answers: dict[str, set[Node]], files: SourceFiles) -> bool:
    """Whether the folders hold a needed name that the graph answers with another file."""
    for folder in folders:
        for name in files.names_in(folder):
            if name in answers and files.lookup(f"{folder}/{name}") not in answers[name]:
                return True
    return False


def _conflicts_below(root: Loaded, builder: GraphBuilder, resolver: NameResolver) -> Iterator[Finding]:
    def choose(name: str, needer: Loaded) -> Loaded | None:
        return resolver.answer(name, needer).found

    # What each file's first edge under a name leads to.
    targets: dict[Node, dict[str, Node | None]] = {}
    for needer, name, found in resolver.loader.load(root, choose):
        if needer.node not in targets:
            targets[needer.node] = {
                edge.name: edge.target for edge in builder.edges.get(needer.node, [])[::-1]
            }
        bound = targets[needer.node].get(name)
        if found is None or bound is None or bound is found.node:
            continue
        if bound.entry.blob.sha256() != found.node.entry.blob.sha256():
            message = (
                f"when {label_of(root)} loaded it, its {name} was {found.path}; "
                f"in the wheel it is always {builder.loaded[bound].path}"
            )
            hint = f"give {label_of(needer)} a search path of its own, or build one copy of it for each user"
            yield codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint)

"""Collecting the nodes and edges of a graph: what each binary needs, and what its profile says it opens."""

import posixpath
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from felloe.bundle.graph import label_of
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
    is_on_paper,
    names_matching,
)
from felloe.sdk import is_exact


class GraphBuilder:
    """Collects nodes and edges. `resolve` makes one, fills it and freezes it into a graph."""

    def __init__(self, resolver: NameResolver) -> None:
        self._resolver = resolver
        self._name_key = resolver.platform.name_key
        self.edges: dict[Node, list[Edge]] = {}
        self.loaded: dict[Node, Loaded] = {}
        self.reasons: dict[Node, str] = {}
        self.included: dict[str, Node] = {}
        self.matched: set[Match] = set()
        self.findings: list[Finding] = []
        self._settled: set[Node] = set()
        self._first_answers: dict[str, Loaded] = {}
        self._opened: set[tuple[Node, str]] = set()

    def copy(self) -> "GraphBuilder":
        """Return a builder to which files can be added on trial. The edges of present nodes are shared."""
        other = GraphBuilder(self._resolver)
        other.edges = self.edges.copy()
        other.loaded = self.loaded.copy()
        other.reasons = self.reasons.copy()
        other.included = self.included.copy()
        other._settled = self._settled.copy()
        other._first_answers = self._first_answers.copy()
        other._opened = self._opened.copy()
        return other

    def enter(self, root: Loaded) -> None:
        """Add `root`, what it needs, and what the profiles say that any of those opens."""
        pending = deque([root])
        while pending:
            for loaded in self._load(pending.popleft()):
                opened = [*_required_companions(loaded, self._resolver), *_forwarded(loaded, self._resolver)]
                for names, answer in opened:
                    self.add_opened(loaded, names, answer)
                    if answer.found:
                        pending.append(answer.found)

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

    def answer_late(self) -> None:
        """Answer names that were asked for before the file that knows where they are was loaded."""
        for edges in self.edges.values():
            for edge in list(edges):
                library = self._first_answers.get(self._name_key(edge.name))
                if library and self._is_open(edge):
                    edges.remove(edge)
                    edges.append(edge._replace(source=Answer.of(library).source, target=library.node))

    def _is_open(self, edge: Edge) -> bool:
        if edge.source is Source.DRIVER:
            return self._name_key(edge.name) in map(self._name_key, self.included)
        return edge.source is Source.MISSING

    def _load(self, start: Loaded) -> list[Loaded]:
        """Add `start` and what it needs, as the loader would load them. Returns the files that are new."""
        answers: dict[tuple[Node, str], Answer] = {}

        def choose(name: str, needer: Loaded) -> Loaded | None:
            answers[needer.node, name] = self._resolver.answer(name, needer)
            return answers[needer.node, name].found

        new: list[Loaded] = []
        self._add(start, new)
        for needer, name, found in self._resolver.loader.load(start, choose, self._settled):
            if found is None:
                self._add_edge(needer, name, answers[needer.node, name], Reason.NEEDED)
            elif found.node is not needer.node:
                answer = answers.get((needer.node, name), Answer.of(found))
                self._add_edge(needer, name, answer._replace(found=found), Reason.NEEDED)
                self._first_answers.setdefault(self._name_key(name), found)
                self._add(found, new)
        return new

    def _add(self, loaded: Loaded, new: list[Loaded]) -> None:
        if loaded.node not in self.loaded:
            self.loaded[loaded.node] = loaded
            self.edges[loaded.node] = []
            new.append(loaded)

    def _add_edge(self, needer: Loaded, name: str, answer: Answer, reason: Reason) -> None:
        target = answer.found.node if answer.found else None
        self.edges[needer.node].append(Edge(needer.node, name, answer.source, target, reason))
        self.matched |= answer.matched
        self.findings += answer.findings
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
    builder: GraphBuilder, roots: Iterable[Installed], resolver: NameResolver, files: SourceFiles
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


def _offers_another(folders: Iterable[str], answers: dict[str, set[Node]], files: SourceFiles) -> bool:
    """Whether the folders hold a needed name that the graph answers with another file."""
    for folder in folders:
        for name in answers.keys() & files.names_in(folder):
            if files.lookup(f"{folder}/{name}") not in answers[name]:
                return True
    return False


def _conflicts_below(root: Loaded, builder: GraphBuilder, resolver: NameResolver) -> Iterator[Finding]:
    def choose(name: str, needer: Loaded) -> Loaded | None:
        return resolver.answer(name, needer).found

    for needer, name, found in resolver.loader.load(root, choose):
        edges = builder.edges.get(needer.node, ())
        bound = next((edge.target for edge in edges if edge.name == name), None)
        if found is None or bound is None or bound is found.node:
            continue
        if bound.entry.blob.sha256() != found.node.entry.blob.sha256():
            message = (
                f"when {label_of(root)} loaded it, its {name} was {found.path}; "
                f"in the wheel it is always {builder.loaded[bound].path}"
            )
            hint = f"give {label_of(needer)} a search path of its own, or build one copy of it for each user"
            yield codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint)

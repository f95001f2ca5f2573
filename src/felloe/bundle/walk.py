"""The state of one walk from a wheel's binaries to all that they load."""

from collections import deque
from collections.abc import Iterable

from felloe.bundle.choosing import Choice, Chooser
from felloe.bundle.companions import forwarded, required_companions
from felloe.bundle.graph import label_of
from felloe.findings import Finding
from felloe.globs import Match
from felloe.platforms import Edge, Loaded, Node, Reason, Source


class Walk:
    """Collects nodes and edges. `resolve` makes one, fills it and freezes it into a graph."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._name_key = chooser.platform.name_key
        self.edges: dict[Node, list[Edge]] = {}
        self.loaded: dict[Node, Loaded] = {}
        self.reasons: dict[Node, str] = {}
        self.included: dict[str, Node] = {}
        self.matched: set[Match] = set()
        self.findings: list[Finding] = []
        self._settled: set[Node] = set()
        self._first_answers: dict[str, Loaded] = {}
        self._opened: set[tuple[Node, str]] = set()

    def enter(self, root: Loaded) -> None:
        """Add `root`, what it needs, and what the profiles say that any of those opens."""
        pending = deque([root])
        while pending:
            for loaded in self._load(pending.popleft()):
                for names, choice in (
                    *required_companions(loaded, self._chooser),
                    *forwarded(loaded, self._chooser),
                ):
                    self.add_opened(loaded, names, choice)
                    if choice.found:
                        pending.append(choice.found)

    def include(self, name: str, library: Loaded, reason: str) -> None:
        """Add a library that nothing need name."""
        self.included[name] = library.node
        self.reasons.setdefault(library.node, reason)
        self._first_answers.setdefault(self._name_key(name), library)
        self.enter(library)

    def add_opened(self, opener: Loaded, names: Iterable[str], choice: Choice) -> None:
        """Record that `opener` opens a library by each of `names`. The first answer to a name stays."""
        for name in names:
            if (opener.node, name) not in self._opened:
                self._opened.add((opener.node, name))
                self._add_edge(opener, name, choice, Reason.OPENED)

    def has_answered(self, name: str) -> bool:
        """Whether some file of the walk has found a library of this name."""
        return self._name_key(name) in self._first_answers

    def answer_late(self) -> None:
        """Answer names that were asked for before the file that knows where they are was loaded."""
        for edges in self.edges.values():
            for edge in [edge for edge in edges if self._is_open(edge)]:
                answer = self._first_answers.get(self._name_key(edge.name))
                if answer:
                    edges.remove(edge)
                    edges.append(edge._replace(source=Choice.of(answer).source, target=answer.node))

    def _is_open(self, edge: Edge) -> bool:
        return edge.source is Source.MISSING or (edge.source is Source.DRIVER and edge.name in self.included)

    def _load(self, start: Loaded) -> list[Loaded]:
        """Add `start` and what it needs, as the loader would load them. Returns the files that are new."""
        choices: dict[tuple[Node, str], Choice] = {}

        def choose(name: str, needer: Loaded) -> Loaded | None:
            choices[needer.node, name] = self._chooser.choose(name, needer)
            return choices[needer.node, name].found

        new: list[Loaded] = []
        self._add(start, new)
        for needer, name, found in self._chooser.loader.load(start, choose, self._settled):
            if found is None:
                self._add_edge(needer, name, choices[needer.node, name], Reason.NEEDED)
            elif found.node is not needer.node:
                choice = choices.get((needer.node, name), Choice.of(found))
                self._add_edge(needer, name, choice._replace(found=found), Reason.NEEDED)
                self._first_answers.setdefault(self._name_key(name), found)
                self._add(found, new)
        return new

    def _add(self, loaded: Loaded, new: list[Loaded]) -> None:
        if loaded.node not in self.loaded:
            self.loaded[loaded.node] = loaded
            self.edges[loaded.node] = []
            new.append(loaded)

    def _add_edge(self, needer: Loaded, name: str, choice: Choice, reason: Reason) -> None:
        target = choice.found.node if choice.found else None
        self.edges[needer.node].append(Edge(needer.node, name, choice.source, target, reason))
        self.matched |= choice.matched
        self.findings += choice.findings
        if target:
            self.reasons.setdefault(target, f"{reason} by {label_of(self.loaded[needer.node])}")

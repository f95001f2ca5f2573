"""The binaries of a process or a set, typed by where each lies, and what loads what."""

import posixpath
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, TypeVar

from felloe.binary import HostBinary
from felloe.wheel import Entry, Plan

_T = TypeVar("_T", bound=Hashable)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One library or program. Every path that leads to a file gives the same node."""

    # Its one absolute path: on this machine, or in a `Site`.
    location: str
    entry: Entry
    binary: HostBinary

    @property
    def name(self) -> str:
        """The file's name."""
        return posixpath.basename(self.location)

    @property
    def folder(self) -> str:
        """The folder that holds the file."""
        return posixpath.dirname(self.location)


@dataclass(frozen=True, slots=True, eq=False)
class Installed(Node):
    """A member of a wheel, at the place where an installer will put it."""

    plan: Plan
    path: str


@dataclass(frozen=True, slots=True, eq=False)
class InWheel(Installed):
    """A member of a wheel that is being changed or judged."""


@dataclass(frozen=True, slots=True, eq=False)
class InProvider(Installed):
    """A member of a wheel that is installed alongside. It is used, and neither changed nor judged."""


@dataclass(frozen=True, slots=True, eq=False)
class OnDisk(Node):
    """A file on this machine, or in an SDK's wheel that stands for a folder."""


class Reason(StrEnum):
    """Why one file loads another."""

    NEEDED = "needed"
    OPENED = "opened at run time"


class Source(StrEnum):
    """Where the answer to a name comes from. `felloe inspect` prints these values."""

    WHEEL = "wheel"
    # In the set, and found only because of what loads the needer.
    INHERITED = "inherited"
    HOST = "host"
    SYSTEM = "system"
    INTERPRETER = "interpreter"
    DRIVER = "driver"
    EXCLUDED = "excluded"
    REQUIREMENT = "requirement"
    # A framework's library, where METADATA does not require the framework.
    UNDECLARED = "undeclared"
    COMPILER_RUNTIME = "compiler-runtime"
    # In the set, where the needer does not look.
    OFF_PATH = "off-path"
    MISSING = "missing"


class Edge(NamedTuple):
    """One name that a file asks for, and where the answer comes from."""

    needer: Node
    name: str
    source: Source
    # The file that answers, if it is one of the graph's.
    target: Node | None = None
    reason: Reason = Reason.NEEDED
    # The project that is expected to supply it, if it comes from a requirement.
    project: str = ""


def breadth_first(roots: Iterable[_T], successors: Callable[[_T], Iterable[_T]]) -> Iterator[_T]:
    """Yield `roots` and all that they lead to, nearest first and each once.

    `successors` is asked about an item only when the caller goes on past it.
    """
    queue = deque(dict.fromkeys(roots))
    seen = set(queue)
    while queue:
        item = queue.popleft()
        yield item
        for successor in successors(item):
            if successor not in seen:
                seen.add(successor)
                queue.append(successor)


class Graph:
    """Every node with the names that it asks for, in its own order. A graph never changes."""

    edges: Mapping[Node, tuple[Edge, ...]]

    def all_edges(self) -> list[Edge]:
        """Return the edges of every node."""
        return [edge for edges in self.edges.values() for edge in edges]

    def edges_to(self, node: Node) -> Sequence[Edge]:
        """Return the edges that `node` answers."""
        return self._edges_by_target.get(node, ())

    def needs(self, node: Node) -> dict[str, Node]:
        """Return the files that `node`'s headers name, by those names."""
        return self._targets(node, Reason.NEEDED)

    def opens(self, node: Node) -> dict[str, Node]:
        """Return the files that `node` opens at run time, by the names that it uses."""
        return self._targets(node, Reason.OPENED)

    def reachable(self, roots: Iterable[Node]) -> list[Node]:
        """Return `roots` and all that they load, each after what it needs."""
        order: list[Node] = []
        seen: set[Node] = set()
        stack = [(root, False) for root in reversed(list(roots))]
        while stack:
            node, is_done = stack.pop()
            if is_done:
                order.append(node)
            elif node not in seen:
                seen.add(node)
                stack.append((node, True))
                stack += [(edge.target, False) for edge in self.edges[node] if edge.target]
        return order

    def load_order(self, roots: Iterable[Node], *, apart_from: Collection[Source] = ()) -> Iterator[Node]:
        """Yield `roots` and all that they load, breadth first, as the loader looks for symbols.

        Edges whose source is in `apart_from` are not followed.
        """

        def loaded_by(node: Node) -> list[Node]:
            return [edge.target for edge in self.edges[node] if edge.target and edge.source not in apart_from]

        return breadth_first(roots, loaded_by)

    @cached_property
    def _edges_by_target(self) -> dict[Node | None, list[Edge]]:
        edges: dict[Node | None, list[Edge]] = {}
        for edge in self.all_edges():
            edges.setdefault(edge.target, []).append(edge)
        return edges

    def _targets(self, node: Node, reason: Reason) -> dict[str, Node]:
        return {edge.name: edge.target for edge in self.edges[node] if edge.target and edge.reason is reason}

"""The files in which the loader looks for one binary's symbols."""

from collections.abc import Iterator

from felloe.platforms import Edge, Exports, Node, Source
from felloe.verify.wheel_set import WheelSet

# What these define is known without reading them.
_KNOWN_SOURCES = (Source.SYSTEM, Source.INTERPRETER)


class SetLoadOrder:
    """All that a binary loads, breadth first. With `as_loaded`, also what loads it, and all that those load.

    The graph is followed only as far as a question needs: most symbols are in the first few libraries.
    """

    def __init__(self, wheel_set: WheelSet, node: Node, *, as_loaded: bool = False) -> None:
        self._set = wheel_set
        self._nodes = [node]
        if as_loaded:
            roots = (process.root for process in wheel_set.graph.processes if node in process.files)
            self._nodes += [root for root in roots if root is not node]
        self._seen = set(self._nodes)
        self._followed = 0
        self._by_name: dict[str, Node | None] = {}

    def __iter__(self) -> Iterator[Exports]:
        for library in self.libraries():
            exports = self._set.exports(library)
            if exports is not None:
                yield exports

    def named(self, library: str) -> Exports | None:
        """Return the exports of the file that answers a needed name, or None if it was not given."""
        node = self.node_named(library)
        return self._set.exports(node) if node else None

    def node_named(self, library: str) -> Node | None:
        """Return the file that answers a needed name, unless it is the system's."""
        if library not in self._by_name:
            graph = self._set.graph
            key = graph.platform.name_key(library)
            edge = next((edge for edge in self.edges() if graph.platform.name_key(edge.name) == key), None)
            if edge is None:
                # Only a forwarder leads to a library that no header names.
                self._by_name[library] = next(iter(graph.named(library)), None)
            else:
                self._by_name[library] = None if edge.source in _KNOWN_SOURCES else edge.target
        return self._by_name[library]

    def libraries(self) -> Iterator[Node]:
        """Yield the files in order, without the binary itself, which does not define what it imports."""
        position = 1
        while position < len(self._nodes) or self._followed < len(self._nodes):
            if position < len(self._nodes):
                yield self._nodes[position]
                position += 1
            else:
                self._follow_next()

    def edges(self) -> Iterator[Edge]:
        """Yield every name that the binary or one of the files needs."""
        yield from self._set.graph.edges[self._nodes[0]]
        for library in self.libraries():
            yield from self._set.graph.edges[library]

    def unread(self) -> list[Edge]:
        """Return the edges to libraries of which nothing is known."""
        unknown = (edge for edge in self.edges() if edge.source not in _KNOWN_SOURCES)
        return [edge for edge in unknown if edge.target is None or self._set.exports(edge.target) is None]

    def _follow_next(self) -> None:
        for edge in self._set.graph.edges[self._nodes[self._followed]]:
            if edge.target and edge.source not in _KNOWN_SOURCES and edge.target not in self._seen:
                self._seen.add(edge.target)
                self._nodes.append(edge.target)
        self._followed += 1

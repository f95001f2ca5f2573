"""What a set's binaries export, and the files in which the loader looks for one binary's symbols."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice

from felloe.binary.symbol_names import Scope, lies_in
from felloe.errors import FormatError
from felloe.platforms import Edge, Exports, Import, InstalledGraph, Node, Platform, Source, is_python_api
from felloe.verify.python_symbols import PythonSymbols

# What these define is known without reading them.
_KNOWN_SOURCES = (Source.SYSTEM, Source.INTERPRETER)
# Enough of a scope's names to tell its own library from one that has only a few inline functions of it.
_SAMPLE = 300
_C_LIBRARY = re.compile(r"libc[.-]|ld-musl")


class SymbolTables:
    """Reads each binary's exports when they are first asked for, and notes the files that cannot be read."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        # Why the symbols of these files could not be read.
        self.unreadable: dict[Node, str] = {}
        self._exports: dict[Node, Exports | None] = {}
        self._counts: dict[tuple[Node, Scope], int] = {}

    def exports(self, node: Node) -> Exports | None:
        """Return what a binary defines, or None if that cannot be read."""
        if node not in self._exports:
            self._exports[node] = self.read_exports(node)
        return self._exports[node]

    def read_exports(self, node: Node) -> Exports | None:
        """Like `exports`, for a file that is asked once and need not be kept."""
        binder = self._platform.binder()
        if node in self._exports or binder is None:
            return self._exports.get(node)
        try:
            return binder.read_exports(node.entry.blob, node.binary)
        except FormatError as error:
            self.unreadable[node] = error.message
            return None

    def defines(self, node: Node, symbol: str) -> bool:
        """Return whether a binary is known to export a symbol."""
        exports = self.exports(node)
        return exports is not None and symbol in exports

    def lost_symbol(self, needer: Node, meant: Node, other: Node) -> str | None:
        """Return a symbol that `needer` takes from the library `meant`, and that `other` lacks."""
        binder = self._platform.binder()
        own, others = self.exports(meant), self.exports(other)
        if binder is None or own is None or others is None:
            return None
        try:
            for symbol in binder.read_imports(needer.entry.blob, needer.binary):
                if symbol.name in own and symbol.name not in others:
                    return symbol.name
        except FormatError as error:
            self.unreadable[needer] = error.message
        return None

    def count_in_scope(self, node: Node, scope: Scope) -> int:
        """Return how many names a library exports in a namespace or class, counting no more than a sample."""
        if (node, scope) not in self._counts:
            found = 0
            exports = self.exports(node)
            if exports:
                sample = islice(exports.names_containing(scope.needle), _SAMPLE)
                found = sum(lies_in(name, scope) for name in sample)
            self._counts[node, scope] = found
        return self._counts[node, scope]


class SetLoadOrder:
    """All that a binary loads, breadth first. With `as_loaded`, also what loads it, and all that those load.

    A file is read only when a question gets to it: most symbols are in the first few libraries.
    """

    def __init__(
        self,
        graph: InstalledGraph,
        tables: SymbolTables,
        node: Node,
        python: PythonSymbols,
        *,
        as_loaded: bool = False,
    ) -> None:
        self._graph = graph
        self._tables = tables
        self._python = python
        self._binder = graph.platform.binder()
        roots = [node]
        if as_loaded:
            roots += [process.root for process in graph.processes_with(node)]
        self._walk = graph.load_order(roots, apart_from=_KNOWN_SOURCES)
        self._walked: list[Node] = []
        # The first edge under each name, among those that a search has got to.
        self._by_name: dict[str, Edge] = {}
        self._unseen_edges = self.edges()

    def libraries(self) -> Iterator[Node]:
        """Yield the files without the binary itself, which does not define what it imports."""
        return islice(self._files(), 1, None)

    def __iter__(self) -> Iterator[Exports]:
        for library in self.libraries():
            exports = self._tables.exports(library)
            if exports is not None:
                yield exports

    def named(self, library: str) -> Exports | None:
        """Return the exports of the file that answers a needed name, or None if it was not given."""
        node = self.node_named(library)
        return self._tables.exports(node) if node else None

    def is_ambient(self, symbol: Import) -> bool:
        """Return whether the interpreter or the system defines the symbol, or may."""
        if symbol.library:
            return False
        interpreter = self._graph.interpreter_files
        for exports in map(self._tables.exports, interpreter):
            if exports is None or symbol.name in exports:
                return True
        if is_python_api(symbol.name) and not interpreter:
            return not self._python.lacking(symbol.name)
        binder = self._binder
        # Most symbols are told without going through all that the binary loads.
        if binder is None or not binder.system_may_define(symbol.name, self._graph.system_libraries):
            return False
        if interpreter and self._system_exports is not None:
            return self.machine_defines(symbol)
        if binder.system_may_define(symbol.name, ()):
            return True
        return binder.system_may_define(symbol.name, self._system_libraries)

    def machine_defines(self, symbol: Import) -> bool:
        """Return whether one of this machine's system libraries that the binary loads defines the symbol."""
        return any(symbol.name in exports for exports in self._system_exports or ())

    def system_library_for(self, symbol: Import) -> Node | None:
        """Return the library of this machine that has such names as the symbol's, in its later releases."""
        if self._binder is None or not self._graph.interpreter_files or symbol.library:
            return None
        if self._binder.system_may_define(symbol.name, ()):
            return next((file for file in self._graph.interpreter_files if _C_LIBRARY.match(file.name)), None)
        for edge in self.edges():
            if edge.source is Source.SYSTEM and self._binder.system_may_define(symbol.name, [edge.name]):
                return edge.target
        return None

    @cached_property
    def _system_exports(self) -> list[Exports] | None:
        """What the system's libraries that the binary loads export, or None unless all can be read."""
        roots = []
        for edge in self.edges():
            if edge.source is Source.SYSTEM:
                if edge.target is None:
                    return None
                roots.append(edge.target)
        tables = []
        for exports in map(self._tables.exports, self._graph.load_order(dict.fromkeys(roots))):
            if exports is None:
                return None
            tables.append(exports)
        return tables

    @cached_property
    def _system_libraries(self) -> set[str]:
        return {edge.name for edge in self.edges() if edge.source is Source.SYSTEM}

    def node_named(self, library: str) -> Node | None:
        """Return the file that answers a needed name, unless it is the system's."""
        name_key = self._graph.platform.name_key
        key = name_key(library)
        while key not in self._by_name:
            edge = next(self._unseen_edges, None)
            if edge is None:
                # Only a forwarder leads to a library that no header names.
                return next(iter(self._graph.named(library)), None)
            self._by_name.setdefault(name_key(edge.name), edge)
        edge = self._by_name[key]
        return None if edge.source in _KNOWN_SOURCES else edge.target

    def edges(self) -> Iterator[Edge]:
        """Yield every name that the binary or one of its libraries needs."""
        for file in self._files():
            yield from self._graph.edges[file]

    def unread(self) -> list[Edge]:
        """Return the edges to libraries of which nothing is known."""
        unread = []
        for edge in self.edges():
            if edge.source in _KNOWN_SOURCES:
                continue
            if edge.target is None or self._tables.exports(edge.target) is None:
                unread.append(edge)
        return unread

    def _files(self) -> Iterator[Node]:
        """Yield the files in order. The graph is walked once, and only as far as some caller goes."""
        for position in count():
            if position == len(self._walked):
                file = next(self._walk, None)
                if file is None:
                    return
                self._walked.append(file)
            yield self._walked[position]

"""Whether the loader finds a definition for every symbol that the set's binaries need."""

from collections.abc import Collection, Iterator

from felloe.binary.symbol_names import demangle, is_cxx
from felloe.errors import FormatError
from felloe.findings import Finding, Severity
from felloe.platforms import Edge, Installed, Node, Source
from felloe.platforms.binding import Binder, Exports, Import
from felloe.platforms.extensions import is_python_api
from felloe.verify.python_code import encode
from felloe.verify.report import with_details
from felloe.verify.symbol_causes import Cause, Home, find_cause, find_home
from felloe.verify.wheel_set import WheelSet

# These lead to no file that could be read, and what they define is known in other ways.
_KNOWN_SOURCES = (Source.SYSTEM, Source.INTERPRETER)


class _LoadOrder:
    """A binary and all that it loads, breadth first. With `processes`, also what has loaded it."""

    def __init__(self, wheel_set: WheelSet, node: Node, *, processes: bool = False) -> None:
        self._set = wheel_set
        self._node = node
        graph = wheel_set.graph
        self.nodes = [node]
        if processes:
            self.nodes += [
                each.root for each in graph.processes if node in each.files and each.root is not node
            ]
        self.edges: list[Edge] = []
        self._by_name: dict[str, Node | None] = {}
        seen = set(self.nodes)
        for loaded in self.nodes:
            for edge in graph.edges[loaded]:
                self.edges.append(edge)
                if edge.target and edge.source not in _KNOWN_SOURCES and edge.target not in seen:
                    seen.add(edge.target)
                    self.nodes.append(edge.target)

    def __iter__(self) -> Iterator[Exports]:
        for node in self.nodes:
            # A file does not define what it imports, so its own table need not be read.
            exports = None if node is self._node else self._set.exports(node)
            if exports is not None:
                yield exports

    def named(self, library: str) -> Exports | None:
        node = self.node_named(library)
        return self._set.exports(node) if node else None

    def node_named(self, library: str) -> Node | None:
        """Return the file that answers a needed name, unless it is the system's."""
        if library not in self._by_name:
            name_key = self._set.graph.platform.name_key
            edges = (edge for edge in self.edges if name_key(edge.name) == name_key(library))
            edge = next(edges, None)
            if edge is None:
                # Only a forwarder leads to a library that no header names.
                self._by_name[library] = next(iter(self._set.graph.named(library)), None)
            else:
                self._by_name[library] = None if edge.source in _KNOWN_SOURCES else edge.target
        return self._by_name[library]

    def unread(self) -> list[Edge]:
        """Return the edges to libraries of which nothing is known."""
        return [
            edge
            for edge in self.edges
            if edge.source not in _KNOWN_SOURCES
            and (edge.target is None or self._set.exports(edge.target) is None)
        ]


def check_symbols(wheel_set: WheelSet, lacking_versions: Collection[str] = ()) -> Iterator[Finding]:
    """Report the symbols that nothing defines.

    The files labelled `lacking_versions` have a finding for a whole version, which covers its symbols.
    """
    graph = wheel_set.graph
    binder = graph.platform.binder()
    if binder is None:
        return
    for node in wheel_set.judged:
        try:
            unbound = _unbound(wheel_set, binder, node)
            if graph.label(node) in lacking_versions:
                unbound = [symbol for symbol in unbound if not symbol.version]
            if unbound:
                yield from _judge(wheel_set, binder, node, unbound)
        except FormatError as error:
            wheel_set.unreadable[node] = error.message


def _unbound(wheel_set: WheelSet, binder: Binder, node: Installed) -> list[Import]:
    """Return the imports of `node` that neither the set, the system nor the interpreter binds."""
    unbound: list[Import] = []
    # A library may rely on the file that loads it, and on that file's other libraries.
    for processes in (False, True):
        order = _LoadOrder(wheel_set, node, processes=processes)
        system = [edge.name for edge in order.edges if edge.source is Source.SYSTEM]
        unbound = [
            symbol
            for symbol in binder.unbound(node.entry.blob, node.binary, order)
            if symbol.library or not _is_ambient(wheel_set, binder, symbol.name, system)
        ]
        if not unbound:
            break
    return unbound


def _is_ambient(wheel_set: WheelSet, binder: Binder, symbol: str, system_libraries: list[str]) -> bool:
    """Return whether the interpreter or the system defines the symbol, or may."""
    interpreter = wheel_set.graph.interpreter_files
    for exports in map(wheel_set.exports, interpreter):
        if exports is None or symbol in exports:
            return True
    if is_python_api(symbol) and not interpreter:
        return True
    return binder.system_may_define(symbol, system_libraries)


def _judge(wheel_set: WheelSet, binder: Binder, node: Installed, unbound: list[Import]) -> Iterator[Finding]:
    order = _LoadOrder(wheel_set, node)
    unread = order.unread()
    missing: dict[Import, Home | None] = {}
    unchecked: dict[Import, list[Edge]] = {}
    for symbol in unbound:
        expected = order.node_named(symbol.library) if symbol.library else None
        home = Home(expected, None) if expected else find_home(wheel_set, symbol.name, order.nodes[1:])
        candidates = [
            edge for edge in unread if not expected and _may_define(wheel_set, edge, node, symbol, home)
        ]
        if not candidates:
            missing[symbol] = home
        elif not any(edge.needer is node for edge in candidates):
            # A library that the file itself names has a finding, which says what was not checked.
            unchecked[symbol] = candidates
    if not missing and not unchecked:
        return
    label = wheel_set.graph.label(node)
    by_cause: dict[tuple[Cause, bool], list[str]] = {}
    not_checked: dict[tuple[str, str], list[str]] = {}
    for symbol in binder.in_use(node.entry.blob, [*missing, *unchecked]):
        if symbol in unchecked:
            names = ", ".join(sorted({edge.name for edge in unchecked[symbol]})[:3])
            reason = f"a library that was not given, such as {names}", "give its wheel with --with"
            not_checked.setdefault(reason, []).append(demangle(symbol.name))
            continue
        cause, detail = find_cause(wheel_set, node, symbol, missing[symbol])
        if not symbol.library and _may_be_global(wheel_set, node, cause):
            reason = "a library that Python code loads with RTLD_GLOBAL", "try the import, with --import"
            not_checked.setdefault(reason, []).append(demangle(symbol.name))
        else:
            by_cause.setdefault((cause, symbol.is_delayed), []).append(detail)
    for (cause, is_delayed), details in by_cause.items():
        severity: Severity = "warning" if is_delayed else "error"
        heading = f"it needs symbols{' at their first use' if is_delayed else ''} {cause.text}:"
        yield Finding("symbol-missing", severity, label, with_details(heading, sorted(details)), cause.hint)
    for (source, hint), details in not_checked.items():
        heading = f"these symbols were not checked, since they may come from {source}:"
        yield Finding("not-checked", "note", label, with_details(heading, sorted(details)), hint)


def _may_define(wheel_set: WheelSet, edge: Edge, needer: Node, symbol: Import, home: Home | None) -> bool:
    """Return whether a library that was not read may define a symbol that the others lack."""
    catalog = wheel_set.graph.catalog
    if edge.source is Source.DRIVER:
        # A driver's interface is in C.
        is_the_frameworks = home is not None and catalog.framework(home.node.name) is not None
        return edge.needer is needer and not is_cxx(symbol.name) and not is_the_frameworks
    if home is None or not (is_cxx(symbol.name) or catalog.framework(home.node.name)):
        return True
    # The symbol's namespace is that of a library that was read. Only a relative of that one shares it.
    if edge.needer is not needer or catalog.one_per_process(edge.name):
        return False
    profile = catalog.owner(edge.name)
    return profile is None or profile is catalog.owner(home.node.name)


def _may_be_global(wheel_set: WheelSet, node: Installed, cause: Cause) -> bool:
    """Return whether Python code may have put a definition in the global scope before `node` loads."""
    own_code = wheel_set.code(node.plan).global_loaders
    if cause.defined_by is None:
        # The code may load a library of a requirement, or of the host.
        return bool(own_code) and cause.expected is None
    if own_code:
        return True
    holder = wheel_set.graph.installed(cause.defined_by)
    stem = encode(wheel_set.graph.platform.library_stem(holder.name))
    return any(stem in source for source in wheel_set.code(holder.plan).global_loaders)

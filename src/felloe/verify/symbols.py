"""Whether the loader finds a definition for every symbol that the set's binaries need."""

from collections.abc import Collection, Iterator

from felloe.binary.symbol_names import demangle, is_cxx
from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Binder, Edge, Import, Installed, Node, Source, is_python_api
from felloe.verify.load_order import SetLoadOrder
from felloe.verify.python_code import encode
from felloe.verify.symbol_causes import Cause, Home, find_cause, find_home
from felloe.verify.wheel_set import WheelSet


def check_symbols(wheel_set: WheelSet, lacking_versions: Collection[Place] = ()) -> Iterator[Finding]:
    """Report the symbols that nothing defines.

    The files at `lacking_versions` have a finding for a whole version, which covers its symbols.
    """
    graph = wheel_set.graph
    binder = graph.platform.binder()
    if binder is None:
        return
    for node in wheel_set.judged:
        try:
            unbound = _unbound(wheel_set, binder, node)
            if graph.place(node) in lacking_versions:
                unbound = [symbol for symbol in unbound if not symbol.version]
            if unbound:
                yield from _judge(wheel_set, binder, node, unbound)
        except FormatError as error:
            wheel_set.unreadable[node] = error.message


def _unbound(wheel_set: WheelSet, binder: Binder, node: Installed) -> list[Import]:
    """Return the imports of `node` that neither the set, the system nor the interpreter binds."""
    unbound: list[Import] = []
    # A library may rely on the file that loads it, and on that file's other libraries.
    for as_loaded in (False, True):
        order = SetLoadOrder(wheel_set, node, as_loaded=as_loaded)
        unbound = binder.unbound(node.entry.blob, node.binary, order)
        if unbound:
            system = {edge.name for edge in order.edges() if edge.source is Source.SYSTEM}
            unbound = [
                each
                for each in unbound
                if each.library or not _is_ambient(wheel_set, binder, each.name, system)
            ]
        if not unbound:
            break
    return unbound


def _is_ambient(wheel_set: WheelSet, binder: Binder, symbol: str, system_libraries: set[str]) -> bool:
    """Return whether the interpreter or the system defines the symbol, or may."""
    interpreter = wheel_set.graph.interpreter_files
    for exports in map(wheel_set.exports, interpreter):
        if exports is None or symbol in exports:
            return True
    if is_python_api(symbol) and not interpreter:
        return True
    return binder.system_may_define(symbol, system_libraries)


def _judge(wheel_set: WheelSet, binder: Binder, node: Installed, unbound: list[Import]) -> Iterator[Finding]:
    """Report a file's unbound symbols by cause, apart from those that an unread library may define."""
    missing, elsewhere = _sort_unbound(wheel_set, node, unbound)
    if missing and _is_opened_by_a_sibling(wheel_set, node):
        # Its opener may load any of the wheel's libraries with RTLD_GLOBAL first, as MKL's does.
        siblings = list(filter(None, map(wheel_set.exports, wheel_set.binaries_of(node.plan))))
        for symbol in list(missing):
            if not symbol.library and any(symbol.name in exports for exports in siblings):
                del missing[symbol]
    if not missing and not elsewhere:
        return
    by_cause: dict[tuple[Cause, bool], list[str]] = {}
    not_checked: dict[tuple[str, str], list[str]] = {}
    for symbol in binder.in_use(node.entry.blob, [*missing, *elsewhere]):
        if symbol in elsewhere:
            source = f"a library that was not given, such as {', '.join(elsewhere[symbol][:3])}"
            not_checked.setdefault((source, "give its wheel with --with"), []).append(demangle(symbol.name))
            continue
        cause, detail = find_cause(wheel_set, node, symbol, missing[symbol])
        if not symbol.library and _may_be_global(wheel_set, node, cause):
            source = "a library that Python code loads with RTLD_GLOBAL"
            not_checked.setdefault((source, "try the import itself"), []).append(demangle(symbol.name))
        else:
            by_cause.setdefault((cause, symbol.is_delayed), []).append(detail)

    label = wheel_set.graph.place(node)
    for (cause, is_delayed), details in by_cause.items():
        severity: Severity = "error"
        heading = f"it needs symbols {cause.text}:"
        if is_delayed:
            severity, heading = "warning", f"at their first use, {heading}"
        yield codes.SYMBOL_MISSING.at(label, heading, cause.hint, details=sorted(details), severity=severity)
    for (source, hint), details in not_checked.items():
        heading = f"these symbols were not checked, since they may come from {source}:"
        yield codes.NOT_CHECKED.at(label, heading, hint, details=sorted(details), severity="note")


def _is_opened_by_a_sibling(wheel_set: WheelSet, node: Installed) -> bool:
    """Return whether another library of its wheel opens `node` by name, or opens something that loads it."""
    graph = wheel_set.graph
    roots = [process.root for process in graph.processes if node in process.files]
    modules = filter(None, map(wheel_set.extension_name, roots))
    if any(name.is_marked for name in modules):
        return False
    siblings = wheel_set.binaries_of(node.plan)
    return any(each in wheel_set.opened(sibling).inside for sibling in siblings for each in (node, *roots))


def _sort_unbound(
    wheel_set: WheelSet, node: Installed, unbound: list[Import]
) -> tuple[dict[Import, Home | None], dict[Import, list[str]]]:
    """Return the symbols that are surely missing, and those that the named unread libraries may define."""
    order = SetLoadOrder(wheel_set, node)
    unread, libraries = order.unread(), list(order.libraries())
    missing: dict[Import, Home | None] = {}
    elsewhere: dict[Import, list[str]] = {}
    for symbol in unbound:
        expected = order.node_named(symbol.library) if symbol.library else None
        if expected:
            missing[symbol] = Home(expected, None)
            continue
        home = find_home(wheel_set, symbol.name, libraries)
        candidates = [edge for edge in unread if _may_define(wheel_set, edge, node, symbol, home)]
        if not candidates:
            missing[symbol] = home
        elif not any(edge.needer is node for edge in candidates):
            # A library that the file itself names has a finding already, which says what was not checked.
            elsewhere[symbol] = sorted({edge.name for edge in candidates})
    return missing, elsewhere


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

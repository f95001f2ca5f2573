"""Whether the loader finds a definition for every symbol that the set's binaries need, and if not, why."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from felloe.binary.symbol_names import (
    Scope,
    demangle,
    is_cxx,
    library_abi,
    lies_in,
    scopes,
    without_library_abi,
)
from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Binder, Edge, Import, Installed, Node, Python, Source, encode, is_python_api
from felloe.verify.python_symbols import PythonSymbols, exporters_of
from felloe.verify.symbol_tables import SetLoadOrder
from felloe.verify.wheel_set import WheelSet

_MOST_OVERLOADS = 200
_ANY_PYTHON = PythonSymbols()


class Home(NamedTuple):
    """The library that is expected to define a symbol."""

    node: Node
    # The innermost scope of the symbol that the library has names in. None if the file names the library.
    scope: Scope | None


class Cause(NamedTuple):
    """Why some symbols are missing."""

    # It follows "it needs symbols".
    text: str
    hint: str
    expected: Node | None = None
    # A library of the set that defines them, and that the needer does not load.
    defined_by: Node | None = None


class Missing(NamedTuple):
    """Some symbols of one binary that are missing for one cause, or that could not be checked."""

    finding: Finding
    cause: Cause | None = None
    symbols: Sequence[Import] = ()


def check_symbols(wheel_set: WheelSet, lacking_versions: Collection[Place] = ()) -> Iterator[Finding]:
    """Report the symbols that nothing defines.

    The files at `lacking_versions` have a finding for a whole version, which covers its symbols.
    """
    served: dict[str, list[Python]] = {}
    for node in wheel_set.judged:
        if node.plan.dist_info not in served:
            served[node.plan.dist_info] = wheel_set.audience.pythons(node.plan)
        python = PythonSymbols.for_binary(wheel_set.graph, node, served[node.plan.dist_info])
        lacks_versions = wheel_set.graph.place(node) in lacking_versions
        for missing in missing_symbols(wheel_set, node, python, unversioned_only=lacks_versions):
            yield missing.finding


def missing_symbols(
    wheel_set: WheelSet,
    node: Installed,
    python: PythonSymbols = _ANY_PYTHON,
    *,
    unversioned_only: bool = False,
) -> list[Missing]:
    """Return the symbols of one binary that nothing is known to define, by cause."""
    binder = wheel_set.graph.platform.binder()
    if binder is None:
        return []
    try:
        unbound = _unbound(wheel_set, binder, node, python)
        if unversioned_only:
            unbound = [symbol for symbol in unbound if not symbol.version]
        missing: list[Missing] = []
        of_other_pythons = [each for each in unbound if python.lacking(each.name) and exporters_of(each.name)]
        if of_other_pythons:
            missing += _judge_python(
                wheel_set, node, python, binder.in_use(node.entry.blob, of_other_pythons)
            )
        others = [symbol for symbol in unbound if symbol not in of_other_pythons]
        if others:
            missing += _judge(wheel_set, binder, node, others)
        return missing
    except FormatError as error:
        wheel_set.symbols.unreadable[node] = error.message
        return []


def _unbound(wheel_set: WheelSet, binder: Binder, node: Installed, python: PythonSymbols) -> list[Import]:
    """Return the imports of `node` that neither the set, the system nor the interpreter binds."""
    unbound: list[Import] = []
    # A library may rely on the file that loads it, and on that file's other libraries.
    for as_loaded in (False, True):
        order = SetLoadOrder(wheel_set.graph, wheel_set.symbols, node, python, as_loaded=as_loaded)
        unbound = binder.unbound(node.entry.blob, node.binary, order, order.is_ambient)
        unbound = [symbol for symbol in unbound if not order.is_ambient(symbol)]
        if wheel_set.graph.interpreter_files:
            # `is_ambient` looks only for the kinds of name that each system library is known for.
            unbound = [symbol for symbol in unbound if symbol.library or not order.machine_defines(symbol)]
        if not unbound:
            break
    return unbound


def _judge_python(
    wheel_set: WheelSet, node: Installed, python: PythonSymbols, symbols: list[Import]
) -> Iterator[Missing]:
    """Report the symbols that some CPython exports, and that one which may load the file does not."""
    if not symbols:
        return
    failing = sorted({each for symbol in symbols for each in python.lacking(symbol.name)})
    details = []
    for symbol in symbols:
        exporters = exporters_of(symbol.name)
        if exporters[0].minor > failing[0].minor:
            details.append(f"{symbol.name}  (new in {exporters[0]})")
        else:
            details.append(f"{symbol.name}  (last in {exporters[-1]})")
    project = node.plan.name.project
    severity: Severity = "error"
    heading = f"it needs symbols that {failing[0]} lacks, so it was built for another Python:"
    hint = f"rebuild {project} with {failing[0]}"
    if len(python.pythons) > 1:
        heading = f"the wheel installs for {', '.join(map(str, failing))}, where it lacks symbols:"
        hint = "tag the wheel for the Python that built it, or narrow its Requires-Python"
        # As with a module's name, a wheel for many Pythons may mean the module as an accelerator.
        if len(failing) < len(python.pythons):
            severity = "warning"
    place = wheel_set.graph.place(node)
    yield Missing(codes.SYMBOL_MISSING.at(place, heading, hint, details=sorted(details), severity=severity))


def _judge(wheel_set: WheelSet, binder: Binder, node: Installed, unbound: list[Import]) -> Iterator[Missing]:
    """Report a file's unbound symbols by cause, apart from those that an unread library may define."""
    missing, elsewhere = _sort_unbound(wheel_set, node, unbound)
    if missing and _is_opened_by_a_sibling(wheel_set, node):
        # Its opener may load any of the wheel's libraries with RTLD_GLOBAL first, as MKL's does.
        for symbol in list(missing):
            if symbol.library:
                continue
            if any(wheel_set.definers(node.plan, symbol.name)):
                del missing[symbol]
    if not missing and not elsewhere:
        return
    by_cause: dict[tuple[Cause, bool], dict[Import, str]] = {}
    not_checked: dict[tuple[str, str], list[str]] = {}
    for symbol in binder.in_use(node.entry.blob, [*missing, *elsewhere]):
        if symbol in elsewhere:
            source = f"a library that was not given, such as {', '.join(elsewhere[symbol][:3])}"
            not_checked.setdefault((source, "give its wheel with --with"), []).append(demangle(symbol.name))
            continue
        cause, detail = _find_cause(wheel_set, node, symbol, missing[symbol])
        if not symbol.library and _may_be_global(wheel_set, node, cause):
            source = "a library that Python code loads with RTLD_GLOBAL"
            not_checked.setdefault((source, "try the import itself"), []).append(demangle(symbol.name))
        else:
            by_cause.setdefault((cause, symbol.is_delayed), {})[symbol] = detail

    label = wheel_set.graph.place(node)
    for (cause, is_delayed), lines in by_cause.items():
        severity: Severity = "error"
        heading = f"it needs symbols {cause.text}:"
        if is_delayed:
            severity, heading = "warning", f"at their first use, {heading}"
        details = sorted(lines.values())
        finding = codes.SYMBOL_MISSING.at(label, heading, cause.hint, details=details, severity=severity)
        yield Missing(finding, cause, list(lines))
    for (source, hint), details in not_checked.items():
        heading = f"these symbols were not checked, since they may come from {source}:"
        yield Missing(codes.NOT_CHECKED.at(label, heading, hint, details=sorted(details), severity="note"))


def _is_opened_by_a_sibling(wheel_set: WheelSet, node: Installed) -> bool:
    """Return whether another library of its wheel opens `node` by name, or opens something that loads it."""
    graph = wheel_set.graph
    roots = [process.root for process in graph.processes_with(node)]
    modules = filter(None, map(wheel_set.extension_name, roots))
    if any(name.is_marked for name in modules):
        return False
    return any(any(wheel_set.openers(library, node.plan)) for library in (node, *roots))


def _sort_unbound(
    wheel_set: WheelSet, node: Installed, unbound: list[Import]
) -> tuple[dict[Import, Home | None], dict[Import, list[str]]]:
    """Return the symbols that are surely missing, and those that the named unread libraries may define."""
    order = SetLoadOrder(wheel_set.graph, wheel_set.symbols, node, _ANY_PYTHON)
    unread, libraries = order.unread(), list(order.libraries())
    missing: dict[Import, Home | None] = {}
    elsewhere: dict[Import, list[str]] = {}
    for symbol in unbound:
        expected = order.node_named(symbol.library) if symbol.library else None
        expected = expected or order.system_library_for(symbol)
        if expected:
            missing[symbol] = Home(expected, None)
            continue
        home = _find_home(wheel_set, symbol.name, libraries)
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
    own_code = wheel_set.contents(node.plan).code.global_loaders
    if cause.defined_by is None:
        # The code may load a library of a requirement, or of the host.
        return bool(own_code) and cause.expected is None
    if own_code:
        return True
    holder = wheel_set.graph.installed(cause.defined_by)
    stem = encode(wheel_set.graph.platform.library_stem(holder.name))
    return any(stem in source for source in wheel_set.contents(holder.plan).code.global_loaders)


def _find_home(wheel_set: WheelSet, symbol: str, libraries: Sequence[Node]) -> Home | None:
    """Return the library that defines most of the symbol's class, or else of its namespace or prefix."""
    for scope in scopes(symbol):
        counts = {library: wheel_set.symbols.count_in_scope(library, scope) for library in libraries}
        if any(counts.values()):
            return Home(max(counts, key=counts.__getitem__), scope)
    return None


def _find_cause(
    wheel_set: WheelSet, needer: Installed, symbol: Import, home: Home | None
) -> tuple[Cause, str]:
    """Return why `symbol` is missing, and the line that lists it."""
    graph, project = wheel_set.graph, needer.plan.name.project
    detail = demangle(symbol.name)
    if symbol.version:
        detail += f"@{symbol.version}"
    shadowing = _shadowing(wheel_set, needer, symbol.name)
    if shadowing:
        return shadowing, detail
    definer = None if symbol.library else _unloaded_definer(wheel_set, needer, symbol.name)
    if definer:
        text = f"that {graph.label(definer)} defines, and is not linked to that library"
        return Cause(text, f"rebuild {project}, linking it to {definer.name}", defined_by=definer), detail
    if graph.interpreter_files and is_python_api(symbol.name):
        python = wheel_set.audience.pythons(needer.plan)[0]
        text = f"that {python} lacks, so it was built for another Python"
        return Cause(text, f"rebuild {project} with this Python", graph.interpreter_files[0]), detail
    if home is None:
        return _homeless_cause(wheel_set, needer, symbol), detail

    lacks = f"that {graph.label(home.node)} lacks"
    relatives = _same_function(wheel_set, home.node, symbol.name)
    for relative in relatives:
        if without_library_abi(relative) == without_library_abi(symbol.name):
            ours, theirs = library_abi(symbol.name), library_abi(relative)
            text = f"{lacks}, because it uses the other C++ ABI: {ours}, where that library has {theirs}"
            return Cause(text, f"rebuild {project} with {theirs}", home.node), detail
    if relatives:
        detail += f"  (it has {demangle(relatives[0])})"
    if not isinstance(home.node, Installed) and _is_the_systems(wheel_set, home.node):
        hint = f"install a build of {project} for this system, or update the system's {home.node.name}"
        return Cause(f"{lacks}, so it was built for a newer system", hint, home.node), detail
    if not isinstance(home.node, Installed):
        hint = f"put the {home.node.name} that {project} was built against first on the loader's path"
        return Cause(f"{lacks}; that file is from outside the environment", hint, home.node), detail
    if home.node.plan is needer.plan:
        hint = f"ship the release of {home.node.name} that it was linked against"
        return Cause(lacks, hint, home.node), detail
    other = home.node.plan.name
    if home.scope and not is_cxx(symbol.name):
        # A C name's prefix points to a project, and only loosely to one of its libraries.
        lacks = f"that {graph.label(home.node)} and the rest of {other.project} lack"
    text = f"{lacks}, so it was likely built against another {other.project} than {other.version}"
    hint = f"rebuild {project} against {other.project} {other.version}, or install the one it was built for"
    return Cause(text, hint, home.node), detail


def _is_the_systems(wheel_set: WheelSet, library: Node) -> bool:
    return wheel_set.graph.platform.is_system_library(library.binary.soname or library.name)


def _homeless_cause(wheel_set: WheelSet, needer: Installed, symbol: Import) -> Cause:
    graph, project = wheel_set.graph, needer.plan.name.project
    binder = graph.platform.binder()
    library = binder.system_library_of(symbol.name) if binder else None
    if library:
        return Cause(f"of {library}, and is not linked to it", f"rebuild {project}, linking it to {library}")
    direct = [edge.target for edge in graph.edges[needer] if isinstance(edge.target, Installed)]
    if len(direct) == 1:
        hint = f"rebuild {project} against that {direct[0].name}, with all its sources and libraries"
        return Cause(f"that {graph.label(direct[0])}, its one library in the set, lacks", hint)
    hint = f"rebuild {project} with all its sources and libraries; -Wl,--no-undefined shows what is left out"
    return Cause("that no library which it loads defines", hint)


def _shadowing(wheel_set: WheelSet, needer: Installed, symbol: str) -> Cause | None:
    """Return the cause if a library is loaded in place of a namesake that has the symbol."""
    graph = wheel_set.graph
    for edge in graph.edges[needer]:
        for namesake in graph.named(edge.name):
            if edge.target is None or namesake is edge.target:
                continue
            if wheel_set.symbols.defines(namesake, symbol):
                loaded, meant = graph.label(edge.target), graph.label(namesake)
                hint = f"put the folder of {meant} first in its search path"
                if not isinstance(edge.target, Installed):
                    hint = f"take {edge.target.folder} off the loader's path, as in LD_LIBRARY_PATH"
                return Cause(f"that {loaded} lacks, which is loaded in place of {meant}", hint, edge.target)
    return None


def _unloaded_definer(wheel_set: WheelSet, needer: Installed, symbol: str) -> Installed | None:
    """Return a library that defines the symbol, in the needer's wheel or in one that it loads from."""
    loaded = set(wheel_set.graph.reachable([needer]))
    projects = {node.plan.name.project for node in loaded if isinstance(node, Installed)}
    for plan in wheel_set.site.plans:
        if plan.name.project in projects:
            for node in wheel_set.definers(plan, symbol):
                if node not in loaded:
                    return node
    return None


def _same_function(wheel_set: WheelSet, library: Node, symbol: str) -> list[str]:
    """Return the library's overloads of the C++ function `symbol`."""
    exports = wheel_set.symbols.exports(library)
    if exports is None or not is_cxx(symbol) or not scopes(symbol):
        return []
    plain_name = _function_name(symbol)
    scope = scopes(symbol)[0]
    overloads = []
    for name in islice(exports.names_containing(scope.needle), _MOST_OVERLOADS):
        if lies_in(name, scope) and _function_name(name) == plain_name:
            overloads.append(name)
    return overloads


def _function_name(symbol: str) -> str:
    return without_library_abi(symbol).partition("(")[0]

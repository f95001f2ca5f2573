"""Which library was expected to define a missing symbol, and the likely reason why it does not."""

from collections.abc import Sequence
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
from felloe.platforms import Import, Installed, Node, is_python_api
from felloe.verify.wheel_set import WheelSet

_MOST_OVERLOADS = 200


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


def find_home(wheel_set: WheelSet, symbol: str, libraries: Sequence[Node]) -> Home | None:
    """Return the library that defines most of the symbol's class, or else of its namespace or prefix."""
    for scope in scopes(symbol):
        counts = {library: wheel_set.count_in_scope(library, scope) for library in libraries}
        if any(counts.values()):
            return Home(max(counts, key=counts.__getitem__), scope)
    return None


def find_cause(
    wheel_set: WheelSet, needer: Installed, symbol: Import, home: Home | None
) -> tuple[Cause, str]:
    """Return why `symbol` is missing, and the line that lists it."""
    graph, project = wheel_set.graph, needer.plan.name.project
    detail = demangle(symbol.name) + (f"@{symbol.version}" if symbol.version else "")
    shadowing = _shadowing(wheel_set, needer, symbol.name)
    if shadowing:
        return shadowing, detail
    definer = None if symbol.library else _unloaded_definer(wheel_set, needer, symbol.name)
    if definer:
        text = f"that {graph.label(definer)} defines, and is not linked to that library"
        return Cause(text, f"rebuild {project}, linking it to {definer.name}", defined_by=definer), detail
    if wheel_set.python and is_python_api(symbol.name):
        text = f"that {wheel_set.python} lacks, so it was built for another Python"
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
            exports = wheel_set.exports(namesake)
            if exports is not None and symbol in exports:
                loaded, meant = graph.label(edge.target), graph.label(namesake)
                hint = f"put the folder of {meant} first in its search path"
                if not isinstance(edge.target, Installed):
                    hint = f"take {edge.target.folder} off the loader's path, as in LD_LIBRARY_PATH"
                return Cause(f"that {loaded} lacks, which is loaded in place of {meant}", hint, edge.target)
    return None


def _unloaded_definer(wheel_set: WheelSet, needer: Installed, symbol: str) -> Installed | None:
    """Return a library that defines the symbol, in the needer's wheel or in one that it loads from."""
    loaded = wheel_set.graph.reachable([needer])
    projects = {node.plan.name.project for node in loaded if isinstance(node, Installed)}
    for node in wheel_set.graph.nodes:
        if node.plan.name.project in projects and node not in loaded:
            exports = wheel_set.exports(node)
            if exports is not None and symbol in exports:
                return node
    return None


def _same_function(wheel_set: WheelSet, library: Node, symbol: str) -> list[str]:
    """Return the library's overloads of the C++ function `symbol`."""
    exports = wheel_set.exports(library)
    if exports is None or not is_cxx(symbol) or not scopes(symbol):
        return []
    plain_name = _function_name(symbol)
    candidates = islice(exports.names_containing(scopes(symbol)[0].needle), _MOST_OVERLOADS)
    return [
        name for name in candidates if lies_in(name, scopes(symbol)[0]) and _function_name(name) == plain_name
    ]


def _function_name(symbol: str) -> str:
    return without_library_abi(symbol).partition("(")[0]

"""Which bundled DLLs get a hashed name, and the edits that lead their importers to it.

Windows loads one DLL of a name for a whole process, so two wheels' builds of one library need two names.
"""

import posixpath
import re
from collections.abc import Collection, Mapping

from felloe.binary import Pe
from felloe.binary.pe.editor import NoRoomForNamesError
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.naming import Names, hashed_names
from felloe.bundle.options import BundleOptions, PeerRules, parse_globs
from felloe.bundle.self_checks import self_checking
from felloe.findings import codes
from felloe.globs import Match
from felloe.platforms import InProvider, InWheel, Node, dlls_opened_by
from felloe.platforms.windows import edited, hides_added_folders
from felloe.wheel import Entry, Plan

# Microsoft's licence allows its runtime to be passed on only as it is.
_MICROSOFT_RUNTIME = re.compile(
    r"(vcruntime|vccorlib|msvc[pr]|concrt|vcamp|vcomp|mfcm?|libomp)\d{2,3}.*\.dll|ucrtbased?\.dll",
    re.IGNORECASE,
)


def choose_dll_names(graph: BundleGraph, options: BundleOptions) -> Names:
    """Return the file name of each copy: hashed, unless something depends on the name that it has."""
    globs = parse_globs(options, graph.platform)
    names: dict[Node, str] = {node: node.name for node in graph.copies()}
    for node, opened_as in opened_names(graph).items():
        # An import can be renamed, so of a DLL's links the one that is opened counts.
        if node in names and node.name.lower() not in opened_as:
            names[node] = next(iter(opened_as.values()))
    forced = {node for node in names if globs.mangle.match(node.name)}
    kept = {node for node in names if _is_microsofts(node) or not node.name.lower().endswith(".dll")}
    checking = self_checking(graph)
    for node in graph.edges:
        if node in checking or _is_better_unedited(node, graph, options.peer_rules):
            kept.update(graph.needs(node).values())

    def choose() -> Names:
        free = {node: name for node, name in names.items() if node in forced or node not in kept}
        return hashed_names(graph, options, free)

    # Searching the files costs the most, so it is done only for what would otherwise be renamed.
    renamed = {node for node, name in choose().by_node.items() if name != names[node]}
    kept.update(_opened_by_name(graph, renamed - forced))
    chosen = choose()
    for node in graph.edges:
        if not _has_room(node, graph, chosen.by_node):
            kept.update(graph.needs(node).values())
    chosen = choose()

    matched: set[Match] = set(chosen.matched)
    for node in names:
        matched |= globs.no_mangle.matching(node.name)
    return Names({**names, **chosen.by_node}, frozenset(matched))


def edit_importers(plan: Plan, graph: BundleGraph, layout: Layout, unreached: Collection[Node]) -> Plan:
    """Return the plan in which each file imports the new names, and no load flags hide the wheel's DLLs.

    `unreached` are the files before which no start-up code runs, so that nothing can be loaded for them.
    """
    names = {node: posixpath.basename(path) for node, path in layout.paths.items()}
    changed: dict[str, Entry] = {}
    unsigned = []
    # The names that no edit can change. A DLL that --mangle or a link has named otherwise needs a copy.
    doubled = opened_names(graph)
    checking = self_checking(graph)
    for node, path in layout.paths.items():
        binary = node.binary
        assert isinstance(binary, Pe)
        if _is_microsofts(node):
            for name, needed in graph.needs(node).items():
                doubled.setdefault(needed, {})[name.lower()] = _as_stored(name, needed)
            continue
        renames = _renames(node, graph, names)
        is_hindered = hides_added_folders(binary) and bool(graph.needs(node))
        # A signed or self-checking file keeps its flags, and so its bytes, if its DLLs can be loaded first.
        is_sealed = binary.signed or node in checking
        clears_flags = is_hindered and (bool(renames) or not is_sealed or node in unreached)
        entry = edited(path, plan.entries[path], renames, clear_load_flags=clears_flags)
        if entry is not plan.entries[path]:
            changed[path] = entry
            if binary.signed:
                unsigned.append(path)

    plan = plan.with_entries(changed)
    findings = []
    for path in unsigned:
        hint = "sign it again, or keep its DLLs' names with --no-mangle"
        findings.append(codes.SIGNATURE_DROPPED.at(path, "it was edited, so it is no longer signed", hint))
    for node in graph.copies():
        path = layout.paths[node]
        for key, name in doubled.get(node, {}).items():
            if key == names[node].lower():
                continue
            own_path = posixpath.join(posixpath.dirname(path), name)
            plan = plan.with_new_entries({own_path: graph.platform.alias(plan.entries[path], path, own_path)})
            message = "something asks for it by this name, so a process may load it beside the renamed copy"
            findings.append(codes.BUNDLED_TWICE.at(own_path, message, f"pass --no-mangle {node.name}"))
    return plan.with_findings(findings)


def opened_names(graph: BundleGraph) -> dict[Node, dict[str, str]]:
    """Return the file names by which each DLL is opened at run time, each under its lower case."""
    opened: dict[Node, dict[str, str]] = {}
    for by_name in (graph.included, *map(graph.opens, graph.edges)):
        for name, node in by_name.items():
            file_name = _as_stored(name, node)
            opened.setdefault(node, {})[file_name.lower()] = file_name
    return opened


def _as_stored(name: str, node: Node) -> str:
    """Return the file name that a request leads to: the DLL's own, unless it is a link's."""
    is_link = name.lower().endswith(".dll") and "/" not in name and name.lower() != node.name.lower()
    return name if is_link else node.name


def _is_microsofts(node: Node) -> bool:
    return _MICROSOFT_RUNTIME.fullmatch(node.name) is not None


def _is_better_unedited(node: Node, graph: BundleGraph, rules: PeerRules) -> bool:
    """Whether the DLLs that `node` imports keep their names for its sake."""
    assert isinstance(node.binary, Pe)
    if _is_microsofts(node) or isinstance(node, InProvider):
        return True
    is_vendors = node in graph.sdks or graph.catalog.owner(node.name) is not None
    if is_vendors and node.binary.signed:
        return True
    is_own_dll = isinstance(node, InWheel) and not node.entry.is_new and node.name.lower().endswith(".dll")
    return is_own_dll and not rules.may_edit_own_dlls


def _opened_by_name(graph: BundleGraph, candidates: Collection[Node]) -> set[Node]:
    """Return those of `candidates` that the graph's binaries or the wheel's Python code may open by name."""
    opened = {node for node in candidates if graph.python.opens_dll(node.name)}
    others = [node for node in candidates if node not in opened]
    return opened | dlls_opened_by(graph.edges, others)


def _renames(node: Node, graph: BundleGraph, names: Mapping[Node, str]) -> dict[str, str]:
    """Return the new name for each name that `node` imports, where it differs."""
    renames = {}
    for name, library in graph.needs(node).items():
        # A link may have given the library a second name.
        if library in names and names[library].lower() != name.lower():
            renames[name] = names[library]
    return renames


def _has_room(node: Node, graph: BundleGraph, names: Mapping[Node, str]) -> bool:
    try:
        edited(graph.label(node), node.entry, _renames(node, graph, names))
    except NoRoomForNamesError:
        return False
    return True

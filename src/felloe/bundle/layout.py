"""Where each file of a graph goes in the wheel, and copying it there."""

import posixpath
from collections.abc import Collection, Iterable, Mapping

from felloe.bundle.graph import BundleGraph, DataFile, Layout
from felloe.bundle.linkers import Linker
from felloe.bundle.naming import check_distinct
from felloe.bundle.options import BundleOptions
from felloe.bundle.source_files import real_path
from felloe.errors import Error
from felloe.platforms import Node
from felloe.wheel import Plan


def choose_layout(graph: BundleGraph, linker: Linker, options: BundleOptions) -> Layout:
    """Give every library and data file of a graph its path in the wheel."""
    names = linker.choose_names(graph, options)
    folders = _folders_from_top(graph, names.by_node)
    # What lies above a library's folder must still land inside this wheel's own.
    top = linker.library_folder(graph.plan, options) + "/lib" * _most_climbs(folders, graph.data)
    copies = {}
    for node, name in names.by_node.items():
        copies[node] = posixpath.normpath(f"{top}/{folders[node]}/{name}")
    check_distinct(graph, copies)

    paths: dict[Node, str] = {node: linker.choose_path(graph, node) for node in graph.own()}
    paths.update(copies)
    data = {_data_path(graph, file, paths, top): file for file in graph.data}
    return Layout(paths=paths, data=data, tree_folders=graph.trees.library_folders, matched=names.matched)


def copy_in(graph: BundleGraph, layout: Layout) -> Plan:
    """Return the graph's plan with every file at the path that the layout gives it."""
    added = {}
    moved = []
    for node in graph.own():
        if layout.paths[node] != node.path:
            added[layout.paths[node]] = node.entry
            moved.append(node.path)
    for copy in graph.copies():
        added[layout.paths[copy]] = copy.entry._replace(reason=graph.reasons[copy])
    for path, file in layout.data.items():
        reason = f"data for {graph.label(file.reader)}" if file.reader else ""
        added[path] = file.entry._replace(reason=file.reason or reason)
    return graph.plan.with_entries({}, removed=moved).with_new_entries(added)


def placed_files(graph: BundleGraph, layout: Layout) -> dict[str, str]:
    """Return the path in the wheel of each file of this machine, under each path that it was found at."""
    placed = {}
    for path, entry in graph.plan.entries.items():
        if entry.copied_from:
            placed[entry.copied_from] = path
    for node in graph.copies():
        placed[node.location] = layout.paths[node]
        spelled = graph.loaded[node].path
        placed[f"{real_path(posixpath.dirname(spelled))}/{posixpath.basename(spelled)}"] = layout.paths[node]
    for path, file in layout.data.items():
        placed.setdefault(file.entry.copied_from, path)
        if file.source:
            placed[file.source] = path
    return placed


def _most_climbs(folders: Mapping[Node, str], data: Iterable[DataFile]) -> int:
    """Return how many folders above the library folder the highest copy or data file lies."""
    routes = list(folders.values())
    for file in data:
        if file.reader and file.reader in folders:
            routes.append(posixpath.join(folders[file.reader], file.path))
    return max((posixpath.normpath(route).split("/").count("..") for route in routes), default=0)


def _folders_from_top(graph: BundleGraph, copies: Collection[Node]) -> dict[Node, str]:
    """Return each copy's route from the library folder. A plug-in keeps its place beside its opener."""
    folders: dict[Node | None, str] = {}
    for node in copies:
        plugins = []
        current: Node | None = node
        while current is not None and current in graph.routes and current not in folders:
            plugins.append(current)
            current, _ = graph.routes[current]
        folder = folders.get(current, ".")
        for plugin in reversed(plugins):
            _, route = graph.routes[plugin]
            folder = folders[plugin] = posixpath.normpath(posixpath.join(folder, route))
    return {node: folders.get(node, ".") for node in copies}


def _data_path(graph: BundleGraph, file: DataFile, paths: Mapping[Node, str], top: str) -> str:
    if file.reader is None:
        return posixpath.normpath(f"{top}/{file.path}")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(paths[file.reader]), file.path))
    if path.startswith("../"):
        raise Error(
            f"{graph.label(file.reader)} reads {file.path}, which is outside the wheel",
            "move the library deeper",
        )
    return path

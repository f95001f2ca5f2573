"""Where each file of a graph goes in the wheel, and copying it there."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from felloe.bundle.data_files import Data, DataFile
from felloe.bundle.graph import BundleGraph
from felloe.bundle.naming import check_distinct
from felloe.errors import Error
from felloe.globs import Match
from felloe.platforms import Node
from felloe.wheel import Plan

if TYPE_CHECKING:
    from felloe.bundle.linkers import Linker


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """The paths in the new wheel."""

    # Of every node but the providers'.
    paths: Mapping[Node, str]
    data: Mapping[str, DataFile]
    # The library folders of embedded trees, counted from the installed packages.
    tree_folders: tuple[str, ...] = ()
    matched: frozenset[Match] = frozenset()


def choose_layout(
    graph: BundleGraph, data: Data, linker: "Linker", tree_folders: Sequence[str] = ()
) -> Layout:
    """Give every library and data file its path."""
    names = linker.choose_names(graph)
    folders = {node: _folder_from_top(graph, node) for node in names.by_node}
    # What lies above a library's folder must still land inside this wheel's own.
    routes = [
        posixpath.join(folders[file.reader], file.path) for file in data.files if file.reader in folders
    ]
    climbs = [posixpath.normpath(route).split("/").count("..") for route in (*routes, *folders.values())]
    top = linker.library_folder(graph.site.wheels[0]) + "/lib" * max(climbs, default=0)
    copies = {
        node: posixpath.normpath(f"{top}/{folders[node]}/{name}") for node, name in names.by_node.items()
    }
    check_distinct(graph, copies)
    paths: dict[Node, str] = {node: linker.choose_path(graph, node) for node in graph.own()}
    paths.update(copies)
    return Layout(
        paths=paths,
        data={_data_path(graph, file, paths): file for file in data.files},
        tree_folders=tuple(tree_folders),
        matched=names.matched | data.matched,
    )


def copy_in(plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
    """Return the plan with every file at the path that the layout gives it."""
    moved = [node for node in graph.own() if layout.paths[node] != node.path]
    added = {layout.paths[node]: node.entry for node in moved}
    for node in graph.copies():
        added[layout.paths[node]] = node.entry._replace(reason=graph.reasons[node])
    for path, file in layout.data.items():
        added[path] = file.entry._replace(reason=f"data for {graph.label(file.reader)}")
    return plan.with_entries({}, removed=[node.path for node in moved]).with_new_entries(added)


def _folder_from_top(graph: BundleGraph, node: Node) -> str:
    """Return the route from the library folder to a copy's. A plug-in keeps its place beside its opener."""
    folder = "."
    while node in graph.routes:
        node, route = graph.routes[node]
        folder = posixpath.join(route, folder)
    return folder


def _data_path(graph: BundleGraph, file: DataFile, paths: Mapping[Node, str]) -> str:
    path = posixpath.normpath(posixpath.join(posixpath.dirname(paths[file.reader]), file.path))
    if path.startswith("../"):
        raise Error(
            f"{graph.label(file.reader)} reads {file.path}, which is outside the wheel",
            "move the library deeper",
        )
    return path

"""Making a Windows wheel find its DLLs, none of which is ever edited."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from felloe.binary import Pe
from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.linkers.linker import Linker
from felloe.bundle.naming import Names
from felloe.bundle.start_up import MODULE, StartUp, add_start_up, main_package, package_of
from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.globs import Match
from felloe.platforms import Node, OnDisk, Site, relative_path
from felloe.platforms.windows import AddedFolders
from felloe.wheel import Plan


class _Needs(NamedTuple):
    # The DLLs whose folders must be searched.
    searched: list[Node]
    # Those that must be loaded by full path, each after what it needs.
    preloaded: list[Node]


class WindowsLinker(Linker):
    """Adds start-up code that makes the DLLs' folders known, and loads what is opened by name."""

    def split_values(self, values: Sequence[str]) -> tuple[str, ...]:
        # delvewheel's lists are separated by semicolons.
        return tuple(item for value in values for item in value.split(";") if item)

    def check_options(self) -> None:
        options = self.options
        if options.mangle:
            raise SettingsError(
                "felloe does not rename DLLs, so --mangle cannot apply to a Windows wheel", "leave it out"
            )
        if options.strip or options.runpath or options.clear_execstack:
            raise SettingsError(
                "--strip, --runpath and --clear-execstack edit ELF files, and DLLs are never edited",
                "leave them out",
            )

    def choose_names(self, graph: BundleGraph) -> Names:
        no_mangle = self.settings.no_mangle
        satisfied = frozenset(Match(no_mangle.flag, pattern) for pattern in no_mangle.patterns)
        return Names({node: node.name for node in graph.copies()}, satisfied)

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
        site, paths = Site([plan]), layout.paths
        own = [node for node, path in paths.items() if not plan.entries[path].is_new]
        # A wheel with code of its own for a folder is trusted with the DLLs that it came with there.
        added_folders = AddedFolders(site, apart_from=f"{MODULE}.py")
        trusted = {node for node in own if added_folders.includes(site.node(plan, paths[node]).folder)}
        in_packages = {
            node: relative_path(site.locate(plan, path), site.packages) for node, path in paths.items()
        }
        by_package = self._by_package(plan, graph, layout, own)
        always = _always_preloaded(plan, graph, layout)
        hooks = [profile.windows.start_up_hook for profile in graph.catalog.profiles]

        for package, roots in by_package.items():
            extra = always if package or len(by_package) == 1 else []
            searched, preloaded = _needs_of(graph, layout, roots, extra, trusted)
            if package is not None:
                folders = [*layout.tree_folders, *(posixpath.dirname(in_packages[node]) for node in searched)]
                start_up = StartUp(folders=folders, preload=[in_packages[node] for node in preloaded])
                plan = add_start_up(plan, package, start_up, list(filter(None, hooks)))
            elif preloaded and any(root.binary.role == "library" for root in roots):
                raise Error(
                    f"{paths[preloaded[0]]} must be loaded at start-up, and no package is there to do so",
                    "put the module in a package with an __init__.py",
                )
        return _copy_beside(plan, graph, layout, by_package.get(None, []), move=len(by_package) == 1)

    def unreachable_in_providers(self, graph: BundleGraph, provided: Sequence[Node]) -> set[Node]:
        # The start-up code adds the folder of every provided DLL to the search.
        return set()

    def check_loose_module(self, path: str) -> Iterable[Finding]:
        raise Error(
            f"{path} is in no package, so no code can lead it to another wheel's DLLs",
            "put it in a package with an __init__.py",
        )

    def _by_package(
        self, plan: Plan, graph: BundleGraph, layout: Layout, own: list[Node]
    ) -> dict[str | None, list[Node]]:
        """Group the wheel's binaries by the package whose code runs before them, or under None."""
        namespaces = self.settings.namespaces
        by_package: dict[str | None, list[Node]] = {}
        for node in own:
            package = (
                None if node.binary.role == "program" else package_of(plan, layout.paths[node], namespaces)
            )
            by_package.setdefault(package, []).append(node)
        has_library = any(node.binary.role == "library" for node in own)
        if layout.tree_folders or (graph.included and not has_library):
            by_package.setdefault(main_package(plan, namespaces), [])
        return by_package


def _always_preloaded(plan: Plan, graph: BundleGraph, layout: Layout) -> list[Node]:
    preloaded = list(graph.included.values())
    # Anything in a tree may be loaded, so whatever it opens by name has to be there first.
    if layout.tree_folders:
        for node, path in layout.paths.items():
            if plan.entries[path].is_new:
                preloaded += graph.opens(node).values()
    return preloaded


def _needs_of(
    graph: BundleGraph, layout: Layout, roots: list[Node], extra: list[Node], trusted: set[Node]
) -> _Needs:
    paths = layout.paths
    in_wheel = [node for node in graph.reachable([*roots, *extra]) if node in paths]
    searched, by_full_path = [], set(extra)
    for node in in_wheel:
        binary = node.binary
        assert isinstance(binary, Pe)
        by_full_path.update(graph.opens(node).values())
        for name, other in graph.needs(node).items():
            # Neither kind of import looks in added folders.
            if name in binary.delayed or binary.load_flags:
                by_full_path.add(other)
            if other not in paths:
                continue
            is_beside_root = node in roots and posixpath.dirname(paths[other]) == posixpath.dirname(
                paths[node]
            )
            if not is_beside_root and other not in trusted:
                searched.append(other)
    preloaded = [node for node in in_wheel if node in by_full_path and node not in trusted]
    return _Needs(searched + preloaded, preloaded)


def _copy_beside(plan: Plan, graph: BundleGraph, layout: Layout, roots: list[Node], *, move: bool) -> Plan:
    """Put DLLs beside programs and modules outside any package, before which no code runs."""
    paths, copies, moved = layout.paths, {}, set()
    for root in roots:
        for node in graph.reachable([root]):
            if node not in paths:
                continue
            beside = posixpath.join(posixpath.dirname(paths[root]), posixpath.basename(paths[node]))
            entry = plan.entries[paths[node]]
            if beside == paths[node]:
                continue
            if entry.is_new:
                copies[beside] = entry
                # A tree's file stays in the tree.
                if move and isinstance(node, OnDisk):
                    moved.add(paths[node])
            elif paths[root].endswith(".pyd"):
                copies[beside] = entry._replace(
                    origin="", reason=f"a copy of {paths[node]}, for {paths[root]}"
                )
    return plan.with_new_entries(copies).with_entries({}, removed=moved)

"""Working out the names and the search path that each ELF file gets."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from felloe.binary import Elf
from felloe.binary.elf.symbols import ElfExports
from felloe.bundle.graph import BundleGraph, Layout, differ
from felloe.bundle.options import BundleOptions
from felloe.bundle.self_checks import self_checking
from felloe.bundle.source_files import real_path
from felloe.bundle.start_up import package_of
from felloe.errors import Error
from felloe.platforms import InProvider, LinkEdit, Loaded, Node, OnDisk, Site, Source, breadth_first
from felloe.wheel import Entry, Plan, working


class _SearchPath(NamedTuple):
    entries: tuple[str, ...]
    # The present one lacks a folder, or has one of this machine's in front.
    is_needed: bool


def rewire(plan: Plan, graph: BundleGraph, layout: Layout, options: BundleOptions) -> Plan:
    """Edit every binary that would not find its libraries, or that a library elsewhere could mislead."""
    wiring = _ElfWiring(plan, graph, layout, runpath=options.runpath, clear_execstack=options.clear_execstack)
    edits = {}
    for node, path in layout.paths.items():
        edit = wiring.edit_for(node)
        if edit:
            edits[path] = edit

    def edited(path: str) -> Entry:
        return graph.platform.edit(path, plan.entries[path], edits[path])

    # Most of an edit's time goes to inflating the file's tables.
    with working("editing", 0, options.jobs, None) as workers:
        changed = dict(zip(edits, workers.pool.map(edited, edits), strict=True))
    return plan.with_entries(changed)


def _embedding_python(graph: BundleGraph) -> set[Node]:
    """Return the files that may run where no interpreter has started, and so do need libpython."""
    roots = [node for node in graph.edges if node.binary.role == "program"]
    has_plugin_host = any(node.binary.opens_libraries for node in roots)
    for node in graph.edges:
        binary = node.binary
        assert isinstance(binary, Elf)
        if not any(map(graph.catalog.is_interpreter, binary.needed)):
            continue
        starts_python = any(name.startswith("Py_Initialize") for name in binary.imports)
        if (starts_python or has_plugin_host) and not _is_extension_module(node):
            roots.append(node)
    return set(graph.reachable(roots))


def _is_extension_module(node: Node) -> bool:
    exports = ElfExports(node.entry.blob.reader())
    return any(name.startswith("PyInit") for name in exports.names_containing("PyInit"))


def loaded_first(plan: Plan, graph: BundleGraph, layout: Layout, *, runpath: bool) -> dict[Node, list[Node]]:
    """Return, for each self-checking library, the libraries that it cannot find, each after its own needs.

    No edit can lead it to them. But a library that is loaded answers to its name, so its user loads them.
    """
    checking = self_checking(graph)
    if not checking:
        return {}
    site = Site([plan], graph.site.providers)
    loader = graph.platform.site_loader(site)

    def unfound(node: Node) -> Iterator[Node]:
        placed = site.node(plan, layout.paths[node])
        assert isinstance(placed.binary, Elf)
        asked = graph.needs(node)
        # It opens libraries through the RPATH of its user, unless either of the two has a RUNPATH.
        if runpath or placed.binary.runpath is not None:
            asked = graph.opens(node) | asked
        for name, library in asked.items():
            if library not in graph.private and not loader.find(name, Loaded.as_root(placed)):
                yield library

    own = {node: list(unfound(node)) for node in checking}
    first = {}
    for node in checking:
        below = breadth_first([node], lambda user: checking.intersection(graph.needs(user).values()))
        wanted = {library for user in below for library in own[user]}
        first[node] = [library for library in graph.reachable([node])[:-1] if library in wanted]
    return first


class _ElfWiring:
    """Chooses edits so that each file, loaded alone, gets the libraries that the graph gives it."""

    def __init__(
        self, plan: Plan, graph: BundleGraph, layout: Layout, *, runpath: bool, clear_execstack: bool
    ) -> None:
        self._plan = plan
        self._graph = graph
        self._layout = layout
        self._runpath = runpath
        self._clear_execstack = clear_execstack
        self._platform = graph.platform
        self._site = Site([plan], graph.site.providers)
        self._loader = graph.platform.site_loader(self._site)
        self._name_counts = Counter(node.name for node in self._site.binaries.values())
        self._embedded = _embedding_python(graph)
        # From each folder of an embedded tree on this machine to its place in the wheel.
        self._tree_folders = {}
        for node in graph.own():
            if node.entry.copied_from:
                self._tree_folders[posixpath.dirname(node.entry.copied_from)] = self._placed(node).folder
        self._loaded_first = loaded_first(plan, graph, layout, runpath=runpath)
        self._included = set(graph.included.values())
        included_folders = [self._placed(node).folder for node in graph.included.values()]
        self._included_folders = list(dict.fromkeys(included_folders))

    def edit_for(self, node: Node) -> LinkEdit | None:
        """Return the edit that a node needs, or None if it can stay as it is."""
        placed = self._placed(node)
        binary = placed.binary
        assert isinstance(binary, Elf)
        if node in self._loaded_first and self._can_stay(node, placed):
            return None
        libraries = []
        renames = {}
        for name, needed in self._graph.needs(node).items():
            if self._is_reached_by_path(name, placed):
                continue
            library = self._placed(needed)
            libraries.append(library)
            if library.name != name:
                renames[name] = library.name
        libraries += map(self._placed, self._graph.opens(node).values())

        for_others = self._needed_for_others(node)
        libraries += for_others

        folders = [library.folder for library in libraries]
        folders += self._passed_down(node)
        if binary.opens_libraries:
            folders += self._included_folders
        folders += self._folders_in_trees(placed)
        search_path = self._before_namesakes(placed, self._search_path(placed, folders), libraries)
        has_executable_stack = binary.executable_stack and binary.role == "library"
        edit = LinkEdit(
            soname=self._new_soname(node, placed),
            rename_needed=renames,
            add_needed=tuple(library.name for library in for_others),
            remove_needed=self._needless_interpreter(node, binary),
            clear_executable_stack=self._clear_execstack and has_executable_stack,
        )

        # With RUNPATH, a copy on LD_LIBRARY_PATH of a bundled or provided library would win.
        binds_new = any(isinstance(library, InProvider) or library.entry.is_new for library in libraries)
        runpath_can_be_shadowed = binary.runpath is not None and not self._runpath and binds_new
        if search_path.is_needed or runpath_can_be_shadowed or edit != LinkEdit():
            return replace(edit, search_path=search_path.entries, overridable=self._runpath)
        if self._has_needless_build_path(node):
            # The file finds its libraries as it is, so a RUNPATH stays one.
            return LinkEdit(search_path=search_path.entries, overridable=self._runpath or None)
        return None

    def _can_stay(self, node: Node, placed: Node) -> bool:
        """Whether a binary that checks itself gets its libraries with no edit."""
        assert isinstance(placed.binary, Elf)
        if self._clear_execstack and placed.binary.executable_stack and placed.binary.role == "library":
            return False
        if placed.binary.role == "program" and self._loaded_first[node]:
            return False
        for name, library in self._graph.needs(node).items():
            is_found = self._loader.find(name, Loaded.as_root(placed)) is not None
            if not is_found and library not in self._graph.private and self._placed(library).name != name:
                return False
        is_used = self._graph.edges_to(node) or node in self._included
        has_start_up = not node.entry.is_new and package_of(self._plan, self._layout.paths[node], ())
        return bool(is_used or has_start_up or not self._loaded_first[node])

    def _self_checking_below(self, node: Node) -> list[Node]:
        """Return the self-checking libraries that a binary loads, with no editable file in between."""
        if not self._loaded_first:
            return []

        def loaded_by(user: Node) -> list[Node]:
            libraries = [edge.target for edge in self._graph.edges[user] if edge.target]
            if user.binary.opens_libraries:
                libraries += self._graph.included.values()
            return [library for library in libraries if library in self._loaded_first]

        return list(breadth_first([node], loaded_by))[1:]

    def _needed_for_others(self, node: Node) -> list[Node]:
        """Return what a binary must load for the self-checking libraries below it."""
        libraries: list[Node] = []
        for user in self._self_checking_below(node):
            libraries += self._loaded_first[user]
        known = {node, *self._graph.needs(node).values()}
        return [self._placed(library) for library in dict.fromkeys(libraries) if library not in known]

    def _passed_down(self, node: Node) -> Iterator[str]:
        """Yield the folders of what the self-checking libraries below a binary open by name."""
        for user in self._self_checking_below(node):
            for library in self._graph.opens(user).values():
                yield self._placed(library).folder

    def _placed(self, node: Node) -> Node:
        """Return a node of the graph as it lies in the new wheel, or in its provider."""
        if node in self._layout.paths:
            return self._site.node(self._plan, self._layout.paths[node])
        return node

    def _folders_in_trees(self, placed: Node) -> list[str]:
        """Return the folders of embedded trees that a file's search path named on this machine."""
        if not self._tree_folders:
            return []
        folders = []
        for entry in placed.binary.search_path:
            if entry.startswith("/") and real_path(entry) in self._tree_folders:
                folders.append(self._tree_folders[real_path(entry)])
        return folders

    def _has_needless_build_path(self, node: Node) -> bool:
        """Whether a file's search path names a folder of this machine, though it leaves no library to one."""
        if all(map(self._platform.is_portable, node.binary.search_path)):
            return False
        return all(edge.source not in (Source.EXCLUDED, Source.MISSING) for edge in self._graph.edges[node])

    def _is_reached_by_path(self, name: str, placed: Node) -> bool:
        return self._loader.is_path(name) and self._loader.find(name, Loaded.as_root(placed)) is not None

    def _new_soname(self, node: Node, placed: Node) -> str | None:
        """Once it is loaded, a library is found by its SONAME alone, so a copy's must be its file name."""
        has_a_use = placed.binary.soname or node in self._included
        if isinstance(node, OnDisk) and has_a_use and placed.binary.soname != placed.name:
            return placed.name
        return None

    def _needless_interpreter(self, node: Node, binary: Elf) -> frozenset[str]:
        if node in self._embedded:
            return frozenset()
        names = filter(self._graph.catalog.is_interpreter, binary.needed)
        return frozenset(name for name in names if name not in binary.version_needs)

    def _search_path(self, placed: Node, folders: list[str]) -> _SearchPath:
        """Return the search path that leads from a file to `folders`."""
        present = placed.binary.search_path
        root = Loaded.as_root(placed)
        leads_to = {}
        reached: set[str | None] = set()
        for entry in present:
            if self._platform.is_portable(entry):
                leads_to[entry] = {self._site.resolve(folder) for folder in self._loader.expand(entry, root)}
                reached |= leads_to[entry]
        added: list[str] = []
        for folder in dict.fromkeys(folders):
            if folder not in reached:
                added += map(self._platform.search_path_entry, self._site.routes_to(folder, placed.location))

        if placed.entry.is_new:
            # An entry from the SDK may lead nowhere now.
            kept = [entry for entry in leads_to if not self._site.folders.isdisjoint(leads_to[entry])]
            searched_first = present
        else:
            # An entry of the wheel's own file may lead into a sibling wheel.
            kept = list(leads_to)
            searched_first = ()
            wanted = set(folders)
            for position, entry in enumerate(present):
                if entry in leads_to and not leads_to[entry].isdisjoint(wanted):
                    searched_first = present[:position]
        has_foreign_entry = any(entry not in leads_to for entry in searched_first)
        return _SearchPath(tuple(dict.fromkeys(kept + added)), bool(added) or has_foreign_entry)

    def _before_namesakes(self, placed: Node, search_path: _SearchPath, libraries: list[Node]) -> _SearchPath:
        """Order a search path so that it leads to each library before any other file of that name."""
        contested = [library for library in libraries if self._name_counts[library.name] > 1]
        if not contested:
            return search_path
        root = Loaded.as_root(placed)
        after: dict[str, set[str]] = {entry: set() for entry in search_path.entries}
        for library in contested:
            own, rivals = [], []
            for entry in search_path.entries:
                paths = [f"{folder}/{library.name}" for folder in self._loader.expand(entry, root)]
                found = self._loader.first_usable(paths, root)
                if found and found.node.location == library.location:
                    own.append(entry)
                elif found and differ([found.node, library]):
                    rivals.append(entry)
            for rival in rivals:
                after[rival].update(own[:1])
        ordered: list[str] = []
        while len(ordered) < len(after):
            free = [entry for entry in after if entry not in ordered and after[entry].issubset(ordered)]
            if not free:
                names = " and ".join(sorted({library.name for library in contested}))
                raise Error(
                    f"no search path leads {placed.name} to the {names} that it loads now, "
                    "since their folders hold each other's namesakes",
                    "remove the copies that are not needed, or give them names of their own",
                )
            ordered.append(free[0])
        return _SearchPath(tuple(ordered), search_path.is_needed or tuple(ordered) != search_path.entries)

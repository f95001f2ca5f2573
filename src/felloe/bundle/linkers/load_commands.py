"""Working out the install name, library names and rpaths that each Mach-O file gets."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from felloe.binary.macho import MachO, MachOEdit, missing_room
from felloe.bundle.families import sample_of
from felloe.bundle.graph import BundleGraph, Layout
from felloe.platforms import InProvider, Loaded, Node, OnDisk, Site, relative_path
from felloe.platforms.macos import RPATH, is_portable, loader_path
from felloe.wheel import Plan

# delocate's prefix for the install name of a copy. No such folder exists, and no library asks for it.
_PRIVATE_PREFIX = "/DLC/"
# Under 8 bytes, it takes the least room that a name can.
_SHORT_INSTALL_NAME = "/DLC/x"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Savings:
    """The ways to make load commands smaller, at some cost in tidiness."""

    # Drop the rpaths that no load command uses, and shorten a copy's install name.
    trim: bool = False
    # Say the way to a folder once, in an rpath, and not in the name of each library in it.
    share_rpaths: bool = False
    # Leave alone a name that finds its library already.
    keep_working_names: bool = False


_ATTEMPTS = (
    _Savings(),
    _Savings(trim=True),
    _Savings(trim=True, share_rpaths=True),
    _Savings(trim=True, keep_working_names=True),
    _Savings(trim=True, share_rpaths=True, keep_working_names=True),
)


class MachOWiring:
    """Chooses edits so that each file, loaded alone, gets the libraries that the graph gives it.

    A library is named by its path from the file that needs it. dyld answers `@rpath/NAME` with any loaded
    library of that install name, which may be another wheel's, and never does so for such a path.
    """

    def __init__(
        self, plan: Plan, graph: BundleGraph, layout: Layout, *, public: set[Node], sanitize_rpaths: bool
    ) -> None:
        """`public` are the copies that other wheels may ask for by their install names."""
        self._plan = plan
        self._graph = graph
        self._layout = layout
        self._public = public
        self._sanitize_rpaths = sanitize_rpaths
        self._site = Site([plan], graph.site.providers)
        self._loader = graph.platform.site_loader(self._site)
        included = dict.fromkeys(graph.included.values())
        # Only their folders matter.
        self._included = sample_of(included, lambda node: self._placed(node).folder)
        self._name_counts = Counter(node.name for node in self._site.binaries.values())

    def edit_for(self, node: Node) -> MachOEdit:
        """Return the first edit that fits the file's header, or else the one that comes closest."""
        placed = self._placed(node)
        assert isinstance(placed.binary, MachO)
        shortfalls = []
        for savings in _ATTEMPTS:
            edit = self._edit(node, savings)
            missing = missing_room(placed.entry.blob, placed.binary, edit)
            if not missing:
                return edit
            shortfalls.append((missing, edit))
        return min(shortfalls, key=lambda shortfall: shortfall[0])[1]

    def _edit(self, node: Node, savings: _Savings) -> MachOEdit:
        placed = self._placed(node)
        repeated = _repeated_names(placed)
        renames = {}
        folders = []
        for name, target in self._graph.needs(node).items():
            library = self._placed(target)
            new_name = self._name_for(name, placed, library, savings)
            if new_name != name or name in repeated:
                renames[name] = new_name
            if new_name.startswith(RPATH):
                folders.append(library.folder)
        folders += self._folders_to_open(node)
        return MachOEdit(
            install_name=self._install_name(node, savings),
            rename_needed=renames,
            rpaths=self._rpaths(node, folders, savings),
        )

    def _placed(self, node: Node) -> Node:
        """Return a node of the graph as it lies in the new wheel, or in its provider."""
        if node in self._layout.paths:
            return self._site.node(self._plan, self._layout.paths[node])
        return self._site.binaries[node.location]

    def _name_for(self, name: str, needer: Node, library: Node, savings: _Savings) -> str:
        by_rpath = f"{RPATH}/{library.name}"
        assert isinstance(needer.binary, MachO)
        # The name of a lazily loaded library cannot be edited, but an rpath can lead to it.
        if name == by_rpath and name in needer.binary.lazy_needs:
            return name
        # Once a provider has loaded its library, the install name finds it, under whatever root it lies.
        if isinstance(library, InProvider) and library.binary.soname == by_rpath:
            return by_rpath
        found = self._loader.find(name, Loaded.as_root(needer))
        works = found is not None and found.node is library
        if works and not name.startswith(RPATH):
            return name
        if works and savings.keep_working_names and name == by_rpath:
            return name
        routes = self._site.routes_to(library.folder, needer.location)
        can_share = savings.share_rpaths and self._name_counts[library.name] == 1
        if can_share or len(routes) > 1:
            # The dot makes it unlike the install name of any library that another wheel has loaded.
            return f"{RPATH}/./{library.name}"
        return loader_path(relative_path(library.location, needer.folder))

    def _folders_to_open(self, node: Node) -> Iterator[str]:
        """Yield the folders of the libraries that a file may open by name. dlopen tries its rpaths."""
        libraries = list(self._graph.opens(node).values())
        if node.binary.opens_libraries:
            libraries += self._included
        for library in libraries:
            if library is not node:
                yield self._placed(library).folder

    def _rpaths(self, node: Node, folders: list[str], savings: _Savings) -> tuple[str, ...] | None:
        """Return the file's rpaths, with one that leads to each of `folders`, or None to leave them."""
        placed = self._placed(node)
        assert isinstance(placed.binary, MachO)
        root = Loaded.as_root(placed)
        rpaths = []
        wanted_folders = set(folders)
        reached: set[str | None] = set()
        for rpath in placed.binary.search_path:
            leads_to = {self._site.resolve(folder) for folder in self._loader.expand(rpath, root)}
            is_used = not leads_to.isdisjoint(wanted_folders)
            if is_used or self._keeps_unused(node, rpath, leads_to, savings):
                rpaths.append(rpath)
                reached |= leads_to
        added: list[str] = []
        for folder in dict.fromkeys(folders):
            if folder not in reached:
                added += map(loader_path, self._site.routes_to(folder, placed.location))
        wanted = (*added, *rpaths)
        has_repeats = any(len(set(found.rpaths)) < len(found.rpaths) for found in placed.binary.slices)
        # Each slice has its own list, and setting one list gives all the same.
        is_unchanged = wanted == placed.binary.search_path and not has_repeats
        is_shared = all(found.rpaths == wanted for found in placed.binary.slices)
        if is_unchanged and (is_shared or not folders):
            return None
        return wanted

    def _keeps_unused(self, node: Node, rpath: str, leads_to: set[str | None], savings: _Savings) -> bool:
        """Return whether to keep an rpath that leads to none of the file's libraries in the wheel."""
        if not is_portable(rpath):
            return not self._sanitize_rpaths
        if savings.trim:
            return self._loads_from_elsewhere(node)
        # A copy's path from its own folder was meant for its old home, and may lead nowhere now.
        if self._placed(node).entry.is_new and rpath.startswith(loader_path(".")):
            return not self._site.folders.isdisjoint(leads_to)
        return True

    def _loads_from_elsewhere(self, node: Node) -> bool:
        """Return whether the file, or one that inherits its rpaths, needs them for an unbundled library."""
        for loaded in self._graph.reachable([node]):
            for edge in self._graph.edges[loaded]:
                if edge.target is None and edge.name.startswith(RPATH):
                    return True
        return False

    def _install_name(self, node: Node, savings: _Savings) -> str | None:
        """Return a copy's install name. The wheel's own files keep theirs, which other wheels may link to."""
        if not isinstance(node, OnDisk):
            # A library of an SDK's tree may still bear the path at which the SDK was installed.
            if node.entry.is_new and node.binary.soname.startswith("/"):
                return f"{RPATH}/{posixpath.basename(node.binary.soname)}"
            return None
        path = self._layout.paths[node]
        if node in self._public:
            return f"{RPATH}/{posixpath.basename(path)}"
        if savings.trim:
            return _SHORT_INSTALL_NAME
        return _PRIVATE_PREFIX + relative_path(self._placed(node).location, self._site.packages)


def _repeated_names(node: Node) -> set[str]:
    """Return the libraries that a slice names twice. The editor respells the second if it renames them."""
    assert isinstance(node.binary, MachO)
    repeated: set[str] = set()
    for found in node.binary.slices:
        counts = Counter(dependency.name for dependency in found.dependencies)
        repeated.update(name for name, count in counts.items() if count > 1)
    return repeated

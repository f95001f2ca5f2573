"""Where each library comes from when an environment's Python imports it on this machine."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from felloe.globs import Patterns
from felloe.platforms import (
    Edge,
    HostFiles,
    Installed,
    InstalledGraph,
    Loaded,
    Loader,
    Node,
    Platform,
    Site,
    Source,
    breadth_first,
)
from felloe.sdk import Catalog
from felloe.wheel import Plan

# Away from the user's machine these are hopes. On it, the library is either there or not.
_EXPECTED_ELSEWHERE = (Source.SYSTEM, Source.DRIVER, Source.REQUIREMENT, Source.UNDECLARED)


class EnvironmentSite(Site):
    """A site whose files lie at their real places."""

    def __init__(self, plans: Sequence[Plan], packages: str) -> None:
        super().__init__(plans)
        self.packages = packages

    def locate(self, plan: Plan, path: str) -> str:
        """Return where a file of an installed package lies."""
        return plan.entries[path].copied_from.replace(os.sep, "/") or f"{self.packages}/{path}"


class _MachineFiles:
    """This machine's files, among which an environment's own keep their nodes."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._host = HostFiles()
        self._own = {os.path.realpath(location): node for location, node in site.binaries.items()}
        self._found: dict[str, Node | None] = {}

    def lookup(self, path: str) -> Node | None:
        if path not in self._found:
            own = None
            if os.path.isfile(path):
                own = self._own.get(os.path.realpath(path))
            self._found[path] = own or self._host.lookup(path)
        return self._found[path]

    def may_hold(self, name: str) -> bool:
        return True

    def names_in(self, folder: str) -> Collection[str]:
        return self._host.names_in(folder)


class EnvironmentGraph(InstalledGraph):
    """Where each library comes from when `python` imports it here, with this process's variables.

    Without `python`, the interpreter's own search path and symbols are unknown.
    """

    def __init__(
        self, site: Site, platform: Platform, catalog: Catalog, excluded: Patterns, python: str | None
    ) -> None:
        files = _MachineFiles(site)
        loader = None
        self._python: Loaded | None = None
        self._finds_system_libraries = True
        # The libraries that are loaded before any import, by SONAME. Each answers before any search.
        self.loaded_at_start: dict[str, Node] = {}
        if platform.searches_host:
            loader = platform.host_loader(files)
            program = files.lookup(python) if python else None
            if program:
                self._start_python(program, loader)
        super().__init__(site, platform, catalog, excluded, loader)
        self._add_host_libraries()

    def _start_python(self, program: Node, loader: Loader) -> None:
        self._python = Loaded.as_root(program)
        preloaded = [loader.find(name, self._python) for name in preloaded_names()]
        files = [program, *(library.node for library in preloaded if library)]
        for root in (self._python, *filter(None, preloaded)):
            for lookup in loader.load(root):
                if lookup.found is None:
                    self._finds_system_libraries = False
                    return
                files.append(lookup.found.node)
        # All that the program loads at its start is in the global scope.
        self.interpreter_files = list(dict.fromkeys(files))
        for file in self.interpreter_files:
            if file.binary.soname:
                self.loaded_at_start.setdefault(file.binary.soname, file)

    def finds(self, name: str) -> bool:
        """Return whether Python code could open a library by this name or path."""
        if self._python is None or not self._finds_system_libraries:
            return True
        return name in self.loaded_at_start or self.loader.find(name, self._python) is not None

    @cached_property
    def machine_names(self) -> set[str]:
        """The file names in all the folders that the loader searches for Python code."""
        folders = [*self.loader.folders(self._python), *self.loader.system_folders()] if self._python else []
        return {name for folder in folders for name in self.loader.files.names_in(folder)}

    def needs_of_module(self, path: str) -> Iterator[Edge]:
        """Yield what a module from outside the packages loads, such as one of the standard library."""
        node = self.loader.files.lookup(path)
        for needer, name, found in self.loader.load(self.as_root(node)) if node else ():
            if found:
                yield Edge(needer.node, name, Source.HOST, self.loaded_at_start.get(name, found.node))

    def as_root(self, node: Node) -> Loaded:
        """Return a library as Python opens it, which passes its own RPATH down."""
        return Loaded(node.location, node, self._python if node.binary.role == "library" else None)

    def _edge(self, root: Loaded, node: Installed, name: str) -> Edge:
        edge = super()._edge(root, node, name)
        if not self.platform.searches_host:
            return edge
        if name in self.loaded_at_start:
            edge = Edge(node, name, Source.WHEEL, self.loaded_at_start[name])
        if edge.target is None:
            # Where the search misses even the interpreter's libraries, it is no guide to the system's.
            is_unknown = edge.source is Source.SYSTEM and not self._finds_system_libraries
            is_absent = edge.source in _EXPECTED_ELSEWHERE and not is_unknown
            return edge._replace(source=Source.MISSING) if is_absent else edge
        if isinstance(edge.target, Installed):
            return edge
        if self.platform.is_system_library(name):
            return edge._replace(source=Source.SYSTEM)
        if self.catalog.is_interpreter(name):
            return Edge(node, name, Source.INTERPRETER)
        # A copy that is loaded by then answers before any search.
        loaded = None if name in self.loaded_at_start else self._loaded_already(node, name)
        if isinstance(loaded, Installed):
            return edge._replace(source=Source.INHERITED, target=loaded)
        return edge._replace(source=Source.HOST)

    def _add_host_libraries(self) -> None:
        """Give edges to the machine's libraries too, as far as the environment's lead."""
        edges = dict(self.edges)

        def loaded_by(node: Node) -> list[Node]:
            return [edge.target for edge in edges[node] if edge.target]

        for node in breadth_first(self.edges, loaded_by):
            if node not in edges:
                edges[node] = tuple(self._host_edge(node, name) for name in node.binary.needed)
        self.edges = edges

    def _host_edge(self, node: Node, name: str) -> Edge:
        found = self.loader.find(name, self.as_root(node))
        library = self.loaded_at_start.get(name) or (found.node if found else None)
        if library is None:
            return Edge(node, name, Source.MISSING)
        source = Source.SYSTEM if self.platform.is_system_library(name) else Source.HOST
        return Edge(node, name, source, library)


def preloaded_names() -> list[str]:
    """Return the libraries that LD_PRELOAD puts into every process."""
    return re.findall(r"[^: ]+", os.environ.get("LD_PRELOAD", ""))

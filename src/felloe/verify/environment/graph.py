"""The load graph of what is really installed, for which this machine's libraries count."""

import os
from collections.abc import Collection, Sequence

from felloe.globs import Patterns
from felloe.platforms import (
    Edge,
    HostFiles,
    Installed,
    InstalledGraph,
    Loaded,
    Node,
    Platform,
    Site,
    Source,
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
            is_there = os.path.isfile(path)
            own = self._own.get(os.path.realpath(path)) if is_there else None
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
        loader = platform.host_loader(files) if platform.searches_host else None
        program = files.lookup(python) if python and loader else None
        self._python = Loaded.as_root(program) if program else None
        lookups = list(loader.load(self._python)) if self._python and loader else []
        self._finds_system_libraries = all(lookup.found for lookup in lookups)
        if self._python and self._finds_system_libraries:
            # All that the program loads at its start is in the global scope.
            libraries = dict.fromkeys(lookup.found.node for lookup in lookups if lookup.found)
            self.interpreter_files = [self._python.node, *libraries]
        super().__init__(site, platform, catalog, excluded, loader)
        self._add_host_libraries()

    def as_root(self, node: Node) -> Loaded:
        """Return a library as Python opens it, which passes its own RPATH down."""
        return Loaded(node.location, node, self._python if node.binary.role == "library" else None)

    def _edge(self, root: Loaded, node: Installed, name: str) -> Edge:
        edge = super()._edge(root, node, name)
        if not self.platform.searches_host:
            return edge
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
        loaded = self._loaded_already(node, name)
        if isinstance(loaded, Installed):
            return edge._replace(source=Source.INHERITED, target=loaded)
        return edge._replace(source=Source.HOST)

    def _add_host_libraries(self) -> None:
        edges = dict(self.edges)
        pending = [edge.target for edge in self.all_edges() if edge.target]
        while pending:
            node = pending.pop()
            if node not in edges:
                edges[node] = tuple(self._host_edge(node, name) for name in node.binary.needed)
                pending += [edge.target for edge in edges[node] if edge.target]
        self.edges = edges

    def _host_edge(self, node: Node, name: str) -> Edge:
        found = self.loader.find(name, self.as_root(node))
        if found is None:
            return Edge(node, name, Source.MISSING)
        return Edge(
            node, name, Source.SYSTEM if self.platform.is_system_library(name) else Source.HOST, found.node
        )

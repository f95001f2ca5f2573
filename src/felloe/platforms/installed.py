"""The graph of a set of wheels once it is installed. This machine is never consulted."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from felloe.globs import Patterns
from felloe.platforms.graph import Edge, Graph, Source
from felloe.platforms.loader import Loaded
from felloe.platforms.nodes import Installed, Node
from felloe.platforms.platform import Platform
from felloe.platforms.site import Site
from felloe.platforms.suppliers import guess_supplier
from felloe.sdk import Catalog
from felloe.wheel import Plan

_LOADING_CALLS = (b"CDLL", b"LoadLibrary", b"load_library", b"dlopen")


class Process(NamedTuple):
    """What is loaded when one file is the first."""

    root: Node
    files: dict[Node, Loaded]
    # From a file and a name that it needs to the file that had answered by its turn.
    answers: dict[tuple[Node, str], Node]


def opens_libraries(python_source: bytes) -> bool:
    """Whether Python code holds a call that loads a library by hand."""
    return any(call in python_source for call in _LOADING_CALLS)


class InstalledGraph(Graph):
    """Where each library that the site's binaries need comes from, when each is loaded alone."""

    def __init__(
        self, site: Site, platform: Platform, catalog: Catalog, excluded: Patterns | None = None
    ) -> None:
        self.site = site
        self.platform = platform
        self.catalog = catalog
        self.excluded = excluded or Patterns()
        self.loader = platform.site_loader(site)
        self.nodes: Sequence[Installed] = tuple(site.binaries.values())
        self._requirements: dict[str, dict[str, bool]] = {}
        self.edges = {node: self._edges_of(node) for node in self.nodes}

    def installed(self, node: Node) -> Installed:
        """Return `node` with the wheel that holds it."""
        return self.site.binaries[node.location]

    def label(self, node: Node) -> str:
        """Return a binary's path in its wheel, behind the project's name if there are several wheels."""
        installed = self.installed(node)
        return self.label_in(installed.plan, installed.path)

    def label_in(self, plan: Plan, path: str) -> str:
        """Return the label of any member of a plan."""
        return path if len(self.site.plans) == 1 else f"{plan.name.project}:{path}"

    @cached_property
    def by_name(self) -> Mapping[str, list[Installed]]:
        """The binaries by file name and by SONAME, each folded as the platform does."""
        found: dict[str, list[Installed]] = {}
        for node in self.nodes:
            for name in self.platform.names_of(node):
                found.setdefault(name, []).append(node)
        return found

    def named(self, name: str) -> list[Installed]:
        """Return the binaries whose file name or SONAME is `name`, wherever they lie."""
        return self.by_name.get(self.platform.name_key(name), [])

    @cached_property
    def processes(self) -> list[Process]:
        """What is loaded, and through whom, from each file that nothing else in the set needs."""
        name_key = self.platform.name_key
        needed = {name_key(name) for node in self.nodes for name in node.binary.needed}
        processes = []
        reached: set[Node] = set()
        for node in sorted(self.nodes, key=lambda node: name_key(node.name) in needed):
            if node not in reached or name_key(node.name) not in needed:
                processes.append(self._process(node))
                reached.update(processes[-1].files)
        return processes

    @cached_property
    def loading_code(self) -> list[bytes]:
        """The set's Python sources that load libraries by hand."""
        files = self.site.files.items()
        sources = (file.entry.read() for location, file in files if location.endswith(".py"))
        return list(filter(opens_libraries, sources))

    def requirements(self, plan: Plan) -> dict[str, bool]:
        """Return each project that may be installed with `plan`, and whether that is so without an extra."""
        # Most wheels never get here, and the parser is slow to import.
        from felloe.wheel.requirements import required_projects

        if plan.dist_info not in self._requirements:
            self._requirements[plan.dist_info] = required_projects(plan)
        return self._requirements[plan.dist_info]

    def declared_supplier(self, node: Node, name: str) -> str | None:
        """Return the requirement outside the set that, by the signs there are, holds the library `name`."""
        needer = self.installed(node)
        return guess_supplier(
            name, needer, self.requirements(needer.plan), self.site, self.loader, self.catalog
        )

    def _process(self, root: Node) -> Process:
        loaded = Loaded.as_root(root)
        process = Process(root, {root: loaded}, {})
        for needer, name, found in self.loader.load(loaded):
            if found:
                process.files[found.node] = found
                process.answers[needer.node, name] = found.node
        return process

    def _edges_of(self, node: Installed) -> tuple[Edge, ...]:
        root = Loaded.as_root(node)
        return tuple(self._edge(root, node, name) for name in node.binary.needed)

    def _edge(self, root: Loaded, node: Installed, name: str) -> Edge:
        found = self.loader.find(name, root)
        if found:
            return Edge(node, name, Source.WHEEL, found.node)
        if self.platform.is_system_library(name):
            return Edge(node, name, Source.SYSTEM)
        inherited = self._inherited(node, name) if self.named(name) else None
        if inherited:
            return Edge(node, name, Source.INHERITED, inherited)
        return self._edge_to_outside(node, name)

    def _inherited(self, node: Node, name: str) -> Node | None:
        """Return the file that answers `name` in every process that loads `node`, if one does."""
        answers = [process.answers.get((node, name)) for process in self.processes if node in process.files]
        return answers[0] if answers and all(answers) else None

    def _edge_to_outside(self, node: Installed, name: str) -> Edge:
        catalog, copies = self.catalog, self.named(name)
        if self.excluded.match(name):
            return Edge(node, name, Source.EXCLUDED)
        if catalog.is_interpreter(name):
            return Edge(node, name, Source.INTERPRETER)
        if catalog.is_driver(name):
            return Edge(node, name, Source.DRIVER)
        framework = catalog.framework(name)
        if framework and framework != node.plan.name.project:
            if framework not in self.requirements(node.plan):
                return Edge(node, name, Source.UNDECLARED, project=framework)
            if all(plan.name.project != framework for plan in self.site.plans):
                return Edge(node, name, Source.REQUIREMENT, project=framework)
            # An extension is imported after its framework, which has loaded the library by then.
            if copies:
                return Edge(node, name, Source.INHERITED, copies[0])
        if catalog.is_compiler_runtime(name):
            return Edge(node, name, Source.COMPILER_RUNTIME)
        if copies:
            return Edge(node, name, Source.OFF_PATH, max(copies, key=lambda copy: copy.name == name))
        supplier = self.declared_supplier(node, name)
        if supplier:
            return Edge(node, name, Source.REQUIREMENT, project=supplier)
        return Edge(node, name, Source.MISSING)

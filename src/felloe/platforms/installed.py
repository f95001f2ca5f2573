"""The graph of a set of wheels once it is installed. This machine is never consulted."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from felloe.findings import Place
from felloe.globs import Patterns
from felloe.platforms.graph import Edge, Graph, Installed, Node, Source
from felloe.platforms.hidden_names import HiddenNames
from felloe.platforms.loader import Loaded, Loader
from felloe.platforms.platform import Platform
from felloe.platforms.python_code import PythonCode
from felloe.platforms.site import Site
from felloe.platforms.spelling import NameIndex
from felloe.sdk import Catalog
from felloe.wheel import Plan

if TYPE_CHECKING:
    from felloe.platforms.suppliers import Suppliers


class Process(NamedTuple):
    """What is loaded when one file is the first."""

    root: Node
    files: dict[Node, Loaded]
    # From a file and a name that it needs to the file that had answered by its turn.
    answers: dict[tuple[Node, str], Node]


class InstalledGraph(Graph):
    """Where each library that the site's binaries need comes from, when each is loaded alone."""

    # The program and library that define Python's own symbols. Only a real environment has them.
    interpreter_files: Sequence[Node] = ()

    def __init__(
        self,
        site: Site,
        platform: Platform,
        catalog: Catalog,
        excluded: Patterns | None = None,
        loader: Loader | None = None,
    ) -> None:
        self.site = site
        self.platform = platform
        self.catalog = catalog
        self.excluded = excluded or Patterns()
        self.loader = loader or platform.site_loader(site)
        self.nodes: Sequence[Installed] = tuple(site.binaries.values())
        self._imported_frameworks: dict[str, set[str]] = {}
        self._always_brought: dict[str, set[str]] = {}
        self._hidden_names = HiddenNames(platform, catalog)
        self.edges = {node: self._edges_of(node) for node in self.nodes}

    def as_root(self, node: Node) -> Loaded:
        """Return a binary as the first of the set's that a process loads."""
        return Loaded.as_root(node)

    def installed(self, node: Node) -> Installed:
        """Return `node` with the wheel that holds it."""
        return self.site.binaries[node.location]

    def place(self, node: Node) -> Place:
        """Return a binary as findings name it: by its path in its wheel, or else on this machine."""
        if isinstance(node, Installed):
            return self.site.place(node.plan, node.path)
        return Place(node.location)

    def label(self, node: Node) -> str:
        """Return a binary's path in its wheel, behind the project's name if there are several wheels."""
        return str(self.place(node))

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
    def system_libraries(self) -> set[str]:
        """The names of the system's libraries that any of the binaries needs."""
        return {edge.name for edge in self.all_edges() if edge.source is Source.SYSTEM}

    @cached_property
    def name_index(self) -> NameIndex:
        """The keys of `by_name`, for matching a spelling against them."""
        return NameIndex(self.by_name)

    def hidden_names(self, node: Installed, strings: Collection[str]) -> set[str]:
        """Return the names of its own wheel's libraries and the SDKs' that a binary holds only in pieces."""
        return self._hidden_names.find(node, strings, in_reach=self._names_by_wheel[node.plan.dist_info])

    def processes_with(self, node: Node) -> Sequence[Process]:
        """Return those of `processes` that load `node`."""
        return self._processes_by_file.get(node, ())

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

    def requirements(self, plan: Plan) -> dict[str, bool]:
        """Return each project that may be installed with `plan`, and whether every plain install gets it."""
        return self._suppliers.required(plan)

    def frameworks_of(self, node: Installed) -> set[str]:
        """Return the frameworks, such as torch, that are imported before a library of another project loads.

        The library links to them, or its wheel both requires and imports them.
        """
        if node.binary.role != "library":
            return set()
        plan = node.plan
        linked = {project for project in map(self.catalog.framework, node.binary.needed) if project}
        if not linked and plan.dist_info not in self._imported_frameworks:
            required = [project for project, always in self.requirements(plan).items() if always]
            frameworks = filter(self.catalog.is_framework, required)
            code = PythonCode(plan, self.platform)
            self._imported_frameworks[plan.dist_info] = set(filter(code.imports_at_start, frameworks))
        return (linked or self._imported_frameworks[plan.dist_info]) - {plan.name.project}

    def declared_supplier(self, node: Node, name: str) -> str | None:
        """Return the requirement outside the set that, by evidence, holds the library `name`."""
        needer = self.installed(node)
        listed = self._suppliers.listed(name, needer.plan)
        if listed:
            return listed
        return next(iter(self._unlisted_suppliers(needer, name)), None)

    def is_always_supplied(self, node: Node, name: str) -> bool:
        """Return whether a plain install brings a supplier of `name` on every Python of the wheel."""
        needer = self.installed(node)
        projects = self._unlisted_suppliers(needer, name)
        for requirements in self._suppliers.plain_installs(needer.plan):
            if self._suppliers.is_listed_among(name, requirements):
                continue
            # The search path may also lead into a project that, by the profile, does not hold the library.
            if self._suppliers.listed(name, needer.plan):
                projects = self._absent_frameworks(needer, name)
            if not any(each.project in projects for each in requirements):
                return False
        return True

    def always_brought(self, plan: Plan) -> set[str]:
        """Return the projects that a plain install brings on every Python, as far as the set shows."""
        if plan.dist_info not in self._always_brought:
            brought = []
            for requirements in self._suppliers.plain_installs(plan):
                brought.append({each.project for each in requirements})
            self._always_brought[plan.dist_info] = set.intersection(*brought)
        return self._always_brought[plan.dist_info]

    @cached_property
    def _processes_by_file(self) -> dict[Node, list[Process]]:
        processes: dict[Node, list[Process]] = {}
        for process in self.processes:
            for node in process.files:
                processes.setdefault(node, []).append(process)
        return processes

    @cached_property
    def _names_by_wheel(self) -> dict[str, frozenset[str]]:
        names: dict[str, list[str]] = {}
        for node in self.nodes:
            names.setdefault(node.plan.dist_info, []).append(node.name)
        return {dist_info: frozenset(own) for dist_info, own in names.items()}

    @cached_property
    def _projects(self) -> set[str]:
        return {plan.name.project for plan in self.site.plans}

    @cached_property
    def _suppliers(self) -> "Suppliers":
        # Most wheels never get here, and the parser of requirements is slow to import.
        from felloe.platforms.suppliers import Suppliers

        return Suppliers(self.site, self.loader, self.catalog)

    def _unlisted_suppliers(self, needer: Installed, name: str) -> list[str]:
        """Return the requirements that hold `name` by the search path, or that are its framework."""
        required = self.requirements(needer.plan)
        # An extension searches its framework's folder whatever else it needs, so that path shows nothing.
        frameworks = self.frameworks_of(needer)
        searched = [each for each in self._suppliers.searched(needer) if each not in frameworks]
        extended = [each for each in self._absent_frameworks(needer, name) if each in required]
        return searched + extended

    def _absent_frameworks(self, node: Installed, name: str) -> list[str]:
        """Return the frameworks outside the set that would have loaded `name` before `node`."""
        framework = self.catalog.framework(name)
        if framework:
            projects = {framework}
        elif self.catalog.owner(name) or self.catalog.one_per_process(name):
            # torch brings its SDK and its OpenMP.
            projects = self.frameworks_of(node)
        else:
            return []
        return sorted(projects - self._projects)

    def _process(self, root: Node) -> Process:
        loaded = self.as_root(root)
        process = Process(root, {root: loaded}, {})
        for needer, name, found in self.loader.load(loaded):
            if found:
                process.files[found.node] = found
                process.answers[needer.node, name] = found.node
        return process

    def _edges_of(self, node: Installed) -> tuple[Edge, ...]:
        root = self.as_root(node)
        return tuple(self._edge(root, node, name) for name in node.binary.needed)

    def _edge(self, root: Loaded, node: Installed, name: str) -> Edge:
        found = self.loader.find(name, root)
        if found:
            return Edge(node, name, Source.WHEEL, found.node)
        if self.platform.is_system_library(name):
            return Edge(node, name, Source.SYSTEM)
        loaded = self._loaded_already(node, name)
        if loaded:
            return Edge(node, name, Source.INHERITED, loaded)
        return self._edge_to_outside(node, name)

    def _loaded_already(self, node: Installed, name: str) -> Node | None:
        """Return the library of the set that has been loaded under `name` by the time that `node` asks."""
        if not self.named(name):
            return None
        return self._loaded_by_framework(node, name) or self._inherited(node, name)

    def _inherited(self, node: Node, name: str) -> Node | None:
        """Return the file that answers `name` in every process that loads `node`, if one does."""
        answers = [process.answers.get((node, name)) for process in self.processes_with(node)]
        return answers[0] if answers and all(answers) else None

    def _loaded_by_framework(self, node: Installed, name: str) -> Node | None:
        """Return the copy of a library that the framework which `node` extends has loaded by its import."""
        frameworks = self.frameworks_of(node)
        for copy in self.named(name) if frameworks else ():
            if copy.plan.name.project in frameworks and self.catalog.framework(name):
                return copy
            for process in self.processes_with(copy):
                is_the_frameworks = self.installed(process.root).plan.name.project in frameworks
                if is_the_frameworks and copy is not process.root:
                    return copy
        return None

    def _edge_to_outside(self, node: Installed, name: str) -> Edge:
        catalog, copies = self.catalog, self.named(name)
        if self.excluded.match(name):
            return Edge(node, name, Source.EXCLUDED)
        if catalog.is_interpreter(name):
            return Edge(node, name, Source.INTERPRETER)
        if catalog.is_driver(name):
            return Edge(node, name, Source.DRIVER)
        if catalog.is_compiler_runtime(name):
            return Edge(node, name, Source.COMPILER_RUNTIME)
        frameworks = self._absent_frameworks(node, name)
        # A renamed copy answers only by its SONAME, so the framework's own is the likelier one.
        key = self.platform.name_key
        is_held = any(key(copy.name) == key(name) for copy in copies)
        if copies and (not frameworks or (is_held and not catalog.framework(name))):
            file_name = key(posixpath.basename(name))
            nearest = next((copy for copy in copies if key(copy.name) == file_name), copies[0])
            return Edge(node, name, Source.OFF_PATH, nearest)
        supplier = self.declared_supplier(node, name)
        if supplier:
            return Edge(node, name, Source.REQUIREMENT, project=supplier)
        if frameworks:
            return Edge(node, name, Source.UNDECLARED, project=frameworks[0])
        return Edge(node, name, Source.MISSING)

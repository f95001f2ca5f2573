"""A set of wheels under examination: its load graph, and what the checks read of its files."""

import posixpath
from collections.abc import Collection, Iterator
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from felloe.findings import Finding, Place
from felloe.platforms import (
    ExtensionName,
    Installed,
    InstalledGraph,
    InWheel,
    Node,
    Platform,
    PythonCode,
    Spelling,
    SymbolIndex,
    init_functions,
    parse_extension_name,
    parse_spellings,
    read_strings,
)
from felloe.sdk import unhashed
from felloe.verify.audience import Audience
from felloe.verify.symbol_tables import SymbolTables
from felloe.verify.systems import checks_for
from felloe.wheel import Plan
from felloe.wheel.checksums import checksum_files

if TYPE_CHECKING:
    from felloe.platforms.python_flow import PythonFlow


class SpelledLibraries:
    """What one binary spells out, apart from its own name, what it needs, and the system's libraries."""

    def __init__(
        self, graph: InstalledGraph, node: Installed, held: list[Spelling], outside: list[str]
    ) -> None:
        """`held` are the spellings that some library of the set fits."""
        self._graph = graph
        self._node = node
        self.held = held
        # `*` stands for what is filled in at run time.
        self.outside = outside

    @cached_property
    def inside(self) -> Collection[Installed]:
        """The set's libraries that it names, in the order of its spellings."""
        holders: dict[Installed, None] = {}
        for spelling in self.held:
            for name in self._graph.name_index.matching(spelling):
                holders[self._graph.by_name[name][0]] = None
        holders.pop(self._node, None)
        return holders


def opened_by(graph: InstalledGraph, node: Installed) -> SpelledLibraries:
    """Return the libraries that `node` names in its data or code. It costs a reading of those."""
    if not node.binary.opens_libraries:
        return SpelledLibraries(graph, node, [], [])
    platform = graph.platform
    known: set[str] = set()
    for name in (node.name, node.binary.soname, *node.binary.needed):
        key = platform.name_key(unhashed(name))
        known.update((key, platform.unversioned(key)))
    strings = read_strings(node.entry, platform)
    hidden = graph.hidden_names(node, strings)
    held, outside = [], []
    for spelling in parse_spellings(strings | hidden, platform):
        if spelling.is_vague or spelling.name in known or platform.is_system_library(spelling.name):
            continue
        if graph.name_index.matching(spelling):
            held.append(spelling)
        elif _is_whole(spelling, hidden):
            outside.append(spelling.name)
    return SpelledLibraries(graph, node, held, list(dict.fromkeys(outside)))


def _is_whole(spelling: Spelling, hidden: set[str]) -> bool:
    return spelling.is_plausible and (spelling.name in hidden or not spelling.is_piece_of(hidden))


class WheelContents:
    """The binaries and the Python code of one wheel of a set."""

    def __init__(self, plan: Plan, platform: Platform) -> None:
        self._plan = plan
        self._platform = platform
        # Its libraries and programs. Of a wheel that is only context, those that have been read.
        self.binaries: list[Installed] = []
        self.code = PythonCode(plan, platform)

    @cached_property
    def library_names(self) -> list[str]:
        """The file names of its libraries, whether or not they were read."""
        names = map(posixpath.basename, self._plan.entries)
        return [name for name in names if self._platform.is_library_name(name)]

    @cached_property
    def checksums(self) -> dict[str, list[str]]:
        """The checksum files beside each of its binaries that has any, by the binary's path."""
        return checksum_files(self._plan)


class WheelSet:
    """Wheels that are installed together, judged for one audience. Nothing is read until a check asks."""

    def __init__(self, graph: InstalledGraph, audience: Audience) -> None:
        self.graph = graph
        self.site = graph.site
        self.audience = audience
        self.system = checks_for(graph.platform)
        self.symbols = SymbolTables(graph.platform)
        self.opened = cache(partial(opened_by, graph))
        self._openers = cache(self._find_openers)
        self._symbol_indexes: dict[str, SymbolIndex] = {}
        # The binaries that are judged. The others are context.
        self.judged: list[Installed] = [node for node in graph.nodes if isinstance(node, InWheel)]
        self._contents = {plan.dist_info: WheelContents(plan, graph.platform) for plan in self.site.plans}
        for node in graph.nodes:
            self.contents(node.plan).binaries.append(node)

    def contents(self, plan: Plan) -> WheelContents:
        """Return the binaries and the Python code of one of the wheels."""
        return self._contents[plan.dist_info]

    @cached_property
    def flow(self) -> "PythonFlow":
        """The imports and calls among the set's Python code."""
        # Most sets draw no finding, and then no source is parsed.
        from felloe.platforms.python_flow import PythonFlow

        return PythonFlow(
            self.site,
            self.graph.platform.target.system,
            lambda plan: self.contents(plan).code,
            self.dependents_of,
        )

    def dependents_of(self, plan: Plan) -> list[Plan]:
        """Return the other wheels of the set that require `plan` with no extra."""
        return [other for other in self._dependents.get(plan.name.project, ()) if other is not plan]

    @cached_property
    def _dependents(self) -> dict[str, list[Plan]]:
        from felloe.requirements import dependencies_by_extra, metadata_of

        dependents: dict[str, list[Plan]] = {}
        for plan in self.site.plans:
            for project in {each.project for each in dependencies_by_extra(metadata_of(plan))[""]}:
                dependents.setdefault(project, []).append(plan)
        return dependents

    def can_obtain(self, name: str) -> bool:
        """Return whether it is known where a user gets a library."""
        return bool(self.graph.catalog.vendor_wheels(name))

    def node_at(self, place: Place) -> Installed | None:
        """Return the judged binary that a finding names, if it names one."""
        return self._by_place.get(place)

    def nodes_of(self, finding: Finding) -> list[Installed]:
        """Return the judged binaries that a finding concerns."""
        return list(filter(None, map(self.node_at, finding.places)))

    @cached_property
    def _by_place(self) -> dict[Place, Installed]:
        return {self.graph.place(node): node for node in self.judged}

    def openers(self, node: Node, plan: Plan) -> Iterator[Installed]:
        """Yield the other binaries of a wheel that name `node` in their data or code."""
        for openers in self._openers(plan.dist_info).get(node, ()):
            yield from (opener for opener in openers if opener is not node)

    def _find_openers(self, dist_info: str) -> dict[Node, list[list[Installed]]]:
        """Return, for each library, the binaries of one wheel that hold each spelling which fits it."""
        by_spelling: dict[Spelling, list[Installed]] = {}
        for binary in self._contents[dist_info].binaries:
            for spelling in self.opened(binary).held:
                by_spelling.setdefault(spelling, []).append(binary)
        by_library: dict[Node, list[list[Installed]]] = {}
        for spelling, openers in by_spelling.items():
            for name in self.graph.name_index.matching(spelling):
                by_library.setdefault(self.graph.by_name[name][0], []).append(openers)
        return by_library

    def definers(self, plan: Plan, symbol: str) -> Iterator[Installed]:
        """Yield the binaries of a wheel that are known to export a symbol."""
        if plan.dist_info not in self._symbol_indexes:
            binaries = self.contents(plan).binaries
            self._symbol_indexes[plan.dist_info] = SymbolIndex(binaries, self.symbols.exports)
        for node in self._symbol_indexes[plan.dist_info].candidates([symbol]):
            if self.symbols.defines(node, symbol):
                yield self.graph.installed(node)

    @cached_property
    def libraries_by_unversioned(self) -> dict[str, list[tuple[Plan, str]]]:
        """Each wheel with the file name of each of its libraries, by that name without its version."""
        libraries: dict[str, list[tuple[Plan, str]]] = {}
        for plan in self.site.plans:
            for name in self.contents(plan).library_names:
                libraries.setdefault(self.graph.platform.unversioned(name), []).append((plan, name))
        return libraries

    def extension_name(self, node: Node) -> ExtensionName | None:
        """Return what the file's name says if Python would take it for a module."""
        return parse_extension_name(node.name, self.graph.platform.target)

    def stem(self, node: Node) -> str:
        """Return a module's name, or a library's without its suffix and version."""
        name = self.extension_name(node)
        if name:
            return name.module
        if self.plain_name(node) != node.name:
            return "_".join(node.name.split(".")[:2])
        return self.graph.platform.library_stem(node.name)

    def plain_name(self, node: Node) -> str:
        """Return a file's name without the variant that an import hook picks, as in `MPI.mpich.abi3.so`."""
        parts = node.name.split(".")
        plain = ".".join([parts[0], *parts[2:]])
        name = parse_extension_name(plain, self.graph.platform.target) if len(parts) == 4 else None
        return plain if name and name.is_marked else node.name

    def is_named_as_module(self, node: Node) -> bool:
        """Return whether a file's name alone shows that it is an extension module."""
        name = self.extension_name(node)
        return name is not None and (name.is_marked or name.module.startswith("_"))

    def is_module(self, node: Node) -> bool:
        """Return whether a library is an extension module, by its name or by its init function."""
        name = self.extension_name(node)
        if name is None:
            return False
        if self.is_named_as_module(node):
            return True
        return any(self.symbols.defines(node, function) for function in init_functions(name.module))

    def is_command(self, location: str) -> bool:
        """Return whether a file is installed in the environment's folder of commands."""
        return posixpath.dirname(location) == posixpath.normpath(f"{self.site.packages}/../../../bin")

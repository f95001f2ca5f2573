"""Which binaries an import or a command needs, and why the others are optional.

Wheels, sets and installed environments are all judged by this one model.
"""

from collections.abc import Collection, Iterable
from enum import Enum
from functools import cache, cached_property
from typing import NamedTuple

from felloe.binary.strings import strings_containing
from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed, Node, Source, breadth_first
from felloe.platforms.python_flow import Reach, Use
from felloe.verify.companions import required_companions
from felloe.verify.variants import Variants
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# These say that a file lacks something which its user may well supply.
WANTS = frozenset(
    {
        codes.COMPANION_MISSING,
        codes.DATA_MISSING,
        codes.LIBRARY_FROM_REQUIREMENT,
        codes.LIBRARY_MISSING,
        codes.LIBRARY_OFF_PATH,
        codes.MSVC_RUNTIME_MISSING,
        codes.REQUIREMENT_MISSING,
        codes.SYMBOL_MISSING,
    }
)
# These say that it is broken for everybody.
DEFECTS = frozenset(
    {
        codes.COMPANION_RENAMED,
        codes.LIBRARY_CLASH,
        codes.LOAD_REFUSED,
        codes.MODULE_INIT_MISSING,
        codes.NUMPY_ABI,
        codes.SYMBOL_VERSION_MISSING,
        codes.VERSION_NEED_ORPHANED,
        codes.WRONG_PYTHON,
    }
)
# These calls of torch.library fail unless a library has defined the operator.
_NEED_OPERATORS = ("register_fake", "impl_abstract", "register_autograd", "register_kernel")


class Optionality(Enum):
    """Why a binary's faults do not fail an import."""

    DECLARED = "declared optional"
    VARIANT = "one of several variants that are chosen at run time"
    PLUG_IN = "a plug-in that another library opens by name"
    SUBMODULE = "needed only by a few submodules"
    ON_DEMAND = "loaded only on demand"
    FORGIVEN = "loaded only where a failure is caught"
    UNUSED = "needed by nothing at import"


class _Group(NamedTuple):
    """Libraries of which a process loads one."""

    members: list[Installed]
    # An import fails if none of them loads.
    is_needed: bool


class Usage:
    """Tells the binaries that must load from the optional ones. `findings` show which cannot load.

    Commands must load, and so must what Python code imports or loads at import, and all that those need.
    """

    def __init__(
        self, wheel_set: WheelSet, findings: Iterable[Finding], declared: Iterable[Installed] = ()
    ) -> None:
        self._set = wheel_set
        self._graph = wheel_set.graph
        self._declared = set(declared)
        self._counts_all = wheel_set.audience.counts_all_files
        self._faulty: set[Installed] = set()
        for finding in findings:
            if finding.severity == "error" and finding.code in WANTS | DEFECTS:
                self._faulty.update(wheel_set.nodes_of(finding))
        self.variants = Variants(wheel_set, self.users_of)
        self._reasons: dict[Installed, Optionality | None] = {}
        self._in_use: dict[str, bool] = {}
        self._groups: dict[Installed, _Group] = {}
        self._is_entry_point = cache(self._starts_a_chain)
        self._use = cache(self._find_use)
        self._names_in = cache(lambda node, start: strings_containing(node.entry.blob, [start]))

    def why_optional(self, node: Installed) -> Optionality | None:
        """Return why `node` is optional, or None if an import or a command needs it."""
        if node in self._declared:
            return Optionality.DECLARED
        if node not in self._reasons:
            users = self.users_of(node)
            self._reasons[node] = None
            if not self._has_entry_point(users):
                reasons = [self._evidence(top) for top in self._tops(users)]
                if None not in reasons:
                    self._reasons[node] = reasons[0]
        return self._reasons[node]

    @cached_property
    def unloadable(self) -> frozenset[Installed]:
        """The binaries that have a fault, or that need one which has."""
        return frozenset(breadth_first(self._faulty, lambda node: self._needers.get(node, [])))

    def lacking(self, node: Node) -> list[Edge]:
        """Return the needs of a binary and of all that it loads, which the loader does not find."""
        edges = []
        for file in self._graph.reachable([node]):
            edges += [
                edge for edge in self._graph.edges[file] if edge.source in (Source.MISSING, Source.OFF_PATH)
            ]
        return edges

    def least_lacking(self, nodes: Iterable[Installed]) -> Installed:
        """Return the binary that takes least to mend. Of several, the last by name is the newest."""
        newest_first = sorted(set(nodes), key=lambda node: (len(node.name), node.location), reverse=True)

        def effort(node: Installed) -> tuple[int, int]:
            absent = {edge.name for edge in self.lacking(node) if edge.target is None}
            names = [name for name in absent if not self._graph.catalog.is_driver(name)]
            return sum(not self._set.can_obtain(name) for name in names), len(names)

        return min(newest_first, key=effort) if len(newest_first) > 1 else newest_first[0]

    def passed_over_variants(self, nodes: Collection[Installed]) -> set[Installed]:
        """Return those of `nodes` that have a variant among them which takes less to mend."""
        passed_over = set()
        for node in nodes:
            rivals = [other for other in self.variants.of(node) if other in nodes]
            if node is not self.least_lacking([node, *rivals]):
                passed_over.add(node)
        return passed_over

    def is_picked_by_code(self, node: Installed) -> bool:
        """Return whether Python code names a library, or completes the start of its name."""
        return bool(self.variants.completed_starts(node) or self._spellings(node)) or self._set.is_module(
            node
        )

    def is_plug_in(self, node: Installed) -> bool:
        """Return whether another library of its wheel spells out the name of `node`."""
        # Libraries that name each other are peers.
        return any(other not in self._set.opened(node).inside for other in self._set.openers(node, node.plan))

    def has_library_in_use(self, plan: Plan) -> bool:
        """Return whether another wheel, or an import, uses one of a wheel's libraries."""
        if plan.dist_info not in self._in_use:
            libraries = self._libraries(plan)
            needers = [needer for library in libraries for needer in self._needers.get(library, ())]
            serves_others = any(needer.plan is not plan for needer in needers)
            # A module that loads is there to be imported, which saves reading a large package's code.
            sound = [library for library in libraries if library not in self.unloadable]
            is_evident = serves_others or any(map(self._set.is_module, sound))
            self._in_use[plan.dist_info] = is_evident or self._has_entry_point(libraries)
        return self._in_use[plan.dist_info]

    def users_of(self, node: Installed) -> list[Installed]:
        """Return `node` and all that load it, directly or not. What is declared optional ends a chain."""

        def needers_of(user: Installed) -> list[Installed]:
            if user in self._declared:
                return []
            return self._needers.get(user, [])

        return list(breadth_first([node], needers_of))

    def is_top(self, node: Installed) -> bool:
        """Return whether no other binary of the set needs `node`."""
        return node not in self._needers

    @cached_property
    def _needers(self) -> dict[Node, list[Installed]]:
        needers: dict[Node, list[Installed]] = {}
        for node in self._graph.nodes:
            loaded = [edge.target for edge in self._graph.edges[node] if edge.target]
            for library in (*loaded, *required_companions(self._graph, node)):
                needers.setdefault(library, []).append(node)
        return needers

    def _tops(self, users: list[Installed]) -> list[Installed]:
        """Return those of `users` at which a chain starts; all of them if they only load each other."""
        return [user for user in users if user in self._declared or self.is_top(user)] or users

    def _has_entry_point(self, nodes: list[Installed]) -> bool:
        # A program is told without reading any Python code, and a module is the likeliest of the rest.
        def effort(node: Installed) -> tuple[bool, bool]:
            return node.binary.role != "program", not self._set.is_named_as_module(node)

        return any(map(self._is_entry_point, sorted(nodes, key=effort)))

    def _starts_a_chain(self, node: Installed) -> bool:
        if node in self._declared:
            return False
        if node.binary.role == "program":
            return self._counts_all or self._is_command(node)
        group = self._group(node)
        if group.is_needed and self.unloadable.issuperset(group.members):
            return node is self.least_lacking(group.members)
        return self._is_fatal(node.plan, self._use(node))

    def _is_command(self, program: Installed) -> bool:
        """Return whether a program is a command, or has one of its name that starts it."""
        if self._set.is_command(program.location):
            return True
        return any(
            path.startswith("../") and path.endswith(f"/{program.name}") for path in program.plan.entries
        )

    def _is_fatal(self, plan: Plan, use: Use) -> bool:
        """Return whether a failure that the code gets to in this way leaves the package of no use."""
        if use.reach is Reach.SUBMODULE:
            return self._counts_all or plan.dist_info in self._mostly_broken
        return use.reach is Reach.IMPORT

    @cached_property
    def _mostly_broken(self) -> set[str]:
        """The wheels of which no library loads, or a large share of whose submodules cannot be imported."""
        broken = set()
        for plan in {node.plan.dist_info: node.plan for node in self.unloadable}.values():
            libraries = self._libraries(plan)
            failing: set[str] = set()
            for node in self.unloadable.intersection(libraries):
                if self._use(node).reach is Reach.SUBMODULE:
                    failing |= self._use(node).modules
            if self.unloadable.issuperset(libraries) or (failing and self._set.flow.are_many(plan, failing)):
                broken.add(plan.dist_info)
        return broken

    def _libraries(self, plan: Plan) -> list[Installed]:
        return [node for node in self._set.contents(plan).binaries if node.binary.role == "library"]

    def _find_use(self, node: Installed) -> Use:
        """Return how Python code gets to this very binary, and not to whichever of its variants."""
        if node.binary.role != "library":
            return Use(Reach.NEVER)
        use = self._use_of_module(node) if self._set.is_module(node) else self._use_by_name(node)
        if use.reach in (Reach.FORGIVEN, Reach.ON_DEMAND) and self._operators_are_needed(node):
            return Use(Reach.IMPORT)
        if use.reach is not Reach.IMPORT and node in self.unloadable and self._set.is_named_as_module(node):
            importers = breadth_first([node], self._compiled_importers)
            if any(self._use_of_module(importer).reach is Reach.IMPORT for importer in importers):
                return Use(Reach.IMPORT)
        return use

    def _compiled_importers(self, node: Installed) -> list[Installed]:
        """Return the wheel's other extensions that hold a module's whole name, as Cython's cimport does."""
        module = self._set.flow.module_at(node.plan, node.path)
        if module is None or "." not in module.name:
            return []
        start = module.name.partition(".")[0]
        siblings = filter(self._set.is_named_as_module, self._libraries(node.plan))
        return [other for other in siblings if module.name in self._names_in(other, f"{start}.")]

    def _use_by_name(self, node: Installed) -> Use:
        """Return how code gets to the strings that name a file."""
        uses = [Use(Reach.NEVER)]
        for name in self._spellings(node):
            # Code names each variant somewhere, on its way to choosing one.
            uses.append(self._set.flow.use_of_library(node.plan, name, directly=self.variants.has_any(node)))
        return max(uses, key=lambda use: use.reach)

    def _use_of_module(self, node: Installed) -> Use:
        flow = self._set.flow
        module = flow.module_at(node.plan, node.path)
        if module and flow.is_imported(module):
            return flow.use_of_module(module)
        name = self._set.extension_name(node)
        is_for_users = module is not None and module.is_public and name is not None and name.is_marked
        if self.variants.has_any(node) or (not is_for_users and self._spellings(node)):
            return self._use_by_name(node)
        if module is None:
            # Code may add the folder to the import path.
            return Use(Reach.SUBMODULE)
        if module.is_public or self._counts_all:
            return flow.use_of_module(module)
        if self._graph.frameworks_of(node) and self._set.contents(node.plan).code.loads_by_path:
            # Operators are loaded by path, often by a glob.
            return flow.use_of_call(node.plan, "load_library")
        # Another extension imports it, and no source shows when. One that fails alone is seldom needed.
        modules = filter(self._set.is_named_as_module, self._libraries(node.plan))
        return flow.use_of_module(module) if self.unloadable.issuperset(modules) else Use(Reach.NEVER)

    def _operators_are_needed(self, node: Installed) -> bool:
        """Return whether an import relies on operators, and no library that could define them loads."""
        if node not in self.unloadable or not self._graph.frameworks_of(node):
            return False
        extensions = filter(self._graph.frameworks_of, self._set.contents(node.plan).binaries)
        if not self.unloadable.issuperset(extensions):
            return False
        return any(
            self._set.flow.use_of_call(node.plan, name).reach is Reach.IMPORT for name in _NEED_OPERATORS
        )

    def _group(self, node: Installed) -> _Group:
        """Return the alternatives of a library that cannot load, itself among them."""
        if node not in self.unloadable:
            return _Group([node], is_needed=False)
        if node not in self._groups:
            group = self._find_group(node)
            for member in group.members:
                self._groups.setdefault(member, group)
        return self._groups[node]

    def _find_group(self, node: Installed) -> _Group:
        flow = self._set.flow
        module = flow.module_at(node.plan, node.path) if self._set.is_module(node) else None
        tried = flow.needed_alternatives(module) if module else []
        if tried:
            places = [self._set.site.place(each.plan, each.path) for each in tried]
            return _Group([node, *filter(None, map(self._set.node_at, places))], is_needed=True)
        if not self.variants.has_any(node) or not self.variants.are_all_among(node, self.unloadable):
            return _Group([node], is_needed=False)
        members = list(dict.fromkeys([node, *self.variants.of(node)]))
        uses = [flow.use_of_completed(node.plan, start) for start in self.variants.completed_starts(node)]
        if all(map(self._spellings, members)):
            uses += [flow.use_of_library(node.plan, name) for name in self._spellings(node)]
        plain_name = self._set.plain_name(node)
        hooked = flow.module_at(node.plan, node.path.removesuffix(node.name) + plain_name)
        if hooked and plain_name != node.name:
            uses.append(flow.use_of_module(hooked))
        return _Group(members, any(self._is_fatal(node.plan, use) for use in uses))

    def _evidence(self, top: Installed) -> Optionality | None:
        """Return why a binary that is no entry point, and that nothing in the set needs, is optional."""
        if top in self._declared:
            return Optionality.DECLARED
        if top.binary.role == "program":
            return Optionality.ON_DEMAND
        if self.variants.has_any(top) or len(set(self._group(top).members)) > 1:
            return Optionality.VARIANT
        reach = self._use(top).reach
        if reach is Reach.SUBMODULE:
            return Optionality.SUBMODULE
        if reach is Reach.FORGIVEN and self._may_be_done_without(top):
            return Optionality.FORGIVEN
        is_named = reach is Reach.ON_DEMAND or bool(self._spellings(top))
        if self.has_library_in_use(top.plan) or (is_named and not self._counts_all):
            return Optionality.ON_DEMAND if is_named else Optionality.UNUSED
        if self.is_plug_in(top):
            return Optionality.PLUG_IN
        # A wheel with no library in use is there for its libraries. Its code may load them by a glob.
        if self._counts_all:
            return None
        is_any_named = any(self._use(node).reach > Reach.NEVER for node in self._libraries(top.plan))
        if self._set.contents(top.plan).code.loads_by_path and not is_any_named:
            return None
        return Optionality.UNUSED

    def _may_be_done_without(self, node: Installed) -> bool:
        """Return whether a binary whose failure is caught is an extra, and not all that its wheel is for."""
        if not self._counts_all or self.has_library_in_use(node.plan):
            return True
        catalog = self._graph.catalog
        return all(catalog.owner(edge.name) or catalog.is_driver(edge.name) for edge in self.lacking(node))

    def _spellings(self, node: Installed) -> list[str]:
        """Return how code names a library to load it: `"libx.so"`, or `"x"` for `f"lib{name}.so"`."""
        stem = self._set.stem(node)
        code = self._set.contents(node.plan).code
        spellings = []
        if code.spells_stem(stem):
            spellings.append(stem)
        bare = stem.removeprefix("lib")
        if bare != stem and code.spells_stem(bare) and code.completes("lib"):
            spellings.append(bare)
        if spellings and code.loads_by_path:
            return spellings
        return []

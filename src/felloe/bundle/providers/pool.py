"""Which other wheels could supply a library, and reading only those that are asked for."""

import glob
import posixpath
from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from felloe.binary import HostBinary
from felloe.bundle.graph import BundleGraph
from felloe.bundle.host_search import HostSearch
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.providers.candidates import Provider, list_candidates
from felloe.bundle.sdks import Sdks
from felloe.errors import Error
from felloe.platforms import Loaded, Platform, Python, Source, names_in_tables, stale_builds
from felloe.wheel import Plan

# These are slow to import, and most runs have no provider.
if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

    from felloe.bundle.providers.requirements import RequiredProjects
    from felloe.bundle.providers.vendor_tables import TableProviders
    from felloe.environment.neighbours import Neighbour

# No vendor's wheels need each other to a greater depth.
_USUAL_ROUNDS = 8


class ProviderPool:
    """The libraries that `--provided-by` and `--require-sdk` offer.

    Resolving stops at a name that is on offer. `take` then adds its wheel to `taken`, and the wheel is
    resolved again, until no name is left that an unread wheel could answer.
    """

    def __init__(
        self,
        plan: Plan,
        platform: Platform,
        search: HostSearch,
        sdks: Sdks,
        options: BundleOptions,
        read_wheel: Callable[[Path], Plan],
        with_torch: "Iterable[Neighbour]" = (),
    ) -> None:
        self._plan = plan
        self._platform = platform
        self._search = search
        self._sdks = sdks
        self._read_wheel = read_wheel
        self._excluded = parse_globs(options, platform).excluded
        self._rounds = 0
        self._uses_tables = options.require_sdk
        self._read: dict[Neighbour, Provider] = {}
        self._read_projects: set[str] = set()
        # What the providers that were read require, apart from those that have not been asked yet.
        self._required_projects: set[str] = set()
        self._unasked: list[Provider] = []
        # The names that were taken from the profiles' tables.
        self._from_tables: set[str] = set()
        # Each with the versions that the user accepts.
        self._candidates: dict[Neighbour, SpecifierSet | None] = {}
        for value in dict.fromkeys(options.provided_by):
            self._candidates |= list_candidates(value, plan)
        for neighbour in with_torch:
            # `--provided-by` may give the same wheels, or another torch among many.
            for rival in [each for each in self._candidates if each.name.project == neighbour.name.project]:
                del self._candidates[rival]
            self._candidates[neighbour] = None

        self._holders: dict[str, list[Neighbour]] = {}
        self._by_project: dict[str, list[Neighbour]] = {}
        for candidate in self._candidates:
            self._by_project.setdefault(candidate.name.project, []).append(candidate)
            if candidate.is_named:
                self._add(candidate)
            for name in _sonames(candidate.libraries):
                self._holders.setdefault(platform.name_key(name), []).append(candidate)
        # The globs of `--include` whose SDK release only the bundled libraries may show.
        self._undecided: list[str] = []
        for pattern in options.include:
            try:
                self._take_included(pattern, [])
            except Error:
                self._undecided.append(pattern)

    @property
    def taken(self) -> list[Provider]:
        """The providers that have been read, or made from a table, so far."""
        providers = list(self._read.values())
        if self._from_tables:
            providers += self._tables.providers.values()
        return providers

    def used_by(self, graph: BundleGraph) -> list[Provider]:
        """Return the providers that some library of a graph comes from."""
        plans = {id(node.plan) for node in graph.provided()}
        return [provider for provider in self.taken if id(provider.plan) in plans]

    @cached_property
    def required(self) -> "RequiredProjects":
        """What the wheel's requirements install, as it was built."""
        return self.required_by(self._plan)

    def required_by(self, plan: Plan) -> "RequiredProjects":
        """Return what the requirements of a provider, or of a later state of the wheel, install."""
        from felloe.bundle.providers.requirements import RequiredProjects

        return RequiredProjects(plan, self._by_project, self._sdks.catalog)

    def is_offered(self, name: str) -> bool:
        """Whether a wheel that is not yet a provider may hold a library."""
        return bool(self._unread_holders(name)) or self._is_in_table(name)

    def can_take(self, name: str, needer: Loaded) -> bool:
        """Whether it is clear which wheel is to supply a library, if one is on offer."""
        holders = self._unread_holders(name)
        try:
            if holders:
                self._choose(name, holders)
            elif self._is_in_table(name):
                self._tables.choose(name, [needer])
        except Error:
            return False
        return True

    def take(self, graph: BundleGraph) -> bool:
        """Add the providers of the names at which resolving stopped, and return whether there were any."""
        needers: dict[str, list[Loaded]] = {}
        for edge in graph.all_edges():
            if edge.source in (Source.REQUIREMENT, Source.MISSING) and self.is_offered(edge.name):
                needers.setdefault(edge.name, []).append(graph.loaded[edge.needer])
        for name, asking in needers.items():
            self._take(name, asking)
        self._rounds += 1
        if self._rounds > _USUAL_ROUNDS:
            self._take_chain(needers, graph)
        undecided, self._undecided = self._undecided, []
        for pattern in undecided:
            self._take_included(pattern, [graph.loaded[node] for node in graph.copies()])
        return bool(needers or undecided)

    def _take_chain(self, names: Iterable[str], graph: BundleGraph) -> None:
        """Add the providers that the libraries `names` lead to, as far as there is nothing to choose.

        Otherwise each link of a chain of providers would cost a round of resolving.
        """
        platform, catalog = self._platform, self._sdks.catalog
        libraries: dict[str, HostBinary] = {}

        def note(plan: Plan) -> None:
            for path, binary in plan.host_binaries().items():
                for name in (posixpath.basename(path), binary.soname):
                    libraries.setdefault(platform.name_key(name), binary)

        for plan in (graph.plan, *(provider.plan for provider in self.taken)):
            note(plan)
        pending = deque(names)
        while pending:
            library = libraries.get(platform.name_key(pending.popleft()))
            for name in library.needed if library else ():
                holders = self._unread_holders(name)
                is_the_users = platform.is_system_library(name) or catalog.is_driver(name)
                is_left_out = is_the_users or catalog.is_interpreter(name) or self._excluded.match(name)
                if not holders or is_left_out or platform.name_key(name) in libraries:
                    continue
                if len(holders) > 1:
                    return
                self._add(holders[0])
                note(self._read[holders[0]].plan)
                pending.append(name)

    def _take_included(self, pattern: str, users: list[Loaded]) -> None:
        for name in self._matching(pattern, users):
            self._take(name, users)

    def _take(self, name: str, needers: list[Loaded]) -> None:
        holders = self._unread_holders(name)
        if holders:
            self._add(self._choose(name, holders))
        elif self._is_in_table(name):
            self._from_tables.add(self._platform.name_key(name))
            self._tables.add(name, needers)

    def _add(self, candidate: "Neighbour") -> None:
        python = Python("cp", self._plan.name.python_minors[0])
        find_stale = partial(stale_builds, target=self._platform.target, python=python)
        self._read[candidate] = Provider(
            plan=candidate.read(self._read_wheel, find_stale),
            versions=self._candidates[candidate],
            is_named=candidate.is_named,
        )
        self._read_projects.add(candidate.name.project)
        self._unasked.append(self._read[candidate])

    def _unread_holders(self, name: str) -> list["Neighbour"]:
        """Return the candidates that hold a library, but for other builds of a project that was read."""
        holders = self._holders.get(self._platform.name_key(name), [])
        if any(holder in self._read for holder in holders):
            return []
        return [holder for holder in holders if holder.name.project not in self._read_projects]

    def _is_in_table(self, name: str) -> bool:
        if not self._uses_tables or glob.has_magic(name):
            return False
        is_settled = self._platform.name_key(name) in self._from_tables or self._is_held(name)
        return not is_settled and bool(self._sdks.catalog.vendor_wheels(name))

    def _is_held(self, name: str) -> bool:
        """Whether a wheel that `--provided-by` names has a library, which then needs no table."""
        return self._platform.name_key(name) in self._holders

    def _choose(self, name: str, holders: list["Neighbour"]) -> "Neighbour":
        """Choose by what the wheel and its providers require, and then the newest version."""
        if len(holders) == 1:
            return holders[0]
        wanted = [holder for holder in holders if self.required.leading_to(holder.name.project)]
        holders = wanted or self._required_by_providers(holders) or holders
        projects = sorted({holder.name.project for holder in holders})
        if len(projects) > 1:
            raise Error(
                f"{' and '.join(projects)} each hold a {name}, and nothing shows which the wheel means",
                "add the right one to the wheel's dependencies, or give its wheel to another --provided-by",
            )
        versions = self.required.versions.get(projects[0])
        if versions:
            fitting = [each for each in holders if versions.contains(each.name.version, prereleases=True)]
            holders = fitting or holders
        return max(holders, key=lambda holder: holder.name.version)

    def _required_by_providers(self, holders: list["Neighbour"]) -> list["Neighbour"]:
        while self._unasked:
            self._required_projects.update(self.required_by(self._unasked.pop().plan).always)
        return [holder for holder in holders if holder.name.project in self._required_projects]

    def _matching(self, pattern: str, users: list[Loaded]) -> list[str]:
        """Return the names on offer that a glob of `--include` matches."""
        catalog = self._sdks.catalog
        names = []
        for candidate in self._candidates:
            names += sorted(candidate.libraries)
        if self._uses_tables:
            in_tables = []
            for name in sorted({pattern, *names_in_tables(catalog)}):
                if catalog.matches(name, [pattern]) and self._is_in_table(name):
                    in_tables.append(name)
            names += self._tables.of_one_release(pattern, in_tables, users)
        return [name for name in names if catalog.matches(name, [pattern])]

    @cached_property
    def _tables(self) -> "TableProviders":
        from felloe.bundle.providers.vendor_tables import TableProviders

        return TableProviders(self._plan, self._search, self._sdks, self.required, self._is_held)


def _sonames(file_names: Iterable[str]) -> set[str]:
    """Return libraries' file names, and the shorter ones that may be their SONAMEs."""
    names = set()
    for file_name in file_names:
        names.add(file_name)
        stem, _, version = file_name.partition(".so.")
        parts = version.split(".")
        for end in range(1, len(parts)):
            names.add(f"{stem}.so.{'.'.join(parts[:end])}")
    return names

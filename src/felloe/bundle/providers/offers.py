"""Which other wheels could supply a library, and reading only those that are asked for."""

import glob
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from felloe.bundle.finder import Finder
from felloe.bundle.graph import BundleGraph
from felloe.bundle.linkers import Linker
from felloe.bundle.providers.candidates import Candidate, list_candidates
from felloe.bundle.providers.provider import Provider
from felloe.errors import Error
from felloe.platforms import Loaded, Source
from felloe.wheel import Plan

# These import the parsers of requirements, which are slow to import, and most runs have no provider.
if TYPE_CHECKING:
    from felloe.bundle.providers.on_paper import PaperProviders
    from felloe.bundle.providers.requirements import Required


class Offers:
    """The libraries that `--provided-by` and `--require-sdk` offer.

    Resolving stops at a name that is on offer. `take` then adds its wheel to `providers`, and the wheel is
    resolved again, until no name is left that an unread wheel could answer.
    """

    def __init__(
        self, plan: Plan, linker: Linker, finder: Finder, read_wheel: Callable[[Path], Plan]
    ) -> None:
        self._plan = plan
        self._linker = linker
        self._finder = finder
        self._name_key = linker.platform.name_key
        self._read: dict[Candidate, Provider] = {}
        self._on_paper: set[str] = set()
        self.candidates = [
            candidate
            for value in dict.fromkeys(linker.options.provided_by)
            for candidate in list_candidates(value, plan, linker.platform, read_wheel)
        ]
        self._holders: dict[str, list[Candidate]] = {}
        for candidate in self.candidates:
            if candidate.is_named:
                self._add(candidate)
            for name in {name for library in candidate.libraries for name in _sonames(library)}:
                self._holders.setdefault(self._name_key(name), []).append(candidate)
        for pattern in linker.settings.included.patterns:
            for name in self._matching(pattern):
                self._take(name, [])

    @property
    def providers(self) -> list[Provider]:
        """The providers that have been read or put on paper so far."""
        on_paper = self._paper.providers.values() if self._on_paper else ()
        return [*self._read.values(), *on_paper]

    @cached_property
    def required(self) -> "Required":
        """What the wheel's requirements install, as it was built."""
        return self.required_by(self._plan)

    def required_by(self, plan: Plan) -> "Required":
        """Return what the requirements of a later state of the wheel install."""
        from felloe.bundle.providers.requirements import Required

        return Required(plan, self.candidates, self._finder.catalog)

    def is_offered(self, name: str) -> bool:
        """Whether a wheel that is not yet a provider may hold a library."""
        return bool(self._unread_holders(name)) or self._is_in_table(name)

    def take(self, graph: BundleGraph) -> bool:
        """Add the providers of the names at which resolving stopped, and return whether there were any."""
        needers: dict[str, list[Loaded]] = {}
        for edge in graph.all_edges():
            if edge.source in (Source.REQUIREMENT, Source.MISSING) and self.is_offered(edge.name):
                needers.setdefault(edge.name, []).append(graph.loaded[edge.needer])
        for name, asking in needers.items():
            self._take(name, asking)
        return bool(needers)

    def _take(self, name: str, needers: list[Loaded]) -> None:
        holders = self._unread_holders(name)
        if holders:
            self._add(self._choose(name, holders))
        elif self._is_in_table(name):
            self._on_paper.add(self._name_key(name))
            self._paper.add(name, needers)

    def _add(self, candidate: Candidate) -> None:
        self._read[candidate] = Provider(
            plan=candidate.read(), versions=candidate.versions, is_named=candidate.is_named
        )

    def _unread_holders(self, name: str) -> list[Candidate]:
        """Return the candidates that hold a library, but for other builds of a project that was read."""
        holders = self._holders.get(self._name_key(name), [])
        if any(holder in self._read for holder in holders):
            return []
        projects = {candidate.name.project for candidate in self._read}
        return [holder for holder in holders if holder.name.project not in projects]

    def _is_in_table(self, name: str) -> bool:
        if not self._linker.options.require_sdk or glob.has_magic(name):
            return False
        is_settled = self._name_key(name) in self._on_paper or self._is_held(name)
        return not is_settled and bool(self._finder.catalog.vendor_wheels(name))

    def _is_held(self, name: str) -> bool:
        """Whether a wheel that `--provided-by` names has a library, which then needs no table."""
        return self._name_key(name) in self._holders

    def _choose(self, name: str, holders: list[Candidate]) -> Candidate:
        """Choose by what the wheel and its providers require, and then the newest version."""
        required = self.required
        wanted = [holder for holder in holders if required.leading_to(holder.name.project)]
        holders = wanted or self._required_by_providers(holders) or holders
        projects = sorted({holder.name.project for holder in holders})
        if len(projects) > 1:
            raise Error(
                f"{' and '.join(projects)} each hold a {name}, and nothing shows which the wheel means",
                "add the right one to the wheel's dependencies, or give its wheel to another --provided-by",
            )
        versions = required.versions.get(projects[0])
        if versions:
            fitting = [each for each in holders if versions.contains(each.name.version, prereleases=True)]
            holders = fitting or holders
        return max(holders, key=lambda holder: holder.name.version)

    def _required_by_providers(self, holders: list[Candidate]) -> list[Candidate]:
        requirements = [self.required_by(provider.plan) for provider in self._read.values()]
        return [
            holder for holder in holders if any(holder.name.project in each.always for each in requirements)
        ]

    def _matching(self, pattern: str) -> Iterable[str]:
        """Return the names on offer that a glob of `--include` matches."""
        catalog = self._finder.catalog
        names = [library for candidate in self.candidates for library in sorted(candidate.libraries)]
        if self._linker.options.require_sdk:
            rows = [row for profile in catalog.profiles for row in profile.wheels]
            listed = [name for row in rows for held in row.folders(catalog.system).values() for name in held]
            matching = {name for name in (pattern, *listed) if catalog.matches(name, [pattern])}
            names += self._paper.of_one_release(pattern, sorted(filter(self._is_in_table, matching)))
        return [name for name in names if catalog.matches(name, [pattern])]

    @cached_property
    def _paper(self) -> "PaperProviders":
        from felloe.bundle.providers.on_paper import PaperProviders

        return PaperProviders(self._plan, self._finder, self.required, self._is_held)


def _sonames(file_name: str) -> list[str]:
    """Return a library's file name and the shorter ones that may be its SONAME."""
    stem, _, version = file_name.partition(".so.")
    parts = version.split(".")
    return [file_name, *(f"{stem}.so.{'.'.join(parts[:end])}" for end in range(1, len(parts)))]

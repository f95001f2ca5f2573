"""A set that was found, beside the search that found it, and its reduction to plain data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from felloe.install.choice import InstallPlan, Member, SetIndex
from felloe.install.choosing.indexes import IndexCandidate
from felloe.install.choosing.search import Found, Search
from felloe.install.destination import Destination
from felloe.install.picks import Pick
from felloe.install.project import Project
from felloe.install.sources import Sources
from felloe.install.target import InstallTarget
from felloe.repository import IndexFile, RemoteIndex, redact_url
from felloe.requirements import Dependency, parse_dependency
from felloe.resolve import PackageSet, Release, SetMember


@dataclass(frozen=True)
class Solution:
    """Holds a set, the search that found it, and the project that it is for. It does not outlive `choose`."""

    search: Search
    found: Found
    project: Project | None
    # The project's environment has yet to be made, from the interpreter that was examined.
    needs_environment: bool = False

    @property
    def members(self) -> PackageSet:
        """Return the packages of the set."""
        return self.found.members

    @property
    def target(self) -> InstallTarget:
        """Return the SDK and the GPUs that the set is for."""
        return self.search.target

    @property
    def destination(self) -> Destination:
        """Return the environment as it was when the set was chosen."""
        return self.search.destination

    @property
    def sources(self) -> Sources:
        """Return the links, extra indexes and mirrors."""
        return self.search.sources

    @property
    def candidate(self) -> IndexCandidate:
        """Return what is known of the set's index."""
        return self.search.candidate

    @property
    def index(self) -> RemoteIndex | None:
        """Return the set's index, or None if only links were read."""
        return self.search.index

    @cached_property
    def dependencies(self) -> list[tuple[Release, Dependency]]:
        """Return each member with each of its dependencies that lies outside the set."""
        return list(self.search.solver.ordinary_dependencies(self.members))

    @cached_property
    def plan(self) -> InstallPlan:
        """Return the set as plain data."""
        return InstallPlan(
            request=self.target.request,
            machine=self.target.machine,
            profile=self.search.profile,
            members={name: _plain_member(member) for name, member in self.members.items()},
            named=tuple(name for name in self.search.wanted if name in self.members),
            dependencies=tuple(dependency for _, dependency in self.dependencies),
            also_asked=tuple(self.search.also_asked),
            named_wheels=self._named_wheels(),
            index=self._plain_index(),
            settings=self.sources.settings,
            interpreter=self.destination.interpreter,
            project=self.project,
            needs_environment=self.needs_environment,
        )

    def is_in_place(self, project: str) -> bool:
        """Return whether the very file that was chosen for a member is installed already."""
        return self.plan.is_in_place(project, self.destination)

    def published(self, member: SetMember) -> SetMember | None:
        """Return the member as an index has it. For one that stays installed, that may be nowhere."""
        if not member.release.installed:
            return member
        indexes = [*self.sources.set_links, *filter(None, [self.index])]
        found = self.sources.find(member.build, indexes, self.destination.environment)
        if found is None:
            return None
        index, file = found
        return replace(member, release=replace(member.release, source=index, installed=None), file=file)

    def _named_wheels(self) -> tuple[Pick, ...]:
        files: list[IndexFile] = []
        for links in self.sources.links:
            if links.root is not None and redact_url(links.address).endswith(".whl"):
                files += links.root.files
        picks = []
        for file in sorted(files, key=lambda file: file.name.version):
            if self.destination.environment.rank(file.name.wheel) is not None:
                picks.append(Pick(file.name.project, file.name.version, file.url))
        return tuple(picks)

    def _plain_index(self) -> SetIndex | None:
        if self.index is None:
            return None
        named_by: Literal["user", "profile", "installer"] = "profile"
        if self.candidate.mirror:
            named_by = "installer"
        elif self.target.request.index_url is not None:
            named_by = "user"
        return SetIndex(address=self.index.address, named_by=named_by, is_family=self.candidate.is_family)


def _plain_member(member: SetMember) -> Member:
    pin = parse_dependency(member.installed_pin)
    source = member.release.source
    if isinstance(source, RemoteIndex):
        return Member(build=member.build, pin=pin, file=member.file, source=source.address)
    return Member(build=member.build, pin=pin, file=None)

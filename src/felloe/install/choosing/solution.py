"""A set that was found, beside the search that found it, and its reduction to plain data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from felloe.install.choice import InstallPlan, PlannedPackage, SetIndex
from felloe.install.choosing.indexes import IndexCandidate
from felloe.install.choosing.search import Found, Search
from felloe.install.destination import Destination
from felloe.install.picks import Pick
from felloe.install.projects.project import Project
from felloe.install.projects.project_file import Pin, RecordedIndex, SetRecord
from felloe.install.sources import PackageSources, offers_of
from felloe.install.target import InstallTarget
from felloe.repository import IndexFile, RemoteIndex, with_login
from felloe.requirements import Dependency, parse_dependency
from felloe.resolve import PackageSet, Release, ReleaseCatalog, SetMember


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
    def sources(self) -> PackageSources:
        """Return the links, extra indexes and mirrors."""
        return self.search.sources

    @property
    def candidate(self) -> IndexCandidate:
        """Return what is known of the set's index."""
        return self.search.candidate

    @property
    def index(self) -> RemoteIndex | None:
        """Return the set's index, or None if only links were read."""
        used = [member.release.source for member in self.members.values()]
        for folder in self.search.folders:
            if folder in used:
                return folder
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
        indexes = [*self.sources.set_links, *self.search.folders, *filter(None, [self.index])]
        found = self.sources.find(member.build, indexes, self.destination.environment)
        if found is None:
            return None
        index, file = found
        return replace(member, release=replace(member.release, source=index, installed=None), file=file)

    def _named_wheels(self) -> tuple[Pick, ...]:
        files: list[IndexFile] = []
        for links in self.sources.links:
            if links.root is not None and links.is_one_wheel:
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


def _plain_member(member: SetMember) -> PlannedPackage:
    pin = parse_dependency(member.installed_pin)
    source = member.release.source
    if isinstance(source, RemoteIndex):
        return PlannedPackage(build=member.build, pin=pin, file=member.file, source=source.address)
    return PlannedPackage(build=member.build, pin=pin, file=None)


def record_of(solution: Solution) -> SetRecord:
    """Return the set's pins, and where each comes from."""
    return SetRecord(
        pins=tuple(_pin_of(member, solution) for member in solution.members.values()),
        named=(*solution.plan.named, *map(str, solution.plan.also_asked)),
        index=_index_of(solution.index) if solution.index else None,
        extra_indexes=tuple(map(_index_of, solution.sources.extra_indexes)),
        offers=tuple(_offers(solution)),
        python=solution.destination.interpreter.executable,
        tags=tuple(solution.destination.interpreter.tags),
        markers=dict(solution.destination.environment.markers),
    )


def _index_of(index: RemoteIndex) -> RecordedIndex:
    return RecordedIndex(index.address, index.is_flat)


def _pin_of(member: SetMember, solution: Solution) -> Pin:
    requirement, is_kept = member.installed_pin, bool(member.release.installed)
    published = solution.published(member)
    if published is None:
        origin = member.file.url
        return Pin(requirement, file=origin if origin.endswith(".whl") else None, is_kept=is_kept)
    source = published.release.source
    assert isinstance(source, RemoteIndex)
    # From an index, uv would look for the version that the metadata gives.
    if source in solution.sources.set_links or published.metadata.omits_label:
        return Pin(requirement, file=with_login(published.file.url, source.address), is_kept=is_kept)
    is_on_own_index = source is solution.index and solution.candidate.mirror is None
    if is_on_own_index or source in (*solution.search.folders, *solution.sources.extra_indexes):
        return Pin(requirement, index=_index_of(source), is_kept=is_kept)
    return Pin(requirement, is_kept=is_kept)


def _offers(solution: Solution) -> list[Pin]:
    """Return the ordinary dependencies that the set's index, the links or the extra indexes have."""
    sources, environment = solution.sources, solution.destination.environment
    named = [*sources.set_links, *filter(None, [solution.index]), *sources.extra_indexes]
    catalog = ReleaseCatalog(named, solution.target.rules)
    plan = solution.plan
    offers = []
    for name, release in offers_of(
        catalog, [*plan.dependencies, *plan.also_asked], environment, plan.members
    ).items():
        source = release.source
        assert isinstance(source, RemoteIndex)
        file = release.file_for(environment, allow_sdist=False)
        # A file's path may be relative to the project, and that of a folder of links may not.
        is_local = source.is_flat and source.address.startswith("file:")
        if file and (is_local or source.is_one_wheel):
            offers.append(Pin(f"{name}=={release.version}", file=with_login(file.url, source.address)))
        else:
            offers.append(Pin(name, index=_index_of(source)))
    return offers

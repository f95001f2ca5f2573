"""A set that was found, with all that is needed to install it, lock it or record it."""

from dataclasses import dataclass, replace
from urllib.parse import unquote

from felloe.install.destination import Destination, is_wholly_installed
from felloe.install.indexes import IndexCandidate
from felloe.install.project import Project
from felloe.install.search import Found, Search
from felloe.install.sources import Sources
from felloe.install.target import InstallTarget
from felloe.repository import RemoteIndex, parse_dependency, redact_url
from felloe.resolve import PYTORCH, InstalledBuild, PackageSet, SetMember


@dataclass(frozen=True, slots=True)
class Solution:
    """Holds a set, the search that found it, and the project that it is for."""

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
    def named(self) -> list[str]:
        """Return the projects that were asked for, with the one that decides the set first."""
        return self.search.wanted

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

    def published(self, member: SetMember) -> SetMember | None:
        """Return the member as an index has it. For one that stays installed, that may be nowhere."""
        if not member.release.installed:
            return member
        project, version = member.release.project, member.release.version
        catalogs = [self.search.catalog]
        ordinary = self.search.solver.ordinary
        if ordinary is not None:
            catalogs += [ordinary.named, ordinary.mirrors]
        for catalog in catalogs:
            for release in catalog[project].allowed_by(parse_dependency(f"{project}=={version}")):
                file = release.file_for(self.destination.environment, allow_yanked=True)
                if file and release.version == version:
                    return replace(member, release=release, file=file)
        return None

    def rival_tritons(self, destination: Destination) -> list[InstalledBuild]:
        """Return the installed tritons of other names, which share their files with the set's."""
        if not any(name in self.members for name in PYTORCH.tritons):
            return []
        others = [name for name in PYTORCH.tritons if name not in self.members]
        return [destination.installed[name] for name in others if name in destination.installed]

    def is_in_place(self, member: SetMember, destination: Destination) -> bool:
        """Return whether this very file is installed already."""
        present = destination.installed.get(member.release.project)
        if present is None or present.version != member.release.version or not is_wholly_installed(present):
            return False
        if member.release.installed:
            return True
        # A rival may have overwritten any of triton's files.
        if present.project in PYTORCH.tritons and self.rival_tritons(destination):
            return False
        if present.metadata.gpu_record != member.metadata.gpu_record:
            return False
        if present.package.origin:
            return unquote(redact_url(present.package.origin)) == unquote(redact_url(member.file.url))
        # In a family's index, one version stands for different builds. So it may with no label.
        shows_build = member.build.label is not None or member.build.torch_label is not None
        return shows_build and present.label == member.build.label and not self.candidate.is_family

"""An index's files as releases, in order of preference."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Protocol, TypeVar

from packaging.version import Version

from felloe.errors import Error
from felloe.pytorch.labels import Label, TorchLabel, parse_torch_label
from felloe.pytorch.projects import TORCH_PROJECTS
from felloe.repository import FileName, IndexFile
from felloe.requirements import (
    Dependency,
    Environment,
    PackageMetadata,
    describe_platform,
    python_of,
    python_order,
)
from felloe.resolve.builds import InstalledBuild
from felloe.resolve.rules import Rules

Key = TypeVar("Key")
_NO_LABEL = Label("")


class PackageSource(Protocol):
    """Lists files: an index on a server, or one that is being published."""

    def files(self, project: str) -> Sequence[IndexFile]:
        """Return the files of a project."""

    def metadata(self, file: IndexFile) -> PackageMetadata:
        """Return the metadata of one of those files."""


@dataclass(frozen=True, eq=False)
class Release:
    """Holds the files of one version of a project, from one source."""

    project: str
    version: Version
    label: Label | None
    files: list[IndexFile]
    source: PackageSource
    # Set if this stands for a package that is installed already.
    installed: InstalledBuild | None = None

    def __str__(self) -> str:
        return f"{self.project} {self.version}"

    @cached_property
    def torch_label(self) -> TorchLabel | None:
        """Return the torch that the version's label names."""
        return None if self.project in TORCH_PROJECTS else parse_torch_label(self.version.local)

    @cached_property
    def public_version(self) -> Version:
        """Return the version without its label."""
        return Version(self.version.public)

    @property
    def is_nightly(self) -> bool:
        """Return whether it is built against an unreleased SDK, or from an unreleased day of its project."""
        return self.version.is_devrelease or (self.label is not None and self.label.build.is_prerelease)

    @cached_property
    def age(self) -> tuple[Version, Version, str]:
        """Return its SDK's version, its own, and its upload time, which alone orders builds of one number."""
        uploaded = max(file.uploaded for file in self.files)
        return (self.label or _NO_LABEL).order, self.public_version, uploaded

    def file_for(
        self, environment: Environment, *, allow_yanked: bool = False, allow_sdist: bool = True
    ) -> IndexFile | None:
        """Return the file that an installer would take, or None if none fits."""
        if self.installed:
            return self.files[0]
        fitting = []
        for file in self.files:
            if environment.rank(file.name.wheel) is None or not file.name.is_installable:
                continue
            if (file.yanked is not None and not allow_yanked) or not (file.name.wheel or allow_sdist):
                continue
            if environment.runs(file.requires_python):
                fitting.append(file)
        if len(fitting) < 2:
            return fitting[0] if fitting else None
        return max(fitting, key=lambda file: _preference(file, environment))

    def why_no_file(self, environment: Environment) -> str:
        """Explain why `file_for` finds nothing."""
        fitting = [
            file for file in self.files if file.name.wheel and environment.rank(file.name.wheel) is not None
        ]
        if not fitting:
            fitting = [file for file in self.files if file.name.is_installable and not file.name.wheel]
        if not fitting:
            return f"{self} has no wheel for {environment}; it has {self._describe_platforms()}"
        installable = [file for file in fitting if file.name.is_installable]
        if not installable:
            return f"{self} has only variant wheels for {environment}, which pip and uv cannot install"
        runnable = [file for file in installable if environment.runs(file.requires_python)]
        if not runnable:
            return f"{self} requires Python {installable[0].requires_python}"
        reason = runnable[0].yanked
        return f"{self} is yanked ({reason})" if reason else f"{self} is yanked"

    def _describe_platforms(self) -> str:
        pythons: dict[str, set[str]] = defaultdict(set)
        for file in self.files:
            wheel = file.name.wheel
            if wheel is not None:
                tag = wheel.platforms[0]
                pythons[f"{describe_platform(tag)} ({tag})"].add(
                    python_of(file.name.wheel) or wheel.pythons[0]
                )
        phrases = []
        for platform in sorted(pythons):
            phrases.append(f"{', '.join(sorted(pythons[platform], key=python_order))} on {platform}")
        return "; ".join(phrases) or "none"


def _preference(file: IndexFile, environment: Environment) -> tuple[bool, int, int, str]:
    """Return a key by which the best file is the greatest: not yanked, best tag, highest build number."""
    build = file.name.wheel.build if file.name.wheel else ""
    after_number = build.lstrip("0123456789")
    number = int(build.removesuffix(after_number) or -1)
    return file.yanked is None, -(environment.rank(file.name.wheel) or 0), number, after_number


@dataclass(frozen=True, slots=True)
class _InstalledSource:
    build: InstalledBuild

    def files(self, project: str) -> Sequence[IndexFile]:
        return ()

    def metadata(self, file: IndexFile) -> PackageMetadata:
        return self.build.metadata


def installed_release(build: InstalledBuild) -> Release:
    """Return a release that stands for an installed package, so that the solver can keep it."""
    name = FileName(build.package.dist_info.name, build.project, build.version, None)
    file = IndexFile(name=name, link=build.package.origin or "")
    return Release(build.project, build.version, build.label, [file], _InstalledSource(build), build)


class ProjectReleases:
    """Holds the releases of one project: stable ones first, and newest first."""

    def __init__(self, releases: list[Release], rules: Rules) -> None:
        self.is_labelled = any(release.label for release in releases)
        # Some of its builds name a torch, and follow that torch's SDK as a vendor's backend does not.
        self.is_extension = False
        for release in releases:
            if release.torch_label and not (release.label and rules.is_backend_sdk(release.label)):
                self.is_extension = True
                break
        self.releases = sorted(releases, key=self._order, reverse=True)

    # An index may list 200,000 releases, and most runs need one of these tables at most.
    @cached_property
    def _by_number(self) -> dict[Version, list[Release]]:
        return self._grouped(lambda release: release.public_version)

    @cached_property
    def _by_version(self) -> dict[Version, list[Release]]:
        return self._grouped(lambda release: release.version)

    @cached_property
    def _by_label(self) -> dict[Label | None, list[Release]]:
        return self._grouped(lambda release: release.label)

    @cached_property
    def _by_day(self) -> dict[tuple[Label | None, int | None], list[Release]]:
        return self._grouped(lambda release: (release.label, release.version.dev))

    def _grouped(self, key: Callable[[Release], Key]) -> dict[Key, list[Release]]:
        groups = defaultdict(list)
        for release in self.releases:
            groups[key(release)].append(release)
        return groups

    def _order(self, release: Release) -> tuple[object, ...]:
        stability = not release.is_nightly, not release.version.is_prerelease
        if not self.is_extension:
            return *stability, release.age, release.version
        # torch has settled the SDK, so an extension's own version comes first, and then the exacter label.
        torch = release.torch_label.version if release.torch_label else Version("0")
        return *stability, release.torch_label is not None, release.public_version, release.age, torch

    def built_for(self, label: Label) -> list[Release]:
        """Return the releases that have this very label."""
        return self._by_label.get(label, [])

    def allowed_by(self, dependency: Dependency, beside: Release | None = None) -> Iterator[Release]:
        """Yield the releases that meet a requirement, those built with `beside` first.

        It is lazy, since an index of nightlies has thousands.
        """
        pool = self.releases
        if dependency.pin is not None:
            by_pin = self._by_version if dependency.pin.local else self._by_number
            pool = by_pin.get(dependency.pin, [])
        same_day: Sequence[Release] = ()
        same_label: Sequence[Release] = ()
        if beside and not self.is_extension:
            if beside.version.is_devrelease:
                # PyTorch's own nightlies all have one label, and differ in the date after `.dev`.
                same_day = self._by_day.get((beside.label, beside.version.dev), ())
            if beside.label and dependency.pin is None:
                same_label = self.built_for(beside.label)
            elif beside.label:
                same_label = [release for release in pool if release.label == beside.label]
        seen = set()
        for release in chain(same_day, same_label, pool):
            if release not in seen and dependency.allows(release.version):
                seen.add(release)
                yield release


class ReleaseCatalog:
    """Gives each project's releases from several sources. Threads may share it.

    A project that none of `sources` has is looked for where `fallback` says, if `may_fall_back` allows that.
    A part of the set that its maker also publishes for everyone always may, though never with a label.
    A version for which `allows` is false is left out.
    """

    def __init__(
        self,
        sources: Sequence[PackageSource],
        rules: Rules,
        *,
        fallback: Callable[[str], Sequence[PackageSource]] | None = None,
        may_fall_back: Callable[[str], bool] = lambda project: False,
        allows: Callable[[str, Version], bool] = lambda project, version: True,
    ) -> None:
        self.rules = rules
        self._sources = sources
        self._fallback = fallback
        self._may_fall_back = may_fall_back
        self._allows = allows
        self._projects: dict[str, ProjectReleases] = {}

    def __getitem__(self, project: str) -> ProjectReleases:
        if project not in self._projects:
            releases = [each for each in self._find(project) if self._allows(project, each.version)]
            self._projects.setdefault(project, ProjectReleases(releases, self.rules))
        return self._projects[project]

    def _find(self, project: str) -> list[Release]:
        releases = self._read(self._sources, project)
        if releases or self._fallback is None:
            return releases
        if self._may_fall_back(project):
            return self._read(self._fallback(project), project)
        if self.rules.is_public(project):
            return [each for each in self._read(self._fallback(project), project) if not each.version.local]
        return []

    def _read(self, sources: Sequence[PackageSource], project: str) -> list[Release]:
        releases = []
        for source in sources:
            by_version: dict[Version, list[IndexFile]] = defaultdict(list)
            for file in source.files(project):
                by_version[file.name.version].append(file)
            for version, files in by_version.items():
                releases.append(Release(project, version, self.rules.label(project, version), files, source))
        return releases


@dataclass(frozen=True, slots=True, kw_only=True)
class OrdinaryPackages:
    """Says what the installer can choose from, so that no set is taken that it could not complete."""

    # The set's own index and links.
    named: ReleaseCatalog
    # The extra indexes and the user's mirrors.
    others: ReleaseCatalog
    # The projects for which the user has replaced what any package requires.
    overridden: Container[str] = ()

    def offered(self, dependency: Dependency, environment: Environment) -> ProjectReleases | None:
        """Return the releases that could meet a dependency, or None if only the installer can tell."""
        if dependency.project in self.overridden:
            return None
        named = self.named[dependency.project]
        if any(release.file_for(environment, allow_sdist=False) for release in named.allowed_by(dependency)):
            return named
        others = self._elsewhere(dependency.project)
        if others is None:
            return None
        return ProjectReleases([*named.releases, *others.releases], self.named.rules)

    def may_be_users_own(self, project: str) -> bool:
        """Return whether one of the user's own indexes lists a project, or might."""
        others = self._elsewhere(project)
        return others is None or bool(others.releases)

    def _elsewhere(self, project: str) -> ProjectReleases | None:
        try:
            return self.others[project]
        except Error:
            # The installer may get further, with its cache or a keyring. If not, it says why.
            return None

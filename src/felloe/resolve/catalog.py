"""An index's files as releases, in order of preference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

from packaging.version import Version

from felloe.repository.files import IndexFile
from felloe.repository.metadata import Dependency, PackageMetadata
from felloe.resolve.environment import Environment, describe_platform, python_of, python_order
from felloe.resolve.labels import Label
from felloe.resolve.rules import Rules


class PackageSource(Protocol):
    def files(self, project: str) -> Sequence[IndexFile]: ...

    def metadata(self, file: IndexFile) -> PackageMetadata: ...


@dataclass(frozen=True, slots=True, eq=False)
class Release:
    project: str
    version: Version
    label: Label | None
    files: list[IndexFile]
    source: PackageSource

    def __str__(self) -> str:
        return f"{self.project} {self.version}"

    @property
    def is_nightly(self) -> bool:
        """Built against an unreleased SDK, or from an unreleased day of the project itself."""
        return self.version.is_devrelease or (self.label is not None and self.label.build.is_prerelease)

    @property
    def age(self) -> tuple[Version, Version, str]:
        """By SDK, then by version. Only the upload time can order builds that differ by a commit."""
        sdk = (self.label or Label("")).order
        return sdk, Version(self.version.public), max(file.uploaded for file in self.files)

    def file_for(self, environment: Environment, *, allow_yanked: bool = False) -> IndexFile | None:
        fitting = [
            file
            for file in self.files
            if environment.rank(file) is not None
            and file.name.is_installable
            and (allow_yanked or file.yanked is None)
            and environment.runs(file.requires_python)
        ]
        if len(fitting) < 2:
            return fitting[0] if fitting else None
        return max(
            fitting,
            key=lambda file: (file.yanked is None, -(environment.rank(file) or 0), _build_order(file)),
        )

    def why_no_file(self, environment: Environment) -> str:
        fitting = [file for file in self.files if environment.rank(file) is not None and file.name.wheel]
        fitting = fitting or [file for file in self.files if file.name.is_installable and not file.name.wheel]
        plain = [file for file in fitting if file.name.is_installable]
        if runnable := [file for file in plain if environment.runs(file.requires_python)]:
            return f"{self} is yanked" + (f" ({runnable[0].yanked})" if runnable[0].yanked else "")
        if plain:
            return f"{self} requires Python {plain[0].requires_python}"
        if fitting:
            return f"{self} has only variant wheels for {environment}, which pip and uv cannot install"
        return f"{self} has no wheel for {environment}; it has {self._platforms(environment)}"

    def _platforms(self, environment: Environment) -> str:
        pythons: dict[str, set[str]] = defaultdict(set)
        for file in self.files:
            if wheel := file.name.wheel:
                python, tag = python_of(file) or wheel.pythons[0], wheel.platforms[0]
                pythons[f"{describe_platform(tag)} ({tag})"].add(python)
        listed = (
            f"{', '.join(sorted(pythons[each], key=python_order))} on {each}" for each in sorted(pythons)
        )
        return "; ".join(listed) or "none"


class ProjectReleases:
    """The releases of one project: stable ones first, and newest first."""

    def __init__(self, releases: list[Release]) -> None:
        self.releases = sorted(
            releases,
            key=lambda each: (not each.is_nightly, not each.version.is_prerelease, each.age, each.version),
            reverse=True,
        )
        self.is_labelled = any(release.label for release in releases)
        self._by_number: dict[Version, list[Release]] = defaultdict(list)
        self._by_version: dict[Version, list[Release]] = defaultdict(list)
        self._by_label: dict[Label | None, list[Release]] = defaultdict(list)
        self._by_day: dict[tuple[Label | None, int | None], list[Release]] = defaultdict(list)
        for release in self.releases:
            self._by_number[Version(release.version.public)].append(release)
            self._by_version[release.version].append(release)
            self._by_label[release.label].append(release)
            self._by_day[release.label, release.version.dev].append(release)

    def built_for(self, label: Label) -> list[Release]:
        return self._by_label.get(label, [])

    def allowed_by(self, dependency: Dependency, beside: Release | None = None) -> Iterator[Release]:
        """Those built with `beside` come first. Lazy, since an index of nightlies has thousands."""
        pool = self.releases
        if dependency.pin is not None:
            pool = (self._by_version if dependency.pin.local else self._by_number).get(dependency.pin, [])
        same_day: Sequence[Release] = ()
        same_label: Sequence[Release] = ()
        if beside and beside.version.is_devrelease:
            # PyTorch's own nightlies all have one label, and differ in the date after `.dev`.
            same_day = self._by_day.get((beside.label, beside.version.dev), ())
        if beside and beside.label and dependency.pin is None:
            same_label = self.built_for(beside.label)
        elif beside and beside.label:
            same_label = [release for release in pool if release.label == beside.label]
        seen = set()
        for release in chain(same_day, same_label, pool):
            if release not in seen and dependency.allows(release.version):
                seen.add(release)
                yield release


class ReleaseCatalog:
    def __init__(self, sources: Sequence[PackageSource], rules: Rules) -> None:
        self.rules = rules
        self._sources = sources
        self._projects: dict[str, ProjectReleases] = {}

    def __getitem__(self, project: str) -> ProjectReleases:
        if project not in self._projects:
            releases = []
            for source in self._sources:
                files: dict[Version, list[IndexFile]] = defaultdict(list)
                for file in source.files(project):
                    files[file.name.version].append(file)
                releases += [
                    Release(project, version, self.rules.label(project, version), group, source)
                    for version, group in files.items()
                ]
            self._projects[project] = ProjectReleases(releases)
        return self._projects[project]


def _build_order(file: IndexFile) -> tuple[int, str]:
    build = file.name.wheel.build if file.name.wheel else ""
    return len(build) - len(build.lstrip("0123456789")), build

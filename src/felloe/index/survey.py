"""Which sets an index holds, for which Python, system and GPU, and which of them are incomplete."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from felloe.errors import FormatError
from felloe.findings import Finding, codes
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.repository import IndexFile
from felloe.requirements import (
    Dependency,
    Environment,
    describe_platform,
    parse_dependency,
    python_of,
    python_order,
    synthetic_environment,
    walk_requirements,
)
from felloe.resolve import (
    Conflict,
    PackageSet,
    PackageSource,
    Release,
    ReleaseCatalog,
    Rules,
    SetMember,
    Solver,
    usable_devices,
)

_ANY_PLATFORM = "any"
_INCOMPLETE_HINT = "publish what is missing, yank the release, or name the set's projects with --package"
_UNMATCHED_HINT = "publish the torch that it is built for, or yank it"


@dataclass(frozen=True, slots=True)
class CompleteSet:
    """Holds one set that can be installed from the index."""

    anchor: Release
    environment: Environment
    # What a user asks for; the anchor comes first.
    wanted: Sequence[Dependency]
    members: PackageSet
    # The set with the packages of each GPU that it is complete for. Empty if it has no device extras.
    by_gpu: dict[str, PackageSet]

    def all_members(self) -> Iterator[SetMember]:
        """Yield the members, and those for each GPU."""
        for members in (self.members, *self.by_gpu.values()):
            yield from members.values()


class Survey:
    """Completes a set around every release that a user might ask for.

    `packages` is the set that users ask for, if that is not torch and its companions.
    """

    def __init__(
        self, source: PackageSource, projects: Collection[str], rules: Rules, packages: Sequence[str] = ()
    ) -> None:
        self.catalog = ReleaseCatalog([source], rules)
        self.projects = sorted(projects)
        self.anchors: list[Release] = []
        self.sets: list[CompleteSet] = []
        self._source = source
        self._problems: dict[Finding, list[Environment]] = defaultdict(list)
        self._environments: dict[tuple[str, str], Environment] = {}
        self._platform_tags: dict[str, set[str]] = defaultdict(set)
        self._pythons: set[str] = set()
        # For each project, the projects that any of its files requires.
        self._requires: dict[str, set[str]] = {}
        self._labelled_by_name_only: list[str] = []
        for project in self.projects:
            self._take_stock(project)
        main_set = self._main_set([parse_dependency(text) for text in packages])
        if main_set:
            self._examine_all(main_set)
            self._find_orphans(main_set)
        for wanted in self._other_sets({dependency.project for dependency in main_set}):
            self._examine_all(wanted)

    def problems(self) -> list[Finding]:
        """Return a finding for each incomplete set, and for each extension that fits no torch."""
        findings = []
        for finding, environments in self._problems.items():
            findings.append(replace(finding, message=finding.message + _where(finding.message, environments)))
        return findings

    def labels_in_names_only(self) -> list[Finding]:
        """Return a warning for each wheel that pip would refuse to take from an index."""
        message = "its metadata has the version without the label, so pip refuses it from an index"
        hint = "users can install it with `felloe install`, with uv, or by its address"
        return [codes.LABEL_IN_NAME_ONLY.at(name, message, hint) for name in self._labelled_by_name_only]

    def missing_dependencies(self, others: Sequence[PackageSource] = ()) -> list[Finding]:
        """Return what the sets need to run, or to be built, that neither this index nor `others` has."""
        catalog = self.catalog
        if others:
            catalog = ReleaseCatalog([self._source, *others], self.catalog.rules)
        # For each environment and purpose, each dependency with a member that has it.
        needs: dict[tuple[Environment, bool], dict[Dependency, Release]] = defaultdict(dict)
        for found in self.sets:
            for member, dependency, to_build in self._direct_needs(found):
                needs[found.environment, to_build].setdefault(dependency, member)
        missing: dict[tuple[str, bool], Release] = {}
        for (environment, to_build), wanted in needs.items():
            for release, dependency in _unmet(wanted, catalog, environment):
                if self._comes_with_users_torch(release, dependency):
                    continue
                missing.setdefault((str(dependency), to_build), release)
        return [_missing_finding(text, by, to_build) for (text, to_build), by in sorted(missing.items())]

    def _comes_with_users_torch(self, release: Release, dependency: Dependency) -> bool:
        """Return whether an index of extensions leaves a dependency to the source of the user's torch."""
        rules = self.catalog.rules
        is_backend = release.label is not None and rules.is_backend_sdk(release.label)
        is_extension = release.torch_label or TORCH in self._requires.get(release.project, ())
        if TORCH in self._requires or release.project in TORCH_PROJECTS or is_backend or not is_extension:
            return False
        return dependency.project in TORCH_PROJECTS or rules.owner(dependency.project) is not None

    def _direct_needs(self, found: CompleteSet) -> Iterator[tuple[Release, Dependency, bool]]:
        """Yield each member with an ordinary package that it needs, and whether that is for building it."""
        for by, dependency in self._solver(found.environment).ordinary_dependencies(found.members):
            yield by, dependency, False
        for member in found.members.values():
            for dependency in map(parse_dependency, member.metadata.build_requires):
                if found.environment.needs(dependency):
                    yield member.release, dependency, True

    def _solver(self, environment: Environment) -> Solver:
        # A public part of the set counts as an ordinary dependency if the index has no version of it.
        return Solver(catalog=self.catalog, environment=environment, has_default_index=True)

    def _take_stock(self, project: str) -> None:
        requirements: set[str] = set()
        for file in self._source.files(project):
            if not file.name.is_installable:
                continue
            python = python_of(file.name.wheel)
            if python is not None:
                self._pythons.add(python)
            if file.name.wheel is not None:
                for tag in file.name.wheel.platforms:
                    self._platform_tags[describe_platform(tag)].add(tag)
            with suppress(FormatError):
                metadata = self._source.metadata(file)
                requirements.update(metadata.requires, metadata.build_requires)
                if metadata.omits_label:
                    self._labelled_by_name_only.append(file.name.text)
        self._requires[project] = {parse_dependency(text).project for text in requirements}

    def _main_set(self, declared: list[Dependency]) -> list[Dependency]:
        if declared or TORCH not in self._requires:
            return sorted(declared, key=lambda dependency: dependency.project != TORCH)
        names = [TORCH]
        # An index with no companion at all holds torch only for other packages to use.
        if any(name in self._requires for name in PYTORCH.companions):
            names += PYTORCH.companions
        return [parse_dependency(name) for name in names]

    def _other_sets(self, taken: set[str]) -> Iterator[list[Dependency]]:
        """Yield a request for each extension, and for each other project that nothing here requires."""
        required = set()
        for project, names in self._requires.items():
            # Of two that require each other, neither would be examined.
            required |= {name for name in names if project not in self._requires.get(name, ())}
        for project in self.projects:
            owner = self.catalog.rules.owner(project)
            if project in TORCH_PROJECTS or (owner and owner.install.sdk_package != project):
                continue
            if self.catalog[project].is_extension and TORCH in self._requires:
                # Some extensions name their torch in the label alone.
                yield [parse_dependency(project), parse_dependency(TORCH)]
            elif project not in required and project not in taken:
                yield [parse_dependency(project)]

    def _examine_all(self, wanted: Sequence[Dependency]) -> None:
        for anchor in self.catalog[wanted[0].project].allowed_by(wanted[0]):
            self.anchors.append(anchor)
            for file in anchor.files:
                if file.yanked is None and file.name.is_installable:
                    self._examine(anchor, file, wanted)

    def _examine(self, anchor: Release, file: IndexFile, wanted: Sequence[Dependency]) -> None:
        for alternatives in self._environments_of(file):
            fitting = [environment for environment in alternatives if anchor.file_for(environment) is file]
            conflicts = [self._complete(anchor, wanted, environment) for environment in fitting]
            # A file for many Pythons or systems promises none of them in particular.
            if conflicts and conflicts[0] and all(conflicts):
                self._problems[_without_set(anchor, conflicts[0].reason)].append(fitting[0])

    def _complete(
        self, anchor: Release, wanted: Sequence[Dependency], environment: Environment
    ) -> Conflict | None:
        solver = self._solver(environment)
        members = solver.solve(anchor, wanted)
        if isinstance(members, Conflict):
            return members
        devices = {}
        for name, member in members.items():
            devices[name] = usable_devices(member.metadata, self.catalog.rules, environment).by_target
        gpus = [gpu for gpu in {**devices.get(TORCH, {}), **devices[anchor.project]} if gpu != "all"]
        by_gpu = {}
        for gpu in gpus:
            extras = [f"{name}[{usable[gpu]}]" for name, usable in devices.items() if gpu in usable]
            outcome = solver.add(members, [parse_dependency(text) for text in extras])
            if isinstance(outcome, Conflict):
                self._problems[_incomplete(anchor, f"for {gpu}, {outcome.reason}")].append(environment)
            else:
                by_gpu[gpu] = outcome
        if by_gpu or not gpus:
            self.sets.append(CompleteSet(anchor, environment, wanted, members, by_gpu))
        return None

    def _environments_of(self, file: IndexFile) -> Iterator[list[Environment]]:
        """For each platform that the file names, yield the environments of which one should be served."""
        python = python_of(file.name.wheel)
        if python is not None:
            pythons = [python]
        elif self._pythons:
            pythons = sorted(self._pythons, key=python_order, reverse=True)
        else:
            pythons = [f"3.{max(sys.version_info.minor, oldest_python(file) or 0)}"]
        tags = file.name.wheel.platforms if file.name.wheel else [_ANY_PLATFORM]
        for named in sorted({describe_platform(tag) for tag in tags}):
            platforms = [named]
            if named == _ANY_PLATFORM:
                platforms = sorted(self._platform_tags.keys() - {_ANY_PLATFORM}) or ["any system"]
            yield [self._environment(each, platform) for each in pythons for platform in platforms]

    def _environment(self, python: str, platform: str) -> Environment:
        if (python, platform) not in self._environments:
            tags = self._platform_tags.get(platform, [_ANY_PLATFORM])
            self._environments[python, platform] = synthetic_environment(python, platform, tags)
        return self._environments[python, platform]

    def _find_orphans(self, wanted: Sequence[Dependency]) -> None:
        """Report each companion whose own torch is not on the index."""
        leader = wanted[0].project
        for companion in wanted[1:]:
            if companion.project not in TORCH_PROJECTS:
                continue
            for release in self.catalog[companion.project].releases:
                is_live = any(file.yanked is None for file in release.files)
                if is_live and release.label and not self.catalog[leader].built_for(release.label):
                    sdk = self.catalog.rules.describe(release.label)
                    self._problems.setdefault(
                        _without_set(release, f"the index has no {leader} for {sdk}"), []
                    )


def oldest_python(file: IndexFile) -> int | None:
    """Return the N of the oldest 3.N that a file for several Pythons allows, or None if it sets no limit."""
    minors: list[int] = []
    for tag in file.name.wheel.pythons[:1] if file.name.wheel else ():
        minors += map(int, re.findall(r"^(?:cp|py)3(\d+)$", tag))
    minors += map(int, re.findall(r"(?:>=|~=)\s*3\.(\d+)", file.requires_python))
    return max(minors, default=None)


def _unmet(
    wanted: Mapping[Dependency, Release], catalog: ReleaseCatalog, environment: Environment
) -> Iterator[tuple[Release, Dependency]]:
    """Yield each dependency that `wanted` leads to and the catalog lacks, with a release that needs it."""

    @cache
    def find(dependency: Dependency) -> tuple[Release, IndexFile] | None:
        if dependency.url:
            return None
        for release in catalog[dependency.project].allowed_by(dependency):
            file = release.file_for(environment)
            if file is not None:
                return release, file
        return None

    def dependencies(found: tuple[Release, IndexFile], extra: str) -> list[Dependency]:
        release, file = found
        try:
            return environment.dependencies(release.source.metadata(file), extra)
        except FormatError:
            return []

    for needer, dependency in walk_requirements(wanted=wanted, find=find, dependencies=dependencies):
        if dependency.url or find(dependency) is not None:
            continue
        if needer is None:
            yield wanted[dependency], dependency
        else:
            yield needer[0], dependency


def _incomplete(release: Release, reason: str) -> Finding:
    return codes.SET_INCOMPLETE.at(str(release), reason, _INCOMPLETE_HINT)


def _without_set(release: Release, reason: str) -> Finding:
    """Return the finding for a release around which no set can be made. An extension then fits no torch."""
    if release.torch_label is None:
        return _incomplete(release, reason)
    reason = reason.replace(f"{release} ", "it ", 1)
    return codes.EXTENSION_UNMATCHED.at(
        str(release), f"fits no torch in the index: {reason}", _UNMATCHED_HINT
    )


def _where(message: str, environments: list[Environment]) -> str:
    """Name the environments that a problem concerns, unless its message does."""
    unnamed = [environment for environment in environments if str(environment) not in message]
    if not unnamed:
        return ""
    pythons = sorted({environment.python for environment in unnamed}, key=python_order)
    platforms = sorted({environment.platform for environment in unnamed})
    return f" (Python {', '.join(pythons)} on {', '.join(platforms)})"


def _missing_finding(dependency: str, by: Release, to_build: bool) -> Finding:
    hint = "publish it too, or name the index that has it with --extra-index-url"
    if to_build:
        message = f"building it needs {dependency}, which is not on the index"
        return codes.BUILD_DEPENDENCY_MISSING.at(str(by), message, hint)
    return codes.INDEX_DEPENDENCY_MISSING.at(str(by), f"needs {dependency}, which is not on the index", hint)

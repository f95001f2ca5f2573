"""Which sets an index holds, for which Python, system and GPU, and which of them are incomplete."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.repository.files import IndexFile
from felloe.repository.metadata import Dependency, parse_dependency
from felloe.resolve.catalog import PackageSource, Release, ReleaseCatalog
from felloe.resolve.conflicts import Conflict, active_dependencies
from felloe.resolve.environment import (
    Environment,
    describe_platform,
    python_of,
    python_order,
    synthetic_environment,
)
from felloe.resolve.rules import PYTORCH, TORCH, TORCH_PROJECTS, Rules
from felloe.resolve.solver import PackageSet, SetMember, Solver

_NO_PLATFORM = "any system"


@dataclass(frozen=True, slots=True)
class CompleteSet:
    anchor: Release
    environment: Environment
    # What a user asks for; the anchor comes first.
    wanted: Sequence[Dependency]
    members: PackageSet
    # The set with the packages of each GPU that it is complete for. Empty if it has no device extras.
    by_gpu: dict[str, PackageSet]


class Survey:
    """`packages` is the set that users ask for, if that is not torch and its companions."""

    def __init__(
        self, source: PackageSource, projects: Collection[str], rules: Rules, packages: Sequence[str] = ()
    ) -> None:
        self.catalog = ReleaseCatalog([source], rules)
        self.projects = sorted(projects)
        self.anchors: list[Release] = []
        self.sets: list[CompleteSet] = []
        self._source = source
        self._problems: dict[tuple[str, str, str], list[Environment]] = defaultdict(list)
        self._environments: dict[tuple[str, str], Environment] = {}
        self._platforms: dict[str, set[str]] = defaultdict(set)
        self._pythons: set[str] = set()
        self._requires: dict[str, set[str]] = {}
        for project in self.projects:
            self._take_stock(project)
        for wanted in self._wanted_sets([parse_dependency(text) for text in packages]):
            for anchor in self.catalog[wanted[0].project].allowed_by(wanted[0]):
                self._examine(anchor, wanted)
            self._find_orphans(wanted)

    def incomplete(self) -> list[Finding]:
        return [
            Finding("set-incomplete", "error", path, f"{reason}{_where(reason, environments)}", hint)
            for (path, reason, hint), environments in self._problems.items()
        ]

    def missing_dependencies(self, others: Sequence[PackageSource] = ()) -> list[Finding]:
        """What the sets need to run, or to be built, that neither this index nor `others` has."""
        everywhere = ReleaseCatalog([self._source, *others], self.catalog.rules) if others else self.catalog
        seen: set[tuple[Dependency, Environment, bool]] = set()
        missing: dict[tuple[str, bool], Release] = {}
        for found in self.sets:
            environment = found.environment
            outside = Solver(catalog=self.catalog, environment=environment).outside(found.members)
            pending = [(by, dependency, False) for by, dependency in outside]
            for member in found.members.values():
                needs = filter(environment.needs, map(parse_dependency, member.metadata.build_requires))
                pending += [(member.release, dependency, True) for dependency in needs]
            while pending:
                by, dependency, to_build = pending.pop()
                if dependency.url or (dependency, environment, to_build) in seen:
                    continue
                seen.add((dependency, environment, to_build))
                files = (
                    (each, each.file_for(environment))
                    for each in everywhere[dependency.project].allowed_by(dependency)
                )
                if not (hit := next(((each, file) for each, file in files if file), None)):
                    missing.setdefault((str(dependency), to_build), by)
                    continue
                with suppress(FormatError):
                    further = active_dependencies(hit[0].source.metadata(hit[1]), environment)
                    pending += [(hit[0], each, to_build) for each in further]
        return [_missing_finding(text, by, to_build) for (text, to_build), by in sorted(missing.items())]

    def _take_stock(self, project: str) -> None:
        texts: set[str] = set()
        for file in self._source.files(project):
            if file.name.is_installable:
                self._pythons.update(filter(None, [python_of(file)]))
                for tag in file.name.wheel.platforms if file.name.wheel else ():
                    self._platforms[describe_platform(tag)].add(tag)
                with suppress(FormatError):
                    metadata = self._source.metadata(file)
                    texts.update(metadata.requires, metadata.build_requires)
        self._requires[project] = {parse_dependency(text).project for text in texts}

    def _wanted_sets(self, declared: list[Dependency]) -> Iterator[list[Dependency]]:
        if not declared and TORCH in self._requires:
            # An index with no companion at all holds torch only for other packages to use.
            has_companions = any(name in self._requires for name in PYTORCH.companions)
            declared = [
                parse_dependency(name) for name in (TORCH, *(PYTORCH.companions if has_companions else ()))
            ]
        if declared:
            yield sorted(declared, key=lambda each: each.project != TORCH)
        taken = {each.project for each in declared}
        required = {
            name
            for by, names in self._requires.items()
            for name in names
            if by not in self._requires.get(name, ())
        }
        for project in self.projects:
            owner = self.catalog.rules.owner(project)
            is_part = project in TORCH_PROJECTS or (owner and owner.install.sdk_package != project)
            if not is_part and project not in required and project not in taken:
                yield [parse_dependency(project)]

    def _examine(self, anchor: Release, wanted: Sequence[Dependency]) -> None:
        self.anchors.append(anchor)
        for file in anchor.files:
            if file.yanked is None and file.name.is_installable:
                for alternatives in self._environments_of(file):
                    fitting = [each for each in alternatives if anchor.file_for(each) is file]
                    failures = [(each, self._complete(anchor, wanted, each)) for each in fitting]
                    # A file for many Pythons or systems promises none of them in particular.
                    if (
                        failures
                        and all(conflict for _, conflict in failures)
                        and (conflict := failures[0][1])
                    ):
                        self._report(anchor, conflict, failures[0][0])

    def _complete(
        self, anchor: Release, wanted: Sequence[Dependency], environment: Environment
    ) -> Conflict | None:
        solver = Solver(catalog=self.catalog, environment=environment)
        members = solver.solve(anchor, wanted)
        if isinstance(members, Conflict):
            return members
        devices = {name: solver.usable_devices(member) for name, member in members.items()}
        gpus = [gpu for gpu in {**devices.get(TORCH, {}), **devices[anchor.project]} if gpu != "all"]
        by_gpu = {}
        for gpu in gpus:
            extras = [f"{name}[{usable[gpu]}]" for name, usable in devices.items() if gpu in usable]
            outcome = solver.add(members, [parse_dependency(text) for text in extras])
            if isinstance(outcome, Conflict):
                self._report(anchor, replace(outcome, reason=f"for {gpu}, {outcome.reason}"), environment)
            else:
                by_gpu[gpu] = outcome
        if by_gpu or not gpus:
            self.sets.append(CompleteSet(anchor, environment, wanted, members, by_gpu))
        return None

    def _environments_of(self, file: IndexFile) -> Iterator[list[Environment]]:
        """For each platform that the file names, the environments of which one should be served."""
        python = python_of(file)
        others = sorted(self._pythons, key=python_order, reverse=True)
        pythons = [python] if python else others or ["{}.{}".format(*sys.version_info)]
        named = {describe_platform(tag) for tag in file.name.wheel.platforms} if file.name.wheel else {"any"}
        for platform in sorted(named):
            platforms = (
                [platform]
                if platform != "any"
                else sorted(self._platforms.keys() - {"any"}) or [_NO_PLATFORM]
            )
            yield [self._environment(one, two) for one in pythons for two in platforms]

    def _environment(self, python: str, platform: str) -> Environment:
        if (python, platform) not in self._environments:
            self._environments[python, platform] = synthetic_environment(
                python, platform, self._platforms.get(platform, ["any"])
            )
        return self._environments[python, platform]

    def _find_orphans(self, wanted: Sequence[Dependency]) -> None:
        leader = self.catalog[wanted[0].project]
        for companion in wanted[1:]:
            for release in (
                self.catalog[companion.project].releases if companion.project in TORCH_PROJECTS else ()
            ):
                is_live = any(file.yanked is None for file in release.files)
                if is_live and release.label and not leader.built_for(release.label):
                    sdk = self.catalog.rules.describe(release.label)
                    self._report(release, Conflict(f"the index has no {wanted[0].project} for {sdk}"))

    def _report(self, release: Release, conflict: Conflict, environment: Environment | None = None) -> None:
        hint = "publish what is missing, yank the release, or name the set's projects with --package"
        self._problems[str(release), conflict.reason, hint] += [environment] if environment else []


def members_of(found: CompleteSet) -> Iterator[SetMember]:
    for members in (found.members, *found.by_gpu.values()):
        yield from members.values()


def _where(reason: str, environments: list[Environment]) -> str:
    unnamed = [each for each in environments if str(each) not in reason]
    pythons = ", ".join(sorted({each.python for each in unnamed}, key=python_order))
    return (
        f" (Python {pythons} on {', '.join(sorted({each.platform for each in unnamed}))})" if unnamed else ""
    )


def _missing_finding(dependency: str, by: Release, to_build: bool) -> Finding:
    hint = "publish it too, or name the index that has it with --extra-index-url"
    if to_build:
        message = f"building it needs {dependency}, which is not on the index"
        return Finding("build-dependency-missing", "error", str(by), message, hint)
    return Finding(
        "dependency-missing", "warning", str(by), f"needs {dependency}, which is not on the index", hint
    )

"""What a wheel's requirements install, and adding the requirement on a provider."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from felloe.bundle.providers.candidates import Candidate
from felloe.bundle.providers.provider import Provider
from felloe.errors import Error
from felloe.requirements import ranges_overlap
from felloe.sdk import Catalog
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of, set_fields
from felloe.wheel.requirements import (
    Markers,
    applies,
    environments_served,
    may_apply,
    parse_requirement,
    requirements_of,
)


class Required:
    """The projects that a wheel's requirements install, by the candidates' METADATA and the profiles."""

    def __init__(self, plan: Plan, candidates: Sequence[Candidate], catalog: Catalog) -> None:
        self._candidates = candidates
        self._catalog = catalog
        self._parsed: dict[Candidate, list[Requirement]] = {}
        self._own = requirements_of(plan)
        self.environments = environments_served(plan)
        # What a plain install gets wherever the wheel installs. From each project to the requirement of
        # the wheel's own that leads to it.
        self.always: dict[str, Requirement] = {}
        # What it gets only with an extra, or on some Pythons.
        self.sometimes: dict[str, Requirement] = {}
        # The versions that a plain install leaves open: one range for each environment that differs.
        self.ranges: dict[str, set[SpecifierSet]] = {}
        # The versions to prefer among several wheels of a project.
        self.versions: dict[str, SpecifierSet] = {}

        installs = [self._plain_install(environment) for environment in self.environments]
        for install in installs:
            for project, (own, versions) in install.items():
                if all(project in other for other in installs):
                    self.always.setdefault(project, own)
                self.ranges.setdefault(project, set()).add(versions)
                self.versions[project] = self.versions.get(project, SpecifierSet()) & versions
        for own in self._own:
            if not may_apply(own, self.environments):
                continue
            for project, versions in self._installed_by(own, self._may_apply):
                if project not in self.always:
                    self.sometimes.setdefault(project, own)
                    self.versions.setdefault(project, versions)

    def leading_to(self, project: str) -> Requirement | None:
        """Return the wheel's own requirement that installs a project, always or sometimes."""
        project = canonicalize_name(project)
        return self.always.get(project) or self.sometimes.get(project)

    def _plain_install(self, environment: Markers) -> dict[str, tuple[Requirement, SpecifierSet]]:
        """Return each project that is installed there, with what leads to it and the versions allowed."""

        def applies_here(requirement: Requirement, extras: Iterable[str]) -> bool:
            return applies(requirement, environment, extras)

        install: dict[str, tuple[Requirement, SpecifierSet]] = {}
        for own in self._own:
            if applies(own, environment):
                for project, versions in self._installed_by(own, applies_here):
                    first, allowed = install.get(project, (own, SpecifierSet()))
                    install[project] = first, allowed & versions
        return install

    def _may_apply(self, requirement: Requirement, extras: Iterable[str]) -> bool:
        return may_apply(requirement, self.environments, extras)

    def _installed_by(
        self, start: Requirement, is_followed: Callable[[Requirement, Iterable[str]], bool]
    ) -> Iterator[tuple[str, SpecifierSet]]:
        pending, seen = [start], {start}
        while pending:
            requirement = pending.pop()
            project = canonicalize_name(requirement.name)
            yield project, requirement.specifier
            holders = [
                candidate
                for candidate in self._candidates
                if candidate.name.project == project
                and requirement.specifier.contains(candidate.name.version, prereleases=True)
            ]
            if not holders:
                for row in self._catalog.installed_by(requirement):
                    yield canonicalize_name(row.project), SpecifierSet()
                continue
            newest = max(holders, key=lambda candidate: candidate.name.version)
            if newest not in self._parsed:
                self._parsed[newest] = list(filter(None, map(parse_requirement, newest.requires)))
            for further in self._parsed[newest]:
                if further not in seen and is_followed(further, requirement.extras):
                    seen.add(further)
                    pending.append(further)


def with_requirement(plan: Plan, provider: Provider, required: Required, *, allow_partial: bool) -> Plan:
    """Make a plain install of a wheel get a provider, unless it does already.

    With `allow_partial`, a requirement in an extra or for some Pythons is enough. Raises Error if the wheel
    requires another build.
    """
    name = provider.plan.name
    lines = fields_of(plan, "METADATA", "Requires-Dist")
    is_enough = name.project in required.always or (allow_partial and name.project in required.sometimes)
    if provider.versions is not None and provider.row is None:
        # The user gave a range, which replaces the stated ones.
        _check_range(provider, provider.versions)
        stated = [line for line in lines if _may_install(line, name.project, required)]
        lines = _with_range(lines, stated, provider.versions)
        if stated and is_enough:
            return _with_lines(plan, lines, name.project)
    else:
        for versions in sorted(required.ranges.get(name.project, ()), key=str):
            _check_range(provider, versions)
        if is_enough:
            return plan

    if provider.row:
        wanted = Requirement(provider.row.require or provider.row.project)
    else:
        wanted = Requirement(name.project)
    wanted.specifier = provider.versions or SpecifierSet(f"=={name.version}")
    return _with_lines(plan, [*lines, str(wanted)], str(wanted))


def _may_install(line: str, project: str, required: Required) -> bool:
    """Return whether a line of METADATA can install `project`."""
    requirement = parse_requirement(line)
    if requirement is None or canonicalize_name(requirement.name) != project:
        return False
    return may_apply(requirement, required.environments)


def _with_range(lines: list[str], stated: Iterable[str], versions: SpecifierSet) -> list[str]:
    """Give the lines in `stated` another range. Their extras and markers stay."""
    changed = {}
    for line in stated:
        requirement = Requirement(line)
        if requirement.specifier != versions:
            requirement.specifier, requirement.url = versions, None
            changed[line] = str(requirement)
    return list(dict.fromkeys(changed.get(line, line) for line in lines))


def _check_range(provider: Provider, versions: SpecifierSet) -> None:
    name, row = provider.plan.name, provider.row
    if row and not ranges_overlap(row.versions, str(versions)):
        raise Error(
            f"the wheel requires {name.project}{versions}, and its libraries need {row.versions}",
            "correct the requirement, or build against the release that it names",
        )
    if not row and not versions.contains(name.version, prereleases=True):
        raise Error(
            f"{name} is outside the range {name.project}{versions}",
            "give a wheel in that range, or another range after its name",
        )


def _with_lines(plan: Plan, lines: list[str], wanted: str) -> Plan:
    if lines == fields_of(plan, "METADATA", "Requires-Dist"):
        return plan
    path = f"{plan.dist_info}/METADATA"
    content = set_fields(plan.entries[path].read(), "Requires-Dist", lines)
    return plan.with_file(path, content, f"requires {wanted}")

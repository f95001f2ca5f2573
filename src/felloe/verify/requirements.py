"""Whether the wheels of a set satisfy each other's requirements."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from felloe.findings import Finding, Place, codes
from felloe.platforms import Python, Site
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of
from felloe.wheel.requirements import parse_requirement

Markers = Mapping[str, str]


class Need(NamedTuple):
    """One requirement that applies, and the wheel that states it."""

    plan: Plan
    requirement: Requirement

    @property
    def project(self) -> str:
        """The project that is required."""
        return canonicalize_name(self.requirement.name)

    def __str__(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"


def pythons_of(plan: Plan) -> list[Python]:
    """Return the Pythons that may install a wheel, by its tags and its Requires-Python."""
    name = plan.name
    if not any(re.match(r"(cp|pp|py)3", tag) for tag in name.pythons):
        return []
    implementation = "pp" if name.pythons[0].startswith("pp") else "cp"
    threadings = sorted({abi.endswith("t") for abi in name.abis})
    pythons = [Python(implementation, minor, each) for minor in name.python_minors for each in threadings]
    try:
        allowed = SpecifierSet(",".join(fields_of(plan, "METADATA", "Requires-Python")))
    except InvalidSpecifier:
        return pythons
    fitting = [each for each in pythons if f"3.{each.minor}" in allowed or f"3.{each.minor}.99" in allowed]
    return fitting or pythons


class Requirements:
    """What the wheels of a site require, where they are installed together.

    `markers` describes one real environment. Without it, each Python that suits all the wheels is tried.
    """

    def __init__(self, site: Site, markers: Markers | None = None) -> None:
        self._site = site
        self._markers = markers
        self.plans = {str(plan.name.project): plan for plan in site.plans}
        self._stated: dict[tuple[str, bool], list[Requirement]] = {}
        self._closures: dict[str, set[str]] = {}

    def closure(self, plan: Plan) -> set[str]:
        """Return every project that installing `plan` brings, as far as the set shows."""
        project = plan.name.project
        if project not in self._closures:
            self._closures[project] = {
                need.project for markers in self._environments for need in self._needs([plan], markers)
            }
        return self._closures[project]

    def direct(self, plan: Plan) -> list[Need]:
        """Return the requirements that `plan` states without an extra."""
        return [need for need in self._needs([plan], self._environments[0]) if need.plan is plan]

    def check(self) -> Iterator[Finding]:
        """Report the requirements that the set breaks on every Python that could install it."""
        outcomes = []
        for markers in self._environments:
            outcomes.append(list(self._conflicts(markers)))
            if not outcomes[-1]:
                return
        yield from outcomes[0]

    def _conflicts(self, markers: Markers) -> Iterator[Finding]:
        judged = {plan.name.project for plan in self._site.wheels}
        for need in self._needs(self._site.plans, markers):
            owner, given = need.plan.name, self.plans.get(need.project)
            if owner.project not in judged and need.project not in judged:
                continue
            requires = f"{owner.project} {owner.version} requires {need}"
            path = Place(f"{need.plan.dist_info}/METADATA", owner.project)
            if given is None:
                if self._markers is not None:
                    message = f"{requires}, which is not installed"
                    yield codes.REQUIREMENT_CONFLICT.at(path, message, f"install {need}")
            elif not need.requirement.specifier.contains(given.name.version, prereleases=True):
                message = f"{requires}, and the one at hand is {given.name.version}"
                hint = f"install {need}, or a release of {owner.project} that takes {given.name.version}"
                yield codes.REQUIREMENT_CONFLICT.at(path, message, hint)
            elif self._markers is None and not _shared_minors([need.plan, given]):
                message = f"{requires}, and no Python can install both it and {given.name}"
                yield codes.REQUIREMENT_CONFLICT.at(path, message, "give the wheels for one Python")

    def _needs(self, roots: Sequence[Plan], markers: Markers) -> Iterator[Need]:
        """Yield the requirements of `roots`, and of the set's wheels and extras that those lead to."""
        pending = [(str(plan.name.project), "") for plan in roots]
        seen = set(pending)
        while pending:
            project, extra = pending.pop(0)
            plan = self.plans[project]
            for requirement in self._requirements(plan, of_extras=bool(extra)):
                if not _applies(requirement, markers, extra):
                    continue
                need = Need(plan, requirement)
                yield need
                if need.project in self.plans:
                    wanted = {(need.project, each) for each in ("", *requirement.extras)} - seen
                    seen |= wanted
                    pending += sorted(wanted)

    def _requirements(self, plan: Plan, *, of_extras: bool) -> list[Requirement]:
        key = plan.name.project, of_extras
        if key not in self._stated:
            # Most lines belong to extras that nobody asks for, and parsing is slow.
            lines = fields_of(plan, "METADATA", "Requires-Dist")
            chosen = [line for line in lines if ("extra" in line.partition(";")[2]) == of_extras]
            self._stated[key] = list(filter(None, map(parse_requirement, chosen)))
        return self._stated[key]

    @cached_property
    def _environments(self) -> list[Markers]:
        if self._markers is not None:
            return [self._markers]
        machines: list[dict[str, str]] = []
        for plan in self._site.plans:
            machines = machines or plan.target.marker_environments()
        minors = _shared_minors(self._site.plans) or self._site.plans[0].name.python_minors
        return [
            machine | {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.99"}
            for machine in machines or [{}]
            for minor in minors
        ]


def _shared_minors(plans: Sequence[Plan]) -> list[int]:
    """Return the minor versions of the Pythons that may install all of `plans`."""
    shared = set(plans[0].name.python_minors)
    for plan in plans:
        shared &= {python.minor for python in pythons_of(plan)} or shared
    return sorted(shared)


def _applies(requirement: Requirement, markers: Markers, extra: str) -> bool:
    if requirement.marker is None:
        return True
    try:
        return requirement.marker.evaluate({**markers, "extra": extra})
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        return False

"""Whether the wheels of a set satisfy each other's requirements, and require what they load."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from felloe.findings import Finding, Place, Severity, codes
from felloe.globs import matches_any
from felloe.platforms import Installed, Site
from felloe.requirements import (
    Dependency,
    MarkerEnvironment,
    PackageMetadata,
    ServedEnvironments,
    metadata_of,
    walk_requirements,
)
from felloe.verify.loading import NOT_ALWAYS
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan


class Demand(NamedTuple):
    """One requirement that applies, the wheel that states it, and the set's wheel of that project."""

    plan: Plan
    dependency: Dependency
    given: Plan | None

    def __str__(self) -> str:
        # The project is named as its dependent spells it.
        return f"{Requirement(self.dependency.text).name}{self.dependency.specifier}"

    @property
    def is_met(self) -> bool:
        """Whether the set has a version that the requirement allows."""
        return self.given is not None and self.dependency.allows(self.given.name.version)

    def conflict(self, problem: str, hint: str) -> Finding:
        """Return a finding that states the requirement, and then `problem`."""
        owner = self.plan.name
        place = Place(f"{self.plan.dist_info}/METADATA", owner.project)
        message = f"{owner.project} {owner.version} requires {self}, {problem}"
        return codes.REQUIREMENT_CONFLICT.at(place, message, hint)

    def wrong_version(self, given: Plan) -> Finding:
        """Return the finding for a wheel whose version the requirement does not allow."""
        version = given.name.version
        hint = f"install {self}, or a release of {self.plan.name.project} that takes {version}"
        return self.conflict(f"and the one at hand is {version}", hint)


class _SetRequirements:
    """What the wheels of a site require of each other."""

    def __init__(self, site: Site) -> None:
        self.plans = {str(plan.name.project): plan for plan in site.plans}
        self._metadata = {project: metadata_of(plan) for project, plan in self.plans.items()}

    def metadata_of(self, plan: Plan) -> PackageMetadata:
        """Return the metadata of one of the wheels, which has been read already."""
        return self._metadata[plan.name.project]

    def demands(
        self, roots: Sequence[Plan], where: MarkerEnvironment | ServedEnvironments
    ) -> Iterator[Demand]:
        """Yield the requirements of `roots`, and of the set's wheels and extras that those lead to."""

        def find(dependency: Dependency) -> str | None:
            return dependency.project if dependency.project in self.plans else None

        def dependencies(project: str, extra: str) -> list[Dependency]:
            return where.dependencies(self._metadata[project], extra)

        projects = [str(plan.name.project) for plan in roots]
        for project, dependency in walk_requirements(packages=projects, find=find, dependencies=dependencies):
            assert project is not None
            yield Demand(self.plans[project], dependency, self.plans.get(dependency.project))


def check_requirements(site: Site) -> list[Finding]:
    """Report the requirements that a set of wheels breaks on every Python that could install it."""
    requirements = _SetRequirements(site)
    first: list[Finding] = []
    # A conflict is not excused because an early patch release, or PyPy, would be free of it.
    for environment in ServedEnvironments(site.plans).newest:
        conflicts = list(_conflicts(site, requirements, environment))
        if not conflicts:
            return []
        first = first or conflicts
    return first


def _conflicts(site: Site, requirements: _SetRequirements, where: MarkerEnvironment) -> Iterator[Finding]:
    judged = {plan.name.project for plan in site.wheels}
    for demand in requirements.demands(site.plans, where):
        plan, _, given = demand
        if given is None or judged.isdisjoint((plan.name.project, given.name.project)):
            continue
        if not demand.is_met:
            yield demand.wrong_version(given)
        elif not ServedEnvironments([plan, given], read_metadata=requirements.metadata_of).is_shared:
            problem = f"and no Python can install both it and {given.name}"
            yield demand.conflict(problem, "give the wheels for one Python")


def installed_demands(site: Site, where: MarkerEnvironment) -> list[Demand]:
    """Return all that the packages of an environment require."""
    return list(_SetRequirements(site).demands(site.plans, where))


def check_siblings(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the wheels that load a library from a wheel which installing them does not bring."""
    graph = wheel_set.graph
    loads: dict[tuple[str, str], list[tuple[Installed, Installed]]] = {}
    for node in wheel_set.judged:
        for edge in graph.edges[node]:
            if isinstance(edge.target, Installed) and edge.target.plan is not node.plan:
                projects = node.plan.name.project, edge.target.plan.name.project
                loads.setdefault(projects, []).append((node, edge.target))
    bringers: dict[str, set[str]] = {}
    for (project, sibling), pairs in loads.items():
        needer, library = pairs[0]
        if _may_be_required(wheel_set, needer.plan, library):
            continue
        bringers = bringers or _bringers(wheel_set.site)
        names = ", ".join(sorted({library.name for _, library in pairs}))
        message = f"it needs {names} from {sibling}, and METADATA does not require {sibling}"
        hint = f"make {project} depend on {sibling}"
        if sibling in graph.requirements(needer.plan) or project in bringers[sibling]:
            message = f"it needs {names} from {sibling}, {NOT_ALWAYS}"
            hint = f"require {sibling} with no extra or marker"
        severity: Severity = "error"
        # If some wheel of the set brings both, this one is a part of something larger.
        if (bringers[project] & bringers[sibling]) - {project}:
            severity = "warning"
            message += ", so it works only where another package brings that"
        places = dict.fromkeys(graph.place(node) for node, _ in pairs)
        yield codes.REQUIREMENT_MISSING.at("", message, hint, severity=severity).about(list(places))


def _bringers(site: Site) -> dict[str, set[str]]:
    """Return, for each project, those of the set whose installation may bring it, with itself."""
    requirements = _SetRequirements(site)
    served = ServedEnvironments(site.plans)
    bringers = {project: {project} for project in requirements.plans}
    for project, plan in requirements.plans.items():
        for demand in requirements.demands([plan], served):
            bringers.setdefault(demand.dependency.project, set()).add(project)
    return bringers


def _may_be_required(wheel_set: WheelSet, plan: Plan, library: Installed) -> bool:
    graph = wheel_set.graph
    # A direct requirement spares following all the others.
    if graph.requirements(plan).get(library.plan.name.project):
        return True
    required = graph.always_brought(plan)
    if library.plan.name.project in required:
        return True
    # A framework or a vendor's meta-package that was not given may bring the vendor's libraries.
    profile = graph.catalog.owner(library.name)
    if profile is None:
        return False
    frameworks: set[str | None] = set()
    for node in wheel_set.contents(plan).binaries:
        frameworks.update(map(graph.catalog.framework, node.binary.needed))
    absent = required - {each.name.project for each in wheel_set.site.plans}
    return any(project in frameworks or matches_any(project, profile.packages) for project in absent)

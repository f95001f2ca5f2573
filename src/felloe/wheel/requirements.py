"""Which of a wheel's requirements are installed on the machines that it is for."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice, product

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from felloe.wheel.metadata import fields_of
from felloe.wheel.plan import Plan

Markers = Mapping[str, str]

_IMPLEMENTATIONS = {"cp": ("CPython",), "pp": ("PyPy",)}
_PATCHES = range(30)


def parse_requirement(line: str) -> Requirement | None:
    """Parse one `Requires-Dist` value, or return None if it is malformed."""
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError):
        return None


def requirements_of(plan: Plan) -> list[Requirement]:
    """Return the well-formed requirements in a plan's METADATA."""
    parsed = map(parse_requirement, fields_of(plan, "METADATA", "Requires-Dist"))
    return [requirement for requirement in parsed if requirement is not None]


def required_projects(plan: Plan) -> dict[str, bool]:
    """Return each project that may be installed with a wheel, and whether every plain install gets it."""
    by_project: dict[str, list[Requirement]] = {}
    for requirement in requirements_of(plan):
        by_project.setdefault(canonicalize_name(requirement.name), []).append(requirement)
    environments = environments_served(plan)
    found = {}
    for project, stated in by_project.items():
        # Two lines with opposite markers leave no Python out.
        if all(any(applies(each, environment) for each in stated) for environment in environments):
            found[project] = True
        elif any(may_apply(each, environments) for each in stated):
            found[project] = False
    return found


def environments_served(plan: Plan) -> list[Markers]:
    """Return the marker values of each machine and Python that may install a wheel."""
    implementations: set[str] = set()
    for tag in plan.name.pythons:
        implementations.update(_IMPLEMENTATIONS.get(tag[:2], ("CPython", "PyPy")))
    environments: list[Markers] = []
    machines = plan.target.marker_environments() or [{}]
    for machine, version, implementation in product(
        machines, _python_versions(plan), sorted(implementations)
    ):
        python = {
            "python_version": version.rpartition(".")[0],
            "python_full_version": version,
            "platform_python_implementation": implementation,
            "implementation_name": implementation.lower(),
        }
        environments.append(machine | python)
    return environments


def _python_versions(plan: Plan) -> list[str]:
    """Return the first and the last patch release of each Python that the tags and Requires-Python allow."""
    try:
        allowed = SpecifierSet(",".join(fields_of(plan, "METADATA", "Requires-Python")))
    except InvalidSpecifier:
        allowed = SpecifierSet()
    versions: list[str] = []
    for minor in plan.name.python_minors:
        patches = [f"3.{minor}.{patch}" for patch in _PATCHES]
        for ordered in (patches, patches[::-1]):
            versions += islice(allowed.filter(ordered), 1)
    return versions or [f"3.{minor}.0" for minor in plan.name.python_minors]


def applies(requirement: Requirement, environment: Markers, extras: Iterable[str] = ()) -> bool:
    """Return whether a requirement is sure to be installed in an environment, with those extras."""
    if requirement.marker is None:
        return True
    return any(_evaluate(requirement, environment, extra) for extra in ("", *extras))


def may_apply(
    requirement: Requirement, environments: Iterable[Markers], extras: Iterable[str] | None = None
) -> bool:
    """Return whether a requirement can be installed in any of the environments, by default with any extra."""
    if requirement.marker is None:
        return True
    if extras is None:
        extras = re.findall(r'"([^"]*)"', str(requirement.marker))
    pairs = product(environments, ("", *extras))
    return any(_evaluate(requirement, environment, extra) is not False for environment, extra in pairs)


def _evaluate(requirement: Requirement, environment: Markers, extra: str) -> bool | None:
    text = str(requirement.marker)
    # Most markers name one variable, so many environments share an answer.
    named = tuple((name, value) for name, value in environment.items() if name in text)
    return _evaluate_text(text, named, extra)


@lru_cache(maxsize=1 << 12)
def _evaluate_text(marker: str, values: tuple[tuple[str, str], ...], extra: str) -> bool | None:
    """Return whether a marker holds, or None if that cannot be known here."""
    known = dict(values) | {"extra": extra}
    variables = re.findall(r"[a-z]+(?:_[a-z]+)+", re.sub(r'"[^"]*"', "", marker))
    # packaging would take the value, such as platform_release, from this machine.
    if any(name not in known for name in variables):
        return None
    try:
        return Marker(marker).evaluate(known)
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        return None

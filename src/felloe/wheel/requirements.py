"""Which of a wheel's requirements are installed on the machines that it is for."""

import re
from collections.abc import Iterable
from itertools import product
from typing import Literal

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from felloe.wheel.metadata import fields_of
from felloe.wheel.plan import Plan

Need = Literal["always", "with an extra", "never"]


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
    """Return the projects that may be installed with a wheel, and whether each always is."""
    found: dict[str, bool] = {}
    for requirement in requirements_of(plan):
        project = canonicalize_name(requirement.name)
        if found.get(project):
            continue
        need = need_for(plan, requirement)
        if need != "never":
            found[project] = need == "always"
    return found


def need_for(plan: Plan, requirement: Requirement, extras: Iterable[str] = ()) -> Need:
    """Say when a requirement is installed. A marker counts if it holds anywhere that the wheel installs.

    `extras` are those that are known to be asked for.
    """
    marker = requirement.marker
    machines = plan.target.marker_environments()
    if marker is None or not machines:
        return "always"

    def holds(extra: str) -> bool:
        for machine, minor in product(machines, plan.name.python_minors):
            python = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}
            if marker.evaluate(machine | python | {"extra": extra}):
                return True
        return False

    quoted_values = re.findall(r'"([^"]*)"', str(marker))
    try:
        if any(map(holds, ("", *extras))):
            return "always"
        return "with an extra" if any(map(holds, quoted_values)) else "never"
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        return "always"

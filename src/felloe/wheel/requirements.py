"""Which of a wheel's requirements are installed on the machines that it is for."""

import re
from typing import Literal

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from felloe.wheel.metadata import fields_of
from felloe.wheel.plan import Plan

Need = Literal["always", "with an extra", "never"]

_SYSTEMS = {"linux": ("linux", "Linux", "posix"), "windows": ("win32", "Windows", "nt")}
_WINDOWS_MACHINES = {"amd64": "AMD64", "arm64": "ARM64", "win32": "x86"}


def parse_requirement(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError):
        return None


def required_projects(plan: Plan) -> dict[str, bool]:
    """Those that may be installed with it, and whether each always is."""
    found: dict[str, bool] = {}
    for requirement in filter(None, map(parse_requirement, fields_of(plan, "METADATA", "Requires-Dist"))):
        project = canonicalize_name(requirement.name)
        if not found.get(project) and (need := need_for(plan, requirement)) != "never":
            found[project] = need == "always"
    return found


def need_for(plan: Plan, requirement: Requirement) -> Need:
    """A marker counts if it holds for any Python that may install the wheel."""
    marker, (system, machine) = requirement.marker, plan.target
    if marker is None or system not in _SYSTEMS:
        return "always"
    target = dict(zip(("sys_platform", "platform_system", "os_name"), _SYSTEMS[system], strict=True))
    target["platform_machine"] = _WINDOWS_MACHINES.get(machine, machine)

    def holds(extra: str) -> bool:
        pythons = (
            {"python_version": f"3.{n}", "python_full_version": f"3.{n}.0"} for n in plan.name.python_minors
        )
        return any(marker.evaluate(target | python | {"extra": extra}) for python in pythons)

    try:
        if holds(""):
            return "always"
        return "with an extra" if any(map(holds, re.findall(r'"([^"]*)"', str(marker)))) else "never"
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        return "always"

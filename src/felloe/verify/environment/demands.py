"""How grave a requirement is that an environment does not meet, by what the code does with it."""

import re
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from felloe.findings import Finding
from felloe.platforms.python_flow import Reach
from felloe.verify.environment.installed_set import InstalledSet
from felloe.verify.requirements import Demand


def report_demand(installed: InstalledSet, demand: Demand) -> Finding:
    """Return the finding for an unmet requirement: a warning if the code shows that an import survives."""
    if demand.given is None:
        finding = demand.conflict("which is not installed", "")
    else:
        finding = demand.wrong_version(demand.given)
    has_code = any(path.endswith(".py") for path in demand.plan.entries)
    if has_code and not _fails_an_import(installed, demand):
        return replace(finding, severity="warning")
    return finding


def _fails_an_import(installed: InstalledSet, demand: Demand) -> bool:
    flow, plan = installed.flow, demand.plan

    def is_imported(name: str) -> bool:
        return flow.use_of_package(plan, name).reach is Reach.IMPORT

    if demand.given is not None:
        return _is_far_off(demand, demand.given.name.version) and any(
            map(is_imported, flow.top_level_names(demand.given))
        )
    absent = flow.absent_imports(plan)
    words = set(re.split(r"[-_.]", demand.dependency.project))
    words |= {"".join(demand.dependency.project.split("-")), *(word.removeprefix("py") for word in words)}
    alike = {name for name in absent if name.lower().replace("_", "") in words}
    # A project such as pillow is imported under quite another name.
    return any(map(is_imported, sorted(alike or absent)))


def _is_far_off(demand: Demand, version: Version) -> bool:
    """Return whether a version misses an exact pin, or lies in a release that the range does not touch."""
    if demand.dependency.pin:
        return True
    for clause in demand.dependency.specifier:
        if clause.contains(version, prereleases=True) or clause.operator == "!=":
            continue
        try:
            bound = Version(clause.version.removesuffix(".*"))
        except InvalidVersion:
            return True
        # Before 1.0, each minor release may break.
        length = 1 if bound.major else 2
        is_first_excluded = clause.operator == "<" and not any(bound.release[length:])
        if is_first_excluded or bound.release[:length] != version.release[:length]:
            return True
    return False

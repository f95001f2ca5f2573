"""Whether each wheel requires the others of the set whose libraries it loads."""

from collections.abc import Iterator

from felloe.findings import Finding, Severity, codes
from felloe.globs import matches_any
from felloe.platforms import Installed
from felloe.verify.loading import NOT_ALWAYS
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan


def check_siblings(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the wheels that load a library from a wheel which installing them does not bring."""
    graph = wheel_set.graph
    loads: dict[tuple[str, str], list[tuple[Installed, Installed]]] = {}
    for node in wheel_set.judged:
        for edge in graph.edges[node]:
            if isinstance(edge.target, Installed) and edge.target.plan is not node.plan:
                projects = node.plan.name.project, edge.target.plan.name.project
                loads.setdefault(projects, []).append((node, edge.target))
    for (project, sibling), pairs in loads.items():
        needer, library = pairs[0]
        if _may_be_required(wheel_set, needer.plan, library):
            continue
        names = ", ".join(sorted({library.name for _, library in pairs}))
        message = f"it needs {names} from {sibling}, and METADATA does not require {sibling}"
        hint = f"make {project} depend on {sibling}"
        if sibling in graph.requirements(needer.plan) or sibling in wheel_set.requirements.closure(
            needer.plan
        ):
            message = f"it needs {names} from {sibling}, {NOT_ALWAYS}"
            hint = f"require {sibling} with no extra or marker"
        severity: Severity = "error"
        if _is_brought_by_others(wheel_set, needer.plan, sibling):
            severity = "warning"
            message += ", so it works only where another package brings that"
        finding = codes.REQUIREMENT_MISSING.at("", message, hint, severity=severity)
        yield finding.about(list(dict.fromkeys(graph.place(node) for node, _ in pairs)))


def _may_be_required(wheel_set: WheelSet, plan: Plan, library: Installed) -> bool:
    graph, requirements = wheel_set.graph, wheel_set.requirements
    required = graph.always_brought(plan)
    if library.plan.name.project in required:
        return True
    # A framework or a vendor's meta-package that was not given may bring the vendor's libraries.
    profile = graph.catalog.owner(library.name)
    if profile is None:
        return False
    frameworks = {
        graph.catalog.framework(name) for node in wheel_set.binaries_of(plan) for name in node.binary.needed
    }
    absent = required - requirements.plans.keys()
    return any(project in frameworks or matches_any(project, profile.packages) for project in absent)


def _is_brought_by_others(wheel_set: WheelSet, plan: Plan, sibling: str) -> bool:
    """Return whether some wheel of the set brings both, so that `plan` is a part of something larger."""
    for other in wheel_set.site.plans:
        brought = wheel_set.requirements.closure(other) | {other.name.project}
        if other is not plan and {plan.name.project, sibling} <= brought:
            return True
    return False

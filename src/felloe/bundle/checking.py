"""The two checks of `felloe bundle`: that the graph is whole, and that the result will work."""

import glob
from collections.abc import Sequence
from dataclasses import replace

from felloe.bundle.finder import Finder
from felloe.bundle.graph import BundleGraph
from felloe.bundle.settings import BundleSettings
from felloe.errors import DefectError, Error
from felloe.findings import Finding, codes
from felloe.platforms import Edge, InProvider, InstalledGraph, Node, Reason, Site, Source, platform_for_set
from felloe.settings import IgnoreList
from felloe.verify import check_names, check_set
from felloe.wheel import Plan

_CODES = {Reason.NEEDED: codes.LIBRARY_MISSING, Reason.OPENED: codes.COMPANION_MISSING}


def used_nodes(graph: BundleGraph) -> set[Node]:
    """Return what the wheel's own binaries and `--include` lead to. A tree may hold much else."""
    own = [node for node in graph.own() if not node.entry.is_new]
    return set(graph.reachable([*own, *graph.included.values()]))


def check_complete(graph: BundleGraph, finder: Finder, ignored: IgnoreList) -> None:
    """Raise an error that lists every library that is needed and was not found."""
    used = used_nodes(graph)
    missing = [
        edge
        for edge in graph.all_edges()
        if edge.source is Source.MISSING
        and edge.needer in used
        and not isinstance(edge.needer, InProvider)
        and not graph.platform.is_optional_need(edge.needer.binary, edge.name)
        and not ignored.covers(_CODES[edge.reason], graph.label(edge.needer))
    ]
    if missing:
        raise _missing_error(sorted(missing, key=lambda edge: edge.name), graph, finder)


def _missing_error(missing: list[Edge], graph: BundleGraph, finder: Finder) -> Error:
    names = list(dict.fromkeys(edge.name for edge in missing))
    wheel_name = graph.site.wheels[0].name
    wheel = f"{wheel_name.distribution}-{wheel_name.version}"
    if len(names) == 1:
        lines = [f"1 library needed by {wheel} was not found"]
    else:
        lines = [f"{len(names)} libraries needed by {wheel} were not found"]
    width = max(map(len, names))
    findings = []
    for edge in missing:
        needer = graph.label(edge.needer)
        lines.append(f"  {edge.name:{width}}   {edge.reason} by {needer}")
        verb = "needs" if edge.reason is Reason.NEEDED else "opens"
        message = f"it {verb} {edge.name}, which was not found"
        findings.append(
            _CODES[edge.reason].at(needer, message, finder.hint_for([edge.name]), severity="error")
        )
    return Error("\n".join(lines), finder.hint_for(names), findings=findings)


def check(plan: Plan, graph: BundleGraph, settings: BundleSettings, earlier: Sequence[Finding] = ()) -> Plan:
    """Verify the finished plan beside its providers. Raises DefectError if it would not work.

    `earlier` are findings about the plan that could only be made at an earlier step.
    """
    site = Site([plan], graph.site.providers)
    excluded = replace(
        settings.excluded, patterns=(*settings.excluded.patterns, *map(glob.escape, graph.left_to_host()))
    )
    installed = InstalledGraph(site, platform_for_set(site.plans), graph.catalog, excluded)
    used = used_nodes(graph)
    own = [node for node in graph.site.binaries.values() if not isinstance(node, InProvider)]
    unused_paths = {node.path for node in own if node not in used}
    findings = list(check_names(plan))
    for finding in (*check_set(installed), *earlier):
        if finding.project != site.place(plan, "").project and not finding.code.startswith("gpu-"):
            continue
        if finding.project == plan.name.project:
            finding = replace(finding, path=finding.place.path, project="")
        is_harmless = finding.code == codes.REQUIREMENT_MISSING or finding.path in unused_paths
        if finding.severity == "error" and is_harmless:
            finding = replace(finding, severity="warning")
        findings.append(finding)
    findings = settings.ignored.keep(findings)
    # A doubt about a file of the tree that nothing loads cannot harm the wheel.
    noted = []
    for finding in plan.findings:
        is_idle = finding.code == codes.LIBRARY_AMBIGUOUS and finding.path in unused_paths
        noted.append(replace(finding, severity="warning") if is_idle else finding)
    plan = replace(plan, findings=tuple(noted))
    refusals = settings.ignored.keep(finding for finding in noted if finding.severity == "error")
    errors = [finding for finding in (*findings, *refusals) if finding.severity == "error"]
    if errors:
        listed = "".join(f"\n  [{error.code}] {error.path}: {error.message}" for error in errors)
        only_licences = all(error.code == codes.NOT_REDISTRIBUTABLE for error in errors)
        fault = "would hold files that may not be shipped" if only_licences else "would not work"
        raise DefectError(
            f"{plan.name} {fault}, so it was not written{listed}",
            f"{errors[0].hint}; or pass --ignore {errors[0].code}",
            findings=[*findings, *refusals],
        )
    return plan.with_findings(findings)

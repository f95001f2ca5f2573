"""What `felloe bundle` checks before it writes, and what it assumes because no file could show it."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from felloe.binary import HostBinary
from felloe.bundle.binding import check_bound
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.host_search import HostSearch
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.providers import Provider, advise
from felloe.bundle.sdks import Sdks
from felloe.bundle.self_checks import check_unchanged, self_checking
from felloe.bundle.sources import LibrarySources
from felloe.environment import Kind
from felloe.errors import DefectError, Error
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.platforms import (
    Edge,
    InProvider,
    InstalledGraph,
    Node,
    OnDisk,
    Reason,
    Site,
    Source,
    platform_for_set,
)
from felloe.settings import IgnoreList, unused_patterns
from felloe.verify import check_names, check_set
from felloe.wheel import Plan

_CODES = {Reason.NEEDED: codes.LIBRARY_MISSING, Reason.OPENED: codes.COMPANION_MISSING}
_SUPPLIERS = {
    Source.DRIVER: "the user's GPU driver supplies",
    Source.EXCLUDED: "the user's machine supplies",
    Source.REQUIREMENT: "the wheel's requirements supply, and load first,",
    Source.COMPILER_RUNTIME: "the user's machine has the compiler's runtime,",
}
_DOUBTS = (codes.LIBRARY_AMBIGUOUS, codes.SELF_CHECK_BROKEN)
_MOST_LISTED = 6


def _used_nodes(graph: BundleGraph) -> set[Node]:
    """Return what the wheel's own binaries and `--include` lead to. A tree may hold much else."""
    own = [node for node in graph.own() if not node.entry.is_new]
    return set(graph.reachable([*own, *graph.included.values()]))


def check_complete(graph: BundleGraph, search: HostSearch, ignored: IgnoreList) -> None:
    """Raise an error that lists every library that is needed and was not found."""
    used = _used_nodes(graph)
    missing = []
    for edge in graph.all_edges():
        needer = edge.needer
        if edge.source is not Source.MISSING or needer not in used or isinstance(needer, InProvider):
            continue
        if graph.platform.is_optional_need(needer.binary, edge.name):
            continue
        if not ignored.covers(_CODES[edge.reason], graph.label(needer)):
            missing.append(edge)
    if missing:
        raise _missing_error(sorted(missing, key=lambda edge: edge.name), graph, search)


def _missing_error(missing: list[Edge], graph: BundleGraph, search: HostSearch) -> Error:
    names = list(dict.fromkeys(edge.name for edge in missing))
    wheel_name = graph.plan.name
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
        findings.append(_CODES[edge.reason].at(needer, message, search.hint_for([edge.name])))
    return Error("\n".join(lines), search.hint_for(names), findings=findings)


def check(
    plan: Plan,
    graph: BundleGraph,
    layout: Layout,
    sources: LibrarySources,
    options: BundleOptions,
    coverage: Sequence[Finding],
) -> Plan:
    """Verify the finished plan beside its providers, and return it with all that there is to report.

    `coverage` are the findings about GPUs, which could only be made before other GPUs' files were dropped.
    Raises `DefectError` if the wheel would not work.
    """
    globs = parse_globs(options, graph.platform)
    ignored = IgnoreList(options.ignore)
    idle_paths = _idle_paths(graph)
    remarks = [
        *plan.findings,
        *advise(graph, sources.providers, sources.sdks, options),
        *graph.findings,
        *sources.files.findings,
        *graph.platform.edit_warnings(plan),
        *check_unchanged(plan, graph, layout),
        *_check_runtime_tag(plan, graph, sources, options),
    ]
    noted = []
    for finding in remarks:
        # A doubt about a file of the tree that nothing loads cannot harm the wheel.
        if finding.code in _DOUBTS and finding.path in idle_paths:
            finding = replace(finding, severity="warning")
        noted.append(finding)

    verified = ignored.keep(
        _verify(plan, graph, layout, sources.search, globs.excluded, coverage, idle_paths)
    )
    refusals = ignored.keep(finding for finding in noted if finding.severity == "error")
    _refuse_defects(plan, [*verified, *refusals])
    unused = unused_patterns(globs, graph.matched | layout.matched)
    return replace(plan, findings=()).with_findings([*noted, *verified, *unused])


def _check_runtime_tag(
    plan: Plan, graph: BundleGraph, sources: LibrarySources, options: BundleOptions
) -> Iterable[Finding]:
    if not graph.catalog.may_be_private:
        return ()
    # It imports the model of Linux, which other wheels do without.
    from felloe.bundle.runtimes import check_runtime_tag

    return check_runtime_tag(plan, graph, sources, options)


def _idle_paths(graph: BundleGraph) -> set[str]:
    """Return the wheel's binaries that nothing of its own leads to, such as most of a tree."""
    used = _used_nodes(graph)
    idle = set()
    for node in graph.site.binaries.values():
        if not isinstance(node, InProvider) and node not in used:
            idle.add(node.path)
    return idle


def _verify(
    plan: Plan,
    graph: BundleGraph,
    layout: Layout,
    search: HostSearch,
    excluded: Patterns,
    coverage: Sequence[Finding],
    idle_paths: set[str],
) -> list[Finding]:
    """Return what `felloe verify` finds in the wheel, and in its providers' GPU code."""
    site = Site([plan], graph.site.providers)
    left_to_host = map(glob.escape, graph.left_to_host())
    excluded = replace(excluded, patterns=(*excluded.patterns, *left_to_host))
    installed = InstalledGraph(site, platform_for_set(site.plans), graph.catalog, excluded)
    own_project = site.place(plan, "").project
    linking = list(check_set(installed))
    # A missing version has a finding already, which covers its symbols.
    reported = {each.place.path for each in linking if each.code == codes.SYMBOL_VERSION_MISSING}
    linking += check_bound(installed, graph, layout, search, idle_paths | reported)
    unedited = {layout.paths[node] for node in self_checking(graph)}
    findings = list(check_names(plan))
    for finding in (*linking, *coverage):
        if finding.project != own_project and not finding.code.startswith("gpu-"):
            continue
        if finding.project == plan.name.project:
            finding = replace(finding, path=finding.place.path, project="")
        if finding.path in unedited:
            # Whatever loads it has loaded its libraries.
            if finding.code == codes.LIBRARY_OFF_PATH:
                continue
            if finding.code == codes.SEARCH_PATH_LEAK:
                finding = replace(finding, hint="it checks itself, so the path cannot be removed")
        is_harmless = finding.code == codes.REQUIREMENT_MISSING or finding.path in idle_paths
        if finding.severity == "error" and is_harmless:
            finding = replace(finding, severity="warning")
        findings.append(finding)
    return findings


def _refuse_defects(plan: Plan, findings: list[Finding]) -> None:
    errors = [finding for finding in findings if finding.severity == "error"]
    if not errors:
        return
    fault = "would not work"
    if all(error.code == codes.NOT_REDISTRIBUTABLE for error in errors):
        fault = "would hold files that may not be shipped"
    lines = [f"{plan.name} {fault}, so it was not written"]
    for error in errors:
        lines.append(f"  [{error.code}] {error.path}: {error.message}")
    hint = f"{errors[0].hint}; or pass --ignore {errors[0].code}"
    raise DefectError("\n".join(lines), hint, findings=findings)


def list_assumptions(graph: BundleGraph, sources: LibrarySources) -> tuple[str, ...]:
    """Return each assumption as a clause that follows "felloe assumed that"."""
    return (
        *_in_vendors_tables(graph, sources.providers.used_by(graph)),
        *_supplied(graph),
        *_not_opened(graph),
        *_shipped_together(graph, sources.sdks),
        *_other_machines(graph),
    )


def _in_vendors_tables(graph: BundleGraph, providers: Sequence[Provider]) -> Iterator[str]:
    for provider in providers:
        if provider.row:
            paths = sorted(node.path for node in graph.provided() if node.plan is provider.plan)
            yield f"{provider.row.project} holds {', '.join(paths)}, with the symbols that are needed"


def _supplied(graph: BundleGraph) -> Iterator[str]:
    edges = [edge for edge in graph.all_edges() if not isinstance(edge.needer, InProvider)]
    for source, supplier in _SUPPLIERS.items():
        names = {edge.name for edge in edges if edge.source is source}
        if names:
            yield f"{supplier} {listed(names)}"


def _not_opened(graph: BundleGraph) -> Iterator[str]:
    names: set[str] = set()
    for unanswered in graph.unanswered.values():
        names.update(unanswered)
    if names:
        yield f"the wheel works without these, which its binaries may open: {', '.join(sorted(names))}"


def _shipped_together(graph: BundleGraph, sdks: Sdks) -> Iterator[str]:
    roots = set()
    for edge in graph.all_edges():
        node = edge.target
        if edge.reason is Reason.OPENED and isinstance(node, OnDisk) and node not in graph.sdks:
            package = sdks.package_of(node.location)
            if package.kind is Kind.FOLDER:
                roots.add(package.root)
    for root in sorted(roots):
        yield f"the files in {root} are one package, since no record says whose they are"


def _other_machines(graph: BundleGraph) -> Iterator[str]:
    own = graph.plan.host_binaries()
    foreign = []
    for path, entry in graph.plan.entries.items():
        if isinstance(entry.binary, HostBinary) and entry.binary.is_dynamic and path not in own:
            foreign.append(path)
    if foreign:
        yield f"what is built for other machines needs nothing bundled: {listed(foreign)}"


def listed(names: Iterable[str]) -> str:
    """Return the first few names in order, with the number of the others."""
    ordered = sorted(names)
    text = ", ".join(ordered[:_MOST_LISTED])
    if len(ordered) > _MOST_LISTED:
        text += f" and {len(ordered) - _MOST_LISTED} more"
    return text

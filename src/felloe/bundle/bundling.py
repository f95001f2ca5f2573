"""`felloe bundle`: the steps from a wheel as built to one that works without the SDK."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from felloe.bundle.checking import check, list_assumptions
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.layout import choose_layout, copy_in
from felloe.bundle.linkers import Linker, linker_for
from felloe.bundle.options import BundleOptions, flags_for_other_systems
from felloe.bundle.provenance import record_provenance
from felloe.bundle.providers import connect_providers
from felloe.bundle.resolving import resolve
from felloe.bundle.sources import LibrarySources, open_sources
from felloe.errors import SettingsError
from felloe.findings import Finding
from felloe.gpu_code import GpuSurvey, check_gpu_coverage, drop_kernel_data
from felloe.platforms import Site, platform_for
from felloe.rewrite import (
    AUTO,
    Result,
    check_tags,
    load_and_validate,
    parse_tags,
    with_best_tags,
    with_tags,
    write_result,
)
from felloe.sdk.targets import GpuRules
from felloe.settings import IgnoreList
from felloe.wheel import Plan, Progress, Wheel


def bundle_wheel(
    wheel: str | os.PathLike[str], options: BundleOptions | None = None, *, progress: Progress | None = None
) -> Result:
    """Write a wheel that holds the libraries that `wheel` needs, and return what changed.

    Raises `Error` if a library cannot be found, and `DefectError` if the result would not work.
    """
    options = options or BundleOptions()
    ignored = IgnoreList(options.ignore)
    with ExitStack() as stack:

        def read_wheel(path: Path) -> Plan:
            return load_and_validate(stack.enter_context(Wheel(path)), options.jobs, progress, ignored)

        source = stack.enter_context(Wheel(wheel))
        plan = load_and_validate(source, options.jobs, progress, ignored)
        linker, settled = choose_linker(plan, options)
        plan = plan.with_findings(flags_for_other_systems(options, linker.flag_group))
        sources = open_sources(plan, linker, settled, read_wheel)
        plan, assumptions = _bundle(plan, linker, sources, settled, stack)
        return replace(write_result(source, plan, options, progress), assumptions=assumptions)


def _bundle(
    plan: Plan, linker: Linker, sources: LibrarySources, options: BundleOptions, stack: ExitStack
) -> tuple[Plan, tuple[str, ...]]:
    """Return the checked plan of the new wheel, and what was assumed on the way."""
    graph = resolve(plan, linker, sources, options)
    layout = choose_layout(graph, linker, options)

    plan = copy_in(graph, layout)
    if options.strip:
        plan = _strip(plan, graph, layout, linker, stack)
    plan = linker.connect(plan, graph, layout, options)
    plan = connect_providers(plan, graph, sources.providers, linker, options)
    plan, coverage = _keep_gpus(plan, graph, options)

    # The SBOM names the version, to which tagging may add a label.
    plan = linker.finish(_tag(plan, graph, options), graph, options)
    plan = record_provenance(plan, layout, sources.sdks, sources.files)
    plan = check(plan, graph, layout, sources, options, coverage)
    return plan, list_assumptions(graph, sources)


def choose_linker(plan: Plan, options: BundleOptions) -> tuple[Linker, BundleOptions]:
    """Return the linker for a wheel, and the options as its system reads them, with `plat` filled in."""
    if options.tree_dir and not options.tree:
        raise SettingsError("--tree-dir has no effect without --tree", "pass both")
    platform = platform_for(plan)
    plat = options.plat or platform.default_tag() or AUTO
    # An older tag promises fewer system libraries, so more must be bundled for it.
    platform = platform.for_tag(plat.split(".")[0])
    if not options.peer_rules.checks_isa:
        platform = platform.without_isa_check()
    linker = linker_for(platform)
    return linker, linker.adapt_options(structs.replace(options, plat=plat))


def _strip(plan: Plan, graph: BundleGraph, layout: Layout, linker: Linker, stack: ExitStack) -> Plan:
    """Strip the binaries that are not an SDK's, whose licence may forbid changing them."""
    vendors = {layout.paths[node] for node in graph.sdks}
    for node in graph.own():
        if node.entry.copied_from:
            vendors.add(node.path)
    for path in plan.programs():
        if plan.entries[path].copied_from and path not in layout.paths.values():
            vendors.add(path)

    paths = []
    for path in dict.fromkeys([*layout.paths.values(), *plan.programs()]):
        if path not in vendors and not graph.catalog.owner(path):
            paths.append(path)
    spool = stack.enter_context(tempfile.TemporaryDirectory(prefix="felloe-"))
    return linker.strip(plan, paths, Path(spool))


def _keep_gpus(plan: Plan, graph: BundleGraph, options: BundleOptions) -> tuple[Plan, list[Finding]]:
    """Drop what `--gpu` has no use for. Also returns the findings on whether those GPUs are covered."""
    if not options.gpu:
        return plan, []
    survey = GpuSurvey(GpuRules(graph.catalog.profiles), jobs=options.jobs)
    gpus = survey.rules.parse_flags(options.gpu)
    # Judged before pruning, which leaves no sign of a library that has data for other GPUs only.
    coverage = []
    if gpus:
        coverage = list(check_gpu_coverage(Site([plan, *graph.site.providers]), survey, gpus))
    if options.slim:
        # Most runs do without the editors of GPU code.
        from felloe.slim import slim_plan

        plan = slim_plan(plan, options.gpu, survey, jobs=options.jobs)
    elif gpus:
        plan = drop_kernel_data(plan, survey, gpus)
    return plan, coverage


def _tag(plan: Plan, graph: BundleGraph, options: BundleOptions) -> Plan:
    platform = graph.platform
    local = options.local
    if local is None:
        local = ".".join(dict.fromkeys(sdk.name for sdk in graph.trees.sdks))
    asked = []
    if options.plat and options.plat != AUTO:
        asked = parse_tags(options.plat)

    if options.no_update_tags:
        # Both the tag that was asked for and the one that stays must be earned.
        check_tags(plan, platform, asked, options)
        tags = list(plan.name.platforms)
        promised = [tag for tag in tags if tag != "any"]
        return with_tags(plan.with_findings(check_tags(plan, platform, promised, options)), tags, local)
    if not asked:
        return with_best_tags(plan, platform, local)

    plan = plan.with_findings(check_tags(plan, platform, asked, options))
    if not options.only_plat:
        asked += platform.wider_tags(plan, asked)
    spellings: list[str] = []
    for tag in asked:
        spellings += platform.tag_spellings(tag)
    return with_tags(plan, spellings, local)

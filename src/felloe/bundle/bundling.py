"""`felloe bundle`: the steps from a wheel as built to one that works without the SDK."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from felloe.bundle.checking import check, list_assumptions
from felloe.bundle.data_edits import name_libraries_in_data
from felloe.bundle.draft import Draft
from felloe.bundle.driver_loaders import lead_to_machine
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.layout import choose_layout, copy_in, placed_files
from felloe.bundle.left_behind import report_built_in_paths, report_left_behind
from felloe.bundle.linkers import Linker, linker_for
from felloe.bundle.options import BundleOptions, flags_for_other_systems, parse_globs
from felloe.bundle.provenance import record_provenance
from felloe.bundle.providers import connect_providers
from felloe.bundle.resolving import resolve
from felloe.bundle.sources import open_sources
from felloe.bundle.variables import choose_variables, set_variables, wanted_variables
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

if TYPE_CHECKING:
    from felloe.bundle.for_torch import TorchTie


def bundle_wheel(
    wheel: str | os.PathLike[str], options: BundleOptions | None = None, *, progress: Progress | None = None
) -> Result:
    """Write a wheel that holds the libraries that `wheel` needs, and return what changed.

    Raises `Error` if a library cannot be found, and `DefectError` if the result would not work.
    """
    options = options or BundleOptions()
    ignored = IgnoreList(options.ignore)
    given_torch = None
    if options.for_torch is not None:
        # Most runs do without the modules that know torch.
        from felloe.pytorch.given import find_given_torch

        given_torch = find_given_torch(options.for_torch, "--for-torch")
    with ExitStack() as stack:
        other_wheels: dict[Path, Plan] = {}

        def read_wheel(path: Path) -> Plan:
            if path not in other_wheels:
                opened = stack.enter_context(Wheel(path))
                other_wheels[path] = load_and_validate(opened, options.jobs, progress, ignored)
            return other_wheels[path]

        source = stack.enter_context(Wheel(wheel))
        plan = load_and_validate(source, options.jobs, progress, ignored)
        linker, settled = choose_linker(plan, options)
        plan = plan.with_findings(flags_for_other_systems(options, linker.flag_group))
        tie = None
        if given_torch is not None:
            from felloe.bundle.for_torch import tie_to_torch

            plan, settled, tie = tie_to_torch(plan, given_torch, linker.platform, settled, read_wheel)
        make_draft = partial(_bundle, plan, linker, tie, read_wheel)
        if options.imports or options.run:
            # Most runs start no process, and do without these modules.
            from felloe.bundle.watching import bundle_watched

            draft = bundle_watched(plan, make_draft, read_wheel, settled)
        else:
            draft = make_draft(settled)
        result = write_result(source, _with_leftovers(draft), options, progress)
        return replace(
            result,
            assumptions=(*list_assumptions(draft.graph, draft.sources), *draft.assumptions),
            checked="run" if options.imports or options.run else "files",
            flags=draft.flags,
        )


def _bundle(
    plan: Plan,
    linker: Linker,
    tie: "TorchTie | None",
    read_wheel: Callable[[Path], Plan],
    options: BundleOptions,
) -> Draft:
    """Return the checked plan of the new wheel."""
    sources = open_sources(plan, linker, options, read_wheel, tie.providers if tie else ())
    graph = resolve(plan, linker, sources, options)
    layout = choose_layout(graph, linker, _salted(options, graph))
    variables = choose_variables(graph, layout, sources, options)

    plan = name_libraries_in_data(copy_in(graph, layout), graph, layout)
    if options.strip:
        plan = _strip(plan, graph, layout, linker)
    plan = linker.connect(lead_to_machine(plan, graph, layout), graph, layout, options)
    plan = connect_providers(plan, graph, sources.providers, linker, options)
    plan = set_variables(plan, variables, graph, layout, options)
    if tie is not None:
        plan = tie.finish(plan, graph, sources.providers.used_by(graph), options)
    plan, coverage = _keep_gpus(plan, graph, options)

    # The SBOM names the version, to which tagging may add a label.
    plan = linker.finish(_tag(plan, graph, options), graph, options)
    plan = record_provenance(plan, layout, sources.sdks, sources.files)
    plan = check(plan, graph, layout, sources, options, coverage)
    moved = tuple(variable.source for variable in variables if variable.source)
    return Draft(plan=plan, graph=graph, layout=layout, sources=sources, options=options, moved=moved)


def _salted(options: BundleOptions, graph: BundleGraph) -> BundleOptions:
    """Make the hashed names the project's own if its copies will read variables that only it sets."""
    if not wanted_variables(graph, options):
        return options
    return structs.replace(options, salt=f"{options.salt} {graph.plan.name.project}")


def _with_leftovers(draft: Draft) -> Plan:
    """Return the plan with the findings on what stays behind on this machine."""
    graph, sources = draft.graph, draft.sources
    excluded = parse_globs(draft.options, graph.platform).excluded
    findings = [
        *report_built_in_paths(graph, draft.moved, sources, excluded),
        *report_left_behind(graph, placed_files(graph, draft.layout), sources, excluded),
    ]
    return draft.plan.with_findings(findings)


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


def _strip(plan: Plan, graph: BundleGraph, layout: Layout, linker: Linker) -> Plan:
    """Strip the binaries that are not an SDK's, whose licence may forbid changing them."""
    vendors = {layout.paths[node] for node in graph.sdks}
    for node in graph.own():
        if node.entry.copied_from:
            vendors.add(node.path)
    placed = set(layout.paths.values())
    for path in plan.programs():
        if plan.entries[path].copied_from and path not in placed:
            vendors.add(path)

    paths = []
    for path in dict.fromkeys([*layout.paths.values(), *plan.programs()]):
        if path not in vendors and not graph.catalog.owner(path):
            paths.append(path)
    return linker.strip(plan, paths)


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

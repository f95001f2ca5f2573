"""`felloe bundle`: the steps from a wheel as built to one that works without the SDK."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from felloe.bundle.assumptions import list_assumptions
from felloe.bundle.checking import check, check_complete
from felloe.bundle.choosing import Chooser
from felloe.bundle.data_files import find_data
from felloe.bundle.finder import Finder
from felloe.bundle.graph import BundleGraph
from felloe.bundle.includes import check_included, named_system_libraries
from felloe.bundle.kernel_data import is_for_other_gpus, keep_only
from felloe.bundle.layout import Layout, choose_layout, copy_in
from felloe.bundle.linkers import Linker, linker_for
from felloe.bundle.options import BundleOptions
from felloe.bundle.provenance import record_provenance
from felloe.bundle.providers import Offers, advise, list_provider_assumptions, rely_on
from felloe.bundle.resolving import resolve
from felloe.bundle.sdks import Sdks
from felloe.bundle.sources import Sources
from felloe.bundle.system_flags import flags_for_other_systems
from felloe.bundle.tree import Trees, embed_trees
from felloe.findings import codes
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
from felloe.settings import IgnoreList, unused_patterns
from felloe.verify import check_gpu_coverage
from felloe.wheel import Plan, Progress, Wheel

ReadWheel = Callable[[Path], Plan]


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
        linker = linker_for(platform_for(plan), options)
        plan = plan.with_findings(flags_for_other_systems(options, linker.flag_group))
        plan, assumptions = _bundle(plan, linker, read_wheel, stack)
        return replace(write_result(source, plan, options, progress), assumptions=assumptions)


def _bundle(
    plan: Plan, linker: Linker, read_wheel: ReadWheel, stack: ExitStack
) -> tuple[Plan, tuple[str, ...]]:
    settings, options = linker.settings, linker.options
    finder = make_finder(linker, read_wheel)
    gpu_rules = GpuRules(finder.catalog.profiles)
    gpus = gpu_rules.parse_flags(options.gpu)

    trees = embed_trees(plan, linker.platform, finder, settings)
    offers = Offers(plan, linker, finder, read_wheel)
    is_unwanted = partial(is_for_other_gpus, rules=gpu_rules, gpus=gpus)
    graph = resolve_wheel(trees, offers, finder, linker, is_unwanted)
    while offers.take(graph):
        graph = resolve_wheel(trees, offers, finder, linker, is_unwanted)
    check_complete(graph, finder, settings.ignored)
    if options.require_included:
        check_included(settings.included, trees.matched | graph.matched)
    layout = choose_layout(graph, find_data(graph, finder, settings), linker, trees.library_folders)
    plan = copy_in(trees.plan, graph, layout)
    if options.strip:
        spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="felloe-")))
        plan = linker.strip(plan, _strippable(plan, graph, layout), spool)
    plan = linker.connect(plan, graph, layout)
    plan = rely_on(plan, graph, offers, linker)
    plan = plan.with_findings(advise(graph, offers, finder.sdks, options))

    # Judged before pruning, which leaves no sign of a library that has data for other GPUs only.
    coverage = []
    if gpus:
        coverage = list(check_gpu_coverage([plan, *graph.site.providers], gpu_rules, gpus))
    if options.slim:
        from felloe.gpu_code import GpuSurvey
        from felloe.slim import slim_plan

        plan = slim_plan(plan, options.gpu, GpuSurvey(gpu_rules, jobs=options.jobs), jobs=options.jobs)
    elif gpus:
        plan = keep_only(plan, gpu_rules, gpus)
    plan = linker.finish(_tag(plan, linker, trees), graph)
    plan = record_provenance(plan, layout, finder.sdks, finder.sources)
    plan = plan.with_findings(
        [*graph.findings, *finder.sources.findings, *linker.platform.edit_warnings(plan)]
    )
    plan = check(plan, graph, settings, coverage)
    unused = unused_patterns(settings.patterns, trees.matched | graph.matched | layout.matched)
    assumptions = (*list_provider_assumptions(graph, offers.providers), *list_assumptions(graph, finder.sdks))
    return plan.with_findings(unused), assumptions


def make_finder(linker: Linker, read_wheel: ReadWheel) -> Finder:
    """Return the search of this machine that the linker's options describe."""
    platform, options = linker.platform, linker.options
    sources = Sources(platform.target, read_wheel)
    sdks = Sdks(options.sdk, platform.target.system, sources)
    return Finder(platform, linker.host_loader(sources), sources, sdks, linker.added_paths())


def resolve_wheel(
    trees: Trees,
    offers: Offers,
    finder: Finder,
    linker: Linker,
    is_unwanted: Callable[[str], bool],
) -> BundleGraph:
    """Return the graph of everything that the wheel loads, but for the plug-ins that are unwanted."""
    settings = linker.settings
    site = Site([trees.plan], [provider.plan for provider in offers.providers])
    private = trees.private | named_system_libraries(settings.included, finder.catalog)
    chooser = Chooser(
        site, linker.platform, finder, settings.excluded, linker.leaves_out, private, offers.is_offered
    )
    # A pattern that has picked files of a tree has done its work.
    includes = settings.included.unused(trees.matched)
    return resolve(
        linker.roots(site),
        includes,
        chooser,
        allow_drivers=codes.BUNDLED_DRIVER in settings.ignored.codes,
        is_for_other_gpus=is_unwanted,
    )


def _strippable(plan: Plan, graph: BundleGraph, layout: Layout) -> list[str]:
    """Return the binaries that are not an SDK's, whose licence may forbid changing them."""
    vendors = {layout.paths[node] for node in graph.sdks}
    vendors.update(node.path for node in graph.own() if node.entry.copied_from)
    vendors.update(
        path
        for path in plan.programs()
        if plan.entries[path].copied_from and path not in layout.paths.values()
    )
    paths = dict.fromkeys([*layout.paths.values(), *plan.programs()])
    return [path for path in paths if path not in vendors and not graph.catalog.owner(path)]


def _tag(plan: Plan, linker: Linker, trees: Trees) -> Plan:
    options, platform, plat = linker.options, linker.platform, linker.settings.plat
    local = options.local
    if local is None:
        local = ".".join(dict.fromkeys(sdk.name for sdk in trees.sdks))
    asked = [] if plat == AUTO else parse_tags(plat)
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
    return with_tags(plan, [spelling for tag in asked for spelling in platform.tag_spellings(tag)], local)

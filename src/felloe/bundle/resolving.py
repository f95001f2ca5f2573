"""From a wheel's binaries to the frozen graph of everything that they load."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from felloe.bundle.checking import check_complete
from felloe.bundle.data_files import with_data
from felloe.bundle.graph import BundleGraph, Trees
from felloe.bundle.graph_builder import GraphBuilder, find_conflicts
from felloe.bundle.includes import add_included, check_included, named_system_libraries
from felloe.bundle.linkers import Linker
from felloe.bundle.name_resolver import Answer, NameResolver
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.plugins import PluginCollector, optional_patterns
from felloe.bundle.sources import LibrarySources
from felloe.bundle.tree import embed_trees
from felloe.findings import Finding, codes
from felloe.gpu_code import is_named_for_other_gpus
from felloe.platforms import Installed, Loaded, NameIndex, Node, OnDisk, Platform, PythonCode, Site
from felloe.sdk import Catalog, Sdk
from felloe.sdk.targets import GpuRules
from felloe.settings import IgnoreList
from felloe.wheel import Plan


def resolve(plan: Plan, linker: Linker, sources: LibrarySources, options: BundleOptions) -> BundleGraph:
    """Return the graph of all that a wheel loads and reads, with the place that each file comes from.

    Raises `Error` if a needed library, an included one or required data is not found.
    """
    rules = GpuRules(sources.sdks.catalog.profiles)
    is_unwanted = partial(is_named_for_other_gpus, rules=rules, gpus=rules.parse_flags(options.gpu))
    plan, trees = embed_trees(plan, linker.platform, sources.sdks, sources.files, options)

    runtimes: dict[str, Loaded] = {}
    while True:
        graph = _build_graph(plan, trees, linker, sources, options, is_unwanted, runtimes)
        if sources.providers.take(graph):
            continue
        # A runtime that is added may need a newer one of another, as libstdc++ does of libgcc_s.
        lacking = _runtimes_to_bundle(graph, sources, options)
        if lacking.keys() <= runtimes.keys():
            break
        runtimes = lacking | runtimes

    check_complete(graph, sources.search, IgnoreList(options.ignore))
    if options.require_included:
        check_included(parse_globs(options, linker.platform).included, graph.matched)
    return with_data(graph, sources, options)


def _runtimes_to_bundle(
    graph: BundleGraph, sources: LibrarySources, options: BundleOptions
) -> dict[str, Loaded]:
    if not graph.catalog.may_be_private:
        return {}
    # It imports the model of Linux, which other wheels do without.
    from felloe.bundle.runtimes import runtimes_to_bundle

    return runtimes_to_bundle(graph, sources, options)


def _build_graph(
    plan: Plan,
    trees: Trees,
    linker: Linker,
    sources: LibrarySources,
    options: BundleOptions,
    is_unwanted: Callable[[str], bool],
    runtimes: Mapping[str, Loaded],
) -> BundleGraph:
    """Resolve once, with the providers and runtimes so far. `is_unwanted` tells plug-ins to leave out."""
    platform = linker.platform
    catalog = sources.sdks.catalog
    globs = parse_globs(options, platform)
    site = Site([plan], [provider.plan for provider in sources.providers.taken])
    resolver = NameResolver(
        site,
        platform,
        sources,
        excluded=globs.excluded,
        leaves_out=partial(linker.leaves_out, options=options),
        private=trees.private | named_system_libraries(globs.included, catalog),
        runtimes=runtimes,
    )
    builder = GraphBuilder(resolver)
    python = PythonCode(plan, platform)

    roots = _entry_points_first(linker.roots(site, options), platform)
    for root in roots:
        builder.enter(Loaded.as_root(root))
    plugins = PluginCollector(builder, resolver, sources, is_unwanted)
    # A pattern that has picked files of a tree has done its work.
    data = add_included(builder, resolver, plugins, sources, python, options, trees.matched)
    plugins.add_plugins()
    builder.answer_late()
    optional = list(_connect_optional(builder, catalog))
    plugins.connect_present()
    _connect_second_names(builder, plugins, platform)

    sdks: dict[Node, Sdk] = {}
    private = set()
    for node, loaded in builder.loaded.items():
        if isinstance(node, OnDisk):
            sdk = sources.sdks.holding(node.location)
            if sdk:
                sdks[node] = sdk
            if resolver.is_private(loaded.name):
                private.add(node)
    findings = (
        *builder.findings,
        *optional,
        *plugins.findings(),
        *find_conflicts(builder, roots, resolver, sources.files),
        *_host_coupled(builder, catalog),
    )
    return BundleGraph(
        platform=platform,
        catalog=catalog,
        site=site,
        python=python,
        edges={node: tuple(edges) for node, edges in builder.edges.items()},
        loaded=builder.loaded,
        reasons=builder.reasons,
        included=builder.included,
        named=frozenset(plugins.named),
        private=frozenset(private),
        routes=plugins.routes,
        named_data={node: scan.data for node, scan in plugins.scans.items()},
        built_in_paths={node: scan.embedded_paths for node, scan in plugins.scans.items()},
        data=data,
        unanswered=plugins.unanswered,
        sdks=sdks,
        trees=trees,
        matched=trees.matched | builder.matched,
        findings=findings,
    )


def _entry_points_first(nodes: list[Installed], platform: Platform) -> list[Installed]:
    """Put first what nothing else needs, since that decides what the libraries below it inherit."""
    needed: set[str] = set()
    for node in nodes:
        needed.update(map(platform.name_key, node.binary.needed))
    return sorted(nodes, key=lambda node: platform.name_key(node.name) in needed)


def _connect_optional(builder: GraphBuilder, catalog: Catalog) -> Iterator[Finding]:
    """Connect each library to its optional companions that are there anyway, and report the others."""
    by_name = {}
    for loaded in builder.loaded.values():
        by_name[loaded.name] = loaded
        by_name[loaded.binary.soname] = loaded
    for opener in builder.loaded.values():
        for pattern in optional_patterns(opener, catalog):
            present = [name for name in by_name if catalog.matches(name, [pattern])]
            if present:
                builder.add_opened(opener, present[-1:], Answer.of(by_name[present[-1]]))
            elif isinstance(opener.node, OnDisk):
                message = f"it can use {pattern} at run time, which is optional and was not bundled"
                hint = f"add it with --include '{pattern}'"
                yield codes.COMPANION_OPTIONAL.at(opener.name, message, hint)


def _connect_second_names(builder: GraphBuilder, plugins: PluginCollector, platform: Platform) -> None:
    """Connect each binary to the copies that it names by a link, other than the one they were found by."""
    by_link: dict[str, Loaded] = {}
    for edges in builder.edges.values():
        for edge in edges:
            if isinstance(edge.target, OnDisk) and "/" not in edge.name:
                library = builder.loaded[edge.target]
                if edge.name not in (library.name, library.binary.soname):
                    by_link[edge.name] = library
    positions = {name: position for position, name in enumerate(by_link)}
    by_key: dict[str, list[str]] = {}
    for name in by_link:
        by_key.setdefault(platform.name_key(name), []).append(name)
    keys = NameIndex(by_key)
    for node, scan in plugins.scans.items():
        names: set[str] = set()
        for spelling in scan.evidence.spellings:
            if node.binary.opens_libraries and spelling.ends_string and not spelling.is_vague:
                names.update(name for key in keys.matching(spelling) for name in by_key[key])
        for name in sorted(names, key=positions.__getitem__):
            library = by_link[name]
            if node is not library.node:
                builder.add_opened(builder.loaded[node], [name], Answer.of(library))


def _host_coupled(builder: GraphBuilder, catalog: Catalog) -> Iterator[Finding]:
    for loaded in builder.loaded.values():
        if isinstance(loaded.node, OnDisk) and catalog.is_host_coupled(loaded.name):
            message = (
                f"{loaded.name} works with the plug-ins, daemons or kernel of the machine that it runs on, "
                "and a bundled copy may not match those"
            )
            hint = f"leave it to the user's machine with --exclude {loaded.name}"
            yield codes.HOST_COUPLED.at(loaded.name, message, hint)

"""Making a wheel rely on the providers that it uses: requirements, and start-up code."""

from collections.abc import Collection, Iterator

from felloe.bundle.graph import BundleGraph
from felloe.bundle.linkers import Linker
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers.candidates import Provider
from felloe.bundle.providers.pool import ProviderPool
from felloe.bundle.start_up import StartUp, add_start_up, package_of
from felloe.findings import Finding, codes
from felloe.platforms import Edge, InProvider, InWheel, Loaded, Node, relative_path
from felloe.settings import IgnoreList
from felloe.wheel import Plan


def connect_providers(
    plan: Plan, graph: BundleGraph, pool: ProviderPool, linker: Linker, options: BundleOptions
) -> Plan:
    """Add the requirement on each provider that is used, and the code that finds it under another root."""
    used = pool.used_by(graph)
    if not used:
        return plan
    allow_partial = IgnoreList(options.ignore).covers(codes.REQUIREMENT_MISSING, "")
    plan = _with_requirements(plan, graph, used, pool, allow_partial)
    self_found = _found_in_own_wheel(graph)
    tables = [provider for provider in used if provider.row]
    findings: list[Finding] = []
    for package, roots in _by_package(plan, graph, options.namespace_pkg).items():
        loaded = graph.reachable([*roots, *graph.included.values()])
        provided = [node for node in loaded if isinstance(node, InProvider)]
        if package:
            start_up = _start_up(
                graph, provided, tables, self_found, linker, may_be_overridden=options.runpath
            )
            plan = add_start_up(plan, package, start_up)
            findings += linker.check_provided(graph, provided)
        elif provided:
            findings += linker.check_loose_module(roots[0].path)
    return plan.with_findings(findings)


def _by_package(
    plan: Plan, graph: BundleGraph, namespaces: Collection[str]
) -> dict[str | None, list[InWheel]]:
    """Group the wheel's binaries by the package whose code runs before them, or under None."""
    by_package: dict[str | None, list[InWheel]] = {}
    for node in graph.own():
        by_package.setdefault(package_of(plan, node.path, namespaces), []).append(node)
    # Python code that opens an included library by name may be in a package that has no binary.
    if any(isinstance(node, InProvider) for node in graph.included.values()):
        for module in graph.python.loading:
            package = package_of(plan, module, namespaces)
            if package:
                by_package.setdefault(package, [])
    return by_package


def _with_requirements(
    plan: Plan, graph: BundleGraph, used: list[Provider], pool: ProviderPool, allow_partial: bool
) -> Plan:
    # The parsers of requirements are slow to import, and most runs have no provider.
    from felloe.bundle.providers.requirements import RequiresDist
    from felloe.requirements import parse_dependency

    asked_for = list(graph.included.values())
    for edge in graph.all_edges():
        if edge.target and not isinstance(edge.needer, InProvider):
            asked_for.append(edge.target)
    direct = {id(node.plan) for node in asked_for if isinstance(node, InProvider)}
    lines = RequiresDist(plan, allow_partial=allow_partial)
    findings: list[Finding] = []
    for provider in used:
        if id(provider.plan) in direct:
            lines.add(provider, pool.required)
            if not allow_partial:
                findings += _was_partial(provider, pool)
    # What only other providers load is, as a rule, among their own requirements.
    required = None
    for provider in used:
        if id(provider.plan) not in direct:
            required = required or pool.required_by(lines.plan())
            added = lines.add(provider, required)
            if provider.has_users_range:
                # Any of the lines may have changed.
                required = None
            elif added:
                required.add(parse_dependency(added))
    return lines.plan().with_findings(findings)


def _was_partial(provider: Provider, pool: ProviderPool) -> Iterator[Finding]:
    project = provider.plan.name.project
    stated = pool.required.sometimes.get(project)
    if stated is not None:
        message = (
            f"`{stated.text}` does not give every plain install {project}, so the wheel now requires that"
        )
        hint = "if the package works without those libraries, pass --ignore requirement-missing"
        yield codes.LIBRARY_FROM_REQUIREMENT.at("", message, hint)


def _start_up(
    graph: BundleGraph,
    provided: list[InProvider],
    tables: list[Provider],
    self_found: set[Node],
    linker: Linker,
    *,
    may_be_overridden: bool,
) -> StartUp:
    """Return the code that loads what the providers' files cannot find, since those cannot be edited."""
    preloaded = linker.unreachable_in_providers(graph, provided)
    for name, included in graph.included.items():
        if graph.python.mentioning(name):
            preloaded.add(included)
    overridable = set()
    if not may_be_overridden:
        overridable = linker.overridable_in_providers(graph, provided)

    paths, preload, beside, shielded = [], [], [], []
    for node in provided:
        path = relative_path(node.location, graph.site.packages)
        paths.append(path)
        if node in preloaded:
            preload.append(path)
            continue
        if node in self_found:
            beside.append(path)
        if node in overridable:
            shielded.append(path)
    opened = _opened_in_tables(graph, provided, tables)
    return StartUp(provided=paths + opened, preload=preload + opened, beside=beside, shielded=shielded)


def _opened_in_tables(graph: BundleGraph, provided: list[InProvider], used: list[Provider]) -> list[str]:
    """Return globs for the files that a vendor's wheel opens by name, as its profile lists them."""
    opened = []
    for provider in used:
        if provider.row and any(node.plan is provider.plan for node in provided):
            for pattern in provider.row.opens:
                folder = provider.row.folder_of(pattern, graph.catalog.system)
                if folder:
                    opened.append(f"{folder}/{pattern}")
    return opened


def _found_in_own_wheel(graph: BundleGraph) -> set[Node]:
    """Return the libraries that only their own wheel asks for, and that it finds wherever it is installed."""
    loader = graph.platform.site_loader(graph.site)
    included = set(graph.included.values())

    def finds(edge: Edge, library: InProvider) -> bool:
        is_same_wheel = isinstance(edge.needer, InProvider) and edge.needer.plan is library.plan
        return is_same_wheel and loader.find(edge.name, Loaded.as_root(edge.needer)) is not None

    found: set[Node] = set()
    for library in graph.provided():
        if library not in included and all(finds(edge, library) for edge in graph.edges_to(library)):
            found.add(library)
    return found

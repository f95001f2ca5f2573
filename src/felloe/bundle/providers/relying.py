"""Making a wheel rely on the providers that it uses: requirements, and start-up code."""

from collections.abc import Iterator, Sequence

from felloe.bundle.graph import BundleGraph
from felloe.bundle.linkers import Linker
from felloe.bundle.providers.offers import Offers
from felloe.bundle.providers.provider import Provider
from felloe.bundle.start_up import StartUp, add_start_up, package_of
from felloe.findings import Finding, codes
from felloe.platforms import InProvider, InWheel, Loaded, Node, relative_path
from felloe.wheel import Plan


def rely_on(plan: Plan, graph: BundleGraph, offers: Offers, linker: Linker) -> Plan:
    """Add the requirement on each provider that is used, and the code that finds it under another root."""
    used = _used(graph, offers.providers)
    if not used:
        return plan
    allow_partial = linker.settings.ignored.covers(codes.REQUIREMENT_MISSING, "")
    plan = _with_requirements(plan, graph, used, offers, allow_partial)
    by_package: dict[str | None, list[InWheel]] = {}
    for node in graph.own():
        by_package.setdefault(package_of(plan, node.path, linker.settings.namespaces), []).append(node)
    # Python code that opens an included library by name may be in a package that has no binary.
    if any(isinstance(node, InProvider) for node in graph.included.values()):
        for module in graph.python.loading:
            package = package_of(plan, module, linker.settings.namespaces)
            if package:
                by_package.setdefault(package, [])
    for package, roots in by_package.items():
        loaded = graph.reachable([*roots, *graph.included.values()])
        provided = [node for node in loaded if isinstance(node, InProvider)]
        if package:
            plan = add_start_up(plan, package, _start_up(graph, provided, used, linker))
            plan = plan.with_findings(linker.check_provided(graph, provided))
        elif provided:
            plan = plan.with_findings(linker.check_loose_module(roots[0].path))
    return plan


def list_provider_assumptions(graph: BundleGraph, providers: Sequence[Provider]) -> Iterator[str]:
    """Yield what was taken from a profile's table, as clauses that follow "felloe assumed that"."""
    for provider in _used(graph, providers):
        if provider.row:
            paths = ", ".join(sorted(node.path for node in graph.provided() if node.plan is provider.plan))
            yield f"{provider.row.project} holds {paths}, with the symbols that are needed"


def _used(graph: BundleGraph, providers: Sequence[Provider]) -> list[Provider]:
    plans = {id(node.plan) for node in graph.provided()}
    return [provider for provider in providers if id(provider.plan) in plans]


def _with_requirements(
    plan: Plan, graph: BundleGraph, used: list[Provider], offers: Offers, allow_partial: bool
) -> Plan:
    from felloe.bundle.providers.requirements import with_requirement

    targets = [edge.target for edge in graph.all_edges() if not isinstance(edge.needer, InProvider)]
    called = {id(node.plan) for node in (*targets, *graph.included.values()) if isinstance(node, InProvider)}
    direct = [provider for provider in used if id(provider.plan) in called]
    for provider in direct:
        plan = with_requirement(plan, provider, offers.required, allow_partial=allow_partial)
        if not allow_partial:
            plan = plan.with_findings(_was_partial(provider, offers))
    # What only other providers load is, as a rule, among their own requirements.
    for provider in used:
        if id(provider.plan) not in called:
            plan = with_requirement(plan, provider, offers.required_by(plan), allow_partial=allow_partial)
    return plan


def _was_partial(provider: Provider, offers: Offers) -> Iterator[Finding]:
    project = provider.plan.name.project
    stated = offers.required.sometimes.get(project)
    if stated is not None:
        message = f"`{stated}` does not give every plain install {project}, so the wheel now requires that"
        hint = "if the package works without those libraries, pass --ignore requirement-missing"
        yield codes.LIBRARY_FROM_REQUIREMENT.at("", message, hint)


def _start_up(
    graph: BundleGraph, provided: list[InProvider], used: list[Provider], linker: Linker
) -> StartUp:
    """Return the code that loads what the providers' files cannot find, since those cannot be edited."""
    preloaded = linker.unreachable_in_providers(graph, provided)
    preloaded.update(node for name, node in graph.included.items() if graph.python.mentioning(name))
    shielded = linker.overridable_in_providers(graph, provided)
    beside = _found_in_own_wheel(graph, provided) - preloaded
    paths = {node: relative_path(node.location, graph.site.packages) for node in provided}

    opened = []
    for provider in used:
        if provider.row and any(node.plan is provider.plan for node in provided):
            for pattern in provider.row.opens:
                folder = provider.row.folder_of(pattern, graph.catalog.system)
                if folder:
                    opened.append(f"{folder}/{pattern}")
    return StartUp(
        provided=[*paths.values(), *opened],
        preload=[*(path for node, path in paths.items() if node in preloaded), *opened],
        beside=[path for node, path in paths.items() if node in beside],
        shielded=[path for node, path in paths.items() if node in shielded - preloaded],
    )


def _found_in_own_wheel(graph: BundleGraph, provided: list[InProvider]) -> set[Node]:
    """Return the libraries that only their own wheel asks for, and that it finds wherever it is installed."""
    loader = graph.platform.site_loader(graph.site)
    found: set[Node] = {node for node in provided if node not in graph.included.values()}
    for edge in graph.all_edges():
        needer, target = edge.needer, edge.target
        if isinstance(target, InProvider):
            is_same_wheel = isinstance(needer, InProvider) and needer.plan is target.plan
            if not is_same_wheel or not loader.find(edge.name, Loaded.as_root(needer)):
                found.discard(target)
    return found

"""Warnings about libraries that were copied though another wheel supplies them, and about idle flags."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from felloe.bundle.graph import BundleGraph
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers.pool import ProviderPool
from felloe.bundle.sdks import Sdks
from felloe.environment import Kind
from felloe.findings import Finding, codes
from felloe.platforms import Node, Source
from felloe.sizes import format_size
from felloe.wheel.metadata import fields_of

if TYPE_CHECKING:
    from felloe.bundle.providers.requirements import RequiredProjects


def advise(graph: BundleGraph, pool: ProviderPool, sdks: Sdks, options: BundleOptions) -> Iterator[Finding]:
    """Report the copies that need not have been made, and the providers that were not used."""
    yield from _unused(graph, pool, options)
    if options.require_sdk:
        yield from _not_in_tables(graph)
    if fields_of(graph.plan, "METADATA", "Requires-Dist"):
        yield from _supplied_anyway(graph, pool, sdks)


def _unused(graph: BundleGraph, pool: ProviderPool, options: BundleOptions) -> Iterator[Finding]:
    used = {id(node.plan) for node in graph.provided()}
    hint = "no requirement on it was added"
    named = [provider.plan for provider in pool.taken if provider.is_named]
    for plan in named:
        if id(plan) not in used:
            message = f"--provided-by {plan.name} holds no library that is needed"
            yield codes.PATTERN_UNUSED.at("", message, hint)
    if len(named) < len(set(options.provided_by)) and not used:
        message = "nothing that --provided-by names holds a library that is needed"
        hint = "only other projects' wheels for the same platform and Python count"
        yield codes.PATTERN_UNUSED.at("", message, hint)
    if options.require_sdk and not used and not _links_to_an_sdk(graph):
        message = "--require-sdk had nothing to do, since the wheel links to no library of an SDK"
        hint = "name with --include those that it opens at run time"
        yield codes.PATTERN_UNUSED.at("", message, hint)


def _links_to_an_sdk(graph: BundleGraph) -> bool:
    edges = graph.all_edges()
    return any(edge.source is not Source.DRIVER and graph.catalog.owner(edge.name) for edge in edges)


def _not_in_tables(graph: BundleGraph) -> Iterator[Finding]:
    for node in graph.copies():
        name = graph.label(node)
        profile = graph.catalog.owner(name)
        if profile:
            message = f"it was copied, since the profile of {profile.label} names no wheel that holds it"
            hint = "if there is one, give it to --provided-by"
            yield codes.SDK_WHEEL_UNKNOWN.at(name, message, hint)


def _supplied_anyway(graph: BundleGraph, pool: ProviderPool, sdks: Sdks) -> Iterator[Finding]:
    by_supplier: dict[tuple[str, str], list[Node]] = {}
    for node in graph.copies():
        supplier = _supplier(graph, node, pool.required, sdks)
        if supplier:
            by_supplier.setdefault(supplier, []).append(node)
    for (requirement, flag), nodes in by_supplier.items():
        names = ", ".join(map(graph.label, nodes))
        size = format_size(sum(node.entry.blob.size for node in nodes))
        message = f"the wheel gets a copy of {names} ({size}), which its requirement {requirement} supplies"
        yield codes.COPIED_FROM_REQUIREMENT.at("", message, f"to copy nothing, pass {flag}")


def _supplier(
    graph: BundleGraph, node: Node, required: "RequiredProjects", sdks: Sdks
) -> tuple[str, str] | None:
    """Return the wheel's requirement that supplies a library, and the flag that would leave it to that."""
    name = graph.label(node)
    rows = graph.catalog.vendor_wheels(name)
    projects = [row.project for row in rows]
    for row in rows:
        projects += row.frameworks
    for project in projects:
        requirement = required.leading_to(project)
        if requirement:
            return requirement.project, "--require-sdk"
    projects = graph.catalog.frameworks_with(name)
    package = sdks.owners.package_of(node.location, may_run_tools=False)
    if package and package.kind is Kind.WHEEL:
        projects.append(package.name)
    for project in projects:
        requirement = required.leading_to(project)
        if requirement:
            return requirement.project, f"--provided-by with {project}'s wheel, or an environment that has it"
    return None

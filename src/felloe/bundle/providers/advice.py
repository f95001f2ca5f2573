"""Warnings about libraries that were copied though another wheel supplies them, and about idle flags."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from felloe.bundle.graph import BundleGraph
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers.offers import Offers
from felloe.bundle.sdks import Sdks
from felloe.environment import Kind
from felloe.findings import Finding, codes
from felloe.platforms import Node, Source
from felloe.sizes import format_size
from felloe.wheel.metadata import fields_of

if TYPE_CHECKING:
    from felloe.bundle.providers.requirements import Required


def advise(graph: BundleGraph, offers: Offers, sdks: Sdks, options: BundleOptions) -> Iterator[Finding]:
    """Report the copies that need not have been made, and the providers that were not used."""
    yield from _unused(graph, offers, options)
    if options.require_sdk:
        yield from _not_in_tables(graph)
    if fields_of(graph.site.wheels[0], "METADATA", "Requires-Dist"):
        yield from _supplied_anyway(graph, offers, sdks)


def _unused(graph: BundleGraph, offers: Offers, options: BundleOptions) -> Iterator[Finding]:
    used = {id(node.plan) for node in graph.provided()}
    hint = "no requirement on it was added"
    named = [provider.plan for provider in offers.providers if provider.is_named]
    for plan in named:
        if id(plan) not in used:
            message = f"--provided-by {plan.name} holds no library that is needed"
            yield codes.PATTERN_UNUSED.at("", message, hint)
    if len(named) < len(set(options.provided_by)) and not used:
        message = "nothing that --provided-by names holds a library that is needed"
        hint = "only other projects' wheels for the same platform and Python count"
        yield codes.PATTERN_UNUSED.at("", message, hint)
    edges = [edge for edge in graph.all_edges() if edge.source is not Source.DRIVER]
    if options.require_sdk and not used and not any(graph.catalog.owner(edge.name) for edge in edges):
        message = "--require-sdk had nothing to do, since the wheel links to no library of an SDK"
        hint = "name with --include those that it opens at run time"
        yield codes.PATTERN_UNUSED.at("", message, hint)


def _not_in_tables(graph: BundleGraph) -> Iterator[Finding]:
    for node in graph.copies():
        name = graph.label(node)
        profile = graph.catalog.owner(name)
        if profile:
            message = f"it was copied, since the profile of {profile.label} names no wheel that holds it"
            hint = "if there is one, give it to --provided-by"
            yield codes.SDK_WHEEL_UNKNOWN.at(name, message, hint)


def _supplied_anyway(graph: BundleGraph, offers: Offers, sdks: Sdks) -> Iterator[Finding]:
    by_supplier: dict[tuple[str, str], list[Node]] = {}
    for node in graph.copies():
        supplier = _supplier(graph, node, offers.required, sdks)
        if supplier:
            by_supplier.setdefault(supplier, []).append(node)
    for (requirement, flag), nodes in by_supplier.items():
        names = ", ".join(map(graph.label, nodes))
        size = format_size(sum(node.entry.blob.size for node in nodes))
        message = f"the wheel gets a copy of {names} ({size}), which its requirement {requirement} supplies"
        yield codes.COPIED_FROM_REQUIREMENT.at("", message, f"to copy nothing, pass {flag}")


def _supplier(graph: BundleGraph, node: Node, required: "Required", sdks: Sdks) -> tuple[str, str] | None:
    """Return the wheel's requirement that supplies a library, and the flag that would leave it to that."""
    name = graph.label(node)
    rows = graph.catalog.vendor_wheels(name)
    for project in (*(row.project for row in rows), *(each for row in rows for each in row.frameworks)):
        requirement = required.leading_to(project)
        if requirement:
            return requirement.name, "--require-sdk"
    projects = graph.catalog.frameworks_with(name)
    package = sdks.owners.package_of(node.location, may_run_tools=False)
    if package and package.kind is Kind.WHEEL:
        projects.append(package.name)
    for project in projects:
        requirement = required.leading_to(project)
        if requirement:
            return requirement.name, f"--provided-by with {project}'s wheel, or an environment that has it"
    return None

"""Leaving libraries to the sibling wheels that hold them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from felloe.bundle.graph import BundleGraph
from felloe.bundle.linkers import Linker
from felloe.bundle.start_up import StartUp, add_start_up, package_of
from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.platforms import InProvider, InWheel, Node, relative_path
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of, with_fields

# The parsers of requirements are slow to import, and most runs have no provider.
if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


class Provider(NamedTuple):
    """A wheel that is installed alongside, and whose libraries are used where they are."""

    plan: Plan
    # The versions that the user accepts, if they said.
    versions: "SpecifierSet | None"


def read_providers(values: Sequence[str], read_wheel: Callable[[Path], Plan]) -> list[Provider]:
    """Read the wheels that `--provided-by` names."""
    return [Provider(read_wheel(Path(path)), versions) for path, versions in map(split_provider, values)]


def split_provider(value: str) -> "tuple[str, SpecifierSet | None]":
    """`WHEEL`, or `WHEEL` followed by a range such as `>=13,<14`."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    match = re.fullmatch(r"(.*\.whl)\s*(?:=(?!=))?(.+)", value)
    if match is None or value.endswith(".whl"):
        return value, None
    try:
        return match[1], SpecifierSet(match[2])
    except InvalidSpecifier as error:
        raise SettingsError(
            f"--provided-by ends in {match[2]!r}, which is not a version range", "write 'WHEEL>=13,<14'"
        ) from error


def rely_on(plan: Plan, graph: BundleGraph, providers: list[Provider], linker: Linker) -> Plan:
    """Add the requirement on each provider that is used, and the code that finds it under another root."""
    used = [node.plan for node in graph.provided()]
    for provider in providers:
        if any(provider.plan is other for other in used):
            plan = _requiring(plan, provider)
        else:
            message = f"--provided-by {provider.plan.name} holds no library that is needed"
            hint = "no requirement on it was added"
            plan = plan.with_findings([Finding("pattern-unused", "warning", "", message, hint)])
    if not used:
        return plan
    by_package: dict[str | None, list[InWheel]] = {}
    for node in graph.own():
        by_package.setdefault(package_of(plan, node.path, linker.settings.namespaces), []).append(node)
    for package, roots in by_package.items():
        loaded = graph.reachable([*roots, *graph.included.values()])
        provided: list[Node] = [node for node in loaded if isinstance(node, InProvider)]
        if package:
            plan = add_start_up(plan, package, _start_up(graph, provided, linker))
            plan = plan.with_findings(linker.check_provided(graph, provided))
        elif provided:
            plan = plan.with_findings(linker.check_loose_module(roots[0].path))
    return plan


def _start_up(graph: BundleGraph, provided: list[Node], linker: Linker) -> StartUp:
    """Return the code that loads what the providers' files cannot find, since those cannot be edited."""
    preloaded = {node for opener in provided for node in graph.opens(opener).values()}
    preloaded |= linker.unreachable_in_providers(graph, provided)
    paths = {node: relative_path(node.location, graph.site.packages) for node in provided}
    return StartUp(
        provided=list(paths.values()), preload=[paths[node] for node in provided if node in preloaded]
    )


def _requiring(plan: Plan, provider: Provider) -> Plan:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet
    from packaging.utils import canonicalize_name

    from felloe.wheel.requirements import need_for, parse_requirement

    name = provider.plan.name
    lines, stated = [], SpecifierSet()
    wanted = Requirement(name.project)
    for line in fields_of(plan, "METADATA", "Requires-Dist"):
        requirement = parse_requirement(line)
        if (
            requirement
            and canonicalize_name(requirement.name) == name.project
            and need_for(plan, requirement) == "always"
        ):
            stated &= requirement.specifier
            wanted.extras |= requirement.extras
        else:
            lines.append(line)
    wanted.specifier = provider.versions or stated or SpecifierSet(f"=={name.version}")
    if not wanted.specifier.contains(name.version, prereleases=True):
        raise Error(
            f"{name} is outside the range {wanted}",
            "give a wheel in that range, or another range after its name",
        )
    if stated == wanted.specifier:
        return plan
    return with_fields(plan, "METADATA", "Requires-Dist", [*lines, str(wanted)])

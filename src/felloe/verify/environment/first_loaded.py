"""Two copies of one library, of which the order of imports decides which serves."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from felloe.binary import Elf
from felloe.binary.symbol_names import demangle
from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed, Node, Source
from felloe.verify.environment.installed_set import InstalledSet


class Race(NamedTuple):
    """A library that lacks what the user of its namesake needs, and that another import may load first."""

    lesser: Edge
    better: Edge
    # A symbol or a version that only the better copy has.
    lost: str


def find_races(installed: InstalledSet) -> Iterator[Race]:
    """Yield one race for each name. Copies that are both in packages have a check of their own."""
    for copies in _copies_by_name(installed).values():
        for lesser, better in permutations(copies, 2):
            if isinstance(lesser, Installed) and isinstance(better, Installed):
                continue
            race = _race(installed, copies[lesser], copies[better])
            if race:
                yield race
                break


def report_race(installed: InstalledSet, race: Race) -> Finding:
    """Return the finding for a race. It is about a package's file, on whichever side one is."""
    graph = installed.graph
    lesser, better = race.lesser, race.better
    assert lesser.target is not None and better.target is not None
    message = (
        f"the order of imports decides which {lesser.name} serves: {graph.label(lesser.needer)} loads "
        f"{graph.label(lesser.target)}, and after that {graph.label(better.needer)} lacks {race.lost}, "
        f"which {graph.label(better.target)} has"
    )
    own = next(
        (edge.needer for edge in (lesser, better) if isinstance(edge.needer, Installed)), lesser.needer
    )
    return codes.LIBRARY_CLASH.at(graph.place(own), message, severity="warning")


def _copies_by_name(installed: InstalledSet) -> dict[str, dict[Node, list[Edge]]]:
    """Return the files that answer each name, each with the needs that it answers."""
    graph = installed.graph
    edges = [edge for edge in graph.all_edges() if edge.source is not Source.OFF_PATH]
    if edges:
        for module in installed.installation.standard_modules():
            edges += graph.needs_of_module(module)
    copies: dict[str, dict[Node, list[Edge]]] = {}
    for edge in edges:
        if edge.target and "/" not in edge.name:
            copies.setdefault(edge.name, {}).setdefault(edge.target, []).append(edge)
    return copies


def _race(installed: InstalledSet, to_lesser: list[Edge], to_better: list[Edge]) -> Race | None:
    # A module tells the user which import is meant, and a program is a process of its own.
    first = [edge for edge in to_lesser if edge.needer.binary.role == "library"]
    if not first:
        return None
    lesser = max(first, key=lambda edge: installed.is_named_as_module(edge.needer))
    assert lesser.target is not None
    for better in to_better:
        lost = _lost(installed, better, lesser.target) if better.needer.binary.role == "library" else None
        if lost:
            return Race(lesser, better, lost)
    return None


def _lost(installed: InstalledSet, need: Edge, other: Node) -> str | None:
    """Return a version or a symbol that a need would miss if `other` answered it."""
    assert need.target is not None
    needer, own, others = need.needer.binary, need.target.binary, other.binary
    if (
        isinstance(needer, Elf)
        and isinstance(own, Elf)
        and isinstance(others, Elf)
        and others.version_definitions
    ):
        versions = needer.version_needs.get(need.name, ())
        for version in versions:
            if version in own.version_definitions and version not in others.version_definitions:
                return version
        if versions:
            return None
    symbol = installed.symbols.lost_symbol(need.needer, need.target, other)
    return symbol and demangle(symbol)

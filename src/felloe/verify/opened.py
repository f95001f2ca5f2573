"""The libraries that a binary may open at run time, going by the names that it spells out."""

from collections.abc import Iterator
from typing import NamedTuple

from felloe.findings import Finding
from felloe.platforms import Installed, InstalledGraph, spelled_names
from felloe.sdk import unhashed
from felloe.verify.wheel_set import WheelSet


class Opened(NamedTuple):
    """What one binary spells out, apart from its own name, what it needs, and the system's libraries."""

    inside: list[Installed]
    # `*` stands for what is filled in at run time.
    outside: list[str]


def opened_by(graph: InstalledGraph, node: Installed) -> Opened:
    """Return the libraries that `node` names in its data. It costs one reading of that data."""
    opened = Opened([], [])
    if not node.binary.opens_libraries:
        return opened
    platform = graph.platform
    known = {
        platform.name_key(unhashed(name)) for name in (node.name, node.binary.soname, *node.binary.needed)
    }
    known |= set(map(platform.unversioned, known))
    for spelling in spelled_names(node.entry, platform):
        if spelling.is_vague or spelling.name in known or platform.is_system_library(spelling.name):
            continue
        holders = [nodes[0] for name, nodes in graph.by_name.items() if spelling.matches(name)]
        opened.inside.extend(each for each in holders if each is not node and each not in opened.inside)
        if not holders and spelling.ends_string and spelling.name not in opened.outside:
            opened.outside.append(spelling.name)
    return opened


def check_opened(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the libraries of an SDK that a wheel's own binaries open by name, and that nothing brings."""
    graph, catalog = wheel_set.graph, wheel_set.graph.catalog
    given = {name for plan in wheel_set.site.providers for name in wheel_set.library_names(plan)}
    for node in wheel_set.judged:
        # What an SDK's or a framework's own libraries open is the profile's to say.
        if catalog.owner(node.name) or catalog.is_framework(node.plan.name.project):
            continue
        names = []
        for name in opened_by(graph, node).outside:
            is_the_sdks = catalog.owner(name) is not None and not catalog.is_driver(name)
            is_given = name in given or any(graph.platform.unversioned(each) == name for each in given)
            if is_the_sdks and not (
                is_given or graph.excluded.match(name) or graph.declared_supplier(node, name)
            ):
                names.append(name)
        if names:
            message = (
                f"it may open {', '.join(names)} by name, which neither the wheel nor a requirement holds"
            )
            hint = "if users need it, require its wheel, or add it with `felloe bundle --include`"
            yield Finding("opens-unbundled", "note", graph.label(node), message, hint)

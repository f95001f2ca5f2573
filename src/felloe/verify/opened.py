"""The libraries that a binary may open at run time, going by the names that it spells out."""

from typing import NamedTuple

from felloe.platforms import Installed, InstalledGraph, spelled_names
from felloe.sdk import unhashed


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

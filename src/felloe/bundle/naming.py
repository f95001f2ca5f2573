"""What each bundled library is called."""

import glob
import hashlib
import posixpath
from collections.abc import Collection, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from felloe.bundle.graph import BundleGraph
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.self_checks import names_to_keep
from felloe.errors import Error
from felloe.globs import Match
from felloe.platforms import Node

_HASH_DIGITS = 8


class Names(NamedTuple):
    """The file name of each copy, and the patterns that had a say."""

    by_node: Mapping[Node, str]
    matched: frozenset[Match] = frozenset()


def own_names(graph: BundleGraph) -> dict[Node, str]:
    """Return the name that each copy gives itself, or else the one by which it was found."""
    names: dict[Node, str] = {}
    for node in graph.copies():
        names[node] = posixpath.basename(node.binary.soname) or graph.loaded[node].name
    return names


def requested_names(graph: BundleGraph) -> dict[Node, list[str]]:
    """Return the names and paths by which each library is needed, opened or included."""
    requested: dict[Node, dict[str, None]] = {}
    for edge in graph.all_edges():
        if edge.target:
            requested.setdefault(edge.target, {})[edge.name] = None
    for name, node in graph.included.items():
        requested.setdefault(node, {})[name] = None
    return {node: list(names) for node, names in requested.items()}


def _later_twins(graph: BundleGraph, names: Mapping[Node, str]) -> dict[Node, int]:
    """Number the copies that would share a name with an earlier one, though the loader keeps them apart.

    It takes two files for one only if a name that is asked for fits both.
    """
    key = graph.platform.name_key
    by_name: dict[str, list[Node]] = {}
    for node, name in names.items():
        by_name.setdefault(key(name), []).append(node)
    requested = {node: set(map(key, asked)) for node, asked in requested_names(graph).items()}
    numbers = {}
    for name, nodes in by_name.items():
        if len(nodes) == 1 or any(name in requested.get(node, [name]) for node in nodes):
            continue
        instances: list[set[str]] = []
        for node in nodes:
            own = requested[node]
            number = next((at for at, known in enumerate(instances) if known & own), len(instances))
            if number == len(instances):
                instances.append(set())
            instances[number] |= own
            if number and not is_shared(graph, node, name):
                numbers[node] = number
    return numbers


def hashed_names(graph: BundleGraph, options: BundleOptions, names: Mapping[Node, str]) -> Names:
    """Put a hash in each of `names`, unless the library must keep its name or the flags say so."""
    globs = parse_globs(options, graph.platform)
    opened = {*graph.included.values(), *graph.named}
    for node in graph.edges:
        opened.update(graph.opens(node).values())
    twins = _later_twins(graph, names)
    kept = names_to_keep(graph)
    hashed = set()
    matched: set[Match] = set()
    for node, name in names.items():
        spellings = (name, graph.loaded[node].name)
        forced = globs.mangle.matching(*spellings)
        spared = globs.no_mangle.matching(*spellings)
        matched |= forced | spared
        if node in kept:
            # A wildcard is not meant to break a library's check of itself.
            forced = frozenset(match for match in forced if not glob.has_magic(match.pattern))
        keeps_name = node in kept or options.no_mangle_all or node in opened or is_shared(graph, node, name)
        is_hashed = not spared and (forced or not (keeps_name or graph.python.naming(name)))
        if is_hashed or node in graph.private or node in twins:
            hashed.add(node)
    renamed = {node: kept.get(node, name) for node, name in names.items()}
    for node, digest in _digests(graph, names, hashed, options.salt, twins).items():
        renamed[node] = with_hash(names[node], digest)
    return Names(renamed, frozenset(matched))


def with_hash(name: str, digest: bytes) -> str:
    """Return a file name with the start of a digest before its first dot, as in `libx-1a2b3c4d.so.1`."""
    stem, dot, rest = name.partition(".")
    return f"{stem}-{digest.hex()[:_HASH_DIGITS]}{dot}{rest}"


def check_distinct(graph: BundleGraph, paths: Mapping[Node, str]) -> None:
    """Raise an error if two different files would get one path."""
    holders: dict[str, Node] = {}
    ignores_case = graph.platform.target.system.ignores_case
    for node, path in paths.items():
        other = holders.setdefault(path.lower() if ignores_case else path, node)
        if other is not node and other.entry.blob.sha256() != node.entry.blob.sha256():
            listed = "".join(f"\n  {each.location}   {graph.reasons[each]}" for each in (other, node))
            raise Error(
                f"two different files would be bundled as {posixpath.basename(path)}{listed}",
                "choose one with --sdk or --add-path",
            )


def is_shared(graph: BundleGraph, node: Node, name: str) -> bool:
    """Whether other wheels in the same process must find this library under its own name."""
    catalog = graph.catalog
    is_frameworks = catalog.framework(name) and not catalog.is_namesake(name, node.binary.needed)
    is_known = catalog.one_per_process(name) or catalog.owner(name) or is_frameworks
    return bool(is_known or catalog.is_host_coupled(name) or node in graph.sdks)


def _digests(
    graph: BundleGraph,
    names: Mapping[Node, str],
    hashed: Collection[Node],
    salt: str,
    twins: Mapping[Node, int],
) -> dict[Node, bytes]:
    """Hash each library with all that it loads, so that equal names mean equal behaviour."""
    below = {}
    for node in hashed:
        below[node] = [other for other in graph.needs(node).values() if other in hashed]

    def digest(node: Node, hashed_needs: list[bytes]) -> bytes:
        parts = [salt.encode(), node.entry.blob.sha256()]
        if node in twins:
            parts.append(b"twin %d" % twins[node])
        for name, other in graph.needs(node).items():
            if other not in hashed:
                parts.append(names.get(other, name).encode())
        return hashlib.sha256(b"\0".join(parts + hashed_needs)).digest()

    digests: dict[Node, bytes] = {}
    order = TopologicalSorter(below)
    # What lies outside the cycles still comes out in order.
    with suppress(CycleError):
        order.prepare()
    for ready in iter(order.get_ready, ()):
        for node in ready:
            digests[node] = digest(node, [digests[other] for other in below[node]])
        order.done(*ready)
    for node in hashed:
        if node not in digests:
            loaded = [other for other in graph.reachable([node]) if other in hashed]
            digests[node] = digest(node, sorted(other.entry.blob.sha256() for other in loaded))
    return digests

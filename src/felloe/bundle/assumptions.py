"""What `felloe bundle` took for granted, since no file could show it."""

from collections.abc import Iterable, Iterator

from felloe.binary import HostBinary
from felloe.bundle.graph import BundleGraph
from felloe.bundle.sdks import Sdks
from felloe.environment import Kind
from felloe.platforms import InProvider, OnDisk, Reason, Source

_SUPPLIERS = {
    Source.DRIVER: "the user's GPU driver supplies",
    Source.EXCLUDED: "the user's machine supplies",
    Source.REQUIREMENT: "the wheel's requirements supply, and load first,",
    Source.COMPILER_RUNTIME: "the user's machine has the compiler's runtime,",
}
_MOST_LISTED = 6


def list_assumptions(graph: BundleGraph, sdks: Sdks) -> tuple[str, ...]:
    """Return each assumption as a clause that follows "felloe assumed that"."""
    return (*_supplied(graph), *_not_opened(graph), *_shipped_together(graph, sdks), *_other_machines(graph))


def _supplied(graph: BundleGraph) -> Iterator[str]:
    edges = [edge for edge in graph.all_edges() if not isinstance(edge.needer, InProvider)]
    for source, supplier in _SUPPLIERS.items():
        names = {edge.name for edge in edges if edge.source is source}
        if names:
            yield f"{supplier} {_listed(names)}"


def _not_opened(graph: BundleGraph) -> Iterator[str]:
    names = sorted({name for names in graph.unanswered.values() for name in names})
    if names:
        yield f"the wheel works without these, which its binaries may open: {', '.join(names)}"


def _shipped_together(graph: BundleGraph, sdks: Sdks) -> Iterator[str]:
    opened = [edge.target for edge in graph.all_edges() if edge.reason is Reason.OPENED]
    unlisted = [node for node in opened if isinstance(node, OnDisk) and node not in graph.sdks]
    packages = [sdks.package_of(node.location) for node in unlisted]
    for root in sorted({package.root for package in packages if package.kind is Kind.FOLDER}):
        yield f"the files in {root} are one package, since no record says whose they are"


def _other_machines(graph: BundleGraph) -> Iterator[str]:
    plan = graph.site.wheels[0]
    foreign = [
        path
        for path, entry in plan.entries.items()
        if isinstance(entry.binary, HostBinary)
        and entry.binary.is_dynamic
        and path not in plan.host_binaries()
    ]
    if foreign:
        yield f"what is built for other machines needs nothing bundled: {_listed(foreign)}"


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    text = ", ".join(ordered[:_MOST_LISTED])
    if len(ordered) > _MOST_LISTED:
        text += f" and {len(ordered) - _MOST_LISTED} more"
    return text

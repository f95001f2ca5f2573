"""The checks that read no symbol table, which `bundle` can afford on every result."""

from collections.abc import Iterator

from felloe.findings import Finding
from felloe.platforms import InstalledGraph
from felloe.verify.binaries import check_binaries
from felloe.verify.companions import check_companions
from felloe.verify.loading import check_libraries
from felloe.verify.wheel_set import WheelSet


def check_set(graph: InstalledGraph) -> Iterator[Finding]:
    """Report missing libraries and data, faults in headers, and files that do not belong in a wheel."""
    wheel_set = WheelSet(graph)
    yield from check_libraries(wheel_set)
    yield from check_binaries(wheel_set)
    yield from check_companions(wheel_set)

"""Checks that return findings: about wheels, and about an installed environment.

Here are those that read no symbol table, which a command that writes wheels can afford on every result.
`felloe verify` itself is in `wheels` and `environment`, so that those commands do not import it.
"""

from collections.abc import Iterator

from felloe.findings import Finding
from felloe.platforms import InstalledGraph
from felloe.verify.archive import check_archive, check_names, folded_name
from felloe.verify.audience import Publisher
from felloe.verify.binaries import check_binaries
from felloe.verify.companions import check_companions, opened_in_set
from felloe.verify.loading import check_libraries
from felloe.verify.wheel_set import WheelSet, opened_by

__all__ = [
    "check_archive",
    "check_loading",
    "check_names",
    "check_set",
    "folded_name",
    "opened_by",
    "opened_in_set",
]


def check_loading(graph: InstalledGraph) -> Iterator[Finding]:
    """Report each library that is missing or off the search path, and those that come from elsewhere."""
    return check_libraries(WheelSet(graph, Publisher()))


def check_set(graph: InstalledGraph) -> Iterator[Finding]:
    """Report missing libraries and data, faults in headers, and files that do not belong in a wheel."""
    wheel_set = WheelSet(graph, Publisher())
    yield from check_libraries(wheel_set)
    yield from check_binaries(wheel_set)
    yield from check_companions(wheel_set)

"""Keeping the graph small where each of many plug-ins names all the others.

Plug-ins that share their loader's code all hold its pattern, such as `libfoo_%s.so`. The first of such a
family gets an edge to every other. Each later one gets an edge to that first, which leads on to the rest, and
to a few in each folder, which its search path must reach.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T")

# In a smaller family, each member gets an edge to every other.
SMALLEST_LARGE_FAMILY = 32
# One of them may be the opener itself.
_SAMPLES_IN_A_FOLDER = 2


def sample_of(members: Iterable[_T], folder_of: Callable[[_T], Hashable]) -> list[_T]:
    """Return the first few members of a family in each folder."""
    counts: Counter[Hashable] = Counter()
    sample = []
    for member in members:
        folder = folder_of(member)
        counts[folder] += 1
        if counts[folder] <= _SAMPLES_IN_A_FOLDER:
            sample.append(member)
    return sample

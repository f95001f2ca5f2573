"""The libraries of one wheel that stand in for each other, so that a process loads only one of them."""

import re
import string
from collections.abc import Callable, Iterator
from functools import partial

from felloe.platforms import Installed
from felloe.verify.lookalikes import Lookalikes, define_the_same
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# What tells variants apart: a last word such as _cuda128 or _avx2, or a number.
_VARIANT_ENDING = re.compile(r"(?<=\w)(?:[_-][A-Za-z0-9.]+|\d+)$")


class Variants:
    """Finds variants by their names and symbols. `users_of` gives a library and all that load it."""

    def __init__(self, wheel_set: WheelSet, users_of: Callable[[Installed], list[Installed]]) -> None:
        self._set = wheel_set
        self._users_of = users_of
        self._has_any: dict[Installed, bool] = {}
        self._lookalikes: dict[tuple[str, frozenset[Installed]], dict[str, Lookalikes]] = {}
        self._completed: dict[tuple[str, str], bool] = {}

    def has_any(self, node: Installed) -> bool:
        """Return whether some other library stands in for `node`."""
        if node not in self._has_any:
            self._has_any[node] = any(self.of(node))
        return self._has_any[node]

    def are_all_among(self, node: Installed, libraries: frozenset[Installed]) -> bool:
        """Return whether `libraries` holds `node` and all that stand in for it."""
        return node in libraries and not any(self.of(node, libraries))

    def completed_starts(self, node: Installed) -> list[str]:
        """Return the starts of the library's name to which Python code joins a value."""
        return [start for start in sorted(self._starts(node, node)) if self._completes(node.plan, start)]

    def of(self, node: Installed, apart_from: frozenset[Installed] = frozenset()) -> Iterator[Installed]:
        """Yield the libraries that stand in for `node`, some perhaps twice."""
        stem = _VARIANT_ENDING.sub("", self._stem_key(node))
        alike = self._alike(node.plan, apart_from).get(stem)
        if alike is None or alike.libraries == [node]:
            return
        for other in self._possible_variants(node, alike):
            if self._are_variants(node, other):
                yield other

    def _possible_variants(self, node: Installed, alike: Lookalikes) -> Iterator[Installed]:
        if self.completed_starts(node):
            yield from alike.named_otherwise(node)
        if not self._set.is_module(node):
            yield from alike.sharing_symbols_with(node)

    def _alike(self, plan: Plan, apart_from: frozenset[Installed]) -> dict[str, Lookalikes]:
        """Return a wheel's libraries by their stems, with and without what tells variants apart."""
        key = plan.dist_info, apart_from
        if key not in self._lookalikes:
            by_stem: dict[str, list[Installed]] = {}
            for node in self._set.contents(plan).binaries:
                if node.binary.role == "library" and not node.binary.is_alias and node not in apart_from:
                    for stem in {self._stem_key(node), _VARIANT_ENDING.sub("", self._stem_key(node))}:
                        by_stem.setdefault(stem, []).append(node)
            groups = {stem: Lookalikes(libraries, self._set.symbols) for stem, libraries in by_stem.items()}
            self._lookalikes[key] = groups
        return self._lookalikes[key]

    def _are_variants(self, one: Installed, other: Installed) -> bool:
        """Return whether `other`, which is among the lookalikes of `one`, stands in for it."""
        is_a_copy = (
            self._stem_key(one) == self._stem_key(other)
            and one.folder == other.folder
            and one.binary.soname == other.binary.soname
        )
        if is_a_copy:
            return False
        completes = partial(self._completes, one.plan)
        is_chosen_by_code = one.name != other.name and any(map(completes, self._starts(one, other)))
        symbols = self._set.symbols
        if not is_chosen_by_code and (self._set.is_module(one) or not define_the_same(one, other, symbols)):
            return False
        return one not in self._users_of(other) and other not in self._users_of(one)

    def _starts(self, one: Installed, other: Installed) -> set[str]:
        """Return the starts of a name that code may complete to that of either library."""
        one_stem = self._stem_key(one)
        stem = _VARIANT_ENDING.sub("", one_stem)
        # A format string may spell "libx_{backend}", or "libx_cuda{version}" for those of one backend.
        starts = {stem, stem.removeprefix("lib")}
        without_number = one_stem.rstrip(string.digits)
        if without_number == self._stem_key(other).rstrip(string.digits):
            starts.add(without_number)
        return starts - {""}

    def _completes(self, plan: Plan, start: str) -> bool:
        key = plan.dist_info, start
        if key not in self._completed:
            self._completed[key] = self._set.contents(plan).code.completes(start)
        return self._completed[key]

    def _stem_key(self, node: Installed) -> str:
        return self._set.graph.platform.name_key(self._set.stem(node))

"""The libraries that a binary names, though none of its strings is such a name."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from felloe.binary.split_strings import BLOCK, code_size, split_names, tail_names
from felloe.binary.strings import string_ranges
from felloe.platforms.graph import Node
from felloe.platforms.platform import Platform
from felloe.platforms.spelling import Spelling, parse_spellings
from felloe.sdk import Catalog

# Up to this much code and data, a search costs too little to ask whether it is likely to find anything.
_SMALL = 16 << 20
# A compiler splits no shorter start of a name, or keeps it in one piece that any code may have by chance.
_SHORTEST_START = 7
# The blocks in the data may leave this much of a name's end unchecked.
_UNCHECKED_END = 3


def names_in_tables(catalog: Catalog) -> Iterator[str]:
    """Yield the name or glob of each library that the profiles know a vendor's wheel to hold."""
    for profile in catalog.profiles:
        for row in profile.wheels:
            for names in row.folders(catalog.system).values():
                yield from names


class _Candidates(NamedTuple):
    """What the binaries that have the same libraries around them are searched for."""

    # The libraries' names, and the starts of some.
    texts: frozenset[str]
    # How many of the present libraries' names are among them.
    present_count: int


class HiddenNames:
    """Finds names that a compiler has split or a linker has merged, among those that a binary could mean."""

    def __init__(self, platform: Platform, catalog: Catalog) -> None:
        self._platform = platform
        self._catalog = catalog
        self._present: set[str] = set()
        # The names that may stand for a present library, in the order in which they were added.
        self._present_names: list[str] = []
        # By the libraries that are shipped with a binary, and those in its reach.
        self._candidates: dict[tuple[frozenset[str], frozenset[str]], _Candidates] = {}

    def add_present(self, file_names: Iterable[str]) -> None:
        """Add libraries that any binary could mean, since they are there for another reason."""
        new = set(map(self._platform.name_key, file_names)) - self._present
        self._present |= new
        self._present_names += self._with_shorter_versions(new)

    def find(
        self,
        node: Node,
        strings: Collection[str],
        *,
        shipped: frozenset[str] = frozenset(),
        in_reach: frozenset[str] = frozenset(),
    ) -> set[str]:
        """Return the hidden names of a binary that opens libraries, as its strings would have them.

        The candidates are the libraries that are `shipped` with it, `in_reach` of its search path, present
        or an SDK's. The start of a shipped name, such as `libfoo_`, may be among the results.
        """
        platform, suffix = self._platform, self._platform.library_suffix
        spellings = parse_spellings(strings, platform)
        candidates = self._candidates_among(shipped, in_reach)
        spelled = {each.name for each in spellings if each.ends_string and not each.folder.startswith("/")}

        found = set()
        tails = _ending_others(candidates, strings, suffix) - spelled
        ignores_case = platform.target.system.ignores_case
        blob, architecture = node.entry.blob, node.binary.architecture
        if tails:
            found |= tail_names(blob, architecture, tails, for_windows=ignores_case)
        if self._is_worth_searching(node, shipped, spellings):
            whole = self._seemingly_whole(node, candidates, spellings)
            found |= split_names(
                blob, architecture, candidates, suffix, for_windows=ignores_case, whole=whole
            )
        return found

    def _candidates_among(self, shipped: frozenset[str], in_reach: frozenset[str]) -> frozenset[str]:
        """Return the texts to search for. The set is made anew only when there is something to add to it."""
        key = shipped, in_reach
        if key in self._candidates:
            texts, present_count = self._candidates[key]
            added = set(self._present_names[present_count:])
        elif shipped or in_reach:
            texts = self._candidates_among(frozenset(), frozenset())
            added = self._with_shorter_versions([*shipped, *in_reach])
            added |= self._starts(map(self._platform.name_key, shipped))
        else:
            texts = frozenset()
            in_tables = [name for name in names_in_tables(self._catalog) if "*" not in name]
            added = self._with_shorter_versions(in_tables).union(self._present_names)
        if not added <= texts:
            texts |= added
        self._candidates[key] = _Candidates(texts, len(self._present_names))
        return texts

    def _with_shorter_versions(self, file_names: Iterable[str]) -> set[str]:
        """Return the names with all that may stand for them: `libx.so.1.2`, `libx.so.1` and `libx.so`."""
        names = set()
        for name in map(self._platform.name_key, file_names):
            shortest = self._platform.unversioned(name)
            while name.startswith(shortest):
                names.add(name)
                name = name.rpartition(".")[0]
        return {name for name in names if self._platform.library_suffix in name}

    def _starts(self, file_names: Iterable[str]) -> set[str]:
        """Return the starts of some names, to which code may join a variant's name and the suffix."""
        starts = set()
        for name in file_names:
            stem = self._platform.library_stem(name)
            starts.add(stem)
            starts.update(stem[: separator.end()] for separator in re.finditer("[_-]", stem))
        return {start for start in starts if len(start) >= _SHORTEST_START}

    def _is_worth_searching(self, node: Node, shipped: Collection[str], spellings: list[Spelling]) -> bool:
        """Whether the file is small, or there is reason to expect a name in its code."""
        blob, catalog = node.entry.blob, self._catalog
        if blob.size <= _SMALL or code_size(blob) + sum(map(len, string_ranges(blob.reader()))) <= _SMALL:
            return True
        # What an SDK's or a framework's own libraries open is the profile's to say.
        if catalog.owner(node.name) or catalog.framework(node.name):
            return False
        known = {node.name, node.binary.soname, *node.binary.needed}
        known.update(spelling.name for spelling in spellings)
        stems = {Spelling(self._platform.name_key(name)).stem for name in known}
        absent = set(map(self._platform.name_key, shipped)) - self._present
        has_unnamed = any(Spelling(name).stem not in stems for name in absent)
        return has_unnamed or any(catalog.owner(name) or catalog.is_driver(name) for name in known)

    def _seemingly_whole(self, node: Node, names: frozenset[str], spellings: list[Spelling]) -> set[str]:
        """Return the names whose blocks in the data would be no more than the start of an ordinary string."""
        texts = [spelling.name for spelling in spellings if len(spelling.name) != BLOCK]
        if node.binary.keeps_names_in_data:
            texts += map(self._platform.name_key, (node.name, *node.binary.needed))
        by_start = _by_checked_start(names)
        whole: set[str] = set()
        for text in texts:
            file_name = text.rpartition("/")[2]
            for length in range(len(file_name) + 1):
                whole.update(by_start.get(file_name[:length], ()))
        return whole


@lru_cache(maxsize=8)
def _by_checked_start(names: frozenset[str]) -> dict[str, list[str]]:
    """Group some names by the part of each that its blocks in the data must show."""
    by_start: dict[str, list[str]] = {}
    for name in names:
        by_start.setdefault(name[:-_UNCHECKED_END], []).append(name)
    return by_start


def _ending_others(names: frozenset[str], strings: Iterable[str], suffix: str) -> set[str]:
    """Return those of `names` that hold the suffix, and with which a longer string ends."""
    tails: set[str] = set()
    for text in strings:
        ends = (text[start:] for start in range(1, text.rfind(suffix) + 1))
        tails.update(names.intersection(ends))
    return tails

"""The libraries that a binary names, though none of its strings is such a name."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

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


class HiddenNames:
    """Finds names that a compiler has split or a linker has merged, among those that a binary could mean."""

    def __init__(self, platform: Platform, catalog: Catalog) -> None:
        self._platform = platform
        self._catalog = catalog

    def find(
        self,
        node: Node,
        strings: Collection[str],
        *,
        shipped: Iterable[str] = (),
        present: Iterable[str] = (),
    ) -> set[str]:
        """Return the hidden names of a binary that opens libraries, as its strings would have them.

        The candidates are the libraries that are `shipped` with it, those that are `present` for another
        reason, and the SDKs'. The start of a shipped name, such as `libfoo_`, may be among the results.
        """
        platform = self._platform
        spellings = parse_spellings(strings, platform)
        shipped = set(map(platform.name_key, shipped))
        present = set(map(platform.name_key, present))
        names = self._with_shorter_versions([*shipped, *present]) | self._sdk_names
        spelled = {each.name for each in spellings if each.ends_string and not each.folder.startswith("/")}

        found = set()
        tails = _ending_others(names - spelled, strings, platform.library_suffix)
        ignores_case = platform.target.system.ignores_case
        blob, architecture = node.entry.blob, node.binary.architecture
        if tails:
            found |= tail_names(blob, architecture, tails, for_windows=ignores_case)
        if self._is_worth_searching(node, shipped - present, spellings):
            whole = self._seemingly_whole(node, names, spellings)
            wanted = names | self._starts(shipped)
            suffix = platform.library_suffix
            found |= split_names(blob, architecture, wanted, suffix, for_windows=ignores_case, whole=whole)
        return found

    @cached_property
    def _sdk_names(self) -> set[str]:
        return self._with_shorter_versions(name for name in names_in_tables(self._catalog) if "*" not in name)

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
        has_unnamed = any(Spelling(name).stem not in stems for name in shipped)
        return has_unnamed or any(catalog.owner(name) or catalog.is_driver(name) for name in known)

    def _seemingly_whole(self, node: Node, names: Iterable[str], spellings: list[Spelling]) -> set[str]:
        """Return the names whose blocks in the data would be no more than the start of an ordinary string."""
        texts = [spelling.name for spelling in spellings if len(spelling.name) != BLOCK]
        if node.binary.keeps_names_in_data:
            texts += map(self._platform.name_key, (node.name, *node.binary.needed))
        joined = "".join(f"/{text}" for text in texts)
        return {name for name in names if f"/{name[:-_UNCHECKED_END]}" in joined}


def _ending_others(names: Collection[str], strings: Iterable[str], suffix: str) -> set[str]:
    """Return the names with which a longer string ends."""
    lengths = {len(name) for name in names}
    tails: set[str] = set()
    for text in strings:
        if suffix in text:
            tails.update(text[-length:] for length in lengths if length < len(text))
    return tails.intersection(names)

"""The files that a library names, and that its own package ships."""

import os
import posixpath
import re
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.binary.strings import string_ranges
from felloe.bundle.evidence import Evidence
from felloe.bundle.families import SMALLEST_LARGE_FAMILY, sample_of
from felloe.bundle.host_search import HostSearch
from felloe.bundle.neighbours import Neighbours, PackageFiles, Shipped
from felloe.bundle.obstacles import Cause, Obstacle
from felloe.bundle.package_paths import built_in_roots, paths_below
from felloe.bundle.plugin_folders import PluginFolders
from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.errors import Error
from felloe.platforms import HiddenNames, Loaded, Node, OnDisk, Platform, Spelling, read_strings
from felloe.wheel import Entry

# Each further text to search for costs a pass over the strings; all passes together read at most this.
_SEARCH_BUDGET = 256 << 20
_SMALLEST_FAMILY = 3
_FEWEST_NEEDLES = 4


class Plugin(NamedTuple):
    """A library or helper program that another opens at run time."""

    found: Loaded
    # The names that it may be opened by.
    names: tuple[str, ...]
    # From the opener's folder to its own.
    route: str = "."
    # Its opener may find it by listing its folder, so it must lie there even if a library also needs it.
    is_listed: bool = False


@dataclass(frozen=True, slots=True)
class Scan:
    """What one binary's strings show."""

    evidence: Evidence
    plugins: tuple[Plugin, ...] = ()
    # Data that it names, by the path from its own folder.
    data: dict[str, Entry] = field(default_factory=dict)
    # Paths of this machine that it has built in.
    embedded_paths: tuple[str, ...] = ()
    # Libraries of its package that look like its plug-ins, and that it does not name.
    doubtful: tuple[str, ...] = ()
    # By name, the files that it may open and that cannot be loaded.
    unusable: dict[str, Obstacle] = field(default_factory=dict)


class _FirstOfFamily(NamedTuple):
    """The first library that has named the large families which it is itself a member of."""

    # The files that are that library.
    own: list[Shipped]
    named: set[Shipped]


class Scanner:
    """Reads a binary's strings once, and matches them against the files of its package.

    `bundled` are the files of the graph, and may still grow.
    """

    def __init__(self, platform: Platform, sources: LibrarySources, bundled: Container[Node]) -> None:
        self._platform = platform
        self._search = sources.search
        self._sdks = sources.sdks
        self._files = sources.files
        self._bundled = bundled
        self._package_files = cache(partial(PackageFiles, platform=platform))
        self._neighbours = cache(partial(Neighbours, platform=platform))
        self._libraries_in = cache(self._list_libraries)
        self._hidden = HiddenNames(platform, sources.sdks.catalog)
        self._folders = PluginFolders(platform, sources)
        # Both are by the neighbours, the clues to large families and the search path that openers share.
        self._firsts: dict[Hashable, _FirstOfFamily] = {}
        self._samples: dict[Hashable, list[Shipped]] = {}

    def add_present(self, names: Iterable[str]) -> None:
        """Make known the names of further libraries that are bundled."""
        self._hidden.add_present(names)

    def scan(self, opener: Loaded) -> Scan:
        """Return what `opener` names."""
        node = opener.node
        if not isinstance(node, OnDisk):
            return self._scan_own(opener)
        package = self._sdks.package_of(node.location)
        neighbours = self._neighbours(self._package_files(package), node.folder)
        roots = built_in_roots(opener, package, self._sdks)
        opens = self._folders.opens_libraries(opener, neighbours)
        strings = read_strings(node.entry, self._platform, [*roots, *_needles(node, neighbours, opens=opens)])
        hidden: set[str] = set()
        if opens:
            hidden = self._hidden.find(node, strings, shipped=neighbours.library_names)
        evidence = Evidence(strings, self._platform, hidden)

        extensions = []
        in_folders = []
        if opens:
            extensions = self._extensions(opener, neighbours)
            in_folders = self._folders.find(opener, neighbours)
        candidates = self._named(opener, evidence, neighbours, opens=opens)
        candidates += _in_families(extensions, self._platform) + in_folders
        named = []
        for file in dict.fromkeys(candidates):
            if self._sdks.is_in(package, file.path):
                named.append(file)
        unusable = self._unusable(named, opener)
        readable = [file for file in named if file not in unusable]
        plugins = _plugins(readable, in_folders, opener, self._search, evidence)
        unnamed = set(extensions).difference(named)
        return Scan(
            evidence,
            plugins=(*plugins, *self._listed_plugins(opener)),
            data=self._data_among(readable, opener),
            embedded_paths=tuple(paths_below(roots, strings, node, self._platform)),
            doubtful=_one_name_each([file for file in extensions if file in unnamed]),
            unusable={file.name: obstacle for file, obstacle in unusable.items()},
        )

    def _scan_own(self, opener: Loaded) -> Scan:
        """Scan a binary of the wheel. It has no package, but its search path may lead to this machine's."""
        strings = read_strings(opener.node.entry, self._platform)
        in_reach = self._libraries_in(tuple(self._search.own_folders(opener)))
        hidden = self._hidden.find(opener.node, strings, in_reach=in_reach)
        return Scan(Evidence(strings, self._platform, hidden))

    def _list_libraries(self, folders: tuple[str, ...]) -> frozenset[str]:
        """Return the names of the libraries in those of `folders` that are not the system's."""
        names: set[str] = set()
        for folder in folders:
            if not self._search.is_system_folder(f"{folder}/"):
                names.update(filter(self._platform.is_library_name, self._files.names_in(folder)))
        return frozenset(names)

    def _unusable(self, named: list[Shipped], opener: Loaded) -> dict[Shipped, Obstacle]:
        """Return those of the named files that are damaged, or that are built for other machines."""
        unusable = {}
        foreign = []
        loadable = set()
        for file in named:
            location = self._files.location_of(file.path)
            try:
                binary = location and self._files.entry(location).binary
            except Error:
                unusable[file] = Obstacle(Cause.DAMAGED, "is damaged")
                continue
            if isinstance(binary, HostBinary) and binary.is_dynamic:
                if binary.target.overlaps(opener.binary.target) and self._platform.accepts(binary):
                    loadable.add(file.name)
                else:
                    foreign.append(file)
        for file in foreign:
            # A package may well hold a library once for each architecture.
            if file.name not in loadable:
                unusable[file] = Obstacle(Cause.DAMAGED, "is built for other machines")
        return unusable

    def _data_among(self, named: list[Shipped], opener: Loaded) -> dict[str, Entry]:
        """Return those of the named files that are no binaries, by their paths from the opener's folder."""
        data = {}
        for file in named:
            location = self._files.location_of(file.path)
            if location is None or self._platform.is_library_name(file.name):
                continue
            entry = self._files.entry(location)
            is_loaded = isinstance(entry.binary, HostBinary) and entry.binary.is_dynamic
            if not is_loaded:
                data[posixpath.normpath(f"{file.route}/{file.name}")] = entry
        return data

    def _listed_plugins(self, opener: Loaded) -> Iterator[Plugin]:
        """Yield the plug-ins that a profile lists, for libraries whose strings do not show them."""
        patterns: list[str] = []
        for companion in self._sdks.catalog.companions(opener.path, opener.binary.soname):
            patterns += companion.plugins
        for pattern in patterns:
            for path, entry in self._files.files_matching(opener.node.folder, pattern).items():
                found = self._search.at(entry.copied_from, opener)
                if found:
                    route, _, name = posixpath.normpath(path).rpartition("/")
                    yield Plugin(found, (name,), route or ".")

    def _extensions(self, opener: Loaded, neighbours: Neighbours) -> list[Shipped]:
        """Return the libraries beside an opener that are named after it and are linked against it."""
        platform = self._platform
        stem = platform.name_key(platform.library_stem(opener.name))
        own_names = platform.names_of(opener.node)
        extensions = []
        for file in neighbours.beside_starting(f"{stem}_", f"{stem}-"):
            found = self._folders.load(file, opener)
            if found and not own_names.isdisjoint(map(platform.name_key, found.binary.needed)):
                extensions.append(file)
        return extensions

    def _named(
        self, opener: Loaded, evidence: Evidence, neighbours: Neighbours, *, opens: bool
    ) -> list[Shipped]:
        """Return the libraries and data files near an opener that its strings name."""
        if evidence.is_empty:
            return []
        named = self._named_libraries(opener, evidence, neighbours, opens=opens)
        if not opens:
            named = neighbours.in_order_of_stems(named, evidence)
        if opener.binary.locates_itself:
            for file in neighbours.data_named(evidence.last_parts):
                if evidence.has_file(file.name, file.folder):
                    named.append(file)
        return named

    def _named_libraries(
        self, opener: Loaded, evidence: Evidence, neighbours: Neighbours, *, opens: bool
    ) -> list[Shipped]:
        """Return the libraries that an opener names. Of a large family, a sample may stand for all."""
        candidates = neighbours.with_stems(evidence.stems)
        large = set()
        for clue in neighbours.clues(evidence, may_be_joined=opens):
            if len(neighbours.family(clue)) >= SMALLEST_LARGE_FAMILY:
                large.add(clue)
            else:
                candidates += neighbours.family(clue)
        if not candidates and not large:
            return []
        searched = set()
        if any(route != "." for route in neighbours.by_route):
            searched = set(map(real_path, self._search.own_folders(opener)))
        needed = {Spelling(self._platform.name_key(name)).stem for name in opener.binary.needed}

        def is_named(file: Shipped) -> bool:
            # A library that only links to a helper holds the stems of its needs for other reasons.
            is_needed = Spelling(self._platform.name_key(file.name)).stem in needed
            may_be_joined = opener.binary.opens_libraries or (opens and not is_needed)
            return _is_named(file, evidence, searched, may_be_joined=may_be_joined)

        key = neighbours, frozenset(large), opener.binary.search_path
        first = self._firsts.get(key)
        if first and any(map(is_named, first.own)):
            if key not in self._samples:
                self._samples[key] = self._sample(first, map(neighbours.family, large), opener)
            return list(filter(is_named, neighbours.in_order(candidates + self._samples[key])))

        members = [file for clue in large for file in neighbours.family(clue)]
        named = list(filter(is_named, neighbours.in_order(candidates + members)))
        own = [file for file in members if self._files.location_of(file.path) == opener.node.location]
        if own:
            self._firsts.setdefault(key, _FirstOfFamily(own, set(named)))
        return named

    def _sample(
        self, first: _FirstOfFamily, families: Iterable[list[Shipped]], opener: Loaded
    ) -> list[Shipped]:
        """Return the members that a later opener must be judged for, since `first` does not stand in."""

        def folder_of(file: Shipped) -> tuple[str, bool]:
            # One that was left out leads no search path to its folder.
            found = self._folders.load(file, opener)
            return file.route, found is not None and found.node in self._bundled

        sample = list(first.own)
        for family in families:
            sample += [file for file in family if file not in first.named]
            sample += sample_of([file for file in family if file in first.named], folder_of)
        return sample


def _needles(node: Node, neighbours: Neighbours, *, opens: bool) -> list[str]:
    """Return what to search a library for besides whole names, as far as the budget goes."""
    needles = []
    if opens:
        # Plug-ins most often start as their opener does.
        own_start = node.name.removeprefix("lib")[:3].lower()
        needles += sorted(
            neighbours.library_needles, key=lambda needle: not needle.lower().startswith(own_start)
        )
    if node.binary.locates_itself:
        needles += neighbours.data_needles
    if len(needles) <= _FEWEST_NEEDLES:
        return needles
    size = sum(map(len, string_ranges(node.entry.blob.reader())))
    return needles[: max(_FEWEST_NEEDLES, _SEARCH_BUDGET // max(size, 1))]


def _is_named(file: Shipped, evidence: Evidence, searched: set[str], *, may_be_joined: bool) -> bool:
    """Whether the opener names a library, or a part that `may_be_joined`, and would find it where it lies."""
    is_in_reach = file.route == "." or file.folder in searched
    spellings = [each for each in evidence.spellings_of(file.name) if not _is_fixed(each.folder)]
    if spellings:
        # Out of reach of the loader, it is opened by a path that starts from the opener or is built in.
        return is_in_reach or not evidence.has_path(file.folder)
    if not may_be_joined:
        return False
    if is_in_reach and evidence.has_stem_of(file.name):
        return True
    return evidence.has_folder(file.route, file.folder)


def _in_families(extensions: list[Shipped], platform: Platform) -> list[Shipped]:
    """Return those that share their last word with several others, as plug-ins of one kind do."""
    last_words = {}
    stems_by_word: dict[str, set[str]] = {}
    for file in extensions:
        stem = platform.library_stem(file.name)
        word = re.split("[_-]", stem)[-1]
        last_words[file] = word
        stems_by_word.setdefault(word, set()).add(stem)
    return [file for file, word in last_words.items() if len(stems_by_word[word]) >= _SMALLEST_FAMILY]


def _one_name_each(libraries: list[Shipped]) -> tuple[str, ...]:
    """Return the shortest name of each library, which may have a file for each part of its version."""
    by_stem: dict[str, str] = {}
    for name in sorted((file.name for file in libraries), key=len):
        by_stem.setdefault(Spelling(name).stem, name)
    return tuple(by_stem.values())


def _is_fixed(folder: str) -> bool:
    """Whether a spelled folder is one of this machine's, and not the end of a path that is built."""
    return folder.startswith("/") and os.path.isdir(folder)


def _plugins(
    named: list[Shipped], in_folders: list[Shipped], opener: Loaded, search: HostSearch, evidence: Evidence
) -> Iterator[Plugin]:
    """Yield each binary among the files once, with all of its names. The nearest of one name counts."""
    by_node: dict[Node, Plugin] = {}
    listed = set(in_folders)
    names = {file.name for file in named}
    seen = set()
    for file in named:
        found = search.at(file.path, opener)
        if found is None or found.node is opener.node:
            continue
        is_farther = file.name in seen and file.route != "."
        if file not in listed and (is_farther or _is_other_version(file, names, evidence)):
            continue
        seen.add(file.name)
        earlier = by_node.get(found.node, Plugin(found, (), file.route, is_listed=file in listed))
        if earlier.route == file.route:
            by_node[found.node] = earlier._replace(names=(*earlier.names, file.name))
    yield from by_node.values()


def _is_other_version(file: Shipped, named: set[str], evidence: Evidence) -> bool:
    """Whether `libx.so` fits the file only as a start, while a version that is there is spelled too."""
    spellings = evidence.spellings_of(file.name)
    if not spellings or any(each.is_pattern or each.name == file.name for each in spellings):
        return False
    start = f"{spellings[0].name}."
    alike = evidence.spellings_with_stem(spellings[0].stem)
    return any(each.name.startswith(start) and each.name in named for each in alike)

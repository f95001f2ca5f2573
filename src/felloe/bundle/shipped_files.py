"""The files that a library names, and that its own package ships."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.binary.strings import string_ranges
from felloe.bundle.evidence import Evidence
from felloe.bundle.host_search import HostSearch
from felloe.bundle.neighbours import Neighbours, Shipped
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


class Scanner:
    """Reads a binary's strings once, and matches them against the files of its package."""

    def __init__(self, platform: Platform, sources: LibrarySources) -> None:
        self._platform = platform
        self._search = sources.search
        self._sdks = sources.sdks
        self._files = sources.files
        self._neighbours = cache(partial(Neighbours, platform=platform))
        self._hidden = HiddenNames(platform, sources.sdks.catalog)
        self._folders = PluginFolders(platform, sources)

    def scan(self, opener: Loaded, present: Collection[str] = ()) -> Scan:
        """Return what `opener` names. `present` are the names of the libraries that are bundled so far."""
        node = opener.node
        if not isinstance(node, OnDisk):
            return self._scan_own(opener, present)
        package = self._sdks.package_of(node.location)
        neighbours = self._neighbours(package, node.folder)
        roots = built_in_roots(opener, package, self._sdks)
        opens = self._folders.opens_libraries(opener, neighbours)
        strings = read_strings(node.entry, self._platform, [*roots, *_needles(node, neighbours, opens=opens)])
        hidden: set[str] = set()
        if opens:
            shipped = [file.name for file in neighbours.libraries]
            hidden = self._hidden.find(node, strings, shipped=shipped, present=present)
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
        return Scan(
            evidence,
            plugins=(*plugins, *self._listed_plugins(opener)),
            data=self._data_among(readable, opener),
            embedded_paths=tuple(paths_below(roots, strings, node, self._platform)),
            doubtful=_one_name_each([file for file in extensions if file not in named]),
            unusable={file.name: obstacle for file, obstacle in unusable.items()},
        )

    def _scan_own(self, opener: Loaded, present: Collection[str]) -> Scan:
        """Scan a binary of the wheel. It has no package, but its search path may lead to this machine's."""
        strings = read_strings(opener.node.entry, self._platform)
        in_reach = list(present)
        for folder in self._search.own_folders(opener):
            if not self._search.is_system_folder(f"{folder}/"):
                in_reach += filter(self._platform.is_library_name, self._files.names_in(folder))
        hidden = self._hidden.find(opener.node, strings, present=in_reach)
        return Scan(Evidence(strings, self._platform, hidden))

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
        for file in neighbours.libraries:
            if file.route == "." and platform.name_key(file.name).startswith((f"{stem}_", f"{stem}-")):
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
        libraries = neighbours.libraries
        if not opens:
            libraries = list(evidence.candidates(neighbours.by_stem).values())
        searched = set()
        if any(file.route != "." for file in libraries):
            searched = set(map(real_path, self._search.own_folders(opener)))
        named = []
        needed = {Spelling(self._platform.name_key(name)).stem for name in opener.binary.needed}
        for file in libraries:
            # A library that only links to a helper holds the stems of its needs for other reasons.
            is_needed = Spelling(self._platform.name_key(file.name)).stem in needed
            may_be_joined = opener.binary.opens_libraries or (opens and not is_needed)
            if _is_named(file, evidence, searched, may_be_joined=may_be_joined):
                named.append(file)
        if opener.binary.locates_itself:
            for file in neighbours.data:
                if evidence.has_file(file.name, file.folder):
                    named.append(file)
        return named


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
    seen = set()
    for file in named:
        found = search.at(file.path, opener)
        if found is None or found.node is opener.node:
            continue
        is_farther = file.name in seen and file.route != "."
        if file not in listed and (is_farther or _is_other_version(file, named, evidence)):
            continue
        seen.add(file.name)
        earlier = by_node.get(found.node, Plugin(found, (), file.route, is_listed=file in listed))
        if earlier.route == file.route:
            by_node[found.node] = earlier._replace(names=(*earlier.names, file.name))
    yield from by_node.values()


def _is_other_version(file: Shipped, named: list[Shipped], evidence: Evidence) -> bool:
    """Whether `libx.so` fits the file only as a start, while a version that is there is spelled too."""
    spellings = evidence.spellings_of(file.name)
    if not spellings or any(each.is_pattern or each.name == file.name for each in spellings):
        return False
    start = f"{spellings[0].name}."
    versioned = {each.name for each in evidence.spellings if each.name.startswith(start)}
    return any(other.name in versioned for other in named)

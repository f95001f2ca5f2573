"""The files that a library names, and that its own package ships."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import NamedTuple

from felloe.binary.strings import string_ranges
from felloe.bundle.evidence import Evidence
from felloe.bundle.host_search import HostSearch
from felloe.bundle.sdks import Sdks
from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.environment import Package
from felloe.platforms import Loaded, Node, OnDisk, Platform, Spelling, read_strings, relative_path
from felloe.wheel import Entry

# A file further up than this from its library is not found by a path from there.
_MOST_CLIMBS = 2
# Each further text to search for costs a pass over the strings; all passes together read at most this.
_SEARCH_BUDGET = 256 << 20
_SMALLEST_FAMILY = 3
_FEWEST_NEEDLES = 4
_NEEDLE_LENGTH = 6
# What only a build or a reader uses, and what is too common a name to be evidence.
_NOT_DATA = re.compile(
    r"\.(?:[ch]|[ch]pp|cc|cuh?|inc|inl|def|a|la|lib|pdb|o|pc|cmake|py[ci]?|md|html|gz|mo|whl)$"
    r"|/(?:include|doc|man|locale|[^/]*\.dist-info)/|/[^/._-]*$",
    re.IGNORECASE,
)


class Plugin(NamedTuple):
    """A library or helper program that another opens at run time."""

    found: Loaded
    # The names that it may be opened by.
    names: tuple[str, ...]
    # From the opener's folder to its own.
    route: str = "."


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


class _Shipped(NamedTuple):
    path: str
    folder: str
    name: str
    route: str


class _Neighbours:
    """The files of a package that a library in one folder could reach, nearest first."""

    def __init__(self, package: Package, folder: str, platform: Platform) -> None:
        self._platform = platform
        self.files = _nearby(package, folder)
        self.libraries = [file for file in self.files if platform.is_library_name(file.name)]
        self.by_stem: dict[str, dict[str, _Shipped]] = {}
        for file in self.libraries:
            self.by_stem.setdefault(Spelling(platform.name_key(file.name)).stem, {})[file.path] = file

    @cached_property
    def data(self) -> list[_Shipped]:
        """The files that a library may read at run time."""
        data = []
        for file in self.files:
            is_library = self._platform.is_library_name(file.name)
            if not is_library and not _NOT_DATA.search(f"/{file.route}/{file.name}"):
                data.append(file)
        return data

    @cached_property
    def library_needles(self) -> list[str]:
        """The texts that a string must hold to name a library without its suffix, or its folder."""
        needles = []
        for file in self.libraries:
            stem = self._platform.library_stem(file.name).removeprefix("lib")
            # Cut where a prefix may end, so that "foo_" is found for libfoo_bar.
            start = re.split(r"(?<=...)[_-]", stem, maxsplit=1)[0][:_NEEDLE_LENGTH]
            needles += [start.rstrip("0123456789"), posixpath.basename(file.route)]
        return [needle for needle in dict.fromkeys(needles) if len(needle) > 2]

    @cached_property
    def data_needles(self) -> list[str]:
        """The texts that a string must hold to name a data file: its suffix, or its name if that is short."""
        needles = []
        for file in self.data:
            suffix = posixpath.splitext(file.name)[1]
            needles.append(suffix if len(suffix) > 2 else file.name)
        return list(dict.fromkeys(needles))


class Scanner:
    """Reads a binary's strings once, and matches them against the files of its package."""

    def __init__(self, platform: Platform, sources: LibrarySources) -> None:
        self._platform = platform
        self._search = sources.search
        self._sdks = sources.sdks
        self._files = sources.files
        self._neighbours = cache(partial(_Neighbours, platform=platform))

    def scan(self, opener: Loaded) -> Scan:
        """Return what `opener` names. Only a file on disk has a package."""
        node = opener.node
        if not isinstance(node, OnDisk):
            return Scan(Evidence(read_strings(node.entry, self._platform), self._platform))
        package = self._sdks.package_of(node.location)
        neighbours = self._neighbours(package, node.folder)
        roots = _built_in_roots(node, self._sdks)
        strings = read_strings(node.entry, self._platform, [*roots, *_needles(node, neighbours)])
        evidence = Evidence(strings, self._platform)

        extensions = self._extensions(opener, neighbours)
        candidates = self._named(opener, evidence, neighbours) + _in_families(extensions, self._platform)
        named = []
        for file in dict.fromkeys(candidates):
            if self._sdks.is_in(package, file.path):
                named.append(file)
        return Scan(
            evidence,
            plugins=(*_plugins(named, opener, self._search, evidence), *self._listed_plugins(opener)),
            data=self._data_among(named, opener),
            embedded_paths=tuple(_embedded_paths(evidence, roots, node)),
            doubtful=tuple(file.name for file in extensions if file not in named),
        )

    def _data_among(self, named: list[_Shipped], opener: Loaded) -> dict[str, Entry]:
        """Return those of the named files that are no binaries, by their paths from the opener's folder."""
        data = {}
        for file in named:
            location = self._files.location_of(file.path)
            if location is None or self._platform.is_library_name(file.name):
                continue
            if not self._search.at(location, opener):
                data[posixpath.normpath(f"{file.route}/{file.name}")] = self._files.entry(location)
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

    def _extensions(self, opener: Loaded, neighbours: _Neighbours) -> list[_Shipped]:
        """Return the libraries beside an opener that are named after it and are linked against it."""
        if not opener.binary.opens_libraries:
            return []
        platform = self._platform
        stem = platform.name_key(platform.library_stem(opener.name))
        own_names = platform.names_of(opener.node)
        extensions = []
        for file in neighbours.libraries:
            if file.route == "." and platform.name_key(file.name).startswith((f"{stem}_", f"{stem}-")):
                found = self._search.at(file.path, opener)
                if found and not own_names.isdisjoint(map(platform.name_key, found.binary.needed)):
                    extensions.append(file)
        return extensions

    def _named(self, opener: Loaded, evidence: Evidence, neighbours: _Neighbours) -> list[_Shipped]:
        """Return the libraries and data files near an opener that its strings name."""
        if evidence.is_empty:
            return []
        libraries = neighbours.libraries
        if not opener.binary.opens_libraries:
            libraries = list(evidence.candidates(neighbours.by_stem).values())
        searched = set()
        if any(file.route != "." for file in libraries):
            searched = set(map(real_path, self._search.own_folders(opener)))
        named = []
        for file in libraries:
            if _is_named(file, opener.node, evidence, searched):
                named.append(file)
        if opener.binary.locates_itself:
            for file in neighbours.data:
                if evidence.has_file(file.name, file.folder):
                    named.append(file)
        return named


def _nearby(package: Package, folder: str) -> list[_Shipped]:
    routes: dict[str, tuple[str, str]] = {}
    shipped = []
    for path in package.files:
        listed_folder, _, name = path.rpartition("/")
        if listed_folder not in routes:
            real_folder = real_path(listed_folder or "/")
            routes[listed_folder] = real_folder, relative_path(real_folder, folder)
        real_folder, route = routes[listed_folder]
        if route.split("/").count("..") <= _MOST_CLIMBS:
            shipped.append(_Shipped(f"{real_folder}/{name}", real_folder, name, route))
    return sorted(shipped, key=lambda file: (file.route != ".", file.route.count("/")))


def _needles(node: Node, neighbours: _Neighbours) -> list[str]:
    """Return what to search a library for besides whole names, as far as the budget goes."""
    needles = []
    if node.binary.opens_libraries:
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


def _is_named(file: _Shipped, opener: Node, evidence: Evidence, searched: set[str]) -> bool:
    """Whether the opener names a library, and would find it where it lies."""
    is_in_reach = file.route == "." or file.folder in searched
    spellings = [each for each in evidence.spellings_of(file.name) if not _is_fixed(each.folder)]
    if spellings:
        # Out of reach of the loader, it is opened by a path that starts from the opener or is built in.
        return is_in_reach or not evidence.has_path(file.folder)
    if not opener.binary.opens_libraries:
        return False
    if is_in_reach and evidence.has_stem_of(file.name):
        return True
    return evidence.has_folder(file.route, file.folder)


def _in_families(extensions: list[_Shipped], platform: Platform) -> list[_Shipped]:
    """Return those that share their last word with several others, as plug-ins of one kind do."""
    last_words = {}
    stems_by_word: dict[str, set[str]] = {}
    for file in extensions:
        stem = platform.library_stem(file.name)
        word = re.split("[_-]", stem)[-1]
        last_words[file] = word
        stems_by_word.setdefault(word, set()).add(stem)
    return [file for file, word in last_words.items() if len(stems_by_word[word]) >= _SMALLEST_FAMILY]


def _is_fixed(folder: str) -> bool:
    """Whether a spelled folder is one of this machine's, and not the end of a path that is built."""
    return folder.startswith("/") and os.path.isdir(folder)


def _plugins(
    named: list[_Shipped], opener: Loaded, search: HostSearch, evidence: Evidence
) -> Iterator[Plugin]:
    """Yield each binary among the files once, with all of its names. The nearest of one name counts."""
    by_node: dict[Node, Plugin] = {}
    seen = set()
    for file in named:
        found = search.at(file.path, opener)
        if found is None or found.node is opener.node or (file.name in seen and file.route != "."):
            continue
        if _is_other_version(file, named, evidence):
            continue
        seen.add(file.name)
        earlier = by_node.get(found.node, Plugin(found, (), file.route))
        if earlier.route == file.route:
            by_node[found.node] = earlier._replace(names=(*earlier.names, file.name))
    yield from by_node.values()


def _is_other_version(file: _Shipped, named: list[_Shipped], evidence: Evidence) -> bool:
    """Whether `libx.so` fits the file only as a start, while a version that is there is spelled too."""
    spellings = evidence.spellings_of(file.name)
    if not spellings or any(each.is_pattern or each.name == file.name for each in spellings):
        return False
    start = f"{spellings[0].name}."
    versioned = {each.name for each in evidence.spellings if each.name.startswith(start)}
    return any(other.name in versioned for other in named)


def _built_in_roots(node: Node, sdks: Sdks) -> list[str]:
    """Return the folders of this machine, below which a path in the library will not exist elsewhere."""
    root = posixpath.dirname(node.folder)
    sdk = sdks.holding(node.location)
    if sdk and not sdk.shares_root:
        root = real_path(sdk.root)
    if root in ("/", "/usr", "/usr/lib", "/usr/local"):
        return ["/usr/share/", f"{node.folder}/"]
    return [f"{root}/"]


def _embedded_paths(evidence: Evidence, roots: list[str], node: Node) -> Iterator[str]:
    for path in evidence.paths_below(roots):
        # Compilers record source files' paths, which are never opened.
        is_source = re.search(r"\.(?:[ch]|[ch]pp|cc|cu|inc)$|/locale$", path)
        if not is_source and path not in node.binary.search_path:
            yield path

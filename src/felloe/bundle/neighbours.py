"""The files of a package that one of its libraries could reach by a path from its own folder."""

import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Literal, NamedTuple

from felloe.bundle.evidence import Evidence, stem_forms
from felloe.bundle.source_files import real_path
from felloe.environment import Package
from felloe.environment.packages import is_licence
from felloe.platforms import NameIndex, Platform, Spelling, relative_path

# A file further up than this from its library is not found by a path from there.
_MOST_CLIMBS = 2
_NEEDLE_LENGTH = 6
# What only a build, a shell, a desktop or a reader uses.
_NOT_DATA = re.compile(
    r"\.(?:[ch]|[ch]pp|cc|cuh?|inc|inl|def|a|la|lib|pdb|o|pc|cmake|m4|py[ci]?|gz|mo|whl|debug"
    r"|md|rst|html|pdf|info|bash|zsh|fish|desktop)$"
    r"|/(?:include|docs?|gtk-doc|man|info|examples?|licen[cs]es|locale|cmake|pkgconfig|aclocal|[^/]*\.dist-info"
    r"|conda-meta|(?:de)?activate\.d|profile\.d|bash[-_]completion[^/]*|completions|zsh|fish|emacs|vim|gdb"
    r"|applications|lintian)/"
    r"|/(?:readme|changelog|changes|news|authors)(?:\.[^/]*)?$",
    re.IGNORECASE,
)


class Shipped(NamedTuple):
    """One file of a package, as seen from a library's folder."""

    path: str
    folder: str
    name: str
    route: str


class Clue(NamedTuple):
    """A string that may stand for several libraries: `libx_*.so`, `libx_`, `x` or their folder's name."""

    kind: Literal["pattern", "prefix", "word", "folder"]
    text: str


class PackageFiles:
    """The files of a package by their real folders, which all of its libraries' neighbours are drawn from."""

    def __init__(self, package: Package, platform: Platform) -> None:
        self.package = package
        real_folders = cache(lambda folder: real_path(folder or "/"))
        # The real folder and the name of each file, in the package's order.
        self.files: list[tuple[str, str]] = []
        self.libraries_by_folder: dict[str, list[str]] = {}
        self.library_stems: set[str] = set()
        for path in package.files:
            folder, _, name = path.rpartition("/")
            self.files.append((real_folders(folder), name))
            if platform.is_library_name(name):
                self.libraries_by_folder.setdefault(real_folders(folder), []).append(name)
                self.library_stems.add(Spelling(platform.name_key(name)).stem)


class Neighbours:
    """The files of a package that a library in one folder could reach, nearest first.

    Those in other folders are listed only when asked for, since most libraries open nothing.
    """

    def __init__(self, package_files: PackageFiles, folder: str, platform: Platform) -> None:
        self._platform = platform
        self._package_files = package_files
        self._folder = folder
        self.package = package_files.package
        names = dict.fromkeys(package_files.libraries_by_folder.get(folder, ()))
        beside = [Shipped(f"{folder}/{name}", folder, name, ".") for name in names]
        self._beside_positions = {file: position for position, file in enumerate(beside)}
        self._beside_by_key = _grouped(beside, lambda file: [platform.name_key(file.name)])
        self._families: dict[Clue, list[Shipped]] = {}

    @cached_property
    def files(self) -> list[Shipped]:
        """Every file that is near enough."""
        route_to = cache(lambda folder: relative_path(folder, self._folder))
        shipped = []
        for folder, name in self._package_files.files:
            route = route_to(folder)
            if route.split("/").count("..") <= _MOST_CLIMBS:
                shipped.append(Shipped(f"{folder}/{name}", folder, name, route))
        return sorted(shipped, key=lambda file: (file.route != ".", file.route.count("/")))

    @cached_property
    def libraries(self) -> list[Shipped]:
        """The files that are named as libraries."""
        return [file for file in self.files if self._platform.is_library_name(file.name)]

    @cached_property
    def library_names(self) -> frozenset[str]:
        """The file names of `libraries`."""
        return frozenset(file.name for file in self.libraries)

    @cached_property
    def by_route(self) -> dict[str, list[Shipped]]:
        """The libraries by the route to their folder."""
        return _grouped(self.libraries, lambda file: [file.route])

    def in_order(self, files: Iterable[Shipped]) -> list[Shipped]:
        """Return some of the files, each once and nearest first."""
        return sorted(set(files), key=lambda file: self._positions[file])

    def in_order_of_stems(self, libraries: Iterable[Shipped], evidence: Evidence) -> list[Shipped]:
        """Return some of the libraries with those of one stem together."""
        libraries = self.in_order(libraries)
        if not evidence.open_patterns:
            ranks = {stem: rank for rank, stem in enumerate(evidence.stems)}
            return sorted(libraries, key=lambda file: ranks[self._stem(file)])
        return sorted(libraries, key=lambda file: self._positions[self._by_stem[self._stem(file)][0]])

    def beside(self, keys: Iterable[str]) -> list[Shipped]:
        """Return the libraries in the folder itself whose names have one of these keys."""
        files = {file for key in keys for file in self._beside_by_key.get(key, ())}
        return sorted(files, key=self._beside_positions.__getitem__)

    def beside_starting(self, *starts: str) -> list[Shipped]:
        """Return the libraries in the folder itself whose names' keys have one of these starts."""
        return self.beside(key for start in starts for key in self._keys.starting(start))

    def with_stems(self, stems: Iterable[str]) -> list[Shipped]:
        """Return the libraries whose names are one of `stems` up to the suffix."""
        known = self._package_files.library_stems.intersection(stems)
        return [file for stem in known for file in self._by_stem.get(stem, ())]

    def family(self, clue: Clue) -> list[Shipped]:
        """Return the libraries that a string may stand for, nearest first."""
        if clue not in self._families:
            self._families[clue] = self.in_order(self._fitting(clue))
        return self._families[clue]

    def _fitting(self, clue: Clue) -> Iterable[Shipped]:
        if clue.kind == "word":
            return self._by_word.get(clue.text, ())
        if clue.kind == "folder":
            return self._by_folder_name.get(clue.text, ())
        if clue.kind == "pattern":
            keys = self._keys.matching(Spelling(clue.text))
        else:
            start = clue.text.partition("*")[0]
            keys = self._keys.starting(start) + self._keys.starting(f"lib{start}")
        return [file for key in keys for file in self._by_key[key]]

    def _stem(self, file: Shipped) -> str:
        return Spelling(self._platform.name_key(file.name)).stem

    @cached_property
    def _positions(self) -> dict[Shipped, int]:
        return {file: position for position, file in enumerate(dict.fromkeys(self.files))}

    @cached_property
    def _by_key(self) -> dict[str, list[Shipped]]:
        return _grouped(self.libraries, lambda file: [self._platform.name_key(file.name)])

    @cached_property
    def _keys(self) -> NameIndex:
        return NameIndex(self._by_key)

    @cached_property
    def _by_stem(self) -> dict[str, list[Shipped]]:
        return _grouped(self.libraries, lambda file: [self._stem(file)])

    @cached_property
    def _by_word(self) -> dict[str, list[Shipped]]:
        def words(file: Shipped) -> set[str]:
            forms = stem_forms(self._platform.name_key(self._platform.library_stem(file.name)))
            return forms | {form.removeprefix("lib") for form in forms}

        return _grouped(self.libraries, words)

    @cached_property
    def _by_folder_name(self) -> dict[str, list[Shipped]]:
        elsewhere = [file for file in self.libraries if posixpath.basename(file.route) not in (".", "..")]
        return _grouped(elsewhere, lambda file: [self._platform.name_key(posixpath.basename(file.route))])

    def clues(self, evidence: Evidence, *, may_be_joined: bool) -> list[Clue]:
        """Return the strings of a binary that may each stand for several of the libraries."""
        clues = [Clue("pattern", pattern.name) for pattern in evidence.open_patterns]
        if may_be_joined:
            clues += [Clue("prefix", prefix) for prefix in evidence.prefixes]
            clues += [Clue("word", word) for word in evidence.possible_stems if word in self._by_word]
            clues += [Clue("folder", name) for name in evidence.folder_names if name in self._by_folder_name]
        return clues

    @cached_property
    def data(self) -> list[Shipped]:
        """The files that a library may read at run time, and whose names are more than a common word."""
        return [file for file in self.files if re.search("[._-]", file.name) and self._is_data(file)]

    def data_named(self, keys: Iterable[str]) -> list[Shipped]:
        """Return those of `data` whose names have one of these keys."""
        return self.in_order(file for key in keys for file in self._data_by_key.get(key, ()))

    def data_in(self, route: str) -> list[Shipped]:
        """Return the files of one folder that a library may read at run time."""
        return list(filter(self._is_data, self._files_by_route.get(route, ())))

    @cached_property
    def _data_by_key(self) -> dict[str, list[Shipped]]:
        return _grouped(self.data, lambda file: [self._platform.name_key(file.name)])

    @cached_property
    def _files_by_route(self) -> dict[str, list[Shipped]]:
        return _grouped(self.files, lambda file: [file.route])

    def _is_data(self, file: Shipped) -> bool:
        if self._platform.is_library_name(file.name) or is_licence(file.name):
            return False
        return not _NOT_DATA.search(f"/{file.route}/{file.name}")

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


def _grouped(files: list[Shipped], keys_of: Callable[[Shipped], Iterable[str]]) -> dict[str, list[Shipped]]:
    groups: dict[str, list[Shipped]] = {}
    for file in files:
        for key in keys_of(file):
            groups.setdefault(key, []).append(file)
    return groups

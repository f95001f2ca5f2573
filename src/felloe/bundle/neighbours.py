"""The files of a package that one of its libraries could reach by a path from its own folder."""

import posixpath
import re
from functools import cached_property
from typing import NamedTuple

from felloe.bundle.source_files import real_path
from felloe.environment import Package
from felloe.environment.packages import is_licence
from felloe.platforms import Platform, Spelling, relative_path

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


class Neighbours:
    """The files of a package that a library in one folder could reach, nearest first."""

    def __init__(self, package: Package, folder: str, platform: Platform) -> None:
        self._platform = platform
        self.package = package
        self.files = _nearby(package, folder)
        self.libraries = [file for file in self.files if platform.is_library_name(file.name)]
        self.by_stem: dict[str, dict[str, Shipped]] = {}
        self.by_route: dict[str, list[Shipped]] = {}
        for file in self.libraries:
            self.by_stem.setdefault(Spelling(platform.name_key(file.name)).stem, {})[file.path] = file
            self.by_route.setdefault(file.route, []).append(file)

    @cached_property
    def data(self) -> list[Shipped]:
        """The files that a library may read at run time, and whose names are more than a common word."""
        return [file for file in self.files if re.search("[._-]", file.name) and self._is_data(file)]

    def data_in(self, route: str) -> list[Shipped]:
        """Return the files of one folder that a library may read at run time."""
        return [file for file in self.files if file.route == route and self._is_data(file)]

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


def _nearby(package: Package, folder: str) -> list[Shipped]:
    routes: dict[str, tuple[str, str]] = {}
    shipped = []
    for path in package.files:
        listed_folder, _, name = path.rpartition("/")
        if listed_folder not in routes:
            real_folder = real_path(listed_folder or "/")
            routes[listed_folder] = real_folder, relative_path(real_folder, folder)
        real_folder, route = routes[listed_folder]
        if route.split("/").count("..") <= _MOST_CLIMBS:
            shipped.append(Shipped(f"{real_folder}/{name}", real_folder, name, route))
    return sorted(shipped, key=lambda file: (file.route != ".", file.route.count("/")))

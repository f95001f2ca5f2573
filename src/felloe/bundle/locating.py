"""Finding the files that a path names, with the place that each has beside a bundled library."""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from glob import escape, has_magic
from typing import NamedTuple

from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.environment import Package
from felloe.globs import matches, split_pattern
from felloe.platforms import Loaded, Node, OnDisk, relative_path
from felloe.wheel import Entry

# A file further up than this is not in the library's own prefix.
_MOST_CLIMBS = 3


class Located(NamedTuple):
    """A file of this machine, and where it belongs in a wheel."""

    # Its folder leads through no link.
    path: str
    entry: Entry
    library: Loaded | None
    # From that library's folder, or else from the wheel's folder of libraries.
    route: str
    # The pattern names this very file, and not a folder or a wildcard that holds it.
    is_named: bool = False


def prefix_of(package: Package) -> str:
    """Return the folder that a package is installed into. That of the system's packages is /usr."""
    return "/usr" if package.root == "/" else package.root


class Locator:
    """Reads paths as counting from a bundled library's folder or prefix, from `--add-path`, or from here.

    `loaded` may still grow. Those of its nodes that are in `plugins` lie in a place of their own.
    """

    def __init__(
        self,
        loaded: Mapping[Node, Loaded],
        plugins: Collection[Node],
        sources: LibrarySources,
        add_path: Sequence[str],
    ) -> None:
        self._loaded = loaded
        self._plugins = plugins
        self._files = sources.files
        self._sdks = sources.sdks
        self._added = [real_path(path) for path in add_path]
        self._by_folder: dict[str, Loaded] = {}
        self._known_sizes = 0, 0

    def libraries(self) -> list[Loaded]:
        """Return the copies that lie in the wheel's folder of libraries itself."""
        return [loaded for node, loaded in self._loaded.items() if self.is_linked(node)]

    def is_linked(self, node: Node) -> bool:
        """Whether a file is one of `libraries`."""
        return isinstance(node, OnDisk) and node in self._loaded and node not in self._plugins

    def find(self, pattern: str) -> list[Located]:
        """Return the files that a path or glob names, and those in the folders that it names."""
        pattern = pattern.replace(os.sep, "/")
        if os.path.isabs(pattern):
            return self._below("", pattern)
        found = []
        for library in self._one_in_each_folder():
            found += self.beside(library, pattern)
        if found:
            return found
        for folder in self._other_bases():
            found = self._below(folder, pattern)
            if found:
                return found
        return self._in_packages(pattern)

    def paths_of(self, path: str) -> list[str]:
        """Return what a path with no wildcard may stand for on this machine, the likeliest first."""
        paths = self.paths_from_libraries(path)
        paths += [_with_real_folder(posixpath.join(base, path.rstrip("/"))) for base in self._other_bases()]
        for file in self._in_packages(escape(path)):
            end = f"{file.path}/".rindex(f"/{path.rstrip('/')}/") + len(path.rstrip("/"))
            paths.append(file.path[: end + 1])
        return list(dict.fromkeys(paths))

    def paths_from_libraries(self, route: str) -> list[str]:
        """Return where a route leads from each folder that a linked library lies in."""
        folders = [library.node.folder for library in self._one_in_each_folder()]
        return [_with_real_folder(posixpath.join(folder, route.rstrip("/"))) for folder in folders]

    def beside(self, library: Loaded, pattern: str) -> list[Located]:
        """Return what a pattern names from one library's folder. The route is kept as it is spelled."""
        found = []
        for route, entry, is_named in self._matching(library.node.folder, pattern):
            path = _with_real_folder(f"{library.node.folder}/{route}")
            found.append(Located(path, entry, library, posixpath.normpath(route), is_named))
        return found

    def place(self, path: str, entry: Entry, top: str | None = None) -> Located:
        """Return a file's place beside the nearest library of its prefix.

        If it is in no library's prefix, its path from the folder `top` counts, by default its own.
        """
        path = _with_real_folder(path)
        places = []
        for library in self._one_in_each_folder():
            route = relative_path(path, library.node.folder)
            prefix = prefix_of(self._sdks.package_of(library.node.location))
            # A wheel's record may list files above site-packages.
            is_near = path.startswith((f"{prefix}/", f"{posixpath.dirname(library.node.folder)}/share/"))
            is_below = not route.startswith("../")
            if (is_near or is_below) and route.count("../") <= _MOST_CLIMBS and library.node.location != path:
                places.append(Located(path, entry, library, route))
        if places:
            return min(places, key=lambda place: (place.route.count("../"), place.route.count("/")))
        return Located(path, entry, None, relative_path(path, top or posixpath.dirname(path)))

    def _one_in_each_folder(self) -> list[Loaded]:
        # Both only ever grow, so their sizes show whether they have changed.
        sizes = len(self._loaded), len(self._plugins)
        if sizes != self._known_sizes:
            self._known_sizes, self._by_folder = sizes, {}
            # One that opens libraries is likelier to be the one that reads its surroundings.
            for library in sorted(self.libraries(), key=lambda library: not library.binary.opens_libraries):
                self._by_folder.setdefault(library.node.folder, library)
        return list(self._by_folder.values())

    def _other_bases(self) -> list[str]:
        bases = [prefix_of(self._sdks.package_of(each.node.location)) for each in self._one_in_each_folder()]
        for profile in self._sdks.given_profiles:
            bases += [real_path(sdk.root) for sdk in self._sdks.of(profile)]
        return list(dict.fromkeys([*bases, *self._added, real_path(".")]))

    def _below(self, folder: str, pattern: str) -> list[Located]:
        literal, _ = split_pattern(f"{pattern.rstrip('/')}/")
        named = _with_real_folder(posixpath.join(folder, literal))
        if self._files.location_of(named):
            named = posixpath.dirname(named)
        # A folder that belongs to no library keeps its own name in the wheel.
        top = posixpath.dirname(real_path(named))
        found = []
        for route, entry, is_named in self._matching(folder, pattern):
            found.append(self.place(posixpath.join(folder, route), entry, top)._replace(is_named=is_named))
        return found

    def _matching(self, folder: str, pattern: str) -> Iterator[tuple[str, Entry, bool]]:
        pattern = pattern.rstrip("/")
        files = self._files.files_matching(folder, pattern)
        for route, entry in files.items():
            yield route, entry, not has_magic(pattern)
        # A wildcard at the top would match every folder beside a library of the system's.
        if (not files or has_magic(pattern)) and ("/" in pattern or not has_magic(pattern)):
            for route, entry in self._files.files_matching(folder, f"{pattern}/**").items():
                if route not in files:
                    yield route, entry, False

    def _in_packages(self, pattern: str) -> list[Located]:
        """Return the files of the libraries' packages whose paths end as the pattern does."""
        packages = {self._sdks.package_of(library.node.location): None for library in self.libraries()}
        ending = f"/**/{pattern.rstrip('/')}"
        found: list[Located] = []
        if pattern.startswith(("/", ".")):
            return found
        for package in packages:
            for path in package.files:
                is_match = matches(path, ending)
                location = (is_match or matches(path, f"{ending}/**")) and self._files.location_of(path)
                if location:
                    is_named = is_match and pattern == escape(pattern)
                    found.append(self.place(path, self._files.entry(location))._replace(is_named=is_named))
        return found


def _with_real_folder(path: str) -> str:
    folder, name = posixpath.split(path)
    return real_path(path) if name in (".", "..") else posixpath.join(real_path(folder), name)

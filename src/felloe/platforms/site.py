"""Where a set of wheels' files lie once installed, in an environment that exists only on paper."""

import posixpath
import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from felloe.findings import Place
from felloe.globs import matches_below, split_pattern
from felloe.platforms.graph import InProvider, Installed, InWheel
from felloe.wheel import Entry, Plan, WheelName

# No real path holds a NUL, so a search path that starts from here can never reach this machine's files.
PREFIX = "/\0env"


class InstalledFile(NamedTuple):
    """Any member of a wheel in a site, binary or not."""

    plan: Plan
    path: str
    entry: Entry


def python_folders(name: WheelName) -> list[str]:
    """Return the `lib/<folder>` of each Python that may install a wheel."""
    implementation = "pypy" if name.pythons[0].startswith("pp") else "python"
    free_threaded = "t" if name.abis[0].endswith("t") else ""
    return [f"{implementation}3.{minor}{free_threaded}" for minor in name.python_minors]


class Site:
    """The environment that results from installing `wheels` and `providers` together."""

    def __init__(self, wheels: Sequence[Plan], providers: Sequence[Plan] = ()) -> None:
        self.wheels = tuple(wheels)
        self.providers = tuple(providers)
        self.plans = (*wheels, *providers)
        python = min((python_folders(plan.name) for plan in self.plans), key=len)[0]
        self.packages = f"{PREFIX}/lib/{python}/site-packages"
        self._ignores_case = any(plan.target.system.ignores_case for plan in self.plans)
        # Libraries and programs by location. A later wheel overwrites an earlier one's file.
        self.binaries: dict[str, Installed] = {}
        for kind, plans in ((InWheel, wheels), (InProvider, providers)):
            for plan in plans:
                for path, binary in plan.host_binaries().items():
                    location = self.locate(plan, path)
                    self.binaries[location] = kind(location, plan.entries[path], binary, plan, path)
        self._by_folded_location = {self._fold(location): node for location, node in self.binaries.items()}
        self._binary_names = {self._fold(node.name) for node in self.binaries.values()}

    @cached_property
    def files(self) -> dict[str, InstalledFile]:
        """Every file, by location."""
        files = {}
        for plan in self.plans:
            for path, entry in plan.entries.items():
                files[self.locate(plan, path)] = InstalledFile(plan, path, entry)
        return files

    @cached_property
    def folders(self) -> set[str]:
        """Every folder that holds a file, and those above it."""
        found = {"/"}
        for folder in {location.rpartition("/")[0] for location in self.files}:
            while folder not in found:
                found.add(folder)
                folder = posixpath.dirname(folder)
        return found

    def locate(self, plan: Plan, path: str) -> str:
        """Return where the member `path` of `plan` is installed."""
        if ".data/" not in path or not path.startswith(f"{plan.data_folder}/"):
            return f"{self.packages}/{path}"
        scheme, _, rest = path.partition("/")[2].partition("/")
        elsewhere = {
            "scripts": f"{PREFIX}/bin",
            "data": PREFIX,
            "headers": f"{PREFIX}/include/{plan.name.project}",
        }
        return f"{elsewhere.get(scheme, self.packages)}/{rest}"

    def place(self, plan: Plan, path: str) -> Place:
        """Return a member as findings name it: with its project if there are several wheels."""
        if len(self.plans) == 1:
            return Place(path)
        return Place(path, plan.name.project)

    def node(self, plan: Plan, path: str) -> Installed:
        """Return the node of the library or program at `path` in `plan`."""
        return self.binaries[self.locate(plan, path)]

    def lookup(self, path: str) -> Installed | None:
        """Return the library or program that opening `path` would give."""
        node = self._by_folded_location.get(self._fold(posixpath.normpath(path)))
        if node is None or self.resolve(path) is None:
            return None
        return node

    def may_hold(self, name: str) -> bool:
        """Whether some library or program has this file name."""
        return self._fold(name) in self._binary_names

    def names_in(self, folder: str) -> Collection[str]:
        """Return the names of the files in a folder."""
        return self._listings.get(self._fold(posixpath.normpath(folder)), ())

    def files_matching(self, folder: str, pattern: str) -> list[str]:
        """Return the locations of the files that a glob names, counted from `folder`."""
        literal, rest = split_pattern(pattern)
        start = posixpath.normpath(posixpath.join(folder, literal)) + "/"
        below = self._files_below.get(self._fold(start), [])
        ignore_case = self._ignores_case
        return [file for file in below if matches_below(file[len(start) :], rest, ignore_case=ignore_case)]

    def resolve(self, path: str) -> str | None:
        """Return the path without its detours; None if one fails, as `a/../b` does unless `a` exists."""
        for climb in re.finditer(r"(?<!\.\.)/\.\.(?=/|$)", path):
            folder = posixpath.normpath(path[: climb.start()])
            if folder not in self._binary_folders and self._fold(folder) not in self._folded_folders:
                return None
        return posixpath.normpath(path)

    def in_packages(self, location: str) -> bool:
        """Whether a location is site-packages or lies below it."""
        return f"{location}/".startswith(f"{self.packages}/")

    def routes_to(self, folder: str, location: str) -> list[str]:
        """Return the relative paths that lead from the file at `location` to `folder`."""
        start = posixpath.dirname(location)
        if self.in_packages(location) or not self.in_packages(folder):
            return [relative_path(folder, start)]
        # The way from the prefix to site-packages depends on the Python and the distribution.
        pythons = python_folders(self.plans[0].name)
        layouts = ["lib/{}/site-packages"]
        if len(pythons) == 1:
            layouts += ["lib64/{}/site-packages", "lib/{}/dist-packages"]
        up = relative_path(PREFIX, start)
        down = relative_path(folder, self.packages)
        routes = []
        for python in pythons:
            for layout in layouts:
                routes.append(posixpath.normpath(f"{up}/{layout.format(python)}/{down}"))
        return routes

    @cached_property
    def _binary_folders(self) -> set[str]:
        return {node.folder for node in self.binaries.values()}

    @cached_property
    def _folded_folders(self) -> set[str]:
        return set(map(self._fold, self.folders))

    @cached_property
    def _listings(self) -> dict[str, list[str]]:
        listings: dict[str, list[str]] = {}
        for location in self.files:
            folder, _, name = location.rpartition("/")
            listings.setdefault(self._fold(folder), []).append(name)
        return listings

    @cached_property
    def _files_below(self) -> dict[str, list[str]]:
        """The locations of the files at any depth below each folder, by its path with a closing slash."""
        below: dict[str, list[str]] = {}
        for folder, locations in groupby(self.files, key=lambda location: location.rpartition("/")[0]):
            files = list(locations)
            above = ""
            for part in self._fold(folder).split("/"):
                above += f"{part}/"
                below.setdefault(above, []).extend(files)
        return below

    def _fold(self, text: str) -> str:
        return text.lower() if self._ignores_case else text


def is_on_paper(path: str) -> bool:
    """Whether a path is one of a `Site`'s, and so means nothing on this machine."""
    return "\0" in path


def relative_path(target: str, start: str) -> str:
    """Return the path from `start` to `target`, without asking the host for its current folder."""
    target_parts, start_parts = _parts(target), _parts(start)
    shared = len(posixpath.commonprefix([target_parts, start_parts]))
    return "/".join([".."] * (len(start_parts) - shared) + target_parts[shared:]) or "."


def _parts(path: str) -> list[str]:
    return [part for part in posixpath.normpath(path).split("/") if part not in ("", ".")]

"""Where a set of wheels' files lie once installed, in an environment that exists only on paper."""

import posixpath
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.wheel import Entry, Plan, WheelName

# No real path holds a NUL, so these can never be confused with the host's.
PREFIX = "/\0env"


class Installed(NamedTuple):
    plan: Plan
    path: str
    entry: Entry


def python_folders(name: WheelName) -> list[str]:
    """The `lib/<folder>` of each Python that may install the wheel."""
    kind, threads = "pypy" if name.pythons[0].startswith("pp") else "python", "t" * name.abis[0].endswith("t")
    return [f"{kind}3.{minor}{threads}" for minor in name.python_minors]


class Site:
    def __init__(self, plans: Sequence[Plan]) -> None:
        self.plans = plans
        python = min((python_folders(plan.name) for plan in plans), key=len)[0]
        self.packages = f"{PREFIX}/lib/{python}/site-packages"
        self.binaries: dict[str, tuple[Installed, HostBinary]] = {
            self.locate(plan, path): (Installed(plan, path, plan.entries[path]), binary)
            for plan in plans
            for path, binary in plan.host_binaries().items()
        }

    @cached_property
    def files(self) -> dict[str, Installed]:
        return {
            self.locate(plan, path): Installed(plan, path, entry)
            for plan in self.plans
            for path, entry in plan.entries.items()
        }

    @cached_property
    def folders(self) -> set[str]:
        found = {"/"}
        for folder in {location.rpartition("/")[0] for location in self.files}:
            while folder not in found:
                found.add(folder)
                folder = posixpath.dirname(folder)
        return found

    def locate(self, plan: Plan, path: str) -> str:
        """Where the member `path` of `plan` is installed."""
        if ".data/" not in path or not path.startswith(f"{plan.data_folder}/"):
            return f"{self.packages}/{path}"
        scheme, _, rest = path.partition("/")[2].partition("/")
        elsewhere = {
            "scripts": f"{PREFIX}/bin",
            "data": PREFIX,
            "headers": f"{PREFIX}/include/{plan.name.project}",
        }
        return f"{elsewhere.get(scheme, self.packages)}/{rest}"

    def lookup(self, path: str) -> tuple[str, HostBinary] | None:
        if posixpath.normpath(path) in self.binaries and (location := self.resolve(path)):
            return location, self.binaries[location][1]
        return None

    def resolve(self, path: str) -> str | None:
        """The path without its detours; None if one fails, as `a/../b` does unless `a` exists."""
        for climb in re.finditer(r"(?<!\.\.)/\.\.(?=/|$)", path):
            folder = posixpath.normpath(path[: climb.start()])
            if folder not in self._binary_folders and folder not in self.folders:
                return None
        return posixpath.normpath(path)

    @cached_property
    def _binary_folders(self) -> set[str]:
        return {posixpath.dirname(location) for location in self.binaries}

    def in_packages(self, location: str) -> bool:
        return f"{location}/".startswith(f"{self.packages}/")

    def entries_to(self, folder: str, location: str) -> list[str]:
        """Search path entries that lead from the file at `location` to `folder`."""
        route = relative_path(folder, posixpath.dirname(location))
        routes = [route]
        if self.in_packages(folder) and not self.in_packages(location):
            # The way from the prefix to site-packages depends on the Python and the distribution.
            pythons = python_folders(self.plans[0].name)
            layouts = ["lib/{}/site-packages"]
            layouts += ["lib64/{}/site-packages", "lib/{}/dist-packages"] if len(pythons) == 1 else []
            up, down = (
                relative_path(PREFIX, posixpath.dirname(location)),
                relative_path(folder, self.packages),
            )
            routes = [
                posixpath.normpath(f"{up}/{layout.format(python)}/{down}")
                for python in pythons
                for layout in layouts
            ]
        return list(map(origin_entry, routes))


def origin_entry(route: str) -> str:
    return "$ORIGIN" if route == "." else f"$ORIGIN/{route}"


def relative_path(target: str, start: str) -> str:
    """Like `posixpath.relpath`, without asking the host for its current folder."""
    to, origin = (
        [part for part in posixpath.normpath(path).split("/") if part not in ("", ".")]
        for path in (target, start)
    )
    shared = len(posixpath.commonprefix([to, origin]))
    return "/".join([".."] * (len(origin) - shared) + to[shared:]) or "."

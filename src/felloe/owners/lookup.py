"""Finding the package of a file."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cache

from felloe.owners.conda import CondaPrefix
from felloe.owners.folders import folder_package
from felloe.owners.package import Package
from felloe.owners.system import SystemPackages
from felloe.owners.wheels import InstalledWheels, wheel_package


class Owners:
    """Answers from the nearest record above a file, and then from the system's. Each record is read once."""

    def __init__(self) -> None:
        self._known: dict[str, Package | None] = {}
        self._system = SystemPackages()
        self._records_in = cache(_records_in)
        self.folder_package = cache(folder_package)

    def add_wheel(self, root: str, dist_info: str, members: Iterable[str]) -> None:
        """Make known a wheel that is not unpacked, whose members are seen below `root`."""
        self._remember(wheel_package(root, dist_info, members))

    def package_of(self, path: str, *, may_run_tools: bool = True) -> Package | None:
        """Return the package that a record says `path` belongs to. `path` leads through no link."""
        if path not in self._known:
            package = self._from_records(path) or self._system.package_of(path, may_run_tools=may_run_tools)
            if package:
                self._remember(package)
                # With a merged /usr, a package's list may spell its paths otherwise.
                package = self._known.get(path.removeprefix("/usr")) or package
            self._known[path] = package
        return self._known[path]

    def _remember(self, package: Package) -> None:
        for path in package.files:
            self._known.setdefault(path, package)

    def _from_records(self, path: str) -> Package | None:
        for folder in _folders_above(path):
            for records in self._records_in(folder):
                package = records.package_of(path)
                if package:
                    return package
        return None


def _folders_above(path: str) -> Iterator[str]:
    folder = posixpath.dirname(path)
    while folder != path:
        yield folder
        path, folder = folder, posixpath.dirname(folder)


def _records_in(folder: str) -> list[InstalledWheels | CondaPrefix]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    records: list[InstalledWheels | CondaPrefix] = []
    dist_infos = sorted(name for name in names if name.endswith(".dist-info"))
    if dist_infos:
        records.append(InstalledWheels(folder, dist_infos))
    if "conda-meta" in names:
        records.append(CondaPrefix(folder))
    return records

"""Wheels, packed or installed, as the owners of their files."""

import csv
import io
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from felloe.owners.package import Kind, Package, is_licence


def wheel_package(root: str, dist_info: str, members: Iterable[str]) -> Package:
    """Return the package whose metadata is in `dist_info`, and whose `members` lie below `root`."""
    distribution, _, version = dist_info.removesuffix(".dist-info").rpartition("-")
    name = canonicalize_name(distribution)
    members = list(members)
    metadata = [path for path in members if path.startswith(f"{dist_info}/")]
    declared = [path for path in metadata if path.startswith(f"{dist_info}/licenses/") or is_licence(path)]
    licences = {
        path.removeprefix(f"{dist_info}/").removeprefix("licenses/"): f"{root}/{path}"
        for path in declared or filter(is_licence, members)
    }
    return Package(
        kind=Kind.WHEEL,
        name=name,
        version=version,
        purl=f"pkg:pypi/{name}@{quote(version)}",
        root=root,
        files=tuple(posixpath.normpath(f"{root}/{path}") for path in members),
        licences={name: path for name, path in licences.items() if not name.startswith("..")},
    )


class InstalledWheels:
    """The RECORD files in one folder, such as site-packages or an unpacked wheel."""

    def __init__(self, root: str, dist_infos: list[str]) -> None:
        self._root = root
        self._records = {name: _read(f"{root}/{name}/RECORD") for name in dist_infos}

    def package_of(self, path: str) -> Package | None:
        """Return the wheel whose RECORD lists `path`."""
        member = path.removeprefix(f"{self._root}/")
        file_name = os.fsencode(posixpath.basename(member))
        for dist_info, record in self._records.items():
            if file_name not in record:
                continue
            rows = csv.reader(io.StringIO(os.fsdecode(record), newline=""))
            try:
                members = [row[0].replace("\\", "/") for row in rows if row]
            except csv.Error:
                continue
            if member in members:
                return wheel_package(self._root, dist_info, members)
        return None


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""

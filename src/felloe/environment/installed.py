"""Reading what is installed in an environment, without importing any of it."""

import csv
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

# What `felloe install` keeps in place of direct_url.json, which would make `pip freeze` print addresses.
ORIGIN_FILE = "felloe-origin.json"


@dataclass(frozen=True, slots=True, kw_only=True)
class InstalledPackage:
    """Describes one installed distribution."""

    project: str
    version: Version
    # Requires-Dist and Provides-Extra, as written.
    requires: tuple[str, ...]
    extras: tuple[str, ...]
    # The URL that it was installed from, if that was noted. For an editable install, its source folder's.
    origin: str | None
    is_editable: bool
    # Its .dist-info or .egg-info folder.
    dist_info: Path

    def __str__(self) -> str:
        return f"{self.project} {self.version}"

    def record(self) -> list[list[str]]:
        """Return the rows of its RECORD, or none if that cannot be read."""
        try:
            with (self.dist_info / "RECORD").open(newline="", encoding="utf-8") as file:
                return [row for row in csv.reader(file) if row]
        except (OSError, ValueError, csv.Error):
            return []


def read_installed_packages(import_path: Iterable[str]) -> dict[str, InstalledPackage]:
    """Return the packages in these folders by name. Of two with one name, the first counts, as for Python."""
    packages: dict[str, InstalledPackage] = {}
    for folder in import_path:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        for name in names:
            if not name.endswith((".dist-info", ".egg-info")):
                continue
            package = _read_package(Path(folder, name))
            if package is not None:
                packages.setdefault(package.project, package)
    return packages


def _read_package(dist_info: Path) -> InstalledPackage | None:
    from importlib.metadata import Distribution

    distribution = Distribution.at(dist_info)
    try:
        metadata = distribution.metadata
        project = canonicalize_name(metadata["Name"], validate=True)
        version = Version(metadata["Version"])
        requires = metadata.get_all("Requires-Dist") or []
        if dist_info.suffix == ".egg-info":
            requires = distribution.requires or []
    except (OSError, ValueError, KeyError, TypeError):
        # Installers pass over a damaged one too.
        return None
    origin, is_editable = _read_origin(dist_info)
    return InstalledPackage(
        project=project,
        version=version,
        requires=tuple(requires),
        extras=tuple(metadata.get_all("Provides-Extra") or ()),
        origin=origin,
        is_editable=is_editable,
        dist_info=dist_info,
    )


def _read_origin(dist_info: Path) -> tuple[str | None, bool]:
    for name in ("direct_url.json", ORIGIN_FILE):
        try:
            document = json.loads((dist_info / name).read_bytes())
            return str(document["url"]), bool(document.get("dir_info", {}).get("editable"))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            continue
    return None, False

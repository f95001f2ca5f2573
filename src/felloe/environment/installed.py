"""Reading what is installed in an environment, without importing any of it."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error
from felloe.wheel import WheelName
from felloe.wheel.metadata import read_fields
from felloe.wheel.record import RecordRow, read_record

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

    def labelled_version(self) -> Version:
        """Return its version, with the label that only its wheel's file name may have had."""
        try:
            origin = WheelName.parse(urlsplit(self.origin or "").path.rpartition("/")[2])
        except (Error, ValueError):
            return self.version
        if origin.project == self.project and origin.version.public == str(self.version):
            return origin.version
        return self.version

    def tags(self) -> set[Tag]:
        """Return the tags of the wheel that it came from, or none if its WHEEL file cannot be read."""
        tags: set[Tag] = set()
        try:
            for line in read_fields((self.dist_info / "WHEEL").read_bytes(), "Tag"):
                tags |= parse_tag(line)
        except (OSError, ValueError):
            return set()
        return tags

    def installer(self) -> str:
        """Return the tool that installed it, such as "pip", "uv" or "conda", or "" if that was not noted."""
        try:
            return (self.dist_info / "INSTALLER").read_text("utf-8", "replace").strip()
        except OSError:
            return ""

    def record(self) -> list[RecordRow]:
        """Return the rows of its RECORD, or none if that cannot be read."""
        return read_record(self.dist_info)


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

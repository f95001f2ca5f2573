"""The packages that an installer says it would take, read from pip's report or from a pylock.toml of uv's."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from felloe.repository import IndexFile, redact_url
from felloe.settings import read_toml


@dataclass(frozen=True, slots=True)
class Pick:
    """Holds a package that the installer would take."""

    project: str
    version: Version | None
    # The address of its file, folder or repository, where the installer says.
    url: str | None = field(default=None, repr=False)
    sha256: str | None = None
    # A requirement names that address, so it is on no index.
    is_direct: bool = False
    # Where it is needed, in a lock for several systems.
    marker: str = ""

    def is_file(self, file: IndexFile) -> bool:
        """Return whether this is the given file of an index."""
        return unquote(redact_url(self.url or "")) == unquote(redact_url(file.url))


def read_pip_report(path: Path) -> list[Pick]:
    """Return the packages in the output of `pip install --report`."""
    picks = []
    for item in json.loads(path.read_bytes())["install"]:
        metadata, download = item["metadata"], item["download_info"]
        hashes = download.get("archive_info", {}).get("hashes", {})
        name, version = canonicalize_name(metadata["name"]), Version(metadata["version"])
        picks.append(Pick(name, version, download["url"], hashes.get("sha256"), item["is_direct"]))
    return picks


def read_pylock(path: Path, tags: Sequence[str]) -> list[Pick]:
    """Return the packages of a lock, each with its best file for an interpreter that takes these tags."""
    ranks = {tag: place for place, tag in reversed(list(enumerate(tags)))}
    picks = []
    for package in read_toml(path).get("packages", []):
        fitting = [wheel for wheel in package.get("wheels", []) if _rank(wheel, ranks) is not None]
        places = sorted(fitting, key=lambda wheel: _rank(wheel, ranks) or 0)
        places += [package[key] for key in ("sdist", "archive", "directory", "vcs") if key in package]
        place = places[0] if places else {}
        pick = Pick(
            package["name"],
            Version(package["version"]) if "version" in package else None,
            url=_url_of(place, path.parent),
            sha256=place.get("hashes", {}).get("sha256"),
            is_direct="wheels" not in package and "sdist" not in package,
            marker=package.get("marker", ""),
        )
        picks.append(pick)
    return picks


def _rank(wheel: dict[str, Any], ranks: dict[str, int]) -> int | None:
    location = wheel.get("name") or wheel.get("path") or unquote(redact_url(wheel["url"]))
    *_, tags = parse_wheel_filename(os.path.basename(location))
    return min((ranks[str(tag)] for tag in tags if str(tag) in ranks), default=None)


def _url_of(place: dict[str, Any], folder: Path) -> str | None:
    if "commit-id" in place:
        subfolder = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
        return f"{place['type']}+{place['url']}@{place['commit-id']}{subfolder}"
    if "path" in place:
        return Path(os.path.abspath(folder / place["path"])).as_uri()
    return place.get("url")

"""Finding the files to publish, and reading the ones that are new."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from felloe.blob import FileBlob
from felloe.errors import Error, FormatError, SettingsError
from felloe.findings import Finding
from felloe.index.state import STORE, PublishedFile
from felloe.repository.files import VARIANTS_SUFFIX, FileName, restored_name
from felloe.repository.metadata import check_metadata_size, parse_metadata, read_sdist
from felloe.resolve.rules import Rules
from felloe.sdk.indexes import FAMILY_PATTERN
from felloe.wheel import Wheel

DEEPEST_FOLDER = 32
_SUFFIXES = (".whl", ".tar.gz", ".zip", VARIANTS_SUFFIX)


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file in the wheelhouse."""

    path: Path
    name: FileName
    # The first folder below the wheelhouse, if it is in one.
    folder: str | None
    size: int
    modified: int


def scan(wheelhouse: Path, site: Path, findings: list[Finding]) -> list[InputFile]:
    offers = []
    try:
        for folder, item in _walk(wheelhouse, {site.resolve(), site.resolve() / STORE}, ()):
            if (name := restored_name(item.name)) is None:
                if item.name.endswith(".whl"):
                    raise FormatError(
                        f"{item.path} does not have the file name of a wheel",
                        "restore its name, which has the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
                    )
                findings.append(Finding("file-skipped", "warning", item.name, "is not named NAME-VERSION"))
                continue
            status = item.stat()
            offers.append(InputFile(Path(item.path), name, folder, status.st_size, status.st_mtime_ns))
    except OSError as error:
        raise Error(
            f"cannot read {error.filename}: {error.strerror}", "name a folder of wheels that you may read"
        ) from error
    return offers


def _walk(
    folder: Path, skipped: set[Path], way: tuple[str, ...]
) -> Iterator[tuple[str | None, os.DirEntry[str]]]:
    if len(way) > DEEPEST_FOLDER:
        raise SettingsError(
            f"{folder} is nested more than {DEEPEST_FOLDER} folders deep",
            "name the folder of the wheels itself",
        )
    with os.scandir(folder) as listing:
        items = sorted(
            (item for item in listing if not item.name.startswith(".")), key=lambda item: item.name
        )
    for item in items:
        if item.is_dir():
            # Remembering the way down ends a loop of links.
            if (real := Path(item.path).resolve()) not in skipped:
                yield from _walk(Path(item.path), skipped | {real}, (*way, item.name))
        elif item.name.endswith(_SUFFIXES) and (item.is_file() or item.is_symlink()):
            yield way[0] if way else None, item


def family_of(offer: InputFile, rules: Rules, known: set[str]) -> str | None:
    """Its folder, or else the family that ends its project's name. None for a shared file."""
    if offer.folder:
        return checked_family(offer.folder)
    owner = rules.owner(offer.name.project)
    # A device package ends in a target, which may be a family's name too, but its extra leads to it anyway.
    for family in (*sorted(known), *(owner.install.families if owner else ())):
        head = offer.name.project.removesuffix(f"-{canonicalize_name(family)}")
        if head != offer.name.project and not rules.device_of(f"{head.rpartition('-')[2]}-{family}"):
            return family
    return None


def checked_family(name: str) -> str:
    if not re.match(FAMILY_PATTERN, name) or name.lower() == STORE or name.endswith((".html", ".json")):
        raise SettingsError(
            f"{name!r} cannot be the name of a family", f"use letters, digits, - and _, and not {STORE!r}"
        )
    return name


def digest_of(offer: InputFile) -> str:
    return FileBlob(offer.path).sha256().hex()


def describe(offer: InputFile, sha256: str, family: str | None, uploaded: str) -> PublishedFile:
    entry = PublishedFile(
        name=offer.name.text,
        sha256=sha256,
        size=offer.size,
        modified=offer.modified,
        uploaded=uploaded,
        family=family,
    )
    if offer.name.wheel:
        sidecar = sidecar_of(offer.path, offer.name)
        entry.metadata = parse_metadata(sidecar, offer.name)
        entry.sidecar_sha256 = hashlib.sha256(sidecar).hexdigest()
    elif offer.name.is_installable:
        with offer.path.open("rb") as file:
            entry.metadata = read_sdist(file, offer.name)
    return entry


def sidecar_of(path: Path, name: FileName) -> bytes:
    with Wheel(path) as wheel:
        member = f"{wheel.dist_info}/METADATA"
        check_metadata_size(wheel.members[member].size, name)
        return wheel.read(member)

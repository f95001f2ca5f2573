"""Finding the files to publish, and reading the ones that are new."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from felloe.blob import FileBlob
from felloe.errors import Error, FormatError, SettingsError
from felloe.findings import Finding, codes
from felloe.index.state import STORE, PublishedFile
from felloe.pytorch.labels import parse_torch_label
from felloe.repository import (
    VARIANTS_SUFFIX,
    FileName,
    check_metadata_size,
    parse_metadata,
    read_sdist,
    restored_name,
)
from felloe.resolve import Rules
from felloe.sdk import FAMILY_PATTERN
from felloe.wheel import Wheel
from felloe.wheel.gpu_record import read_gpu_record

DEEPEST_FOLDER = 32
_SUFFIXES = (".whl", ".tar.gz", ".zip", VARIANTS_SUFFIX)


@dataclass(frozen=True, slots=True)
class InputFile:
    """Describes a file in the wheelhouse."""

    path: Path
    name: FileName
    # The first folder below the wheelhouse, if it is in one.
    folder: str | None
    size: int
    modified: int


def scan(wheelhouse: Path, site: Path) -> tuple[list[InputFile], list[Finding]]:
    """Return the wheels and sdists below a folder, and a warning for each archive that is neither."""
    inputs, findings = [], []
    try:
        for folder, item in _walk(wheelhouse, {site.resolve(), site.resolve() / STORE}, ()):
            name = restored_name(item.name)
            if name is not None:
                status = item.stat()
                inputs.append(InputFile(Path(item.path), name, folder, status.st_size, status.st_mtime_ns))
            elif item.name.endswith(".whl"):
                raise FormatError(
                    f"{item.path} does not have the file name of a wheel",
                    "restore its name, which has the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
                )
            else:
                findings.append(codes.FILE_SKIPPED.at(item.name, "is not named NAME-VERSION"))
    except OSError as error:
        raise Error(
            f"cannot read {error.filename}: {error.strerror}", "name a folder of wheels that you may read"
        ) from error
    return inputs, findings


def _walk(
    folder: Path, skipped: set[Path], parents: tuple[str, ...]
) -> Iterator[tuple[str | None, os.DirEntry[str]]]:
    """Yield each archive, with the first folder below the wheelhouse that it lies in."""
    if len(parents) > DEEPEST_FOLDER:
        raise SettingsError(
            f"{folder} is nested more than {DEEPEST_FOLDER} folders deep",
            "name the folder of the wheels itself",
        )
    with os.scandir(folder) as listing:
        items = [item for item in listing if not item.name.startswith(".")]
    for item in sorted(items, key=lambda item: item.name):
        if item.is_dir():
            # Remembering the way down ends a loop of links.
            real = Path(item.path).resolve()
            if real not in skipped:
                yield from _walk(Path(item.path), skipped | {real}, (*parents, item.name))
        elif item.name.endswith(_SUFFIXES) and (item.is_file() or item.is_symlink()):
            yield (parents[0] if parents else None), item


def family_of(file: InputFile, rules: Rules, known: set[str]) -> str | None:
    """Return a file's folder, or else the family that ends its project's name. None is a shared file."""
    if file.folder:
        return checked_family(file.folder)
    project = file.name.project
    families = sorted(known - {"all"})
    owner = rules.owner(project)
    if owner is not None:
        families += owner.install.families
    for family in families:
        stem = project.removesuffix(f"-{canonicalize_name(family)}")
        # A device package ends in a target, which may be a family's name too, but its extra leads to it.
        is_device_package = rules.device_of(f"{stem.rpartition('-')[2]}-{family}")
        if stem != project and not is_device_package:
            return family
    return None


def checked_family(name: str) -> str:
    """Return the name, if it can be that of a family's folder."""
    if not re.match(FAMILY_PATTERN, name) or name.lower() == STORE or name.endswith((".html", ".json")):
        raise SettingsError(
            f"{name!r} cannot be the name of a family", f"use letters, digits, - and _, and not {STORE!r}"
        )
    return name


def digest_of(file: InputFile) -> str:
    """Return a file's SHA-256."""
    return FileBlob(file.path).sha256().hex()


def describe(file: InputFile, sha256: str, family: str | None, uploaded: str) -> PublishedFile:
    """Read a new file's metadata, and return its entry for the site's state."""
    entry = PublishedFile(
        name=file.name.text,
        sha256=sha256,
        size=file.size,
        modified=file.modified,
        uploaded=uploaded,
        family=family,
    )
    if file.name.wheel:
        with Wheel(file.path) as wheel:
            sidecar = _read_metadata(wheel, file.name)
            metadata = parse_metadata(sidecar, file.name)
            entry.metadata = msgspec.structs.replace(metadata, gpu_record=read_gpu_record(wheel))
        entry.sidecar_sha256 = hashlib.sha256(sidecar).hexdigest()
    elif file.name.is_installable:
        with file.path.open("rb") as stream:
            entry.metadata = read_sdist(stream, file.name)
    # Extensions are often published so. Any other such wheel was renamed by mistake.
    if entry.metadata.omits_label and parse_torch_label(file.name.version.local) is None:
        raise FormatError(
            f"the metadata of {file.name.text} describes {file.name.project} {file.name.version.public}",
            "installers refuse a renamed file; restore its name, or change its version with `felloe retag`",
        )
    return entry


def sidecar_of(path: Path, name: FileName) -> bytes:
    """Return a wheel's METADATA."""
    with Wheel(path) as wheel:
        return _read_metadata(wheel, name)


def _read_metadata(wheel: Wheel, name: FileName) -> bytes:
    member = f"{wheel.dist_info}/METADATA"
    check_metadata_size(wheel.members[member].size, name)
    return wheel.read(member)

"""The folder of files to publish: finding them, and adding the new ones to a site's state."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from felloe.blob import FileBlob
from felloe.errors import Error, FormatError, SettingsError
from felloe.findings import Finding, codes
from felloe.index.state import STORE, PublishedFile, State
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


def add_files(
    state: State, inputs: Iterable[tuple[InputFile, str | None]], advance: Callable[[int], None]
) -> dict[str, InputFile]:
    """Add each file to its family. Return where each path of the site can be copied from."""
    # Some disks and hosts ignore case.
    by_name: dict[str, list[PublishedFile]] = defaultdict(list)
    for entry in state.files:
        by_name[entry.name.lower()].append(entry)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    sources: dict[str, InputFile] = {}
    for file, family in inputs:
        namesakes = by_name[file.name.text.lower()]
        # A shared file, whose family is None, meets every other in some index.
        rivals = [each for each in namesakes if family is None or each.family in (None, family)]
        known = next((each for each in rivals if each.family in (None, family)), None)
        if known is None or not _is_unchanged(known, file, now):
            sha256 = FileBlob(file.path).sha256().hex()
            for rival in rivals:
                if rival.sha256 == sha256:
                    continue
                # A variants file grows as variants are added.
                if not rival.name.endswith(VARIANTS_SUFFIX) or rival.uploaded == now:
                    raise _name_taken(file, sources.get(rival.path))
                state.files.remove(rival)
                namesakes.remove(rival)
            if known is None or known.sha256 != sha256:
                known = _describe(file, sha256, family, now)
                state.files.append(known)
                namesakes.append(known)
            known.modified = file.modified
        advance(file.size)
        sources[known.path] = file
    return sources


def _is_unchanged(known: PublishedFile, file: InputFile, now: str) -> bool:
    # One that this very run added came from another folder, whatever its size and time.
    return (known.size, known.modified) == (file.size, file.modified) and known.uploaded != now


def _name_taken(file: InputFile, other: InputFile | None) -> Error:
    if other:
        return Error(
            f"{file.path} and {other.path} have one name but different bytes",
            "remove one; or, if each is in its GPU family's folder, pass --per-family",
        )
    return Error(
        f"{file.name.text} was published before with other bytes than {file.path} has",
        "caches and lock files hold the old hash; give the new build another version with `felloe retag`",
    )


def _describe(file: InputFile, sha256: str, family: str | None, uploaded: str) -> PublishedFile:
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

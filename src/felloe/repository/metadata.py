"""The parts of a distribution's metadata that decide what it can be installed with."""

import re
import tarfile
import tomllib
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import IO

import msgspec
from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import FormatError
from felloe.repository.files import FileName

LARGEST_METADATA = 16 << 20
_MOST_SDIST_MEMBERS = 500_000
_LARGEST_SDIST = 16 << 30
_SDIST_FILES = re.compile(r"(?:\./)?[^/]+/(PKG-INFO|pyproject\.toml)")
_REBUILD = "build the file again, or fetch it again"


class PackageMetadata(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="kebab"):
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str = ""
    # Of an sdist only.
    build_requires: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Dependency:
    project: str
    extras: frozenset[str]
    specifier: SpecifierSet
    # The one version that it allows, give or take a local label.
    pin: Version | None
    url: str | None
    marker: str

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.project}{extras}{self.specifier}"

    def allows(self, version: Version) -> bool:
        return self.specifier.contains(version, prereleases=True)


@lru_cache(maxsize=1 << 16)
def parse_dependency(text: str) -> Dependency:
    """Raises ValueError. Markers repeat from version to version, so they are parsed apart, once."""
    head, _, marker = (text, "", "") if "@" in text else text.partition(";")
    try:
        requirement = Requirement(head)
        marker = str(requirement.marker or marker).strip()
        if marker:
            parse_marker(marker)
    except RecursionError:
        raise ValueError(text) from None
    pins = [
        each.version for each in requirement.specifier if each.operator == "==" and "*" not in each.version
    ]
    return Dependency(
        project=canonicalize_name(requirement.name),
        extras=frozenset(map(canonicalize_name, requirement.extras)),
        specifier=requirement.specifier,
        pin=Version(max(pins, key=len)) if pins else None,
        url=requirement.url,
        marker=marker,
    )


@lru_cache(maxsize=1 << 12)
def parse_marker(text: str) -> Marker:
    return Marker(text)


@lru_cache(maxsize=1 << 14)
def dependencies_by_extra(metadata: PackageMetadata) -> dict[str, list[Dependency]]:
    """Under each extra, those whose marker names it. The rest are under the empty string."""
    groups: dict[str, list[Dependency]] = {"": []}
    for dependency in map(parse_dependency, metadata.requires):
        for extra in _extras_named(dependency.marker) or [""]:
            groups.setdefault(extra, []).append(dependency)
    return groups


@lru_cache(maxsize=1 << 12)
def _extras_named(marker: str) -> list[str]:
    # As packaging writes a marker: double quotes, single spaces, and extras normalised.
    found = re.findall(r'extra == "([^"]*)"|"([^"]*)" == extra', str(parse_marker(marker))) if marker else []
    return [canonicalize_name(after or before) for after, before in found]


def parse_metadata(data: bytes, name: FileName, build_requires: tuple[str, ...] = ()) -> PackageMetadata:
    """Read METADATA or PKG-INFO, which must describe the file called `name`."""
    # The description can be long, and is not needed.
    headers = re.split(rb"\r?\n\r?\n", data.removeprefix(b"\xef\xbb\xbf"), maxsplit=1)[0]
    fields, _ = parse_email(headers.decode("utf-8", "replace"))
    stated = f"{fields.get('name', 'no name')} {fields.get('version', 'with no version')}"
    try:
        agrees = (
            canonicalize_name(fields["name"]) == name.project and Version(fields["version"]) == name.version
        )
    except (KeyError, ValueError):
        agrees = False
    if not agrees:
        raise FormatError(
            f"the metadata of {name.text} describes {stated[:200]}",
            "installers refuse a renamed file; restore its name, or change its version with `felloe retag`",
        )
    metadata = PackageMetadata(
        requires=tuple(" ".join(text.split()) for text in fields.get("requires_dist", ())),
        extras=tuple(canonicalize_name(extra.strip()) for extra in fields.get("provides_extra", ())),
        requires_python=" ".join(fields.get("requires_python", "").split()),
        build_requires=build_requires,
    )
    for text in (*metadata.requires, *build_requires):
        try:
            parse_dependency(text)
        except ValueError:
            raise FormatError(
                f"{name.text} has a requirement that is not valid: {text[:200]!r}",
                "correct it and build again",
            ) from None
    return metadata


def metadata_in_wheel(stream: IO[bytes], name: FileName) -> bytes:
    """Reads only the directory and one member, so `stream` may be far away."""
    found = _from_zip(stream, name, re.compile(r"([^/]+)\.dist-info/METADATA"))
    own = [data for stem, data in found.items() if canonicalize_name(stem).startswith(f"{name.project}-")]
    if len(own) != 1:
        raise FormatError(f"{name.text} does not hold one METADATA file of {name.project}", _REBUILD)
    return own[0]


def read_sdist(stream: IO[bytes], name: FileName) -> PackageMetadata:
    found = _from_zip(stream, name, _SDIST_FILES) if name.text.endswith(".zip") else _from_tar(stream, name)
    if "PKG-INFO" not in found:
        raise FormatError(f"{name.text} holds no PKG-INFO, so it is not an sdist", _REBUILD)
    try:
        project = tomllib.loads(found.get("pyproject.toml", b"").decode("utf-8-sig"))
        # With nothing declared, installers build with setuptools.
        build_requires = tuple(map(str, project.get("build-system", {}).get("requires", ["setuptools"])))
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise FormatError(f"the pyproject.toml in {name.text} is not valid", _REBUILD) from None
    return parse_metadata(found["PKG-INFO"], name, build_requires)


def _from_zip(stream: IO[bytes], name: FileName, wanted: re.Pattern[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    try:
        with zipfile.ZipFile(stream) as archive:
            for member in archive.infolist():
                if (match := wanted.fullmatch(member.filename)) and len(found) < 8:
                    # zipfile cannot bound the output of its other methods.
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        raise zipfile.BadZipFile("it is not compressed with deflate")
                    with archive.open(member) as content:
                        found[match[1]] = _bounded(content, name)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        RuntimeError,
        OSError,
        OverflowError,
    ) as error:
        raise FormatError(f"{name.text} is not a sound ZIP archive: {error}", _REBUILD) from None
    return found


def _from_tar(stream: IO[bytes], name: FileName) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    try:
        with tarfile.open(fileobj=stream, mode="r:gz", tarinfo=_BoundedHeader) as archive:
            for count, member in enumerate(archive):
                if count > _MOST_SDIST_MEMBERS or member.offset_data + member.size > _LARGEST_SDIST:
                    raise tarfile.TarError("it unpacks to more than any source tree")
                match = _SDIST_FILES.fullmatch(member.name)
                if match and member.isfile() and (content := archive.extractfile(member)):
                    found[match[1]] = _bounded(content, name)
                if len(found) == 2:
                    break
    except (tarfile.TarError, zlib.error, EOFError, ValueError, OSError, RecursionError) as error:
        raise FormatError(f"{name.text} is not a sound tar archive: {error}", _REBUILD) from None
    return found


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads an extended header whole, however large it claims to be."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size < 0 or (not self.isfile() and self.size > LARGEST_METADATA):
            raise tarfile.TarError("a header's size is out of range")
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return member


def _bounded(content: IO[bytes], name: FileName) -> bytes:
    data = content.read(LARGEST_METADATA + 1)
    check_metadata_size(len(data), name)
    return data


def check_metadata_size(size: int, name: FileName) -> None:
    if size > LARGEST_METADATA:
        raise FormatError(
            f"the metadata of {name.text} is larger than the limit of {LARGEST_METADATA >> 20} MiB", _REBUILD
        )

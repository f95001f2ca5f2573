"""Reading and parsing the metadata of a wheel or an sdist in an index."""

import re
import tomllib
import zlib
from typing import IO, Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import FormatError
from felloe.repository.files import FileName
from felloe.requirements import PackageMetadata, parse_dependency
from felloe.wheel.gpu_record import GPU_RECORD, GpuRecord, parse_gpu_record

LARGEST_METADATA = 16 << 20
_MOST_SDIST_MEMBERS = 500_000
_LARGEST_SDIST = 16 << 30
_MOST_MATCHES = 8
_SDIST_FILES = re.compile(r"(?:\./)?[^/]+/(PKG-INFO|pyproject\.toml)")
_WHEEL_METADATA = re.compile(r"([^/]+\.dist-info/(?:METADATA|" + re.escape(GPU_RECORD) + "))")
_REBUILD = "build the file again, or fetch it again"


def parse_metadata(data: bytes, name: FileName, build_requires: tuple[str, ...] = ()) -> PackageMetadata:
    """Parse METADATA or PKG-INFO, which must describe the file called `name`."""
    # The parsers of this module are slow to import, and a run that fetches no metadata needs none.
    from email.parser import HeaderParser

    # The description can be long, and is not needed.
    head = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0]
    headers = HeaderParser().parsestr(head.decode("utf-8-sig", "replace"))

    def field(key: str) -> list[str]:
        return [" ".join(str(value).split()) for value in headers.get_all(key, ())]

    version = _check_identity(" ".join(field("Name")), " ".join(field("Version")), name)
    metadata = PackageMetadata(
        requires=tuple(field("Requires-Dist")),
        extras=tuple(map(canonicalize_name, field("Provides-Extra"))),
        requires_python=",".join(field("Requires-Python")),
        build_requires=build_requires,
        omits_label=version != name.version,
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


def _check_identity(project: str, version_text: str, name: FileName) -> Version:
    """Return the stated version, which must be the file's. A wheel's name may add a label to it."""
    allowed = {name.version}
    if name.wheel is not None:
        allowed.add(Version(name.version.public))
    try:
        version = Version(version_text)
        if canonicalize_name(project) == name.project and version in allowed:
            return version
    except ValueError:
        pass
    stated = f"{project or 'no name'} {version_text or 'with no version'}"
    raise FormatError(
        f"the metadata of {name.text} describes {stated[:200]}",
        "installers refuse a renamed file; restore its name, or change its version with `felloe retag`",
    )


def metadata_in_wheel(stream: IO[bytes], name: FileName) -> tuple[bytes, GpuRecord | None]:
    """Return a wheel's METADATA, and its record of GPUs if it was slimmed.

    Only its directory and those members are read, so it may be far away.
    """
    found = _read_from_zip(stream, name, _WHEEL_METADATA)
    listed = [path for path in found if path.endswith("/METADATA")]
    own = [path for path in listed if canonicalize_name(path).startswith(f"{name.project}-")]
    if len(own) != 1:
        raise FormatError(f"{name.text} does not hold one METADATA file of {name.project}", _REBUILD)
    record = found.get(own[0].removesuffix("METADATA") + GPU_RECORD)
    if record is None:
        return found[own[0]], None
    return found[own[0]], parse_gpu_record(record, name.text)


def read_sdist(stream: IO[bytes], name: FileName) -> PackageMetadata:
    """Return an sdist's metadata, with what its pyproject.toml needs for a build."""
    if name.text.endswith(".zip"):
        found = _read_from_zip(stream, name, _SDIST_FILES)
    else:
        found = _read_from_tar(stream, name)
    if "PKG-INFO" not in found:
        raise FormatError(f"{name.text} holds no PKG-INFO, so it is not an sdist", _REBUILD)
    try:
        project = tomllib.loads(found.get("pyproject.toml", b"").decode("utf-8-sig"))
        # With nothing declared, installers build with setuptools.
        build_requires = tuple(map(str, project.get("build-system", {}).get("requires", ["setuptools"])))
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise FormatError(f"the pyproject.toml in {name.text} is not valid", _REBUILD) from None
    return parse_metadata(found["PKG-INFO"], name, build_requires)


def check_metadata_size(size: int, name: FileName) -> None:
    """Refuse metadata that is larger than the limit."""
    if size > LARGEST_METADATA:
        raise FormatError(
            f"the metadata of {name.text} is larger than the limit of {LARGEST_METADATA >> 20} MiB", _REBUILD
        )


def _read_from_zip(stream: IO[bytes], name: FileName, wanted: re.Pattern[str]) -> dict[str, bytes]:
    """Return the members whose names match `wanted`, each under the pattern's first group."""
    import zipfile

    found: dict[str, bytes] = {}
    faults = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError)
    try:
        with zipfile.ZipFile(stream) as archive:
            for member in archive.infolist():
                match = wanted.fullmatch(member.filename)
                if match is None or len(found) >= _MOST_MATCHES:
                    continue
                # zipfile cannot bound the output of its other methods.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile("it is not compressed with deflate")
                with archive.open(member) as content:
                    found[match[1]] = _read_bounded(content, name)
    except faults as error:
        raise FormatError(f"{name.text} is not a sound ZIP archive: {error}", _REBUILD) from None
    return found


def _read_from_tar(stream: IO[bytes], name: FileName) -> dict[str, bytes]:
    import gzip
    import tarfile

    found: dict[str, bytes] = {}
    try:
        unpacked: Any = _BoundedReads(gzip.GzipFile(fileobj=stream, mode="rb"))
        with tarfile.open(fileobj=unpacked, mode="r:") as archive:
            for count, member in enumerate(archive):
                if member.size < 0:
                    raise tarfile.TarError("a header's size is out of range")
                if count > _MOST_SDIST_MEMBERS or member.offset_data + member.size > _LARGEST_SDIST:
                    raise tarfile.TarError("it unpacks to more than any source tree")
                match = _SDIST_FILES.fullmatch(member.name)
                if match is None or not member.isfile():
                    continue
                check_metadata_size(member.size, name)
                content = archive.extractfile(member)
                assert content is not None
                found[match[1]] = content.read()
                if len(found) == 2:
                    break
    except (tarfile.TarError, zlib.error, EOFError, ValueError, OSError, RecursionError) as error:
        raise FormatError(f"{name.text} is not a sound tar archive: {error}", _REBUILD) from None
    return found


class _BoundedReads:
    """Refuses a read past the limit: tarfile reads an extended header whole."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def tell(self) -> int:
        return int(self._stream.tell())

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= LARGEST_METADATA:
            raise ValueError("a header's size is out of range")
        return bytes(self._stream.read(size))


def _read_bounded(content: IO[bytes], name: FileName) -> bytes:
    data = content.read(LARGEST_METADATA + 1)
    check_metadata_size(len(data), name)
    return data

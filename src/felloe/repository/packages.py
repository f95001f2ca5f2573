"""Reading metadata out of a wheel or an sdist, without unpacking the rest."""

import re
import zlib
from typing import IO, Any

from packaging.utils import canonicalize_name

from felloe.errors import FormatError
from felloe.repository.files import FileName
from felloe.repository.metadata import parse_metadata
from felloe.requirements import PackageMetadata
from felloe.wheel.gpu_record import GPU_RECORD, GpuRecord, parse_gpu_record

LARGEST_METADATA = 16 << 20
_MOST_SDIST_MEMBERS = 500_000
_LARGEST_SDIST = 16 << 30
_MOST_MATCHES = 8
_SDIST_FILES = re.compile(r"(?:\./)?[^/]+/(PKG-INFO|pyproject\.toml)")
_WHEEL_METADATA = re.compile(r"([^/]+\.dist-info/(?:METADATA|" + re.escape(GPU_RECORD) + "))")
_REBUILD = "build the file again, or fetch it again"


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
    return found[own[0]], None if record is None else parse_gpu_record(record, name.text)


def read_sdist(stream: IO[bytes], name: FileName) -> PackageMetadata:
    """Return an sdist's metadata, with what its pyproject.toml needs for a build."""
    import tomllib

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

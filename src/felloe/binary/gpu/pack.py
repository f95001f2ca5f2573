"""ROCm's kernel pack (`.kpack`), and the reference to it that a library keeps in place of its kernels.

A pack is a 16-byte header, the code objects, and a MessagePack table of contents that runs to the end.
"""

import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.gpu.records import Container, GpuImage, ImageKind, PackReference
from felloe.blob import Piece, Reader, Zeros
from felloe.errors import FormatError

PACK_MAGIC = b"KPAK"
# Magic, version, offset of the table of contents.
_HEADER = struct.Struct("<4sIQ")
_LENGTH = struct.Struct("<I")
_ALIGNMENT = 64
_LONGEST_REFERENCE = 1 << 16
_TARGET = re.compile(r"[\w:+-]{1,99}", re.ASCII)
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Reference(msgspec.Struct):
    kernel_name: str
    kpack_search_paths: tuple[str, ...]


class _Kernel(msgspec.Struct):
    ordinal: int


class _Place(msgspec.Struct):
    offset: int
    size: int


class _Contents(msgspec.Struct):
    # Key, then target.
    toc: dict[str, dict[str, _Kernel]]
    compression_scheme: str = "none"
    blobs: list[_Place] = []
    zstd_offset: int = 0


class _Body(NamedTuple):
    pieces: list[Piece]
    end: int
    # The fields of the table of contents that say where the code objects lie.
    fields: dict[str, Any]


def parse_pack_reference(reader: Reader, offset: int, size: int) -> PackReference:
    """Read the content of a `.rocm_kpack_ref` section."""
    data = reader.read(offset, min(size, _LONGEST_REFERENCE))
    try:
        reference = msgspec.msgpack.decode(data.rstrip(b"\0"), type=_Reference)
    except _UNDECODABLE as error:
        raise FormatError(f"its reference to kernel packs is damaged: {error}") from error
    return PackReference(reference.kernel_name, reference.kpack_search_paths)


def read_pack(reader: Reader) -> Container:
    """Read a kernel pack's table of contents. No kernel is unpacked."""
    table = _read_table(reader)
    contents: _Contents = _decode(table, _Contents)
    if contents.compression_scheme == "none":
        places = contents.blobs
    elif contents.compression_scheme == "zstd-per-kernel":
        places = _read_frames(reader, contents.zstd_offset)
    else:
        raise FormatError(f"the kernel pack uses the unknown compression {contents.compression_scheme!r}")
    images = []
    for key, kernels in contents.toc.items():
        for target, kernel in kernels.items():
            if not _TARGET.fullmatch(target):
                raise FormatError(f"the kernel pack names the impossible target {target[:40]!r}")
            if not 0 <= kernel.ordinal < len(places):
                raise FormatError(f"the kernel pack lists a kernel for {target} that it does not hold")
            place = places[kernel.ordinal]
            if not _HEADER.size <= place.offset <= place.offset + place.size <= reader.size - len(table):
                raise FormatError(f"the kernel pack's code for {target} lies outside it")
            kind: ImageKind = "portable" if target == "amdgcnspirv" else "machine"
            images.append(GpuImage(kind, target, place.offset, place.size, key))
    return Container("kernel-pack", 0, reader.size, tuple(images))


def rebuild_pack(reader: Reader, kept: Sequence[GpuImage]) -> list[Piece]:
    """Return the pieces of a pack with only `kept`. Fields that felloe does not know stay as they are."""
    table: dict[str, Any] = _decode(_read_table(reader), dict[str, Any])
    # Two keys may share one code object.
    ordinals: dict[range, int] = {}
    toc: dict[str, dict[str, Any]] = {}
    for image in kept:
        ordinal = ordinals.setdefault(range(image.offset, image.offset + image.size), len(ordinals))
        kernel = table["toc"][image.name][image.target]
        toc.setdefault(image.name, {})[image.target] = {**kernel, "ordinal": ordinal}
    if table.get("compression_scheme", "none") == "none":
        body = _plain_body(list(ordinals))
    else:
        body = _zstd_body(list(ordinals))
    table |= {"toc": toc, **body.fields}
    if isinstance(table.get("gfx_arches"), list):
        table["gfx_arches"] = sorted({image.target for image in kept})
    header = _HEADER.pack(PACK_MAGIC, 1, body.end).ljust(_ALIGNMENT, b"\0")
    return [header, *body.pieces, msgspec.msgpack.encode(table)]


def _plain_body(code_objects: list[range]) -> _Body:
    pieces: list[Piece] = []
    places = []
    end = _ALIGNMENT
    for code in code_objects:
        offset = align_up(end, _ALIGNMENT)
        pieces += [Zeros(offset - end), code]
        places.append(_Place(offset, len(code)))
        end = offset + len(code)
    return _Body(pieces, end, {"blobs": places})


def _zstd_body(frames: list[range]) -> _Body:
    pieces: list[Piece] = [_LENGTH.pack(len(frames))]
    size = _LENGTH.size
    for frame in frames:
        pieces += [_LENGTH.pack(len(frame)), frame]
        size += _LENGTH.size + len(frame)
    return _Body(pieces, _ALIGNMENT + size, {"zstd_offset": _ALIGNMENT, "zstd_size": size})


def _read_table(reader: Reader) -> bytes:
    _, version, offset = _HEADER.unpack(read_exactly(reader, 0, _HEADER.size, "the kernel pack's header"))
    if version != 1:
        raise FormatError(f"the kernel pack has the unknown version {version}")
    return read_exactly(reader, offset, reader.size - offset, "the kernel pack's table of contents")


def _decode(table: bytes, model: Any) -> Any:
    try:
        return msgspec.msgpack.decode(table, type=model)
    except (*_UNDECODABLE, TypeError) as error:
        raise FormatError(f"the kernel pack's table of contents is damaged: {error}") from error


def _read_frames(reader: Reader, offset: int) -> list[_Place]:
    """The frames follow their count, each after its own length."""
    (count,) = _LENGTH.unpack(read_exactly(reader, offset, _LENGTH.size, "the kernel pack's count"))
    offset += _LENGTH.size
    places = []
    for _ in range(count):
        (size,) = _LENGTH.unpack(read_exactly(reader, offset, _LENGTH.size, "a kernel in the pack"))
        if not size:
            raise FormatError("the kernel pack holds an empty frame")
        places.append(_Place(offset + _LENGTH.size, size))
        offset += _LENGTH.size + size
    return places

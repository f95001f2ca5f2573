"""NVIDIA's fat binary: a 16-byte header, then entries that each carry their own header."""

import struct
from collections.abc import Sequence

from felloe.binary.gpu.records import Container, GpuImage
from felloe.blob import Piece, Reader
from felloe.errors import FormatError

FATBIN_MAGIC = b"\x50\xed\x55\xba"
# Magic, version, size of this header, size of the entries.
_HEADER = struct.Struct("<4sHHQ")
# Kind, size of the entry's header, size of its payload, SM number, flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_PTX, _CUBIN, _LTO_IR = 1, 2, 8
_ARCHITECTURE_SPECIFIC, _FAMILY_SPECIFIC = 1 << 20, 1 << 21
_MOST_ENTRIES = 1 << 16


def read_fatbin(reader: Reader, start: int, limit: int) -> Container:
    """Read the fat binary at `start`. Its entries must fill it exactly, and it must end by `limit`."""
    if start + _HEADER.size > limit:
        raise FormatError("the fat binary is cut short")
    _, version, header_size, entries_size = _HEADER.unpack(reader.read(start, _HEADER.size))
    if (version, header_size) != (1, _HEADER.size):
        raise FormatError(f"the fat binary has the unknown version {version}, or a header of another size")
    size = header_size + entries_size
    if start + size > limit:
        raise FormatError("the fat binary runs past the end of its section")
    images: list[GpuImage] = []
    offset = header_size
    while offset < size:
        if len(images) == _MOST_ENTRIES:
            raise FormatError(f"the fat binary has over {_MOST_ENTRIES} entries")
        image = _read_entry(reader, start, offset, size)
        images.append(image)
        offset += image.size
    return Container("fatbin", start, size, tuple(images))


def rebuild_fatbin(container: Container, kept: Sequence[GpuImage]) -> list[Piece]:
    """Return the pieces of a fat binary with only `kept`. Entries move as they are, still compressed."""
    header = _HEADER.pack(FATBIN_MAGIC, 1, _HEADER.size, sum(image.size for image in kept))
    pieces: list[Piece] = [header]
    for image in kept:
        start = container.offset + image.offset
        pieces.append(range(start, start + image.size))
    return pieces


def _read_entry(reader: Reader, start: int, offset: int, end: int) -> GpuImage:
    if offset + _ENTRY.size > end:
        raise FormatError("the fat binary's entries do not fill it exactly")
    kind, header_size, payload_size, number, flags = _ENTRY.unpack(reader.read(start + offset, _ENTRY.size))
    size = header_size + payload_size
    if header_size < _ENTRY.size or offset + size > end:
        raise FormatError("the fat binary's entries do not fill it exactly")
    suffix = ""
    if flags & _ARCHITECTURE_SPECIFIC:
        suffix = "a"
    elif flags & _FAMILY_SPECIFIC:
        suffix = "f"
    if not 10 <= number <= 999:
        return GpuImage("unknown", "", offset, size)
    if kind == _CUBIN:
        return GpuImage("machine", f"sm_{number}{suffix}", offset, size)
    if kind == _PTX:
        return GpuImage("portable", f"compute_{number}{suffix}", offset, size)
    if kind == _LTO_IR:
        return GpuImage("portable", f"lto_{number}{suffix}", offset, size)
    return GpuImage("unknown", "", offset, size)

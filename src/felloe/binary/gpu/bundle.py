"""Clang's offload bundle, which HIP uses: a list of entries, then their aligned contents.

Its compressed form (`CCOB`) is a short header, then a whole bundle as one zlib or zstd stream.
"""

import hashlib
import re
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from felloe.binary.bounded import align_up
from felloe.binary.gpu.records import Container, GpuImage
from felloe.blob import CHUNK, Piece, Reader, Zeros
from felloe.errors import FormatError

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
# The list of entries must lie within this many bytes of the bundle's start.
LONGEST_LIST = 1 << 16
_COUNT = struct.Struct("<Q")
# Offset, size, length of the id that follows.
_ENTRY = struct.Struct("<3Q")
_LARGEST_ALIGNMENT = 4096
# An id is KIND-TRIPLE-TARGET. A generic target has dashes of its own.
_ID = re.compile(rb"[a-z0-9]+-[!-~]*")
_TARGET = re.compile(r"-(gfx\d[\w:+-]{0,99}|sm_\d{2,3}[af]?|amdgcnspirv)$")

COMPRESSED_MAGIC = b"CCOB"
LARGEST_UNPACKED = 16 << 30
_ZLIB, _ZSTD = 0, 1
# Magic, version, method, total size (not in version 1), unpacked size, start of the unpacked bundle's MD5.
_HEADERS = {1: struct.Struct("<4sHHI8s"), 2: struct.Struct("<4sHHII8s"), 3: struct.Struct("<4sHHQQ8s")}
# The first is clang's default. The others are for a result that would outgrow the old bundle.
_LEVELS = {_ZLIB: (6, 9), _ZSTD: (3, 12, 19)}
_FEED = 1 << 16


def read_bundle(reader: Reader, start: int, limit: int) -> Container:
    """Read the bundle at `start`, which must end by `limit`."""
    try:
        # The list nearly always fits here, and reading on into the images may mean inflating them.
        images, size = parse_entries(reader.read(start, min(_LARGEST_ALIGNMENT, limit - start)))
    except FormatError:
        images, size = parse_entries(reader.read(start, min(LONGEST_LIST, limit - start)))
    if start + size > limit:
        raise FormatError("the offload bundle runs past the end of its section")
    return Container("bundle", start, size, images)


def parse_entries(head: bytes) -> tuple[tuple[GpuImage, ...], int]:
    """Return the images that the start of a bundle lists, and the size of the whole bundle."""
    damaged = FormatError("the offload bundle has a damaged list of entries")
    position = len(BUNDLE_MAGIC) + _COUNT.size
    if len(head) < position or not head.startswith(BUNDLE_MAGIC):
        raise damaged
    (count,) = _COUNT.unpack_from(head, len(BUNDLE_MAGIC))
    images = []
    for _ in range(count):
        if position + _ENTRY.size > len(head):
            raise damaged
        offset, size, id_size = _ENTRY.unpack_from(head, position)
        position += _ENTRY.size
        entry_id = head[position : position + id_size]
        if len(entry_id) != id_size or not _ID.fullmatch(entry_id):
            raise damaged
        position += id_size
        images.append(_image(entry_id.decode(), offset, size))
    if not images or any(image.size and image.offset < position for image in images):
        raise damaged
    ends = [image.offset + image.size for image in images]
    return tuple(images), max(position, *ends)


def rebuild_bundle(container: Container, kept: Sequence[GpuImage]) -> list[Piece]:
    """Return the pieces of a bundle with only `kept`, aligned as before."""
    head, moved = lay_out(container.images, kept)
    pieces: list[Piece] = [head]
    position = len(head)
    for old, new in zip(kept, moved, strict=True):
        start = container.offset + old.offset
        pieces += [Zeros(new.offset - position), range(start, start + old.size)]
        position = new.offset + new.size
    return pieces


def lay_out(images: Sequence[GpuImage], kept: Sequence[GpuImage]) -> tuple[bytes, list[GpuImage]]:
    """Return the list of entries for a bundle of `kept`, and those images at their new offsets."""
    alignment = _LARGEST_ALIGNMENT
    while any(image.size and image.offset % alignment for image in images):
        alignment //= 2
    head = BUNDLE_MAGIC + _COUNT.pack(len(kept))
    position = len(head) + sum(_ENTRY.size + len(image.name) for image in kept)
    moved = []
    for image in kept:
        position = align_up(position, alignment)
        moved.append(image._replace(offset=position))
        head += _ENTRY.pack(position, image.size, len(image.name)) + image.name.encode()
        position += image.size
    return head, moved


def _image(entry_id: str, offset: int, size: int) -> GpuImage:
    if entry_id.startswith("host-"):
        return GpuImage("host", "", offset, size, entry_id)
    match = _TARGET.search(entry_id)
    if match is None or not size:
        return GpuImage("unknown", "", offset, size, entry_id)
    if match[1] == "amdgcnspirv":
        return GpuImage("portable", match[1], offset, size, entry_id)
    return GpuImage("machine", match[1], offset, size, entry_id)


class _Header(NamedTuple):
    version: int
    method: int
    # 0 in version 1, whose stream has to be unpacked to find its end.
    total_size: int
    unpacked_size: int


class Unpacker:
    """Reads the bundle inside a compressed bundle, from front to back."""

    def __init__(self, reader: Reader, start: int, limit: int) -> None:
        self.header = _read_header(reader.read(start, min(32, limit - start)))
        if start + self.header.total_size > limit:
            raise FormatError("the compressed bundle runs past the end of its section")
        self._reader = reader
        self._fed = start + _HEADERS[self.header.version].size
        self._limit = start + self.header.total_size if self.header.total_size else limit
        self._position = 0
        self._decoder: Any
        self._error: type[Exception]
        if self.header.method == _ZLIB:
            self._decoder, self._error = zlib.decompressobj(), zlib.error
        else:
            self._decoder, self._error = _zstd().ZstdDecompressor(), _zstd().ZstdError

    def chunks(self, offset: int, size: int) -> Iterator[bytes]:
        """Yield `size` unpacked bytes from `offset`, which must not lie before what was read already."""
        if not size:
            return
        if offset < self._position:
            raise FormatError("the compressed bundle's entries overlap or are out of order")
        while self._position < offset + size:
            is_wanted = self._position >= offset
            stop = offset + size if is_wanted else offset
            chunk = self._next(min(CHUNK, stop - self._position))
            if not chunk:
                raise FormatError("the compressed bundle holds less than its header says")
            if is_wanted:
                yield chunk

    def find_end(self) -> int:
        """Unpack the rest, and return the offset in the file at which the stream ends."""
        while self._next(CHUNK):
            if self._position > self.header.unpacked_size:
                raise FormatError("the compressed bundle holds more than its header says")
        return self._fed - len(self._decoder.unused_data)

    def _next(self, most: int) -> bytes:
        while not self._decoder.eof:
            # zlib hands unused input back, and zstd keeps it.
            data = getattr(self._decoder, "unconsumed_tail", b"")
            is_hungry = not data and getattr(self._decoder, "needs_input", True)
            if is_hungry:
                data = self._reader.read(self._fed, min(_FEED, self._limit - self._fed))
                self._fed += len(data)
            try:
                chunk: bytes = self._decoder.decompress(data, most)
            except self._error as error:
                raise FormatError(f"the compressed bundle is damaged: {error}") from error
            if chunk:
                self._position += len(chunk)
                return chunk
            if is_hungry and not data:
                raise FormatError("the compressed bundle is cut short")
        return b""


def read_compressed_bundle(reader: Reader, start: int, limit: int) -> Container:
    """Read the compressed bundle at `start`, which must end by `limit`. Only its list is unpacked."""
    unpacker = Unpacker(reader, start, limit)
    header = unpacker.header
    images, unpacked_size = parse_entries(
        b"".join(unpacker.chunks(0, min(LONGEST_LIST, header.unpacked_size)))
    )
    if unpacked_size > header.unpacked_size:
        raise FormatError("the compressed bundle's entries run past its end")
    size = header.total_size or unpacker.find_end() - start
    return Container("compressed-bundle", start, size, images)


def rebuild_compressed_bundle(reader: Reader, container: Container, kept: Sequence[GpuImage]) -> bytes:
    """Return a compressed bundle with only `kept`, of the same version and method, and no larger."""
    limit = container.offset + container.size
    method = Unpacker(reader, container.offset, limit).header.method
    for level in _LEVELS[method]:
        rebuilt = _repack(Unpacker(reader, container.offset, limit), container, kept, level)
        if len(rebuilt) <= container.size:
            return rebuilt
    raise FormatError("the compressed bundle would be larger without its other targets than with them")


def _repack(unpacker: Unpacker, container: Container, kept: Sequence[GpuImage], level: int) -> bytes:
    version, method = unpacker.header.version, unpacker.header.method
    head, moved = lay_out(container.images, kept)
    unpacked_size = moved[-1].offset + moved[-1].size
    encoder = _encoder(method, level, unpacked_size)
    # comgr's cache is keyed by this hash, so the old one must not stay.
    md5 = hashlib.md5(usedforsecurity=False)
    stream = bytearray()

    def add(data: bytes) -> None:
        md5.update(data)
        stream.extend(encoder.compress(data))

    add(head)
    position = len(head)
    for old, new in zip(kept, moved, strict=True):
        add(bytes(new.offset - position))
        for chunk in unpacker.chunks(old.offset, old.size):
            add(chunk)
        position = new.offset + new.size
    stream.extend(encoder.flush())

    layout = _HEADERS[version]
    sizes = [unpacked_size] if version == 1 else [layout.size + len(stream), unpacked_size]
    return layout.pack(COMPRESSED_MAGIC, version, method, *sizes, md5.digest()[:8]) + stream


def _encoder(method: int, level: int, size: int) -> Any:
    if method == _ZLIB:
        return zlib.compressobj(level)
    zstd = _zstd()
    # Code for two targets is much alike, but lies further apart than zstd looks by default.
    options = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.enable_long_distance_matching: 1,
    }
    encoder = zstd.ZstdCompressor(options=options)
    encoder.set_pledged_input_size(size)
    return encoder


def _read_header(head: bytes) -> _Header:
    version = int.from_bytes(head[4:6], "little")
    layout = _HEADERS.get(version)
    if layout is None:
        raise FormatError(f"the compressed bundle has the unknown version {version}")
    if len(head) < layout.size:
        raise FormatError("the compressed bundle is cut short")
    _, _, method, *sizes, _ = layout.unpack_from(head)
    header = _Header(version, method, 0 if version == 1 else sizes[0], sizes[-1])
    if method not in (_ZLIB, _ZSTD):
        raise FormatError(f"the compressed bundle uses the unknown method {method}")
    if version > 1 and header.total_size <= layout.size:
        raise FormatError("the compressed bundle is cut short")
    if header.unpacked_size > LARGEST_UNPACKED:
        raise FormatError(f"the compressed bundle unpacks to over {LARGEST_UNPACKED >> 30} GiB, the limit")
    return header


def _zstd() -> ModuleType:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd

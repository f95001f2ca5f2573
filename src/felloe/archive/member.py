"""One file inside a ZIP archive, and hashing it as it is read."""

import hashlib
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.archive.deflate import (
    INFLATE_ERRORS,
    Checkpoint,
    Inflater,
    InflatingReader,
    ReadPacked,
    nearest,
    start_of_stream,
)
from felloe.archive.records import DEFLATED, FLAG_ENCRYPTED, LOCAL, LOCAL_MAGIC, STORED
from felloe.blob import CHUNK, Blob, BytesBlob, Reader
from felloe.errors import FormatError

_BATCH = 4 << 20

# Up to this size a member is inflated in one call.
SMALL = 4 << 20
# A checkpoint costs about 40 kB; their number is capped so that memory does not follow a member's size.
_CHECKPOINT_SPACING = 4 << 20
_MOST_CHECKPOINTS = 256
_LONGEST_HEADER = LOCAL.size + 2 * 0xFFFF


class Digest:
    """Counts a stream's size, CRC and SHA-256 inside a `with` block.

    SHA-256 runs on a thread of its own, because one library is often most of a wheel.
    """

    def __init__(self) -> None:
        self.size = 0
        self.crc = 0
        self._sha256 = hashlib.sha256()
        self._hasher = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self._batch: list[bytes] = []
        self._handed_over = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hasher.shutdown()
        self._hash(self._batch)
        self._batch = []

    def update(self, piece: bytes) -> None:
        """Add the next piece of the stream."""
        self.size += len(piece)
        self.crc = zlib_ng.crc32(piece, self.crc)
        self._batch.append(piece)
        if self.size - self._handed_over < _BATCH:
            return
        if self._pending:
            self._pending.result()
        self._pending = self._hasher.submit(self._hash, self._batch)
        self._batch = []
        self._handed_over = self.size

    def sha256(self) -> bytes:
        """Return the SHA-256, once the `with` block has ended."""
        return self._sha256.digest()

    def _hash(self, pieces: list[bytes]) -> None:
        for piece in pieces:
            self._sha256.update(piece)


class Member(Blob):
    """One file of an archive: its directory entry, its compressed bytes and its content."""

    __slots__ = (
        "_data_offset",
        "_headers",
        "_read_archive",
        "_sha256",
        "attributes",
        "checkpoints",
        "comment",
        "crc",
        "extra",
        "flags",
        "limit",
        "method",
        "name",
        "offset",
        "packed_size",
        "raw_name",
        "timestamp",
    )

    name: str
    raw_name: bytes
    flags: int
    method: int
    # MS-DOS date in the high half, time in the low half.
    timestamp: int
    crc: int
    packed_size: int
    attributes: int
    extra: bytes
    comment: bytes
    # Where its local header starts, and where whatever follows it starts.
    offset: int
    limit: int

    def __init__(self, read_archive: ReadPacked) -> None:
        self._read_archive = read_archive
        self._data_offset = 0
        self._headers: dict[range, bytes] = {}
        self._sha256: bytes | None = None
        self.checkpoints: tuple[Checkpoint, ...] = ()

    @property
    def mode(self) -> int:
        """The Unix mode, or 0 if the archiver gave none."""
        return self.attributes >> 16

    @property
    def is_link(self) -> bool:
        """Whether it is a symbolic link, whose content is its target."""
        return stat.S_ISLNK(self.mode)

    @property
    def data_offset(self) -> int:
        """Where its compressed bytes start in the archive."""
        if not self._data_offset:
            self._find_data(self._read_archive(self.offset, LOCAL.size))
        return self._data_offset

    def read_packed(self, offset: int, size: int) -> bytes:
        """Return some of its compressed bytes."""
        return self._read_archive(self.data_offset + offset, max(0, min(size, self.packed_size - offset)))

    def packed_chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Yield its compressed bytes from `start` to `stop`, a chunk at a time."""
        stop = self.packed_size if stop is None else stop
        for offset in range(start, stop, CHUNK):
            yield self.read_packed(offset, min(CHUNK, stop - offset))

    def reader(self) -> Reader:
        if self.size <= SMALL:
            return BytesBlob(self._whole())
        # Checking first means that no later read can meet damage.
        self.sha256()
        if self.method == STORED:
            return _StoredReader(self.read_packed, self.size)
        return InflatingReader(self.read_packed, self.size, self.checkpoints, self._headers)

    def sha256(self) -> bytes:
        if self._sha256 is None:
            self.check()
        assert self._sha256 is not None
        return self._sha256

    def check(self, advance: Callable[[int], None] = lambda count: None) -> Reader:
        """Read every byte once, compare size and CRC, and keep the hash. Returns a reader."""
        if self.size <= SMALL:
            data = self._whole()
            self._sha256 = hashlib.sha256(data).digest()
            advance(self.size)
            return BytesBlob(data)
        try:
            with Digest() as digest:
                if self.method == STORED:
                    self._read_stored(digest, advance)
                else:
                    self._read_deflated(digest, advance)
        except INFLATE_ERRORS as error:
            raise self._damaged(f"its compressed data is invalid ({error})") from error
        self._compare(digest.size, digest.crc)
        self._sha256 = digest.sha256()
        return self.reader()

    def crc_between(self, start: int, stop: int) -> int:
        """Return the CRC of a range of a deflated member, inflating only near the range's two ends."""
        # A CRC is linear, so the part that the earlier bytes contribute can be taken out again.
        return self._crc_before(stop) ^ zlib_ng.crc32_combine(self._crc_before(start), 0, stop - start)

    def estimate_packed_size(self, start: int, stop: int) -> int:
        """Estimate how many compressed bytes a range takes, from the checkpoints around its two ends."""
        return self._estimate_packed_offset(stop) - self._estimate_packed_offset(start)

    def _estimate_packed_offset(self, offset: int) -> int:
        if offset >= self.size:
            return self.packed_size
        index = bisect_right(self.checkpoints, offset, key=lambda checkpoint: checkpoint.offset)
        low, packed_low = 0, 0
        high, packed_high = self.size, self.packed_size
        if index > 0:
            low, packed_low = self.checkpoints[index - 1].offset, self.checkpoints[index - 1].packed_offset
        if index < len(self.checkpoints):
            high, packed_high = self.checkpoints[index].offset, self.checkpoints[index].packed_offset
        return packed_low + (packed_high - packed_low) * (offset - low) // (high - low)

    def _crc_before(self, offset: int) -> int:
        if offset == self.size:
            return self.crc
        checkpoint = nearest(self.checkpoints, offset)
        inflater = Inflater(self.read_packed, checkpoint)
        crc = checkpoint.crc
        while inflater.offset < offset:
            piece = inflater.next(min(CHUNK, offset - inflater.offset))
            if not piece:
                raise self._damaged("its compressed data ends early")
            crc = zlib_ng.crc32(piece, crc)
        return crc

    def _read_stored(self, digest: Digest, advance: Callable[[int], None]) -> None:
        for piece in self.packed_chunks():
            digest.update(piece)
            advance(len(piece))

    def _read_deflated(self, digest: Digest, advance: Callable[[int], None]) -> None:
        spacing = max(_CHECKPOINT_SPACING, self.size // _MOST_CHECKPOINTS)
        checkpoints = [start_of_stream()]
        inflater = Inflater(self.read_packed, checkpoints[0])
        for piece in iter(inflater.next, b""):
            if inflater.offset > self.size:
                raise self._damaged(f"it inflates past its declared size of {self.size} bytes")
            digest.update(piece)
            if inflater.offset - checkpoints[-1].offset >= spacing:
                checkpoint = inflater.checkpoint(digest.crc)
                if checkpoint:
                    checkpoints.append(checkpoint)
            advance(len(piece))
        if not inflater.decoder.eof or inflater.packed_offset != self.packed_size:
            raise self._damaged("its compressed data does not end where its header says")
        self.checkpoints = tuple(checkpoints[1:])

    def _whole(self) -> bytes:
        if self.packed_size > 2 * SMALL:
            raise self._damaged(f"{self.packed_size} compressed bytes cannot hold just {self.size}")
        # Header and data in one read, which matters for thousands of small files.
        data = self._read_archive(
            self.offset, min(self.limit - self.offset, self.packed_size + _LONGEST_HEADER)
        )
        self._find_data(data[: LOCAL.size])
        data = data[self._data_offset - self.offset :][: self.packed_size]
        if self.method == DEFLATED and (data or self.size):
            decoder = isal_zlib.decompressobj(-15)
            try:
                data = decoder.decompress(data, self.size + 1)
            except INFLATE_ERRORS as error:
                raise self._damaged(f"its compressed data is invalid ({error})") from error
            if len(data) > self.size:
                raise self._damaged(f"it inflates past its declared size of {self.size} bytes")
            if not decoder.eof or decoder.unused_data:
                raise self._damaged("its compressed data does not end where its header says")
        self._compare(len(data), zlib_ng.crc32(data))
        return data

    def _compare(self, size: int, crc: int) -> None:
        if size != self.size:
            raise self._damaged(f"it holds {size} bytes, and its header says {self.size}")
        if crc != self.crc:
            raise self._damaged(f"its CRC is {crc:08x}, and its header says {self.crc:08x}")

    def _find_data(self, header: bytes) -> None:
        if self.flags & FLAG_ENCRYPTED or self.method not in (STORED, DEFLATED):
            how = "encrypted" if self.flags & FLAG_ENCRYPTED else f"compressed by method {self.method}"
            raise FormatError(f"{self.name} is {how}", "pack the wheel again with plain deflate")
        if len(header) < LOCAL.size or not header.startswith(LOCAL_MAGIC):
            raise self._damaged("its local header is missing")
        *_, name_length, extra_length = LOCAL.unpack(header)
        start = self.offset + LOCAL.size + name_length + extra_length
        if start + self.packed_size > self.limit:
            raise self._damaged("it overlaps what follows it")
        self._data_offset = start

    def _damaged(self, how: str) -> FormatError:
        return FormatError(f"{self.name} is damaged: {how}", "download or build the wheel again")


class _StoredReader:
    def __init__(self, read_packed: ReadPacked, size: int) -> None:
        self._read_packed = read_packed
        self.size = size

    def read(self, offset: int, size: int) -> bytes:
        return self._read_packed(offset, size) if offset < self.size else b""

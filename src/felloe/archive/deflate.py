"""Deflate streams: compressing whole or in chunks that join, and inflating in bounded pieces."""

import bisect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.blob import CHUNK, Blob, BytesBlob, Reader

# An empty last block, for after chunks that each end on a byte boundary.
END_OF_STREAM = b"\x03\x00"
# As a level: ISA-L, which is six times as fast as the default and leaves a tenth more of what does shrink.
QUICK = -1

_LEVEL = 6
_SAMPLE = 1 << 13
# Much of a GPU library is compressed already. Where a quick pass leaves these shares, effort buys under 2%.
_DENSE_CHUNK, _DENSE_FILE = 0.7, 0.65
_LARGE_FILE = 16 << 20
_SMALLEST_WHOLE, _LARGEST_WHOLE = 64 << 10, 32 << 20

WINDOW = 1 << 15
INFLATE_ERRORS = cast(tuple[type[Exception], ...], (isal_zlib.error, zlib_ng.error))
_FEED = 1 << 17
# A search reads a chunk ahead and then steps back to what it found, which must not mean starting again.
_LOOK_BACK = 2 * CHUNK
# Headers lie all over a GPU library, so reading them a second time would mean inflating all of it again.
_LONGEST_HEADER = 64
_MOST_HEADERS = 1 << 15

ReadPacked = Callable[[int, int], bytes]


def deflate_chunk(data: bytes, before: bytes, level: int | None, *, last: bool = False) -> bytes:
    """Compress `data`, which may refer back to `before`. A `level` of None chooses by content."""
    if level is None:
        is_dense = len(data) >= 16 * _SAMPLE and _share_left(BytesBlob(data), 8) > _DENSE_CHUNK
        level = QUICK if is_dense else _LEVEL
    if level == QUICK:
        # A small memLevel gives short blocks, which follow mixed content better.
        quick = isal_zlib.compressobj(2, wbits=-15, memLevel=3, zdict=before)
        return quick.compress(data) + quick.flush(isal_zlib.Z_FINISH if last else isal_zlib.Z_SYNC_FLUSH)
    encoder = zlib_ng.compressobj(level, wbits=-15, zdict=before)
    return encoder.compress(data) + encoder.flush(zlib_ng.Z_FINISH if last else zlib_ng.Z_SYNC_FLUSH)


def suits_one_call(blob: Blob) -> bool:
    """Tell whether `deflate_whole` should compress a file, when no level is asked for."""
    # Generated metadata stays with zlib-ng, so that retagging writes the same bytes in every release.
    if isinstance(blob, BytesBlob) or not _SMALLEST_WHOLE <= blob.size <= _LARGEST_WHOLE:
        return False
    return level_for(blob) is None


def deflate_whole(data: bytes) -> bytes:
    """Compress a whole file with libdeflate, which is quicker than zlib-ng and leaves 4% less of a library.

    It cannot work in chunks, so the file must fit in memory.
    """
    import deflate

    return bytes(deflate.deflate_compress(data, _LEVEL))


def level_for(blob: Blob) -> int | None:
    """Return the level for all of a file's chunks, or None to judge each by itself."""
    if blob.size >= _LARGE_FILE and _share_left(blob.reader(), 256) > _DENSE_FILE:
        return QUICK
    return None


def _share_left(reader: Reader, samples: int) -> float:
    step = reader.size // samples
    sample = b"".join(reader.read(at, _SAMPLE) for at in range(0, step * samples, step))
    return len(isal_zlib.compress(sample, 1, -15)) / len(sample)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A saved position in a deflate stream, from which inflating can go on."""

    offset: int
    packed_offset: int
    decoder: Any
    # Of the unpacked bytes before `offset`.
    crc: int


def start_of_stream() -> Checkpoint:
    """Return the checkpoint at which every stream begins."""
    return Checkpoint(0, 0, zlib_ng.decompressobj(-15), 0)


class Inflater:
    """A position in a deflate stream. It uses zlib-ng, whose state can be copied."""

    def __init__(self, read_packed: ReadPacked, start: Checkpoint) -> None:
        self._read_packed = read_packed
        self.decoder = start.decoder.copy()
        self.offset = start.offset
        self._fed = start.packed_offset
        self._waiting = b""

    @property
    def packed_offset(self) -> int:
        """How many compressed bytes the decoder has consumed."""
        return self._fed - len(self._waiting) - len(self.decoder.unused_data)

    def checkpoint(self, crc: int) -> Checkpoint | None:
        """Save this position, unless input is waiting, which a copy of the decoder would keep alive."""
        if self._waiting:
            return None
        return Checkpoint(self.offset, self._fed, self.decoder.copy(), crc)

    def next(self, limit: int = CHUNK) -> bytes:
        """Return up to `limit` more bytes; none once the stream or its input has ended."""
        while not self.decoder.eof:
            data = self._waiting
            if not data:
                data = self._read_packed(self._fed, _FEED)
                self._fed += len(data)
            piece: bytes = self.decoder.decompress(data, limit)
            self._waiting = b"" if self.decoder.eof else self.decoder.unconsumed_tail
            self.offset += len(piece)
            if piece or not data:
                return piece
        return b""

    def skip_to(self, offset: int) -> None:
        """Inflate and discard everything before `offset`."""
        while self.offset < offset and self.next(min(CHUNK, offset - self.offset)):
            pass


def nearest(checkpoints: Sequence[Checkpoint], offset: int) -> Checkpoint:
    """Return the last checkpoint at or before `offset`."""
    index = bisect.bisect_right(checkpoints, offset, key=lambda checkpoint: checkpoint.offset)
    return checkpoints[index - 1] if index else start_of_stream()


class InflatingReader:
    """Random access to a deflate stream: forward by inflating, otherwise from the nearest checkpoint."""

    def __init__(
        self,
        read_packed: ReadPacked,
        size: int,
        checkpoints: Sequence[Checkpoint],
        headers: dict[range, bytes],
    ) -> None:
        """`headers` keeps the results of very short reads, for all readers of this stream."""
        self.size = size
        self._headers = headers
        self._read_packed = read_packed
        self._checkpoints = checkpoints
        self._restart(start_of_stream())

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`."""
        end = min(offset + size, self.size)
        if end <= offset:
            return b""
        if size > _LONGEST_HEADER:
            return self._inflate(offset, end)
        data = self._headers.get(range(offset, end)) or self._inflate(offset, end)
        if len(self._headers) < _MOST_HEADERS:
            self._headers[range(offset, end)] = data
        return data

    def _inflate(self, offset: int, end: int) -> bytes:
        position = self._inflater.offset
        if not self._recent_start <= offset <= position:
            checkpoint = nearest(self._checkpoints, offset)
            if offset < position or checkpoint.offset > position:
                self._restart(checkpoint)
        parts = []
        start = self._recent_start
        for piece in self._pieces_up_to(end):
            if start + len(piece) > offset:
                parts.append(piece[max(offset - start, 0) : end - start])
            start += len(piece)
            if start >= end:
                break
        return b"".join(parts)

    def _restart(self, checkpoint: Checkpoint) -> None:
        self._inflater = Inflater(self._read_packed, checkpoint)
        self._recent: deque[bytes] = deque()
        self._recent_start = checkpoint.offset

    def _pieces_up_to(self, end: int) -> Iterator[bytes]:
        yield from self._recent
        while self._inflater.offset < end:
            piece = self._inflater.next()
            if not piece:
                return
            self._recent.append(piece)
            while self._inflater.offset - self._recent_start - len(self._recent[0]) > _LOOK_BACK:
                self._recent_start += len(self._recent.popleft())
            yield piece

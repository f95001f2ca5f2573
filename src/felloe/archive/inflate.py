"""Inflating in bounded pieces, from the start of a stream or from a checkpoint in it."""

import bisect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.blob import CHUNK

WINDOW = 1 << 15
INFLATE_ERRORS = cast(tuple[type[Exception], ...], (isal_zlib.error, zlib_ng.error))
_FEED = 1 << 17
# A search reads a chunk ahead and then steps back to what it found, which must not mean starting again.
_LOOK_BACK = 2 * CHUNK
# Headers lie all over a GPU library, so reading them a second time would mean inflating all of it again.
_LONGEST_HEADER = 64
_MOST_HEADERS = 1 << 15

ReadPacked = Callable[[int, int], bytes]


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

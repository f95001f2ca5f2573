"""Inflating in bounded pieces, from the start of a stream or from a checkpoint in it."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.blob import CHUNK

WINDOW = 1 << 15
INFLATE_ERRORS = cast(tuple[type[Exception], ...], (isal_zlib.error, zlib_ng.error))
_FEED = 1 << 17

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

    def __init__(self, read_packed: ReadPacked, size: int, checkpoints: Sequence[Checkpoint]) -> None:
        self.size = size
        self._read_packed = read_packed
        self._checkpoints = checkpoints
        self._inflater = Inflater(read_packed, start_of_stream())
        self._last = b""

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size)
        if end <= offset:
            return b""
        position = self._inflater.offset
        if not position - len(self._last) <= offset <= position:
            checkpoint = nearest(self._checkpoints, offset)
            if offset < position or checkpoint.offset > position:
                self._inflater, self._last = Inflater(self._read_packed, checkpoint), b""
        parts = []
        while True:
            first = self._inflater.offset - len(self._last)
            if self._inflater.offset > offset:
                parts.append(self._last[max(offset - first, 0) : end - first])
            if self._inflater.offset >= end:
                break
            self._last = self._inflater.next()
            if not self._last:
                break
        return b"".join(parts)

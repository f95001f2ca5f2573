"""Inflating a deflate stream: whole, in bounded pieces, or at any offset."""

import bisect
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import deflate
import stringzilla
from isal import igzip_lib, isal_zlib
from zlib_ng import zlib_ng

from felloe.blob import CHUNK

INFLATE_ERRORS = cast(tuple[type[Exception], ...], (isal_zlib.error, zlib_ng.error))
_FEED = 1 << 17
# Each piece costs several waits for the interpreter, which another thread keeps busy.
_QUICK_FEED, _LONGEST_QUICK_PIECE = 1 << 18, 2 * CHUNK
# A search reads a chunk ahead and then steps back to what it found, which must not mean starting again.
_LOOK_BACK = 2 * CHUNK
# Headers lie all over a GPU library, so reading them a second time would mean inflating all of it again.
_LONGEST_HEADER = 64
_MOST_HEADERS = 1 << 15
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_GZIP_TRAILER = struct.Struct("<II")

ReadPacked = Callable[[int, int], bytes]


def inflate_whole(packed: bytes, size: int, crc: int) -> bytes | None:
    """Return the content of a stream that has this size and CRC and ends with its last byte, or else None.

    libdeflate is the quickest at this, but names no cause, so None may also be a sound stream.
    """
    # libdeflate ignores what follows a bare stream. In a gzip file it must find the trailer there.
    trailer = _GZIP_TRAILER.pack(crc, size)
    if not size or stringzilla.contains(packed, trailer):
        return None
    try:
        return bytes(deflate.gzip_decompress(b"".join((_GZIP_HEADER, packed, trailer))))
    except deflate.DeflateError:
        return None


class Mark(NamedTuple):
    """Says that the first `packed_offset` bytes of a stream inflated to `offset` bytes.

    Another decoder may get a few bytes further with the same input.
    """

    offset: int
    packed_offset: int


class Checkpoint(NamedTuple):
    """A saved position in a deflate stream, from which inflating can go on."""

    offset: int
    packed_offset: int
    decoder: Any


def start_of_stream() -> Checkpoint:
    """Return the checkpoint at which every stream begins."""
    return Checkpoint(0, 0, zlib_ng.decompressobj(-15))


class QuickInflater:
    """Inflates a stream once, from its start. It uses ISA-L, which is a third quicker than zlib-ng."""

    def __init__(self, read_packed: ReadPacked) -> None:
        self._read_packed = read_packed
        self.decoder = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
        self.offset = 0
        self._fed = 0
        # Whether all that the input so far inflates to has been returned.
        self.is_at_mark = True

    @property
    def packed_offset(self) -> int:
        """How many compressed bytes the decoder has consumed, if it has ended or is at a mark."""
        return self._fed - len(self.decoder.unused_data)

    def next(self) -> bytes:
        """Return the next piece; nothing once the stream or its input has ended."""
        while not self.decoder.eof:
            data = b""
            is_starved = self.is_at_mark
            if is_starved:
                data = self._read_packed(self._fed, _QUICK_FEED)
                self._fed += len(data)
            piece = self.decoder.decompress(data, _LONGEST_QUICK_PIECE)
            self.offset += len(piece)
            self.is_at_mark = len(piece) < _LONGEST_QUICK_PIECE
            if piece or (is_starved and not data):
                return piece
        return b""


class Inflater:
    """A position in a deflate stream. It uses zlib-ng, whose state can be copied."""

    def __init__(self, read_packed: ReadPacked, start: Checkpoint) -> None:
        self._read_packed = read_packed
        self.decoder = start.decoder.copy()
        self.offset = start.offset
        self._fed = start.packed_offset
        self._waiting = b""
        # Whether all that the input so far inflates to has been returned.
        self.is_at_mark = True

    @property
    def packed_offset(self) -> int:
        """How many compressed bytes the decoder has consumed."""
        return self._fed - len(self._waiting) - len(self.decoder.unused_data)

    def checkpoint(self) -> Checkpoint:
        """Save this position. It should be a mark, or the copy keeps the waiting input alive."""
        return Checkpoint(self.offset, self.packed_offset, self.decoder.copy())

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
            self.is_at_mark = len(piece) < limit
            if piece or not data:
                return piece
        return b""

    def pieces_up_to(self, offset: int) -> Iterator[bytes]:
        """Yield the content from here to `offset`, or to the end of the stream or of its input."""
        while self.offset < offset:
            piece = self.next(min(CHUNK, offset - self.offset))
            if not piece:
                return
            yield piece

    def skip_to(self, offset: int) -> None:
        """Inflate and discard everything before `offset`."""
        for _ in self.pieces_up_to(offset):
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

"""Compressing an edited member by reusing the stretches of old streams that the edit left valid."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.archive.deflate import END_OF_STREAM, INFLATE_ERRORS, WINDOW, deflate_chunk
from felloe.archive.member import Digest, Member
from felloe.archive.records import DEFLATED
from felloe.archive.seams import Seam, lead_in, lead_out, seam_after, seam_before
from felloe.archive.spool import Spool
from felloe.blob import CHUNK, Blob, BytesBlob, EditedBlob, Piece, Reader, Span
from felloe.errors import Error

# Below this, compressing a stretch again is as quick as looking for its seams.
_WORTH_REUSING = 1 << 19
# One thread makes a splice. With this much to compress and little to reuse, all threads together are quicker.
_MUCH_TO_COMPRESS = 64 << 20
_UNREADABLE: tuple[type[Exception], ...] = (EOFError, *INFLATE_ERRORS)


@dataclass(frozen=True, slots=True)
class Splice:
    """A deflate stream made of fresh bytes and of ranges of old streams."""

    name: str
    stream: Blob
    # How many bytes of `stream` were copied.
    reused_size: int
    # Of the content, worked out without reading `stream`.
    size: int
    crc: int

    @property
    def packed_size(self) -> int:
        """The length of the stream."""
        return self.stream.size

    def packed_chunks(self) -> Iterator[bytes]:
        """Yield the stream, a chunk at a time."""
        return self.stream.chunks()

    def read_back(self) -> bytes:
        """Inflate the new stream, compare its size and CRC with those expected, and return its SHA-256."""
        try:
            with Digest() as digest:
                for piece in self._inflate():
                    digest.update(piece)
            if (digest.size, digest.crc) == (self.size, self.crc):
                return digest.sha256()
        except _UNREADABLE:
            pass
        raise Error(
            f"the edited {self.name} did not read back as it should",
            "pass -z 6 to compress everything afresh, and report this",
        )

    def _inflate(self) -> Iterator[bytes]:
        decoder = isal_zlib.decompressobj(-15)
        reader = self.stream.reader()
        for offset in range(0, reader.size, CHUNK // 8):
            data = reader.read(offset, CHUNK // 8)
            while not decoder.eof:
                piece = decoder.decompress(data, CHUNK)
                if not piece:
                    break
                yield piece
                data = decoder.unconsumed_tail
        if not decoder.eof:
            raise EOFError


class _Stretch(NamedTuple):
    """The blocks of `source` between two seams, whose content belongs at `position` of the new member."""

    position: int
    source: Member
    first: Seam
    last: Seam

    @property
    def size(self) -> int:
        return self.last.offset - self.first.offset


def can_splice(blob: Blob) -> bool:
    """Tell whether `blob` keeps a range of a compressed member that is long enough to reuse."""
    return isinstance(blob, EditedBlob) and any(map(_is_candidate, blob.spans))


def splice(blob: EditedBlob) -> Splice | None:
    """Compress `blob` around the stretches that can be copied. Returns None if there are too few."""
    stretches = list(_reusable_stretches(blob))
    reused = sum(stretch.size for stretch in stretches)
    fresh = blob.size - reused
    if not stretches or fresh > max(_MUCH_TO_COMPRESS, 4 * reused):
        return None
    builder = _StreamBuilder(blob)
    for stretch in stretches:
        builder.compress_up_to(stretch.position)
        builder.copy(stretch)
    final = stretches[-1]
    if final.last.packed_offset != final.source.packed_size:
        builder.compress_up_to(blob.size)
        builder.pieces.append(END_OF_STREAM)
    stream = EditedBlob(BytesBlob(b""), builder.pieces)
    return Splice(final.source.name, stream, builder.reused_size, blob.size, builder.crc)


def _is_candidate(span: Span) -> bool:
    return isinstance(span.source, Member) and span.source.method == DEFLATED and span.size >= _WORTH_REUSING


def _reusable_stretches(blob: EditedBlob) -> Iterator[_Stretch]:
    """Find the blocks that stay valid: those that lie in one span, with the window that they refer to."""
    for span in filter(_is_candidate, blob.spans):
        source = span.source
        assert isinstance(source, Member)
        start = span.start + WINDOW if span.start else 0
        stop = span.start + span.size
        if stop - start < _WORTH_REUSING:
            continue
        first = seam_after(source, start, stop) if start else Seam(0, 0)
        if first is None:
            continue
        ends_both_files = stop == source.size and span.position + span.size == blob.size
        position = span.position + first.offset - span.start
        if ends_both_files:
            yield _Stretch(position, source, first, Seam(source.size, source.packed_size))
            continue
        last = seam_before(source, stop, first.offset)
        if last and last.offset > first.offset and last.packed_offset > first.packed_offset:
            yield _Stretch(position, source, first, last)


class _StreamBuilder:
    """Collects the pieces of a deflate stream for `blob`, and the CRC of what they should inflate to."""

    def __init__(self, blob: Blob) -> None:
        self.pieces: list[Piece] = []
        self.crc = 0
        self.reused_size = 0
        self._reader = blob.reader()
        self._spool = Spool()
        self._done = 0

    def compress_up_to(self, stop: int) -> None:
        start = self._done
        if start == stop:
            return
        before = self._reader.read(max(0, start - WINDOW), min(start, WINDOW))
        for offset in range(start, stop, CHUNK):
            data = self._reader.read(offset, min(CHUNK, stop - offset))
            self.pieces.append(self._spool.add(deflate_chunk(data, before, None)))
            self.crc = zlib_ng.crc32(data, self.crc)
            before = data[-WINDOW:]
        self._done = stop

    def copy(self, stretch: _Stretch) -> None:
        source, first, last = stretch.source, stretch.first, stretch.last
        start = first.packed_offset
        if first.bit:
            self.pieces.append(lead_in(source.read_packed(start, 1)[0], first.bit))
            start += 1
        packed = _PackedRange(source, start, last.packed_offset)
        self.pieces.append(packed)
        if last.bit:
            self.pieces.append(lead_out(source.read_packed(last.packed_offset, 1)[0], last.bit))
        self.reused_size += packed.size
        self.crc = zlib_ng.crc32_combine(
            self.crc, source.crc_between(first.offset, last.offset), stretch.size
        )
        self._done += stretch.size


class _PackedRange(Blob):
    """Some of a member's bytes, still compressed."""

    __slots__ = ("_member", "_start")

    def __init__(self, member: Member, start: int, stop: int) -> None:
        self._member = member
        self._start = start
        self.size = stop - start

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        return self._member.read_packed(self._start + offset, min(size, self.size - offset))

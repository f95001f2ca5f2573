"""Compressing an edited member by reusing the stretches of its old stream that the edit left valid."""

from collections.abc import Iterator
from dataclasses import dataclass

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.archive.deflate import END_OF_STREAM, deflate_chunk
from felloe.archive.digest import digest_stream
from felloe.archive.inflate import INFLATE_ERRORS, WINDOW
from felloe.archive.member import Member
from felloe.archive.records import DEFLATED
from felloe.archive.seams import Seam, seam_after, seam_before
from felloe.blob import CHUNK, Blob, PatchedBlob
from felloe.errors import Error

# Below this, compressing a stretch again is as quick as looking for its seams.
_WORTH_REUSING = 1 << 20
# Fresh stretches are held in memory; past this, the streaming path takes over.
_MOST_FRESH = 64 << 20
_UNREADABLE: tuple[type[Exception], ...] = (EOFError, *INFLATE_ERRORS)


@dataclass(frozen=True, slots=True)
class Splice:
    """A deflate stream made of fresh bytes and of ranges of `source`'s stream."""

    source: Member
    pieces: tuple[bytes | range, ...]
    size: int
    crc: int

    def packed_chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            if isinstance(piece, range):
                yield from self.source.packed_chunks(piece.start, piece.stop)
            else:
                yield piece

    def read_back(self) -> bytes:
        """Inflate the new stream for its SHA-256, and hold it to a CRC that was worked out without it."""
        try:
            found = digest_stream(self._inflate())
            if (found.size, found.crc) == (self.size, self.crc):
                return found.sha256
        except _UNREADABLE:
            pass
        raise Error(
            f"the edited {self.source.name} did not read back as it should",
            "pass -z 6 to compress everything afresh, and report this",
        )

    def _inflate(self) -> Iterator[bytes]:
        decoder = isal_zlib.decompressobj(-15)
        for chunk in self.packed_chunks():
            for at in range(0, len(chunk), CHUNK // 8):
                data = chunk[at : at + CHUNK // 8]
                while not decoder.eof and (piece := decoder.decompress(data, CHUNK)):
                    yield piece
                    data = decoder.unconsumed_tail
        if not decoder.eof:
            raise EOFError


def can_splice(blob: Blob) -> bool:
    base = blob.base if isinstance(blob, PatchedBlob) else None
    return isinstance(base, Member) and base.method == DEFLATED and base.size > _WORTH_REUSING


def splice(blob: PatchedBlob) -> Splice | None:
    """None if too little of the old stream can be reused."""
    source = blob.base
    assert isinstance(source, Member)
    kept = list(_reusable(source, blob))
    if not kept or blob.size - sum(last.offset - first.offset for first, last in kept) > _MOST_FRESH:
        return None
    reader = blob.reader()
    pieces: list[bytes | range] = []

    def compress(start: int, stop: int) -> None:
        before = reader.read(max(0, start - WINDOW), min(start, WINDOW)) if start < stop else b""
        for at in range(start, stop, CHUNK):
            data = reader.read(at, min(CHUNK, stop - at))
            pieces.append(deflate_chunk(data, before, None))
            before = data[-WINDOW:]

    done = 0
    for first, last in kept:
        compress(done, first.offset)
        pieces.append(range(first.packed_offset, last.packed_offset))
        done = last.offset
    if kept[-1][1].packed_offset != source.packed_size:
        compress(done, blob.size)
        pieces.append(END_OF_STREAM)
    return Splice(source, tuple(pieces), blob.size, _edited_crc(source, blob))


def _reusable(source: Member, blob: PatchedBlob) -> Iterator[tuple[Seam, Seam]]:
    """A block stays valid if neither it nor the window before it holds a changed byte."""
    starts = [0, *(at + len(data) + WINDOW for at, data in blob.patch.overwrites)]
    stops = [*(at for at, _ in blob.patch.overwrites), source.size]
    for start, stop in zip(starts, stops, strict=True):
        if stop - start < _WORTH_REUSING:
            continue
        first = seam_after(source, start, stop) if start else Seam(0, 0)
        if first is None:
            continue
        if stop == blob.size:
            yield first, Seam(source.size, source.packed_size)
        elif (last := seam_before(source, stop, first.offset)) and last.offset > first.offset:
            yield first, last


def _edited_crc(source: Member, blob: PatchedBlob) -> int:
    """A CRC is linear, so each overwrite's effect on it follows from the old and new bytes alone."""
    crc, old = source.crc, source.reader()
    for at, data in blob.patch.overwrites:
        change = zlib_ng.crc32(old.read(at, len(data))) ^ zlib_ng.crc32(data)
        crc ^= zlib_ng.crc32_combine(change, 0, source.size - at - len(data))
    for at in range(0, blob.patch.padding, CHUNK):
        crc = zlib_ng.crc32(bytes(min(CHUNK, blob.patch.padding - at)), crc)
    return zlib_ng.crc32(blob.patch.tail, crc)

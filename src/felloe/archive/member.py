"""One file inside a ZIP archive, and the one pass that checks it."""

import hashlib
import stat
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.archive.digest import Digest
from felloe.archive.inflate import (
    INFLATE_ERRORS,
    Checkpoint,
    Inflater,
    InflatingReader,
    Mark,
    QuickInflater,
    ReadPacked,
    inflate_whole,
    start_of_stream,
)
from felloe.archive.records import DEFLATED, FLAG_ENCRYPTED, LOCAL, LOCAL_MAGIC, STORED
from felloe.archive.unpacked import FileCopy, UnpackedCopies
from felloe.blob import CHUNK, Blob, BytesBlob, RangeBlob, Reader
from felloe.errors import FormatError

# Up to this size a member is inflated in one call.
SMALL = 4 << 20
# Below this, inflating again costs less than keeping a copy.
_WORTH_A_COPY = 1 << 17
# From this size up, a member's hash is work enough to keep a core busy while the next step plans.
_WORTH_HASHING_LATER = 24 << 20
# A checkpoint costs about 40 kB; their number is capped so that memory does not follow a member's size.
_CHECKPOINT_SPACING = 4 << 20
_MOST_CHECKPOINTS = 256
_MOST_MARKS = 4096
_LONGEST_HEADER = LOCAL.size + 2 * 0xFFFF
_HEAD = 32


class DamageError(FormatError):
    """A member whose content cannot be read, or is not what its header says."""


class Checking(NamedTuple):
    """What a pass over a member does besides comparing its size and CRC."""

    # Gets the count of each piece of content.
    advance: Callable[[int], None] = lambda count: None
    # Says by its first bytes whether a member will be read again, and so gets an inflated copy.
    is_read_again: Callable[[bytes], bool] = lambda head: False
    # Without it, a member is hashed only if its hash is asked for.
    hashes: bool = True
    # If given, a large copy is hashed in the background, from when this is set. The caller must set it.
    core_is_free: threading.Event | None = None


_PLAIN = Checking()


class Member(Blob):
    """One file of an archive: its directory entry, its compressed bytes and its content."""

    __slots__ = (
        "_checkpoints",
        "_content",
        "_copies",
        "_data_offset",
        "_headers",
        "_marks",
        "_read_archive",
        "_sha256",
        "attributes",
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

    def __init__(self, read_archive: ReadPacked, copies: UnpackedCopies) -> None:
        self._read_archive = read_archive
        self._copies = copies
        self._data_offset = 0
        self._sha256: bytes | None = None
        # Once it is checked, a large member is read from one of these two, and a small one may be.
        self._content: Blob | None = None
        self._checkpoints: Sequence[Checkpoint] = ()
        self._headers: dict[range, bytes] = {}
        # Of a large deflated member that has been checked, in order, from its start to its end.
        # None if it was checked by an inflater whose marks do not count.
        self._marks: Sequence[Mark] | None = ()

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

    def read_all_packed(self, stored: bytes | None = None) -> bytes:
        """Return all of its compressed bytes. `stored` is what `read_together` gave for it."""
        if stored is None:
            room = min(self.limit - self.offset, self.packed_size + _LONGEST_HEADER)
            stored = self._read_archive(self.offset, room)
        if not self._data_offset:
            self._find_data(stored)
        start = self._data_offset - self.offset
        return stored[start : start + self.packed_size]

    def packed_chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Yield its compressed bytes from `start` to `stop`, a chunk at a time."""
        stop = self.packed_size if stop is None else stop
        for offset in range(start, stop, CHUNK):
            yield self.read_packed(offset, min(CHUNK, stop - offset))

    def reader(self) -> Reader:
        if self._content is not None:
            return self._content.reader()
        if self._checkpoints:
            return InflatingReader(self.read_packed, self.size, self._checkpoints, self._headers)
        if self.size <= SMALL:
            return BytesBlob(self._whole())
        # Checking first means that no later read can meet damage.
        return self.check()

    def sha256(self) -> bytes:
        if self._sha256 is None and self._content is not None:
            self._sha256 = self._content.sha256()
        if self._sha256 is None:
            self.check()
        assert self._sha256 is not None
        return self._sha256

    def check(self, checking: Checking = _PLAIN, stored: bytes | None = None) -> Reader:
        """Read every byte once, compare size and CRC, and keep what `checking` asks for. Returns a reader.

        `stored` is what `read_together` gave for it.
        """
        if self.size <= SMALL:
            data = self._whole(stored)
            if checking.hashes:
                self._sha256 = hashlib.sha256(data).digest()
            if self.size >= _WORTH_A_COPY and checking.is_read_again(data[:_HEAD]):
                self._content = self._content or self._copies.keep(data)
            checking.advance(self.size)
            return BytesBlob(data)
        try:
            if self.method == STORED:
                self._read_through(self.packed_chunks(), checking)
                self._content = RangeBlob(self.read_packed, 0, self.size)
            else:
                self._check_deflated(checking)
        except INFLATE_ERRORS as error:
            raise self._damaged(f"its compressed data is invalid ({error})") from error
        return self.reader()

    @property
    def marks(self) -> Sequence[Mark]:
        """The marks of a large member that has been checked.

        They decide where an edit is spliced in. So one inflater sets them all, with or without a copy.
        """
        if self._marks is None:
            deque(self._inflate(QuickInflater(self.read_packed), [start_of_stream()]), maxlen=0)
        return self._marks or ()

    def estimate_packed_size(self, start: int, stop: int) -> int:
        """Estimate how many compressed bytes a range takes, from the marks around its two ends."""
        return self.estimate_packed_offset(stop) - self.estimate_packed_offset(start)

    def estimate_packed_offset(self, offset: int) -> int:
        """Estimate how many compressed bytes come before an offset of the content."""
        if offset >= self.size:
            return self.packed_size
        marks = self.marks or (Mark(0, 0), Mark(self.size, self.packed_size))
        index = bisect_right(marks, offset, key=lambda mark: mark.offset)
        low, high = marks[index - 1], marks[index]
        packed_between = high.packed_offset - low.packed_offset
        return low.packed_offset + packed_between * (offset - low.offset) // (high.offset - low.offset)

    def _check_deflated(self, checking: Checking) -> None:
        head = Inflater(self.read_packed, start_of_stream()).next(_HEAD)
        copy = self._copies.reserve(self.size) if checking.is_read_again(head) else None
        if copy is not None:
            try:
                self._fill(copy, checking)
            except OSError:
                # The disk filled up after all, so the member is read again without a copy.
                self._copies.give_up(copy)
                checking.advance(-copy.filled)
            except BaseException:
                copy.abandon()
                raise
            else:
                self._content = copy
                return
        checkpoints = [start_of_stream()]
        self._read_through(self._inflate(Inflater(self.read_packed, checkpoints[0]), checkpoints), checking)
        self._checkpoints = checkpoints

    def _fill(self, copy: FileCopy, checking: Checking) -> None:
        def copied_pieces() -> Iterator[bytes]:
            for piece in self._inflate(QuickInflater(self.read_packed), [start_of_stream()]):
                copy.append(piece)
                yield piece

        if checking.hashes and checking.core_is_free and self.size >= _WORTH_HASHING_LATER:
            copy.hash_in_background(after=checking.core_is_free)
            checking = checking._replace(hashes=False)
        self._read_through(copied_pieces(), checking)

    def _read_through(self, pieces: Iterator[bytes], checking: Checking) -> None:
        size = crc = 0
        with Digest() as digest:
            for piece in pieces:
                size += len(piece)
                crc = zlib_ng.crc32(piece, crc)
                if checking.hashes:
                    digest.update(piece)
                checking.advance(len(piece))
        self._compare(size, crc)
        if checking.hashes:
            self._sha256 = digest.sha256()

    def _inflate(self, inflater: Inflater | QuickInflater, checkpoints: list[Checkpoint]) -> Iterator[bytes]:
        """Yield the content in pieces. ISA-L sets the marks, and zlib-ng adds to `checkpoints`."""
        marks = [Mark(0, 0)]
        mark_spacing = self.packed_size // _MOST_MARKS
        checkpoint_spacing = max(_CHECKPOINT_SPACING, self.size // _MOST_CHECKPOINTS)
        for piece in iter(inflater.next, b""):
            if inflater.offset > self.size:
                raise self._damaged(f"it inflates past its declared size of {self.size} bytes")
            yield piece
            if not inflater.is_at_mark or inflater.offset == self.size:
                continue
            if inflater.packed_offset - marks[-1].packed_offset > mark_spacing:
                marks.append(Mark(inflater.offset, inflater.packed_offset))
            is_due = inflater.offset - checkpoints[-1].offset >= checkpoint_spacing
            if is_due and isinstance(inflater, Inflater):
                checkpoints.append(inflater.checkpoint())
        if not inflater.decoder.eof or inflater.packed_offset != self.packed_size:
            raise self._damaged("its compressed data does not end where its header says")
        marks.append(Mark(self.size, self.packed_size))
        self._marks = marks if isinstance(inflater, QuickInflater) else None

    def _whole(self, stored: bytes | None = None) -> bytes:
        if self.packed_size > 2 * SMALL:
            raise self._damaged(f"{self.packed_size} compressed bytes cannot hold just {self.size}")
        data = self.read_all_packed(stored)
        if self.method == DEFLATED and (data or self.size):
            content = inflate_whole(data, self.size, self.crc)
            if content is not None:
                return content
            data = self._inflate_naming_faults(data)
        self._compare(len(data), zlib_ng.crc32(data))
        return data

    def _inflate_naming_faults(self, packed: bytes) -> bytes:
        decoder = isal_zlib.decompressobj(-15)
        try:
            data = decoder.decompress(packed, self.size + 1)
        except INFLATE_ERRORS as error:
            raise self._damaged(f"its compressed data is invalid ({error})") from error
        if len(data) > self.size:
            raise self._damaged(f"it inflates past its declared size of {self.size} bytes")
        if not decoder.eof or decoder.unused_data:
            raise self._damaged("its compressed data does not end where its header says")
        return data

    def _compare(self, size: int, crc: int) -> None:
        if size != self.size:
            raise self._damaged(f"it holds {size} bytes, and its header says {self.size}")
        if crc != self.crc:
            raise self._damaged(f"its CRC is {crc:08x}, and its header says {self.crc:08x}")

    def _find_data(self, header: bytes) -> None:
        if self.flags & FLAG_ENCRYPTED or self.method not in (STORED, DEFLATED):
            how = "encrypted" if self.flags & FLAG_ENCRYPTED else f"compressed by method {self.method}"
            raise DamageError(f"{self.name} is {how}", "pack the wheel again with plain deflate")
        if len(header) < LOCAL.size or not header.startswith(LOCAL_MAGIC):
            raise self._damaged("its local header is missing")
        *_, name_length, extra_length = LOCAL.unpack_from(header)
        start = self.offset + LOCAL.size + name_length + extra_length
        if start + self.packed_size > self.limit:
            raise self._damaged("it overlaps what follows it")
        self._data_offset = start

    def _damaged(self, how: str) -> DamageError:
        return DamageError(f"{self.name} is damaged: {how}", "download or build the wheel again")


def read_together(members: Sequence[Member]) -> Iterator[bytes | None]:
    """Yield each member's header and compressed bytes, or None if they take more than a chunk.

    Members that follow each other in their archive are fetched in one read, since there may be thousands.
    """
    for run in _runs(members):
        first, last = run[0], run[-1]
        if last.limit - first.offset > CHUNK:
            yield None
            continue
        block = first._read_archive(first.offset, last.limit - first.offset)
        for member in run:
            yield block[member.offset - first.offset : member.limit - first.offset]


def _runs(members: Sequence[Member]) -> Iterator[list[Member]]:
    """Yield the members in runs that lie side by side and fit in a chunk. A longer member is alone."""
    run: list[Member] = []
    for member in members:
        if run:
            follows = member.offset == run[-1].limit and member._read_archive == run[0]._read_archive
            if not follows or member.limit - run[0].offset > CHUNK:
                yield run
                run = []
        run.append(member)
    if run:
        yield run

"""Writing members in order, each with fresh headers, while other threads compress what comes next."""

import hashlib
import stat
import struct
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, NamedTuple, cast

from zlib_ng import zlib_ng

from felloe.archive import records
from felloe.archive.deflate import WINDOW, deflate_chunk, deflate_whole, level_for, suits_one_call
from felloe.archive.digest import Digest
from felloe.archive.member import Member, read_together
from felloe.archive.records import DEFLATED, STORED
from felloe.archive.splice import Splice, can_splice, splice
from felloe.blob import CHUNK, Blob, EditedBlob

# Values from here up need ZIP64.
ZIP64_FROM = records.OVERFLOW_32
_MADE_ON_UNIX = 3 << 8

_Task = Callable[[], None]
# So many untouched members are copied in one step.
_COPIED_TOGETHER = 256


class _Sums(NamedTuple):
    crc: int
    sha256: bytes


_Spliced = tuple[Splice, Future[_Sums]] | None


@dataclass(slots=True)
class ZipHeader:
    """What the archive's records say about one member."""

    name: str
    mode: int
    timestamp: int
    method: int
    size: int
    crc: int = 0
    packed_size: int = 0
    offset: int = 0
    # Settled before the data is written, because the local header cannot grow afterwards.
    wide: bool = False


def dos_timestamp(epoch: int) -> int:
    """Return a time in MS-DOS form, clamped to the years that it can hold."""
    when = time.gmtime(min(max(epoch, 315532800), 4354819198))
    date = (when.tm_year - 1980) << 9 | when.tm_mon << 5 | when.tm_mday
    return date << 16 | when.tm_hour << 11 | when.tm_min << 5 | when.tm_sec // 2


class ZipOutput:
    """A ZIP file that is being written, member by member."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._position = 0
        # Each member's entry, by its offset.
        self._directory: dict[int, bytes] = {}

    def add(self, header: ZipHeader, packed: Iterable[bytes]) -> None:
        """Write a member whose CRC and packed size are known."""
        header.wide = max(header.size, header.packed_size) >= ZIP64_FROM
        header.offset = self._position
        local, self._directory[header.offset] = _records(header)
        self._file.write(local)
        self._file.writelines(packed)
        self._position += len(local) + header.packed_size

    def begin(self, header: ZipHeader) -> None:
        """Start a member whose data follows through `write`, and whose header `end` completes."""
        # Data that does not compress grows a little.
        header.wide = header.size + header.size // 8 + 64 >= ZIP64_FROM
        header.offset = self._position
        self.write(_records(header)[0])

    def write(self, data: bytes) -> None:
        """Append bytes to the file."""
        self._file.write(data)
        self._position += len(data)

    def end(self, header: ZipHeader) -> None:
        """Complete the member that `begin` started, now that its CRC and packed size are known."""
        header.packed_size = self._position - header.offset - len(_records(header)[0])
        self.amend(header)

    def amend(self, header: ZipHeader) -> None:
        """Write a member's header again, with what has become known since."""
        local, central = _records(header)
        self._file.seek(header.offset)
        self._file.write(local)
        self._file.seek(self._position)
        self._directory[header.offset] = central

    def finish(self) -> None:
        """Write the directory and the end records."""
        start, count = self._position, len(self._directory)
        self.write(b"".join(self._directory.values()))
        size = self._position - start
        if count >= records.OVERFLOW_16 or max(start, size) >= ZIP64_FROM:
            at, length = self._position, records.END64.size - 12
            self.write(
                records.END64.pack(records.END64_MAGIC, length, 45, 45, 0, 0, count, count, size, start)
            )
            self.write(records.LOCATOR.pack(records.LOCATOR_MAGIC, 0, at, 1))
        count = min(count, records.OVERFLOW_16)
        self.write(records.END.pack(records.END_MAGIC, 0, 0, count, count, _narrow(size), _narrow(start), 0))


def has_plain_header(member: Member) -> bool:
    """Return whether a member's header holds only what the writer gives to a regular file."""
    mode = member.attributes >> 16
    if not stat.S_ISREG(mode) or member.attributes & 0xFFFF or member.comment:
        return False
    if member.flags != (0 if member.name.isascii() else records.FLAG_UTF8):
        return False
    if not member.size and member.method != records.STORED:
        return False
    return all(kind == records.EXTRA_ZIP64 for kind, _ in records.extra_fields(member.extra))


def _narrow(value: int) -> int:
    return records.OVERFLOW_32 if value >= ZIP64_FROM else value


def _zip64(*values: int) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", records.EXTRA_ZIP64, 8 * len(values), *values)


def _records(header: ZipHeader) -> tuple[bytes, bytes]:
    """Return the local header and the directory's entry."""
    name, offset, size, packed_size = header.name.encode(), header.offset, header.size, header.packed_size
    local_extra = central_extra = b""
    if header.wide:
        local_extra = central_extra = _zip64(size, packed_size)
        size = packed_size = records.OVERFLOW_32
    if offset >= ZIP64_FROM:
        sizes = (header.size, header.packed_size) if header.wide else ()
        central_extra = _zip64(*sizes, offset)
        offset = records.OVERFLOW_32
    version = 45 if central_extra else 20
    flags = 0 if name.isascii() else records.FLAG_UTF8
    common = (version, flags, header.method, header.timestamp, header.crc, packed_size, size, len(name))
    local = records.LOCAL.pack(records.LOCAL_MAGIC, *common, len(local_extra))
    ending = (len(central_extra), 0, 0, 0, header.mode << 16, offset)
    central = records.CENTRAL.pack(records.CENTRAL_MAGIC, _MADE_ON_UNIX | version, *common, *ending)
    return local + name + local_extra, central + name + central_extra


class Item(NamedTuple):
    """A member to write. The timestamp is in MS-DOS form."""

    name: str
    blob: Blob
    mode: int
    timestamp: int


class Writer:
    """Writes a ZIP archive, compressing in a pool of threads.

    With `level` None, compressed bytes are reused where possible. A level compresses everything anew.
    """

    def __init__(
        self, file: BinaryIO, pool: Executor, jobs: int, level: int | None, advance: Callable[[int], None]
    ) -> None:
        self._container = ZipOutput(file)
        self._pool = pool
        self._jobs = jobs
        self._level = level
        self._advance = advance
        self._hashes: dict[str, bytes] = {}
        # These are written before their sums are known, so that hashing never holds the writing up.
        self._copied: list[Item] = []
        self._spliced: list[tuple[ZipHeader, Future[_Sums]]] = []

    def write(self, items: Sequence[Item]) -> dict[str, bytes]:
        """Append `items`, and return the SHA-256 of each."""
        self._hashes, self._copied, self._spliced = {}, [], []
        ahead: deque[_Task] = deque()
        for step in self._steps(items):
            ahead.append(step)
            if len(ahead) > 4 * self._jobs:
                ahead.popleft()()
        for step in ahead:
            step()
        for item in self._copied:
            self._hashes[item.name] = item.blob.sha256()
        for header, sums in self._spliced:
            header.crc, self._hashes[header.name] = sums.result()
            self._container.amend(header)
        return self._hashes

    def finish(self) -> None:
        """Write the archive's directory."""
        self._container.finish()

    def _steps(self, items: Sequence[Item]) -> Iterator[_Task]:
        """Making a step starts its work in the pool; calling it writes the result."""
        reuse = self._level is None
        waiting = deque(item for item in items if reuse and can_splice(item.blob))
        if waiting:
            # The largest sets the pace, so it goes first.
            largest = max(waiting, key=lambda item: item.blob.size)
            waiting.remove(largest)
            waiting.appendleft(largest)
        started: dict[str, Future[_Spliced]] = {}
        as_one_chunk = partial(deflate_chunk, before=b"", level=self._level, last=True)
        untouched: list[Item] = []
        for item in items:
            # Splices are the longest jobs, so they start however far ahead their members lie.
            while waiting and len(started) < 2 * self._jobs:
                edited = waiting.popleft()
                started[edited.name] = self._pool.submit(self._splice, edited.blob)
            name, blob, mode, timestamp = item
            is_untouched = reuse and isinstance(blob, Member) and blob.method == DEFLATED and blob.size > 0
            if untouched and (not is_untouched or len(untouched) == _COPIED_TOGETHER):
                yield partial(self._copy, untouched)
                untouched = []
            if is_untouched:
                untouched.append(item)
                continue
            stored = self._level == 0 or not blob.size
            header = ZipHeader(name, mode, timestamp, STORED if stored else DEFLATED, blob.size)
            spliced = started.pop(name).result() if name in started else None
            if spliced:
                yield partial(self._write_splice, header, *spliced)
            elif reuse and suits_one_call(blob):
                yield partial(
                    self._write_packed, header, self._pool.submit(_pack, header, blob, deflate_whole)
                )
            elif blob.size <= CHUNK:
                yield partial(
                    self._write_packed, header, self._pool.submit(_pack, header, blob, as_one_chunk)
                )
            else:
                yield from self._stream(header, blob)
        yield partial(self._copy, untouched)

    def _copy(self, items: list[Item]) -> None:
        members = [cast(Member, item.blob) for item in items]
        for item, member, stored in zip(items, members, read_together(members), strict=True):
            header = ZipHeader(
                item.name, item.mode, item.timestamp, DEFLATED, member.size, member.crc, member.packed_size
            )
            packed = member.packed_chunks() if stored is None else [member.read_all_packed(stored)]
            self._container.add(header, packed)
        self._copied += items
        self._advance(sum(member.size for member in members))

    def _splice(self, blob: Blob) -> _Spliced:
        assert isinstance(blob, EditedBlob)
        result = splice(blob)
        if result is None:
            return None
        return result, self._pool.submit(self._sums, blob)

    def _sums(self, blob: Blob) -> _Sums:
        sha256, crc = hashlib.sha256(), 0
        for chunk in blob.chunks():
            sha256.update(chunk)
            crc = zlib_ng.crc32(chunk, crc)
            self._advance(len(chunk))
        return _Sums(crc, sha256.digest())

    def _write_splice(self, header: ZipHeader, result: Splice, sums: Future[_Sums]) -> None:
        header.packed_size = result.stream.size
        self._container.add(header, result.stream.chunks())
        self._spliced.append((header, sums))

    def _write_packed(self, header: ZipHeader, job: Future[tuple[bytes, bytes]]) -> None:
        packed, self._hashes[header.name] = job.result()
        self._container.add(header, [packed])
        self._advance(header.size)

    def _stream(self, header: ZipHeader, blob: Blob) -> Iterator[_Task]:
        yield partial(self._container.begin, header)
        before, remaining = b"", blob.size
        level = level_for(blob) if self._level is None else self._level
        with Digest() as digest:
            for chunk in blob.chunks():
                remaining -= len(chunk)
                job = None
                if header.method == DEFLATED:
                    job = self._pool.submit(deflate_chunk, chunk, before, level, last=not remaining)
                digest.update(chunk)
                header.crc = zlib_ng.crc32(chunk, header.crc)
                before = chunk[-WINDOW:]
                yield partial(self._write_chunk, job or chunk, len(chunk))
        self._hashes[header.name] = digest.sha256()
        blob.remember_sha256(digest.sha256())
        yield partial(self._container.end, header)

    def _write_chunk(self, packed: bytes | Future[bytes], size: int) -> None:
        self._container.write(packed if isinstance(packed, bytes) else packed.result())
        self._advance(size)


def _pack(header: ZipHeader, blob: Blob, compress: Callable[[bytes], bytes]) -> tuple[bytes, bytes]:
    """Compress a file in memory and complete its header. Returns the packed bytes and the file's SHA-256."""
    data = blob.reader().read(0, blob.size)
    packed = data if header.method == STORED else compress(data)
    header.crc, header.packed_size = zlib_ng.crc32(data), len(packed)
    sha256 = hashlib.sha256(data).digest()
    blob.remember_sha256(sha256)
    return packed, sha256

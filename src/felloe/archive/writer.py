"""Writing members in order while other threads compress what comes next."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import BinaryIO, NamedTuple

from zlib_ng import zlib_ng

from felloe.archive.container import Container, Header
from felloe.archive.deflate import deflate_chunk, deflate_whole, level_for, suits_one_call
from felloe.archive.inflate import WINDOW
from felloe.archive.member import Member
from felloe.archive.records import DEFLATED, STORED
from felloe.archive.splice import Splice, can_splice, splice
from felloe.blob import CHUNK, Blob, EditedBlob

Step = Callable[[], None]
Spliced = tuple[Splice, Future[bytes]] | None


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
        self._container = Container(file)
        self._pool = pool
        self._jobs = jobs
        self._level = level
        self._advance = advance
        self._hashes: dict[str, bytes | Future[bytes]] = {}

    def write(self, items: Sequence[Item]) -> dict[str, bytes]:
        """Append `items`, and return the SHA-256 of each."""
        ahead: deque[Step] = deque()
        for step in self._steps(items):
            ahead.append(step)
            if len(ahead) > 4 * self._jobs:
                ahead.popleft()()
        for step in ahead:
            step()
        hashes, self._hashes = self._hashes, {}
        return {name: found if isinstance(found, bytes) else found.result() for name, found in hashes.items()}

    def finish(self) -> None:
        """Write the archive's directory."""
        self._container.finish()

    def _steps(self, items: Sequence[Item]) -> Iterator[Step]:
        """Making a step starts its work in the pool; calling it writes the result."""
        reuse = self._level is None
        waiting = deque(item for item in items if reuse and can_splice(item.blob))
        if waiting:
            # The largest sets the pace, so it goes first.
            largest = max(waiting, key=lambda item: item.blob.size)
            waiting.remove(largest)
            waiting.appendleft(largest)
        started: dict[str, Future[Spliced]] = {}
        as_one_chunk = partial(deflate_chunk, before=b"", level=self._level, last=True)
        for name, blob, mode, timestamp in items:
            # Splices are the longest jobs, so they start however far ahead their members lie.
            while waiting and len(started) < 2 * self._jobs:
                item = waiting.popleft()
                started[item.name] = self._pool.submit(self._splice, item.blob)
            stored = self._level == 0 or not blob.size
            header = Header(name, mode, timestamp, STORED if stored else DEFLATED, blob.size)
            spliced = None
            if reuse and can_splice(blob):
                spliced = started.pop(name).result()
            if reuse and isinstance(blob, Member) and blob.method == DEFLATED and blob.size:
                yield partial(self._copy, header, blob)
            elif spliced:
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

    def _copy(self, header: Header, member: Member) -> None:
        header.crc, header.packed_size = member.crc, member.packed_size
        self._hashes[header.name] = member.sha256()
        self._container.add(header, member.packed_chunks())
        self._advance(header.size)

    def _splice(self, blob: Blob) -> Spliced:
        assert isinstance(blob, EditedBlob)
        result = splice(blob)
        if result is None:
            return None
        return result, self._pool.submit(result.read_back)

    def _write_splice(self, header: Header, result: Splice, sha256: Future[bytes]) -> None:
        header.crc, header.packed_size = result.crc, result.packed_size
        self._hashes[header.name] = sha256
        self._container.add(header, result.packed_chunks())
        self._advance(header.size)

    def _write_packed(self, header: Header, job: Future[tuple[bytes, bytes]]) -> None:
        packed, self._hashes[header.name] = job.result()
        self._container.add(header, [packed])
        self._advance(header.size)

    def _stream(self, header: Header, blob: Blob) -> Iterator[Step]:
        yield partial(self._container.begin, header)
        sha256, before, remaining = hashlib.sha256(), b"", blob.size
        level = level_for(blob) if self._level is None else self._level
        for chunk in blob.chunks():
            remaining -= len(chunk)
            job = None
            if header.method == DEFLATED:
                job = self._pool.submit(deflate_chunk, chunk, before, level, last=not remaining)
            sha256.update(chunk)
            header.crc = zlib_ng.crc32(chunk, header.crc)
            before = chunk[-WINDOW:]
            yield partial(self._write_chunk, job or chunk, len(chunk))
        self._hashes[header.name] = sha256.digest()
        blob.remember_sha256(sha256.digest())
        yield partial(self._container.end, header)

    def _write_chunk(self, packed: bytes | Future[bytes], size: int) -> None:
        self._container.write(packed if isinstance(packed, bytes) else packed.result())
        self._advance(size)


def _pack(header: Header, blob: Blob, compress: Callable[[bytes], bytes]) -> tuple[bytes, bytes]:
    """Compress a file in memory and complete its header. Returns the packed bytes and the file's SHA-256."""
    data = blob.reader().read(0, blob.size)
    packed = data if header.method == STORED else compress(data)
    header.crc, header.packed_size = zlib_ng.crc32(data), len(packed)
    sha256 = hashlib.sha256(data).digest()
    blob.remember_sha256(sha256)
    return packed, sha256

"""File content of a known size that can be read again, wherever it lies, and edits of it."""

import hashlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from felloe.errors import Error

CHUNK = 1 << 20


class Reader(Protocol):
    """Random access for one thread. A read past the end is cut short."""

    size: int

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`."""


class Blob(ABC):
    """Content that never changes. Any thread may ask it for a reader."""

    __slots__ = ("size",)
    size: int

    @abstractmethod
    def reader(self) -> Reader:
        """Return a reader for the calling thread."""

    def chunks(self) -> Iterator[bytes]:
        """Yield the content in chunks of exactly CHUNK bytes, apart from the last."""
        reader = self.reader()
        for offset in range(0, self.size, CHUNK):
            yield reader.read(offset, CHUNK)

    def sha256(self) -> bytes:
        """Return the SHA-256 of the content."""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()

    def remember_sha256(self, digest: bytes) -> None:  # noqa: B027
        """Take the hash from a caller that has just read everything, to save a second reading."""


class BytesBlob(Blob):
    """Content held in memory."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.size = len(data)

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]


class FileBlob(Blob):
    """A file on disk. It is opened for each read, so that a plan may name any number of files."""

    __slots__ = ("_sha256", "path")

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sha256: bytes | None = None
        try:
            self.size = path.stat().st_size
        except OSError as error:
            raise _unreadable(path, error) from error

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        wanted = min(size, self.size - offset)
        if wanted <= 0:
            return b""
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read(wanted)
        except OSError as error:
            raise _unreadable(self.path, error) from error
        if len(data) != wanted:
            raise Error(f"{self.path} changed while it was being read", "run again once it is complete")
        return data

    def sha256(self) -> bytes:
        if self._sha256 is None:
            self._sha256 = super().sha256()
        return self._sha256

    def remember_sha256(self, digest: bytes) -> None:
        self._sha256 = digest


class RangeBlob(Blob):
    """The `size` bytes from `start` of whatever `read_whole` reads, which any thread may call."""

    __slots__ = ("_read_whole", "start")

    def __init__(self, read_whole: Callable[[int, int], bytes], start: int, size: int) -> None:
        self._read_whole = read_whole
        self.start = start
        self.size = size

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        wanted = min(size, self.size - offset)
        return self._read_whole(self.start + offset, wanted) if wanted > 0 else b""


class DeferredBlob(Blob):
    """Content that is made at first use, because it is cheaper by then."""

    __slots__ = ("_make",)

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make = cache(make)

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self._make())

    def reader(self) -> Reader:
        return BytesBlob(self._make())


class Zeros(Blob):
    """A run of zero bytes, which takes no memory."""

    __slots__ = ()

    def __init__(self, size: int) -> None:
        self.size = size

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        return bytes(max(0, min(size, self.size - offset)))


# A range stands for those bytes of the base. A blob, such as `Zeros(n)`, stands for all of its content.
Piece = range | bytes | Blob


class Span(NamedTuple):
    """Says that the `size` bytes at `position` in an edited blob are those at `start` in `source`."""

    position: int
    size: int
    source: Blob
    start: int


class EditedBlob(Blob):
    """Content made of pieces: ranges of a base, new bytes, zeros and other blobs, in any order.

    Edits compose. If the base or a piece is itself edited, its spans are taken over, so `spans` always
    names original sources and the writer can reuse their compressed bytes.
    """

    __slots__ = ("_positions", "spans")

    def __init__(self, base: Blob, pieces: Iterable[Piece]) -> None:
        self.size = 0
        self.spans: list[Span] = []
        for piece in pieces:
            if isinstance(piece, range):
                self._append(base, piece.start, piece.stop)
            elif isinstance(piece, bytes):
                self._append(BytesBlob(piece), 0, len(piece))
            else:
                self._append(piece, 0, piece.size)
        self._positions = [span.position for span in self.spans]

    def reader(self) -> Reader:
        return _EditedReader(self)

    def spans_between(self, start: int, stop: int) -> Iterator[Span]:
        """Yield the spans that make up the bytes from `start` to `stop`, trimmed to those bytes."""
        stop = min(stop, self.size)
        index = bisect_right(self._positions, start) - 1
        while start < stop:
            span = self.spans[index]
            skipped = start - span.position
            size = min(span.size - skipped, stop - start)
            yield Span(start, size, span.source, span.start + skipped)
            start += size
            index += 1

    def _append(self, source: Blob, start: int, stop: int) -> None:
        if not 0 <= start <= stop <= source.size:
            raise ValueError(f"bytes {start} to {stop} are not among the {source.size} of the base")
        if start == stop:
            return
        if isinstance(source, EditedBlob):
            for span in source.spans_between(start, stop):
                self._append(span.source, span.start, span.start + span.size)
            return
        last = self.spans[-1] if self.spans else None
        if last and last.source is source and last.start + last.size == start:
            self.spans[-1] = last._replace(size=last.size + stop - start)
        else:
            self.spans.append(Span(self.size, stop - start, source, start))
        self.size += stop - start


class _EditedReader:
    def __init__(self, blob: EditedBlob) -> None:
        self.size = blob.size
        self._blob = blob
        self._readers: dict[Blob, Reader] = {}

    def read(self, offset: int, size: int) -> bytes:
        parts = []
        for span in self._blob.spans_between(offset, offset + size):
            if span.source not in self._readers:
                self._readers[span.source] = span.source.reader()
            parts.append(self._readers[span.source].read(span.start, span.size))
        return b"".join(parts)


def is_same_content(one: Blob, start: int, other: Blob, other_start: int, size: int) -> bool:
    """Compare `size` bytes of two blobs. Nothing is read if both take them from the same place."""
    if start + size > one.size or other_start + size > other.size:
        return False
    left = EditedBlob(one, [range(start, start + size)])
    right = EditedBlob(other, [range(other_start, other_start + size)])
    if left.spans == right.spans:
        return True
    return all(ours == theirs for ours, theirs in zip(left.chunks(), right.chunks(), strict=True))


def ranges_outside(whole: range, excluded: Iterable[range]) -> Iterator[range]:
    """Yield the parts of `whole` that none of `excluded` covers, in order."""
    position = whole.start
    for taken in sorted(excluded, key=lambda taken: taken.start):
        if position < min(taken.start, whole.stop):
            yield range(position, min(taken.start, whole.stop))
        position = max(position, taken.stop)
    if position < whole.stop:
        yield range(position, whole.stop)


@dataclass(frozen=True, slots=True)
class Patch:
    """An edit given as disjoint overwrites in order, then `padding` zeros and a tail.

    No byte shifts, except the last `trailer` bytes of the base, which stay last by following the tail.
    """

    overwrites: tuple[tuple[int, bytes], ...] = ()
    tail: bytes = b""
    padding: int = 0
    trailer: int = 0
    # A long range of the base that the tail repeats, so that its compressed bytes can be reused too.
    repeated: range = range(0)
    repeated_at: int = 0

    def pieces(self, base_size: int) -> list[Piece]:
        """Return the pieces that make this edit to a base of `base_size` bytes."""
        pieces: list[Piece] = []
        done = 0
        for offset, data in self.overwrites:
            pieces += [range(done, offset), data]
            done = offset + len(data)
        end = base_size - self.trailer
        pieces += [range(done, end), Zeros(self.padding)]
        repeated_end = self.repeated_at + len(self.repeated)
        pieces += [self.tail[: self.repeated_at], self.repeated, self.tail[repeated_end:]]
        return [*pieces, range(end, base_size)]


class PatchedBlob(EditedBlob):
    """A base with a `Patch` applied."""

    __slots__ = ()

    def __init__(self, base: Blob, patch: Patch) -> None:
        super().__init__(base, patch.pieces(base.size))


def edited_reader(base: Reader, pieces: Iterable[Piece]) -> Reader:
    """Return a reader of what `pieces` make of `base`, for an editor that checks its own result."""
    return EditedBlob(_OpenBlob(base), pieces).reader()


class PatchedReader:
    """Reads a base as it would be with a `Patch` applied."""

    def __init__(self, base: Reader, patch: Patch) -> None:
        self._edited = edited_reader(base, patch.pieces(base.size))
        self.size = self._edited.size

    def read(self, offset: int, size: int) -> bytes:
        return self._edited.read(offset, size)


class _OpenBlob(Blob):
    """Passes a reader off as a blob, within the reader's own thread."""

    __slots__ = ("_reader",)

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.size = reader.size

    def reader(self) -> Reader:
        return self._reader


def _unreadable(path: Path, error: OSError) -> Error:
    return Error(f"cannot read {path}: {error.strerror}", "check the path and its permissions")

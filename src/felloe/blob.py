"""Sized bytes that can be reopened, wherever they lie."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

from felloe.errors import Error

CHUNK = 1 << 20


class Reader(Protocol):
    """Random access for one thread. A read past the end is cut short."""

    size: int

    def read(self, offset: int, size: int) -> bytes: ...


class Blob(ABC):
    __slots__ = ("size",)
    size: int

    @abstractmethod
    def reader(self) -> Reader: ...

    def chunks(self) -> Iterator[bytes]:
        """The content in pieces of exactly CHUNK bytes, the last aside."""
        reader = self.reader()
        for offset in range(0, self.size, CHUNK):
            yield reader.read(offset, CHUNK)

    def sha256(self) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()

    def remember_sha256(self, digest: bytes) -> None:  # noqa: B027
        """Told by whoever has just read all of it, in case that saves a second reading."""


class BytesBlob(Blob):
    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.size = len(data)

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]


class FileBlob(Blob):
    """Holds no descriptor, so that a plan may name any number of files."""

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
        self._sha256 = self._sha256 or super().sha256()
        return self._sha256

    def remember_sha256(self, digest: bytes) -> None:
        self._sha256 = digest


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


@dataclass(frozen=True, slots=True)
class Patch:
    """An edit that shifts no byte: disjoint overwrites in order, then `padding` zeros and a tail."""

    overwrites: tuple[tuple[int, bytes], ...] = ()
    tail: bytes = b""
    padding: int = 0


class PatchedBlob(Blob):
    __slots__ = ("base", "patch")

    def __init__(self, base: Blob, patch: Patch) -> None:
        self.base = base
        self.patch = patch
        self.size = base.size + patch.padding + len(patch.tail)

    def reader(self) -> Reader:
        return PatchedReader(self.base.reader(), self.patch)


class PatchedReader:
    def __init__(self, base: Reader, patch: Patch) -> None:
        self._base = base
        self._pieces = (*patch.overwrites, (base.size + patch.padding, patch.tail))
        self.size = base.size + patch.padding + len(patch.tail)

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size)
        if end <= offset:
            return b""
        touching = [(at, data) for at, data in self._pieces if at < end and at + len(data) > offset]
        for at, data in touching:
            if at <= offset and end <= at + len(data):
                return data[offset - at : end - at]
        original = self._base.read(offset, end - offset).ljust(end - offset, b"\0")
        if not touching:
            return original
        result = bytearray(original)
        for at, data in touching:
            first, last = max(at, offset), min(at + len(data), end)
            result[first - offset : last - offset] = data[first - at : last - at]
        return bytes(result)


def _unreadable(path: Path, error: OSError) -> Error:
    return Error(f"cannot read {path}: {error.strerror}", "check the path and its permissions")

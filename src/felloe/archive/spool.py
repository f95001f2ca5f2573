"""Holding new bytes until they are written, without letting memory follow their size."""

import threading
import weakref
from typing import IO

from felloe.blob import Blob, BytesBlob, Reader
from felloe.errors import Error

_MOST_IN_MEMORY = 16 << 20


class Spool:
    """Keeps its first 16 MiB in memory, and the rest in a temporary file that has no name."""

    def __init__(self) -> None:
        self._in_memory = 0
        self._file: IO[bytes] | None = None
        self._file_size = 0
        self._lock = threading.Lock()

    def add(self, data: bytes) -> Blob:
        """Store `data`, and return a blob of it."""
        with self._lock:
            if self._in_memory + len(data) <= _MOST_IN_MEMORY:
                self._in_memory += len(data)
                return BytesBlob(data)
            offset = self._file_size
            self._write(data)
            return _SpooledBlob(self, offset, len(data))

    def read(self, offset: int, size: int) -> bytes:
        """Return bytes of the temporary file."""
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def _write(self, data: bytes) -> None:
        import tempfile

        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self._file_size)
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise Error(
                f"cannot write a temporary file: {error.strerror or error}",
                "set TMPDIR to a folder that you may write to, on a disk with room",
            ) from error
        self._file_size += len(data)


class _SpooledBlob(Blob):
    __slots__ = ("_offset", "_spool")

    def __init__(self, spool: Spool, offset: int, size: int) -> None:
        self._spool = spool
        self._offset = offset
        self.size = size

    def reader(self) -> Reader:
        return self

    def read(self, offset: int, size: int) -> bytes:
        return self._spool.read(self._offset + offset, max(0, min(size, self.size - offset)))

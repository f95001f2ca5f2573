"""Holding new bytes until they are written, without letting memory follow their size."""

import threading

from felloe.archive.files import SharedFile, temporary_file, temporary_folder_on_disk
from felloe.blob import Blob, BytesBlob, RangeBlob
from felloe.errors import Error

_MOST_IN_MEMORY = 16 << 20


class Spool:
    """Keeps its first 16 MiB in memory, and the rest in a temporary file that has no name."""

    def __init__(self) -> None:
        self._in_memory = 0
        self._file: SharedFile | None = None
        self._file_size = 0
        self._lock = threading.Lock()

    def add(self, data: bytes) -> Blob:
        """Store `data`, and return a blob of it."""
        with self._lock:
            if self._in_memory + len(data) <= _MOST_IN_MEMORY:
                self._in_memory += len(data)
                return BytesBlob(data)
            offset = self._file_size
            try:
                self._file = self._file or temporary_file(temporary_folder_on_disk())
                self._file.write(offset, data)
            except OSError as error:
                raise Error(
                    f"cannot write a temporary file: {error.strerror or error}",
                    "set TMPDIR to a folder that you may write to, on a disk with room",
                ) from error
            self._file_size += len(data)
            return RangeBlob(self._file.read, offset, len(data))

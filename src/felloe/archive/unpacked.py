"""Inflated copies of an archive's binaries, so that reading one again does not mean inflating it again.

A copy only saves time. Where there is no room for one, the member is read from the archive.
"""

import hashlib
import threading
import weakref
from collections import Counter

from felloe.archive.files import SharedFile, temporary_file, temporary_folder_on_disk
from felloe.blob import CHUNK, Blob, BytesBlob, RangeBlob
from felloe.errors import Error

# For all the archives that a process has open.
MOST_COPIED_TO_MEMORY = 32 << 20
MOST_COPIED_TO_DISK = 4 << 30
# Copies leave this much of their disk free, and twice the archive's size, for what the run has to write.
LEFT_FREE = 256 << 20

# The bytes that are taken, under "memory" and "disk".
_taken_by_process: Counter[str] = Counter()
# Reentrant, because the garbage collector may release an archive's room at any moment.
_room_lock = threading.RLock()


class FileCopy(RangeBlob):
    """A member's part of the temporary file. One thread fills it, and another may hash it meanwhile."""

    __slots__ = ("_file", "_grown", "_hasher", "_is_abandoned", "_sha256", "filled")

    def __init__(self, file: SharedFile, start: int, size: int) -> None:
        super().__init__(file.read, start, size)
        self._file = file
        self.filled = 0
        self._grown = threading.Condition()
        self._is_abandoned = False
        self._hasher: threading.Thread | None = None
        self._sha256: bytes | None = None

    def append(self, piece: bytes) -> None:
        """Add the next piece of the content. Raises OSError if the disk is full."""
        self._file.write(self.start + self.filled, piece)
        with self._grown:
            self.filled += len(piece)
            self._grown.notify()

    def hash_in_background(self, after: threading.Event) -> None:
        """Hash the content on a thread of its own, which begins once `after` is set."""
        self._hasher = threading.Thread(target=self._hash_as_filled, args=(after,))
        self._hasher.start()

    def sha256(self) -> bytes:
        if self._hasher:
            self._hasher.join()
        return self._sha256 or super().sha256()

    def abandon(self) -> None:
        """End the hashing, since the copy will not be completed or its file is about to close."""
        with self._grown:
            self._is_abandoned = True
            self._grown.notify()

    def wait_for_hasher(self) -> None:
        """Return once no thread of this copy reads its file."""
        if self._hasher:
            self._hasher.join()

    def _hash_as_filled(self, after: threading.Event) -> None:
        after.wait()
        digest = hashlib.sha256()
        for offset in range(0, self.size, CHUNK):
            needed = min(offset + CHUNK, self.size)
            with self._grown:
                while self.filled < needed and not self._is_abandoned:
                    self._grown.wait()
            if self._is_abandoned:
                return
            try:
                digest.update(self.read(offset, CHUNK))
            except Error:
                # `sha256` reads again, and raises it in the thread that can report it.
                return
        self._sha256 = digest.digest()


class UnpackedCopies:
    """The room for the copies of one archive: some memory, and one temporary file that has no name."""

    def __init__(self, archive_size: int) -> None:
        self._left_free = LEFT_FREE + 2 * archive_size
        self._taken: Counter[str] = Counter()
        self._release = weakref.finalize(self, _release_room, self._taken)
        self._file: SharedFile | None = None
        # How long the file may grow, which is settled when it is opened.
        self._capacity: int | None = None
        self._in_file: list[FileCopy] = []

    def keep(self, content: bytes) -> Blob | None:
        """Return a copy of a member that was inflated whole, or None if there is no room."""
        if self._take("memory", len(content), MOST_COPIED_TO_MEMORY):
            return BytesBlob(content)
        copy = self.reserve(len(content))
        if copy is not None:
            try:
                copy.append(content)
            except OSError:
                self.give_up(copy)
                return None
        return copy

    def reserve(self, size: int) -> FileCopy | None:
        """Return an empty copy for `size` bytes, or None if there is no room."""
        with _room_lock:
            if self._capacity is None:
                self._capacity = self._open_file()
            start = self._taken["disk"]
            if self._file is None or start + size > self._capacity:
                return None
            if not self._take("disk", size, MOST_COPIED_TO_DISK):
                return None
            copy = FileCopy(self._file, start, size)
            self._in_file.append(copy)
            return copy

    def give_up(self, copy: FileCopy) -> None:
        """Drop a copy that could not be written, and make no more on that disk."""
        copy.abandon()
        self._capacity = 0

    def close(self) -> None:
        """Stop all hashing, and give the room back."""
        for copy in self._in_file:
            copy.abandon()
        for copy in self._in_file:
            copy.wait_for_hasher()
        if self._file:
            self._file.close()
        self._capacity = 0
        self._release()

    def _open_file(self) -> int:
        """Open the temporary file, and return how many bytes it may hold."""
        import shutil

        folder = temporary_folder_on_disk()
        if folder is None:
            return 0
        try:
            self._file = temporary_file(folder)
            # Other archives' copies may not have been filled yet.
            return shutil.disk_usage(folder).free - self._left_free - _taken_by_process["disk"]
        except OSError:
            return 0

    def _take(self, place: str, size: int, limit: int) -> bool:
        with _room_lock:
            if _taken_by_process[place] + size > limit:
                return False
            _taken_by_process[place] += size
            self._taken[place] += size
            return True


def _release_room(taken: Counter[str]) -> None:
    with _room_lock:
        _taken_by_process.subtract(taken)

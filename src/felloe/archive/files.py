"""Files that several threads read and write at once, and the temporary ones among them."""

import os
import sys
import threading
import weakref
from pathlib import Path
from typing import IO

from felloe.errors import Error

_MEMORY_FILE_SYSTEMS = (b"tmpfs", b"ramfs")
# Systems that keep /tmp in memory keep this on a disk.
_FOR_LARGE_FILES = "/var/tmp"


class SharedFile:
    """An unbuffered file whose reads and writes each give their own offset. It closes when it is dropped."""

    def __init__(self, file: IO[bytes], label: str) -> None:
        self._file = file
        self._label = label
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, file.close)

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the file."""
        try:
            if sys.platform != "win32":
                return os.pread(self._file.fileno(), size, offset)
            with self._lock:
                self._file.seek(offset)
                return self._file.read(size)
        except OSError as error:
            raise Error(f"cannot read {self._label}: {error.strerror}", "check its disk") from error

    def write(self, offset: int, data: bytes) -> None:
        """Write all of `data` at `offset`."""
        done = 0
        while done < len(data):
            unwritten = memoryview(data)[done:]
            if sys.platform != "win32":
                done += os.pwrite(self._file.fileno(), unwritten, offset + done)
                continue
            with self._lock:
                self._file.seek(offset + done)
                done += self._file.write(unwritten)


def temporary_file(folder: str | None) -> SharedFile:
    """Open a file that has no name, and so vanishes with the process. None is the system's usual folder."""
    import tempfile

    file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
    return SharedFile(file, "a temporary file")


def temporary_folder_on_disk() -> str | None:
    """Return a folder for temporary files that does not keep them in memory, if there is one.

    A folder that the user chose with TMPDIR is never exchanged for another.
    """
    import tempfile

    try:
        usual = tempfile.gettempdir()
    except FileNotFoundError:
        return None
    if not is_in_memory(usual):
        return usual
    if os.environ.get("TMPDIR") or not os.access(_FOR_LARGE_FILES, os.W_OK):
        return None
    return None if is_in_memory(_FOR_LARGE_FILES) else _FOR_LARGE_FILES


def is_in_memory(folder: str) -> bool:
    """Return whether Linux keeps the files of `folder` in memory."""
    try:
        device = os.stat(folder).st_dev
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:
        return False
    device_field = b"%d:%d" % (os.major(device), os.minor(device))
    for mount in mounts:
        place, _, file_system = mount.partition(b" - ")
        if place.split()[2] == device_field:
            return file_system.split()[0] in _MEMORY_FILE_SYSTEMS
    return False

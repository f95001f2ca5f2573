"""The folder that a build works in. It outlives the build, and by default lies outside the source tree."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from felloe.backend.log import status, warn
from felloe.cache import cache_folder
from felloe.errors import Error
from felloe.text import write_if_changed

_SOURCE_NOTE = "source"


@contextmanager
def workspace(root: Path, chosen: Path | None, preset: str, *, keep: bool) -> Iterator[Path]:
    """Yield the folder of one preset, locked against other builds. Without `keep` it may be temporary."""
    parent = chosen
    if parent is None and keep:
        parent = _cached_folder(root)
    if parent is None:
        with tempfile.TemporaryDirectory(prefix="felloe-") as temporary:
            yield Path(temporary).resolve()
        return
    folder = (parent / preset).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"cannot make the build folder {folder}: {error.strerror}", "set BUILD_DIR to a writable folder"
        ) from error
    # Keeps a folder inside the project out of `git status` and out of sdists.
    if not os.path.lexists(folder / ".gitignore"):
        write_if_changed(folder / ".gitignore", "*\n")
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".felloe.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        status(f"waiting for another build in {folder}")
        lock.acquire()
    try:
        yield folder
    finally:
        lock.release()


def _cached_folder(root: Path) -> Path | None:
    cache = cache_folder("backend-v1")
    key = hashlib.sha256(os.fsencode(f"{root}\0{sys.implementation.cache_tag}")).hexdigest()[:16]
    folder = cache / key
    try:
        if not (folder / _SOURCE_NOTE).is_file():
            _remove_orphans(cache)
            write_if_changed(folder / _SOURCE_NOTE, str(root))
    except (Error, OSError):
        warn(f"cannot write to {cache}, so nothing is kept for the next build", "set BUILD_DIR")
        return None
    return folder


def _remove_orphans(cache: Path) -> None:
    """Delete the folders of projects that are gone, such as the temporary checkouts of installers."""
    for note in cache.glob(f"*/{_SOURCE_NOTE}"):
        with suppress(OSError):
            if not os.path.exists(note.read_bytes()):
                shutil.rmtree(note.parent)

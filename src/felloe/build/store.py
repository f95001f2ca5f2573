"""The folders that `run` and `build` keep in felloe's cache: making, listing and pruning them."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from felloe.cache import cache_folder
from felloe.errors import Error
from felloe.sdk.building import COMPLETE, TOOLCHAINS
from felloe.sizes import format_size

BUILDS = "builds-v1"
_LOCKS = ".locks"

Say = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class CachedFolder:
    """One toolchain, environment or other folder of the cache."""

    path: Path
    size: int
    last_used: datetime


def require_linux(command: str) -> None:
    """Raise Error on any other system."""
    if sys.platform != "linux":
        raise Error(f"felloe {command} is for Linux", "on Windows, run it in WSL")


def digest(*parts: object) -> str:
    """Return a short name that stands for some plain values."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


@contextmanager
def locked(folder: Path, on_wait: Callable[[], None], *, shared: bool = False) -> Iterator[int]:
    """Hold the lock of a folder of the cache, and yield its descriptor.

    A child that gets that holds it too.
    """
    import fcntl

    (folder.parent / _LOCKS).mkdir(parents=True, exist_ok=True)
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with (folder.parent / _LOCKS / folder.name).open("a") as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, kind)
        yield file.fileno()


def is_complete(folder: Path) -> bool:
    """Return whether `make_once` has finished a folder."""
    return (folder / COMPLETE).is_file()


def make_once(folder: Path, fill: Callable[[Path], None], say: Say) -> Path:
    """Return `folder`, which `fill` fills unless an earlier run has finished it.

    It is filled in its final place, since compilers and environments hold their own paths.
    """
    if not is_complete(folder):
        with locked(folder, lambda: say(f"waiting for another felloe, which is making {folder}")):
            if not is_complete(folder):
                empty(folder)
                try:
                    fill(folder)
                except BaseException:
                    remove(folder)
                    raise
                (folder / COMPLETE).touch()
    mark_used(folder)
    return folder


def mark_used(folder: Path) -> None:
    """Note for `prune_cache` that a folder is in use. A cache in an image may be read-only."""
    with suppress(OSError):
        os.utime(folder)


def empty(folder: Path) -> None:
    """Make a folder, or remove all that it holds."""
    remove(folder)
    folder.mkdir(parents=True)


def remove(folder: Path) -> None:
    """Remove a folder, if it is there. It stops being complete first, in case this is interrupted."""
    (folder / COMPLETE).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # A build may leave folders that nobody may write to.
        for parent, names, _ in os.walk(folder):
            for name in names:
                if not os.path.islink(os.path.join(parent, name)):
                    os.chmod(os.path.join(parent, name), 0o700)
        shutil.rmtree(folder)


def require_room(folder: Path, size: int, purpose: str) -> None:
    """Raise Error unless the disk that holds, or will hold, `folder` has `size` bytes free."""
    present = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(present).free
    if free < size:
        raise Error(
            f"{purpose} takes about {format_size(size)}, "
            f"and the disk of {present} has {format_size(free)} free",
            "make room, as with `felloe build --prune-cache`, "
            "or set FELLOE_CACHE_DIR to a folder on another disk",
        )


@contextmanager
def building(say: Say) -> Iterator[None]:
    """Keep the cache from being pruned meanwhile."""
    with locked(cache_folder(BUILDS) / "all", lambda: say("waiting for the cache to be pruned"), shared=True):
        yield


def list_cache() -> list[CachedFolder]:
    """Return the folders, the largest first. A file that several have links to counts for the first."""
    folders = []
    seen = set()
    for path in _folders():
        size = 0
        for parent, _, names in os.walk(path):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.lstat(os.path.join(parent, name))
                    if status.st_ino not in seen:
                        seen.add(status.st_ino)
                        size += status.st_size
        folders.append(CachedFolder(path, size, datetime.fromtimestamp(path.stat().st_mtime, UTC)))
    return sorted(folders, key=lambda folder: -folder.size)


def prune_cache(max_age: timedelta) -> list[CachedFolder]:
    """Remove the folders that have not been used for `max_age`, and return them."""

    def refuse() -> None:
        raise Error("a build is using the cache", "prune it once that has ended")

    with locked(cache_folder(BUILDS) / "all", refuse):
        old = [folder for folder in list_cache() if datetime.now(UTC) - folder.last_used >= max_age]
        for folder in old:
            with locked(folder.path, refuse):
                remove(folder.path)
    return old


def _folders() -> Iterator[Path]:
    for name in (TOOLCHAINS, BUILDS):
        for path in sorted(cache_folder(name).glob("*")):
            if path.is_dir() and path.name != _LOCKS:
                yield path

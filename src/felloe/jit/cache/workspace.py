"""Writing to the cache: locks, private folders to build in, and publishing from them by rename.

The kernel releases a lock when its holder dies. Locks save work; correctness never rests on them.
filelock is not used: where flock is missing it falls back on a lock that outlives a killed holder.
"""

import logging
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from felloe.errors import Error
from felloe.jit.cache import Record, Store, names_in
from felloe.jit.errors import CACHE_HINT, InputsChangedError, LockTimeoutError
from felloe.jit.inputs import Inputs, key_of, observe, signature_of

# Windows must get as far as the refusal.
if sys.platform != "win32":
    import fcntl

log = logging.getLogger("felloe.jit")

_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def holding_lock(path: str, timeout: float | None = None, subject: str = "") -> Iterator[None]:
    """Hold the lock file `path`, or go on without it where it cannot be made or locked."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        yield
        return
    try:
        _wait_for(descriptor, timeout, subject)
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"process {os.getpid()} on {os.uname().nodename}".encode())
        yield
    finally:
        # A child forked meanwhile shares the descriptor, so closing alone would not release it.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def lock_for_child(path: str) -> int | None:
    """Lock a file and return its descriptor, or None if it is held or cannot be locked.

    The lock lasts until every process that inherits the descriptor has closed it.
    """
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.utime(descriptor)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: str) -> bool:
    """Return whether a builder holds the lock file."""
    try:
        with open(path, "rb") as file:
            # Shared, so that two who only ask do not take each other for a builder.
            return not _acquire(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _acquire(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # This file system has no locks.
    return True


def _wait_for(descriptor: int, timeout: float | None, subject: str) -> None:
    start = time.monotonic()
    announced = False
    while not _acquire(descriptor, fcntl.LOCK_EX):
        waited = time.monotonic() - start
        holder = os.pread(descriptor, 200, 0).decode(errors="replace") or "another process"
        if timeout is not None and waited >= timeout:
            raise LockTimeoutError(
                f"the timeout of {timeout:g} s ran out while {holder} was building {subject}",
                "pass a larger timeout, or end that process if it is stuck",
            )
        if waited > 1 and not announced:
            announced = True
            log.info("waiting for %s, which is building %s", holder, subject)
        time.sleep(min(0.01 + waited / 20, 0.25))


def create_root(store: Store) -> None:
    """Make the cache's folder, for its owner alone."""
    os.makedirs(store.root, mode=0o700, exist_ok=True)
    store.check_owner()


@contextmanager
def work_folder(store: Store, subject: str) -> Iterator[str]:
    """Make a folder of our own on the cache's file system."""
    folder = f"{store.root}/work/{_host()}-{os.getpid()}-{os.urandom(4).hex()}"
    try:
        create_root(store)
        os.makedirs(folder)
        with holding_lock(f"{folder}/lock"):
            try:
                yield folder
            except (OSError, Error) as error:
                if not os.path.isdir(folder):
                    raise InputsChangedError(f"{folder} was removed") from error
                raise
    except OSError as error:
        raise Error(
            f"{subject} must be built, and the cache {store.root} cannot be written: {error.strerror}",
            CACHE_HINT,
        ) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(store: Store, folder: str, inputs: Inputs, made: str | None, notes: dict[str, Any]) -> Record:
    """Move the file `made` into the cache, and then save the record that leads to it."""
    record = Record(f"{folder}/{inputs.digest()}", inputs, None, (None, None), notes)
    if made:
        # A name is never used twice, so builders that no lock keeps apart cannot replace each other's files.
        stem, suffix = os.path.splitext(os.path.basename(made))
        record.output = f"{stem}-{os.urandom(8).hex()}{suffix}"
        digest = observe(made)[1]
        if digest is None:
            raise Error(
                f"the compiler reported success but wrote no {stem}{suffix}", "check CXX and the flags"
            )
        os.makedirs(store.file(""), exist_ok=True)
        with open(made, "rb") as file:
            os.rename(made, store.file(record.output))
            record.state = signature_of(os.fstat(file.fileno())), digest
    try:
        record.save()
    except FileNotFoundError as error:
        raise InputsChangedError(f"{folder} was pruned") from error
    return record


def remove_abandoned_work(store: Store) -> None:
    """Remove what killed builders left. Whether a process on another host lives cannot be known."""
    for name in names_in(f"{store.root}/work"):
        folder = f"{store.root}/work/{name}"
        ours = re.fullmatch(r"([0-9a-f]{8})-(\d+)-[0-9a-f]{8}", name)
        if ours is None:
            continue
        host, pid = ours.groups()
        with suppress(OSError):
            died = host == _host() and not os.path.exists(f"/proc/{pid}")
            old = time.time() - os.stat(folder).st_mtime > _ABANDONED_SECONDS
            if (died or old) and not is_locked(f"{folder}/lock"):
                shutil.rmtree(folder)


def _host() -> str:
    """Name the space in which our process number means something."""
    try:
        return key_of(os.uname().nodename, os.readlink("/proc/self/ns/pid"))[:8]
    except OSError:
        return os.urandom(4).hex()

"""Locks that the kernel releases when their holder dies. They save work; correctness never rests on them.

filelock is not used: where flock is missing it falls back on a lock that outlives a killed holder.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from felloe.jit.errors import LockTimeoutError

# Windows must get as far as the refusal.
if sys.platform != "win32":
    import fcntl

log = logging.getLogger("felloe.jit")


@contextmanager
def holding(path: str, timeout: float | None = None, subject: str = "") -> Iterator[None]:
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


def take_for_child(path: str) -> int | None:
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


def is_held(path: str) -> bool:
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

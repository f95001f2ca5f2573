"""Letting one run at a time replace a wheel, so that no run's edit is lost."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def editing_in_place(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold a lock on the file at `path`, waiting for any other run that is replacing it."""
    file = _locked(path)
    try:
        yield
    finally:
        if file:
            file.close()


def _locked(path: str | os.PathLike[str]) -> BinaryIO | None:
    # There a file that another run has open cannot be replaced, so one of the two fails.
    if sys.platform == "win32":
        return None
    import fcntl

    while True:
        try:
            file = open(path, "rb")  # noqa: SIM115
        except OSError:
            # Opening the wheel reports it.
            return None
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        # The run that held the lock has put another file under the name.
        with suppress(OSError):
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return file
        file.close()

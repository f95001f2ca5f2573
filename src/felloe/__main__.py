"""The entry point of the `felloe` command and of `python -m felloe`."""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress


def run() -> int:
    """Run the command in a process of its own, and return the exit status."""
    # A large wheel is many objects that all live to the end, so searching them for cycles only costs time.
    gc.set_threshold(200_000)
    # A thread that hashes or inflates needs the interpreter for a moment after each chunk. By default it
    # would wait 5 ms for that, which is longer than the chunk took.
    sys.setswitchinterval(0.0002)
    status = 1
    # Registered first, so that it runs after every other clean-up.
    atexit.register(lambda: _leave_background_threads(status))
    from felloe.cli import main

    status = main()
    # Spares the interpreter a last search as it exits.
    gc.freeze()
    return status


def _leave_background_threads(status: int) -> None:
    """End the process at once if a background thread still runs.

    A normal exit frees what such a thread is using, such as OpenSSL's tables, and the process then crashes.
    """
    if any(thread.daemon for thread in threading.enumerate()):
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(status)


if __name__ == "__main__":
    raise SystemExit(run())

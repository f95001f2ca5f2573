"""The entry point of the `felloe` command and of `python -m felloe`."""

import gc
import sys


def run() -> int:
    """Run the command in a process of its own, and return the exit status."""
    # A large wheel is many objects that all live to the end, so searching them for cycles only costs time.
    gc.set_threshold(200_000)
    # A thread that hashes or inflates needs the interpreter for a moment after each chunk. By default it
    # would wait 5 ms for that, which is longer than the chunk took.
    sys.setswitchinterval(0.0002)
    from felloe.cli import main

    status = main()
    # Spares the interpreter a last search as it exits.
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(run())

"""What a build tells its user. The hooks have no other way to do so than writing to stderr."""

import sys


def status(message: str) -> None:
    """Write one line of progress, after any output of the tools that ran before it."""
    sys.stdout.flush()
    sys.stderr.write(f"felloe: {message}\n")
    sys.stderr.flush()


def warn(message: str, hint: str) -> None:
    """Write a warning, and what to do about it."""
    status(f"warning: {message}\nhint: {hint}")

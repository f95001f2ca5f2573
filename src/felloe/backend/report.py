"""What a build tells its user. The hooks are a front end, so they write to stderr."""

import sys


def status(message: str) -> None:
    sys.stdout.flush()
    sys.stderr.write(f"felloe: {message}\n")
    sys.stderr.flush()


def warn(message: str, hint: str = "") -> None:
    status(f"warning: {message}\nhint: {hint}" if hint else f"warning: {message}")

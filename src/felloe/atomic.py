"""Files that appear under their final name complete, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from felloe.errors import Error


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` if the block succeeds.

    `durable` waits for the disk first, for when the only other copy is about to go.
    """
    partial = path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("x+b", buffering=1 << 18) as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror or error}",
            f"check that {path.parent} is a folder you may write to, and that its disk has room",
        ) from error

"""Files that appear under their final name complete, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from felloe.errors import Error

_BUFFER = 1 << 18


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` if the block succeeds.

    `durable` waits for the disk first, for when the only other copy is about to go.
    """
    partial = path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unnamed = _open_unnamed(path.parent)
            with unnamed or partial.open("x+b", buffering=_BUFFER) as file:
                yield file
                _flush(file, durable)
                if unnamed:
                    _give_name(unnamed, partial, durable)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror or error}",
            f"check that {path.parent} is a folder you may write to, and that its disk has room",
        ) from error


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """Such a file vanishes with a killed process. Only some Linux file systems have them."""
    try:
        return open(os.open(folder, getattr(os, "O_TMPFILE") | os.O_RDWR, 0o666), "r+b", _BUFFER)  # noqa: B009
    except (AttributeError, OSError):
        return None


def _give_name(file: BinaryIO, path: Path, durable: bool) -> None:
    try:
        # Any src_dir_fd makes Python call linkat, which alone follows this link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        import shutil

        file.seek(0)
        with path.open("xb") as copy:
            shutil.copyfileobj(file, copy)
            _flush(copy, durable)


def _flush(file: BinaryIO, durable: bool) -> None:
    file.flush()
    if durable:
        os.fsync(file.fileno())

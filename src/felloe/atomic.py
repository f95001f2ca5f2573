"""Files that appear under their final names complete, or not at all."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from felloe.errors import Error

_BUFFER = 1 << 18
# A file with no name must stay open. Past this many, the oldest gets a temporary name.
_MOST_OPEN = 64


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` if the block succeeds.

    `durable` waits for the disk first, for when the only other copy is about to go.
    """
    with Batch(durable=durable) as batch, batch.writing(path) as file:
        yield file


class _Pending(NamedTuple):
    path: Path
    partial: Path
    file: BinaryIO
    is_unnamed: bool


class Batch:
    """New files that all take their names when the `with` block succeeds, or none does.

    If a rename fails or is interrupted, the earlier ones are undone. Only a kill in the instant between
    two renames leaves some files new and some old, each of them whole.
    """

    def __init__(self, *, durable: bool = False) -> None:
        self._durable = durable
        self._pending: list[_Pending] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if failure is None:
                for pending in self._pending[-_MOST_OPEN:]:
                    self._close(pending)
                self._rename_all()

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """Yield the file that will replace `path`. It is readable too."""
        with _reporting(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._temporary_name(path)
            unnamed = _open_unnamed(path.parent)
            file = unnamed or partial.open("x+b", buffering=_BUFFER)
            self._cleanup.callback(_discard, file)
            self._pending.append(_Pending(path, partial, file, unnamed is not None))
            yield file
            file.flush()
        if len(self._pending) > _MOST_OPEN:
            self._close(self._pending[-_MOST_OPEN - 1])

    def _temporary_name(self, path: Path) -> Path:
        name = path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}.partial")
        self._cleanup.callback(_remove, name)
        return name

    def _close(self, pending: _Pending) -> None:
        with _reporting(pending.path):
            _flush(pending.file, self._durable)
            if pending.is_unnamed:
                _give_name(pending.file, pending.partial, self._durable)
            pending.file.close()

    def _rename_all(self) -> None:
        with ExitStack() as undo:
            for pending in self._pending:
                with _reporting(pending.path):
                    if len(self._pending) > 1:
                        self._prepare_undo(pending.path, undo)
                    pending.partial.replace(pending.path)
            undo.pop_all()

    def _prepare_undo(self, path: Path, undo: ExitStack) -> None:
        if not path.is_file():
            undo.callback(_remove, path)
            return
        backup = self._temporary_name(path)
        try:
            os.link(path, backup)
        except OSError:
            # This file system has no hard links.
            path.replace(backup)
        undo.callback(backup.replace, path)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror or error}",
            f"check that {path.parent} is a folder you may write to, and that its disk has room",
        ) from error


def _discard(file: BinaryIO) -> None:
    # Closing flushes, which fails again on a full disk and would hide the first error.
    with suppress(OSError):
        file.close()


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """Open a file that vanishes with a killed process. Only some Linux file systems have them."""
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

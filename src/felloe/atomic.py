"""Files that appear under their final names complete or not at all, and never over a user's own."""

import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from felloe.errors import Error, SettingsError

_BUFFER = 1 << 18
# A file with no name must stay open. Past this many, the oldest gets a temporary name.
_MOST_OPEN = 64
_ACCESS_LIST = "system.posix_acl_access"


class Guard(NamedTuple):
    """What a new file may replace: an earlier output of the same kind, and never an input."""

    # Says by its content whether an existing file is an earlier output. It gets only regular files.
    is_own: Callable[[Path], bool]
    # The files that the command reads.
    inputs: Collection[str | os.PathLike[str]] = ()
    # How to write elsewhere, as in "give -w another folder".
    hint: str = "name another file"
    # Stop if the new file cannot be given to the old one's owner.
    must_keep_owner: bool = False

    def check(self, path: Path) -> None:
        """Raise SettingsError unless `path` may be written.

        The writer does this itself. Call it too before long work, and in a dry run.
        """
        for source in self.inputs:
            if is_same_file(path, Path(source)):
                raise SettingsError(f"writing {path} would replace its input, {os.fspath(source)}", self.hint)
        with _reporting(path):
            existing = _status(path)
            if existing is None:
                if path.is_symlink():
                    raise SettingsError(f"{path} is a link to a file that does not exist", self.hint)
                return
            if not stat.S_ISREG(existing.st_mode):
                kind = "a folder" if stat.S_ISDIR(existing.st_mode) else "not a regular file"
                raise SettingsError(f"cannot write {path}: it is {kind}", self.hint)
            # An empty file, as mktemp makes, has nothing to lose. Another run may also remove the file.
            if existing.st_size and not self.is_own(path) and path.exists():
                raise SettingsError(
                    f"{path} exists and is not an earlier output of felloe, so it is not replaced",
                    f"{self.hint}, or remove that file if you do not need it",
                )


# For a file that the user asked felloe to change, such as pyproject.toml.
EDIT = Guard(is_own=lambda path: True, hint="check the path", must_keep_owner=True)


def is_partial(name: str) -> bool:
    """Return whether a file's name is one that the writer uses until the file is complete."""
    return re.fullmatch(r"\..*\.[0-9a-f]{12}\.partial", name) is not None


def is_same_file(one: Path, other: Path) -> bool:
    """Return whether two paths lead to one file, by any link or spelling. Neither needs to exist."""
    try:
        return os.path.realpath(one) == os.path.realpath(other) or one.samefile(other)
    except OSError:
        return False


@contextmanager
def replacing(path: Path, guard: Guard | None = None, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` if the block succeeds, and keeps its mode and owner.

    Only a file in one of felloe's own folders, such as a cache, goes without a `guard`. With one, a
    symbolic link at `path` stays, and the file that it leads to is replaced.

    `durable` waits for the disk first, for when the only other copy is about to go.
    """
    with Batch(durable=durable) as batch, batch.writing(path, guard) as file:
        yield file


class _Pending(NamedTuple):
    path: Path
    partial: Path
    file: BinaryIO
    is_unnamed: bool
    guard: Guard | None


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
    def writing(self, path: Path, guard: Guard | None = None) -> Iterator[BinaryIO]:
        """Yield the file that will replace `path`, as `replacing` does. It is readable too."""
        if guard is not None:
            guard.check(path)
            if os.path.islink(path):
                path = Path(os.path.realpath(path))
        with _reporting(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._temporary_name(path)
            unnamed = _open_unnamed(path.parent)
            file = unnamed or partial.open("x+b", buffering=_BUFFER)
            self._cleanup.callback(_discard, file)
            self._pending.append(_Pending(path, partial, file, unnamed is not None, guard))
            # First, so that a private file's new content is never open to others.
            copy_permissions(path, file, must_keep_owner=guard is not None and guard.must_keep_owner)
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
                _give_name(pending, self._durable)
            pending.file.close()

    def _rename_all(self) -> None:
        # Writing may have taken minutes, in which somebody may have put a file there.
        for pending in self._pending:
            if pending.guard is not None:
                pending.guard.check(pending.path)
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


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def copy_permissions(old: Path, new: BinaryIO, *, must_keep_owner: bool = False) -> None:
    """Give `new` the owner, group, mode and access list of the file at `old`, if there is one."""
    status = _status(old)
    if sys.platform == "win32" or status is None or not stat.S_ISREG(status.st_mode):
        return
    descriptor = new.fileno()
    mode = stat.S_IMODE(status.st_mode)
    # Apart, because any member of a group may set the group, and only root the owner.
    with suppress(OSError):
        os.fchown(descriptor, -1, status.st_gid)
    with suppress(OSError):
        os.fchown(descriptor, status.st_uid, -1)
    if os.fstat(descriptor).st_uid != status.st_uid:
        if must_keep_owner:
            raise Error(
                f"{old} belongs to another user, and would become yours if felloe replaced it",
                "run the command as the file's owner",
            )
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    # Some file systems have no modes.
    with suppress(OSError):
        os.fchmod(descriptor, mode)
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))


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


def _give_name(pending: _Pending, durable: bool) -> None:
    file, path = pending.file, pending.partial
    try:
        # Any src_dir_fd makes Python call linkat, which alone follows this link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        import shutil

        file.seek(0)
        with path.open("xb") as copy:
            copy_permissions(pending.path, copy)
            shutil.copyfileobj(file, copy)
            _flush(copy, durable)


def _flush(file: BinaryIO, durable: bool) -> None:
    file.flush()
    if durable:
        os.fsync(file.fileno())

"""Filling a new or empty folder with a project, whole or not at all."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from felloe.errors import Error

_STAGING = ".felloe-new."
# It makes a folder a project, so it arrives once all else has.
_LAST = "pyproject.toml"


def write_folder(target: Path, files: dict[str, str]) -> None:
    """Write `files`, which maps relative paths to text, into `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with _lock_folder(target.parent) as is_locked:
        exists = target.exists()
        if exists and not target.is_dir():
            raise Error(f"{target} is a file", "name a new or empty folder")
        present = _entries_of_killed_run(target, files) if exists else set()
        # A folder that exists is kept, not replaced: a shell may be standing in it.
        home = target if exists else target.parent
        prefix = f"{_STAGING}{target.name[:48]}."
        if is_locked:
            for abandoned in home.glob(f"{glob.escape(prefix)}*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
        staging = home / f"{prefix}{os.urandom(6).hex()}.partial"
        try:
            for name, text in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_text(text, encoding="utf-8", newline="\n")
            if exists:
                _move_in(staging, target, present)
            else:
                staging.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _move_in(staging: Path, target: Path, present: set[str]) -> None:
    # Folders go first: with no lock, still only one of two runs can move one in.
    entries = sorted(staging.iterdir(), key=lambda path: (path.is_file(), path.name == _LAST, path))
    moved = []
    try:
        for entry in entries:
            if entry.name not in present:
                moved.append(entry.rename(target / entry.name))
    except BaseException:
        for entry in moved:
            entry.rename(staging / entry.name)
        raise


@contextmanager
def _lock_folder(folder: Path) -> Iterator[bool]:
    """Wait for any other run in `folder`. Yields False where folders cannot be locked."""
    locked = False
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                locked = True
        yield locked


def _entries_of_killed_run(target: Path, files: dict[str, str]) -> set[str]:
    """Return what a killed run moved in and nobody has changed. Refuse anything else but `.git`."""
    entries = sorted(path for path in target.iterdir() if path.name != ".git" and _STAGING not in path.name)
    for entry in entries:
        wanted = {name: text.encode() for name, text in files.items() if Path(name).parts[0] == entry.name}
        if not wanted or (target / _LAST).exists() or _content(entry) != wanted:
            raise Error(f"{target} is not empty: it holds {entry.name}", "name a new or empty folder")
    return {entry.name for entry in entries}


def _content(entry: Path) -> dict[str, bytes]:
    files = filter(Path.is_file, [entry, *entry.rglob("*")])
    return {str(path.relative_to(entry.parent)): path.read_bytes() for path in files}

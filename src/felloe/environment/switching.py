"""Changing several files of an installed package in one instant, so that a kill leaves all old or all new.

No file is written into, since an installer may have linked it from its cache. The new ones are written beside
the old. Each path then becomes a symbolic link that leads through one switch, `current`, to its old file.
One rename turns the switch to the new files, and those then take the places of the links.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from felloe.errors import Error

_FOLDER = ".felloe-slim"
_PATHS = "paths-v1.json"
_OLD, _NEW = "old", "new"


@contextmanager
def changing(site: Path) -> Iterator[None]:
    """Be the only one to change the packages in `site`, and first settle what a killed run has left there."""
    import fcntl

    descriptor = os.open(site, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a folder.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        settle(site)
        yield
    finally:
        os.close(descriptor)


def new_file(path: Path) -> Path:
    """Return where the file that is to replace `path` must be written."""
    return _beside(path, _NEW)


@contextmanager
def switching(site: Path, paths: Sequence[Path]) -> Iterator[None]:
    """Replace each of `paths` with its `new_file`, if the block succeeds. One that gets none is removed.

    The paths are absolute, and their folders are no links. Call it within `changing`.
    """
    folder = site / _FOLDER
    try:
        folder.mkdir()
        (folder / f"{_PATHS}.partial").write_text(json.dumps([os.path.relpath(path, site) for path in paths]))
        (folder / f"{_PATHS}.partial").replace(folder / _PATHS)
        yield
        for side in (_OLD, _NEW):
            (folder / side).mkdir()
            for number, path in enumerate(paths):
                (folder / side / str(number)).symlink_to(os.path.relpath(_beside(path, side), folder / side))
        (folder / "current").symlink_to(_OLD)
        for number, path in enumerate(paths):
            _keep_old(path)
            _beside(path, "link").symlink_to(_through_switch(folder, number, path))
            _beside(path, "link").replace(path)
        (folder / "next").symlink_to(_NEW)
        (folder / "next").replace(folder / "current")
    except OSError as error:
        raise Error(
            f"cannot write in {site}: {error.strerror or error}",
            "check that you may write there, and that the disk has room; run the command again to go on",
        ) from error
    finally:
        settle(site)


def settle(site: Path) -> None:
    """Put the files that the switch leads to in the places of its links, and remove all else that it took."""
    folder = site / _FOLDER
    if (folder / _PATHS).is_file():
        for number, name in enumerate(json.loads((folder / _PATHS).read_bytes())):
            path = Path(os.path.normpath(site / name))
            # A package may have been installed again since.
            if path.is_symlink() and os.readlink(path) == _through_switch(folder, number, path):
                chosen = _beside(path, os.readlink(folder / "current"))
                if os.path.lexists(chosen):
                    chosen.replace(path)
                else:
                    path.unlink()
            for side in (_OLD, _NEW, "link"):
                _beside(path, side).unlink(missing_ok=True)
    if folder.is_dir():
        shutil.rmtree(folder)


def _beside(path: Path, side: str) -> Path:
    """Return a name in the file's own folder, from which a program finds the same neighbours."""
    return path.with_name(f".felloe-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.{side}")


def _through_switch(folder: Path, number: int, path: Path) -> str:
    return os.path.relpath(folder / "current" / str(number), path.parent)


def _keep_old(path: Path) -> None:
    if os.path.lexists(path):
        try:
            os.link(path, _beside(path, _OLD), follow_symlinks=False)
        except OSError:
            shutil.copy2(path, _beside(path, _OLD), follow_symlinks=False)

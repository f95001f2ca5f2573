"""Noticing that an input changed while the command that read it was running."""

import os
import stat
import time
from collections.abc import Iterable, Iterator

from felloe.jit.errors import InputsChangedError
from felloe.jit.inputs import TICK_NS, Inputs, changed_after, observe, signature_of


class Watch:
    """Watches the commands of one build.

    Which headers a compiler reads is known only afterwards, so they cannot be hashed before. A file counts
    if its ctime is older than the command. Any other must have been seen, just as it is now, before the
    command began: it is added to the suspects, and the build starts again.
    """

    def __init__(self) -> None:
        self._created = time.time_ns()
        self.suspects: set[str] = set()

    def begin(self, known: Iterable[str] = ()) -> "Span":
        """Note the time, and the state of the files that the next command is known to read."""
        # Files written just before the call must not look as if they were written during it.
        time.sleep(min(TICK_NS, max(0, self._created + TICK_NS - time.time_ns())) / 1e9)
        started = time.time_ns()
        return Span(self, started, {path: _look(path) for path in {*known, *self.suspects.copy()}})


class Span:
    """The time from the start of one command."""

    def __init__(self, watch: Watch, started: int, before: dict[str, object]) -> None:
        self._watch = watch
        self._started = started
        self._before = before

    def confirm(self, inputs: Inputs) -> None:
        """Raise unless `inputs`, noted after the command, are as they were when it began."""
        for path, (_, digest) in inputs.files.items():
            if digest is None:
                raise InputsChangedError(f"{path} could not be read")
        unsure = [path for path in paths_of(inputs) if self._is_unsure(path)]
        self._watch.suspects.update(unsure)
        if unsure:
            raise InputsChangedError(f"{unsure[0]} changed")

    def _is_unsure(self, path: str) -> bool:
        if path in self._before:
            return self._before[path] != _look(path)
        try:
            link, target = os.lstat(path), os.stat(path)
        except OSError:
            return False
        if stat.S_ISLNK(link.st_mode) and changed_after(link, self._started):
            return True
        # A folder's times move together when its entries change, and apart when it is renamed.
        renamed = target.st_ctime_ns != target.st_mtime_ns
        return changed_after(target, self._started) and (renamed or not stat.S_ISDIR(target.st_mode))


def paths_of(inputs: Inputs) -> list[str]:
    """Return the files that were read, those that the searches found, and the folders above them."""
    paths = list(inputs.files)
    for _, folders in inputs.searches.values():
        for folder, (_, held) in folders.items():
            paths += (os.path.join(folder, name) for name in held)
    return list(dict.fromkeys([*paths, *ancestors(paths)]))


def ancestors(paths: Iterable[str]) -> Iterator[str]:
    """Yield each folder above any of the paths, once."""
    seen = {"", "/"}
    for path in paths:
        folder = os.path.dirname(path)
        while folder not in seen:
            seen.add(folder)
            yield folder
            folder = os.path.dirname(folder)


def _look(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino if stat.S_ISDIR(status.st_mode) else (signature_of(status), observe(path)[1])

"""Turning the files that a command read into inputs, and noticing if they changed while it ran."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence

from felloe.jit.errors import UnsettledError
from felloe.jit.inputs import TICK_NS, Inputs, changed_after, observe, signature_of
from felloe.jit.store import names_in

_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)')


class Watch:
    """Which headers a compiler reads is known only afterwards, so they cannot be hashed before.

    A file counts if its ctime is older than the command. Any other must have been seen, just as it is
    now, before the command began: it is added to the suspects, and the build starts again.
    """

    def __init__(self) -> None:
        self._created = time.time_ns()
        self.suspects: set[str] = set()

    def begin(self, known: Iterable[str] = ()) -> "Span":
        # Files written just before the call must not look as if they were written during it.
        time.sleep(min(TICK_NS, max(0, self._created + TICK_NS - time.time_ns())) / 1e9)
        started = time.time_ns()
        return Span(self, started, {path: _look(path) for path in {*known, *self.suspects.copy()}})


class Span:
    def __init__(self, watch: Watch, started: int, before: dict[str, object]) -> None:
        self._watch = watch
        self._started = started
        self._before = before

    def confirm(self, inputs: Inputs) -> None:
        """Raise unless `inputs`, noted after the command, are as they were when it began."""
        paths = dict.fromkeys(inputs.files)
        for _, folders in inputs.searches.values():
            paths |= {
                os.path.join(folder, name): None for folder, (_, held) in folders.items() for name in held
            }
        paths |= dict.fromkeys(_ancestors(list(paths)))
        gone = [path for path, (_, digest) in inputs.files.items() if digest is None]
        unsure = [path for path in paths if self._is_unsure(path)]
        self._watch.suspects.update(unsure)
        if gone or unsure:
            raise UnsettledError(f"{gone[0]} could not be read" if gone else f"{unsure[0]} changed")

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


def add_headers(
    inputs: Inputs, headers: Sequence[str], search_path: Iterable[str], text: bytes = b""
) -> None:
    """Add the headers, and the places where a new file would be found in place of one of them."""
    roots = {os.path.join(folder, "") for folder in search_path}
    asked = {os.fsdecode(name) for name in _HAS_INCLUDE.findall(text)}
    for header in headers:
        inputs.add_file(header)
        asked.update(header[len(root) :] for root in roots if header.startswith(root))
        asked.update(_tested_for(header))
    # Compilers write "./a.h" as "a.h", and #include "..." looks beside the including file first.
    asked.update(header for header in headers if not os.path.isabs(header))
    subfolders = [(sub.partition("/")[0], sub) for sub in _ancestors(asked)]
    folders = {os.path.dirname(header) or "." for header in headers} | {root[:-1] or "/" for root in roots}
    for folder in folders.copy():
        # A subfolder that is absent now will show among its parent's entries when it comes.
        entries = set(names_in(folder))
        inside = (f"{folder}/{sub}" for first, sub in subfolders if first in entries)
        folders.update(filter(os.path.isdir, inside))
    inputs.add_search(folders, {part for name in asked for part in name.split("/")})


def _tested_for(header: str) -> list[str]:
    try:
        with open(header, "rb") as file:
            return [os.fsdecode(name) for name in _HAS_INCLUDE.findall(file.read())]
    except OSError:
        return []


def _ancestors(paths: Iterable[str]) -> Iterator[str]:
    seen = {"", "/"}
    for path in paths:
        while (path := os.path.dirname(path)) not in seen:
            seen.add(path)
            yield path


def _look(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino if stat.S_ISDIR(status.st_mode) else (signature_of(status), observe(path)[1])

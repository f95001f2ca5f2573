"""Noting a result's inputs while it is built, and noticing one that changes meanwhile."""

import glob
import os
import stat
import time
from collections.abc import Iterable, Iterator

from felloe.jit.build_environment import Facts
from felloe.jit.errors import InputsChangedError
from felloe.jit.inputs import TICK_NS, Inputs, changed_after, key_of, observe, observe_folder, signature_of


class Recorder(Inputs):
    """Inputs that are still being collected. Each method looks something up and notes the answer."""

    def __init__(self, fact_source: Facts) -> None:
        super().__init__()
        self.fact_source = fact_source
        self.request = fact_source.request

    def add_fact(self, kind: str, subject: str = "") -> str | None:
        """Return the value of a fact, as `Facts.look_up` does."""
        if (kind, subject) not in self.facts:
            self.facts[kind, subject] = self.fact_source.look_up(kind, subject)
        return self.facts[kind, subject]

    def add_unknown(self, reason: str) -> None:
        """Note an input that cannot be checked, so that no later call takes the result."""
        self.add_fact("unknown", reason)

    def add_file(self, path: str) -> str | None:
        """Return the digest of a file, or None if it is absent."""
        if path not in self.files:
            self.files[path] = observe(path)
        return self.files[path][1]

    def add_search(self, folders: Iterable[str], names: Iterable[str] | None) -> list[str]:
        """Return the paths of those `names` that the folders hold. A new one could hide a file in use."""
        wanted = None if names is None else tuple(sorted(names))
        found = {folder: observe_folder(folder, wanted) for folder in sorted(folders)}
        held = [(folder, present) for folder, (_, present) in found.items()]
        self.searches[key_of(wanted, held)] = wanted, found
        paths: list[str] = []
        for folder, present in held:
            paths += (os.path.join(folder, name) for name in present)
        return paths

    def add_matches(self, root: str, patterns: Iterable[str]) -> list[str]:
        """Return what the globs match under `root`, and note all that could make them match otherwise."""
        found = []
        for pattern in patterns:
            paths = ["/" if os.path.isabs(pattern) else root]
            for part in pattern.split("/"):
                if part in ("", "."):
                    continue
                is_glob = glob.escape(part) != part
                if paths:
                    self.add_search(paths, None if is_glob else [part])
                parents, paths = paths, []
                for parent in parents:
                    names = sorted(glob.glob(part, root_dir=parent))
                    paths += (os.path.join(parent, name) for name in names)
            for path in paths:
                self.add_fact("path", path)
            found += paths
        return found

    def merge(self, other: Inputs) -> None:
        """Take in `other`. Where the two saw different content, the result no longer holds."""
        self.facts = other.facts | self.facts
        self.searches |= other.searches
        for path, state in other.files.items():
            agreed = self.files.get(path, state)[1] == state[1]
            self.files[path] = state if agreed else (None, "")


class Watch:
    """Watches the commands of one build.

    Which headers a compiler reads is known only afterwards, so they cannot be hashed before. A file counts
    if its ctime is older than the command. Any other must have been seen, just as it is now, before the
    command began: it is added to the suspects, and the build starts again.
    """

    def __init__(self) -> None:
        self._created = time.time_ns()
        self.suspects: set[str] = set()

    def begin(self, known: Iterable[str] = ()) -> "WatchedRun":
        """Note the time, and the state of the files that the next command is known to read."""
        # Files written just before the call must not look as if they were written during it.
        time.sleep(min(TICK_NS, max(0, self._created + TICK_NS - time.time_ns())) / 1e9)
        started = time.time_ns()
        return WatchedRun(self, started, {path: _look(path) for path in {*known, *self.suspects.copy()}})


class WatchedRun:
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
    """Return a value that changes if the file is edited, or if the folder is replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino
    return signature_of(status), observe(path)[1]

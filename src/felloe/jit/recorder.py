"""Noting a result's inputs while it is built."""

import glob
import os
from collections.abc import Iterable

from felloe.jit.facts import Facts
from felloe.jit.inputs import Inputs, key_of, observe, observe_folder


class Recorder(Inputs):
    """Inputs that are still being collected. Each method looks something up and notes the answer."""

    def __init__(self, source: Facts) -> None:
        super().__init__()
        self.source = source

    def add_fact(self, kind: str, subject: str = "") -> str | None:
        """Return the value of a fact, as `Facts.look_up` does."""
        if (kind, subject) not in self.facts:
            self.facts[kind, subject] = self.source.look_up(kind, subject)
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
        return [os.path.join(folder, name) for folder, present in held for name in present]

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
                paths = [
                    os.path.join(path, name)
                    for path in paths
                    for name in sorted(glob.glob(part, root_dir=path))
                ]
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

"""The order in which glibc and musl look for a library, and the order in which they load a graph."""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from felloe.binary import HostBinary

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?![A-Za-z0-9_])|\{(ORIGIN|LIB|PLATFORM)\})")

# From a path to the file's identity, which every path to it shares, and its facts.
Lookup = Callable[[str], tuple[str, HostBinary] | None]


@dataclass(frozen=True, slots=True, eq=False)
class Loaded:
    # As it was opened: `$ORIGIN` does not follow a link to a library.
    path: str
    key: str
    binary: HostBinary
    # The file whose need first brought it in.
    parent: "Loaded | None" = None


class Edge(NamedTuple):
    needer: Loaded
    name: str
    found: Loaded | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Loader:
    lookup: Lookup
    musl: bool = False
    library_path: tuple[str, ...] = ()
    # From a name to the paths that the system's cache and default folders offer.
    system_paths: Callable[[str], Iterable[str]] = field(default=lambda name: ())

    def folders(self, needer: Loaded) -> Iterator[str]:
        """Where a name that `needer` asks for is looked for, before the system's folders."""
        if self.musl:
            yield from self.library_path
        if self.musl or needer.binary.runpath is None:
            ancestor: Loaded | None = needer
            while ancestor:
                # glibc passes RPATH down to dependencies, and never RUNPATH; musl passes both.
                if self.musl or ancestor.binary.runpath is None:
                    yield from own_folders(ancestor)
                ancestor = ancestor.parent
        if not self.musl:
            yield from self.library_path
            if needer.binary.runpath is not None:
                yield from own_folders(needer)

    def candidates(self, name: str, needer: Loaded) -> Iterator[str]:
        if "/" in name:
            yield from expand(name, needer.path, needer.binary.architecture)
            return
        for folder in self.folders(needer):
            yield posixpath.join(folder, name)
        if not needer.binary.skips_system_folders:
            yield from self.system_paths(name)

    def first_usable(self, paths: Iterable[str], needer: Loaded) -> Loaded | None:
        for path in paths:
            found = self.lookup(path)
            # A file for another machine is passed over, not an error.
            if found and found[1].architecture == needer.binary.architecture and found[1].is_dynamic:
                return Loaded(path, *found, needer)
        return None

    def find(self, name: str, needer: Loaded) -> Loaded | None:
        return self.first_usable(self.candidates(name, needer), needer)

    def load(
        self,
        root: Loaded,
        find: Callable[[str, Loaded], Loaded | None] | None = None,
        settled: set[str] | None = None,
    ) -> Iterator[Edge]:
        """Breadth first, reusing what is loaded under the same name, SONAME or identity.

        Files in `settled` are not entered again, and each file that is entered joins it.
        """
        settled = set() if settled is None else settled
        by_name: dict[str, Loaded] = {}
        by_key: dict[str, Loaded] = {}
        queue: deque[Loaded] = deque()

        def admit(loaded: Loaded) -> Loaded:
            if loaded.key not in by_key:
                by_key[loaded.key] = loaded
                if loaded.binary.soname and not self.musl:
                    by_name.setdefault(loaded.binary.soname, loaded)
                if loaded.key not in settled:
                    settled.add(loaded.key)
                    queue.append(loaded)
            return by_key[loaded.key]

        admit(root)
        while queue:
            needer = queue.popleft()
            for name in needer.binary.needed:
                found = by_name.get(name) or (find or self.find)(name, needer)
                if found:
                    found = admit(found)
                    if "$" not in name:
                        by_name[name] = found
                yield Edge(needer, name, found)


def own_folders(loaded: Loaded) -> Iterator[str]:
    for entry in loaded.binary.search_path:
        # An empty entry means the current folder.
        yield from expand(entry or ".", loaded.path, loaded.binary.architecture)


def expand(entry: str, path: str, architecture: str) -> list[str]:
    """What an entry of the file at `path` may stand for. `$LIB` differs between distributions."""
    if "$" not in entry:
        return [entry]
    values = {"ORIGIN": posixpath.dirname(path), "PLATFORM": architecture}

    def with_lib(lib: str) -> str:
        return _TOKEN.sub(lambda match: values.get(match[1] or match[2], lib), entry)

    libs = (f"lib/{architecture}-linux-gnu", "lib64", "lib") if "LIB" in entry else ("",)
    return list(dict.fromkeys(map(with_lib, libs)))


def is_portable(entry: str) -> bool:
    """Only an entry that starts from the file's own folder means the same on another machine."""
    match = _TOKEN.match(entry)
    return match is not None and "ORIGIN" in match.groups()

"""The order in which glibc and musl look for a library."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from felloe.binary import Elf, HostBinary
from felloe.platforms.linux.host import SystemLibraries
from felloe.platforms.loader import Files, Loaded, Loader

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?![A-Za-z0-9_])|\{(ORIGIN|LIB|PLATFORM)\})")
# Past this many folders, listing each once is cheaper than trying each for every name.
_MOST_TRIED = 8


class _SearchPath:
    """The folders that one binary's search path stands for."""

    def __init__(self, folders: Iterable[str], files: Files) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._files = files

    def holding(self, name: str | None) -> Sequence[str]:
        if name is None or len(self._folders) <= _MOST_TRIED:
            return self._folders
        return self._index.get(name, ())

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for folder in self._folders:
            for name in self._files.names_in(folder):
                index.setdefault(name, []).append(folder)
        return index


class ElfLoader(Loader):
    """glibc's loader, or musl's. `library_path` stands for LD_LIBRARY_PATH."""

    def __init__(
        self,
        files: Files,
        *,
        musl: bool = False,
        library_path: Sequence[str] = (),
        system: SystemLibraries | None = None,
    ) -> None:
        super().__init__(files)
        self._musl = musl
        self._library_path = library_path
        self._system = system
        self._search_paths: dict[str, _SearchPath] = {}

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        if self._musl:
            # musl passes both kinds of search path down to dependencies.
            yield from self._library_path
            for loaded in _with_ancestors(needer):
                yield from self._own_folders(loaded, name)
        elif _has_runpath(needer.binary):
            yield from self._library_path
            yield from self._own_folders(needer, name)
        else:
            # glibc passes RPATH down, and never RUNPATH.
            for loaded in _with_ancestors(needer):
                if not _has_runpath(loaded.binary):
                    yield from self._own_folders(loaded, name)
            yield from self._library_path

    def environment_folders(self) -> Iterable[str]:
        return self._library_path

    def system_folders(self, needer: Loaded | None = None, name: str | None = None) -> Iterable[str]:
        binary = needer.binary if needer else None
        if self._system is None or (isinstance(binary, Elf) and binary.skips_system_folders):
            return ()
        if name is None:
            return self._system.folders
        return map(posixpath.dirname, self._system.paths(name))

    def expand(self, entry: str, needer: Loaded) -> list[str]:
        return expand(entry, needer.path, needer.binary.architecture)

    def own_names(self, loaded: Loaded) -> Iterable[str]:
        # musl knows a library only by the name that it was asked for by.
        if self._musl or not loaded.binary.soname:
            return ()
        return (loaded.binary.soname,)

    def reuse_key(self, name: str) -> str | None:
        return None if "$" in name else name

    def _own_folders(self, loaded: Loaded, name: str | None) -> Sequence[str]:
        if loaded.path not in self._search_paths:
            # An empty entry means the current folder.
            entries = (entry or "." for entry in loaded.binary.search_path)
            folders = (folder for entry in entries for folder in self.expand(entry, loaded))
            self._search_paths[loaded.path] = _SearchPath(folders, self.files)
        return self._search_paths[loaded.path].holding(name)


def _has_runpath(binary: HostBinary) -> bool:
    return isinstance(binary, Elf) and binary.runpath is not None


def _with_ancestors(loaded: Loaded) -> Iterator[Loaded]:
    current: Loaded | None = loaded
    while current:
        yield current
        current = current.parent


def expand(entry: str, path: str, architecture: str) -> list[str]:
    """Return what an entry of the file at `path` may stand for. `$LIB` differs between distributions."""
    if "$" not in entry:
        return [entry]
    values = {"ORIGIN": posixpath.dirname(path), "PLATFORM": architecture}

    def with_lib(lib: str) -> str:
        return _TOKEN.sub(lambda match: values.get(match[1] or match[2], lib), entry)

    libs = (f"lib/{architecture}-linux-gnu", "lib64", "lib") if "LIB" in entry else ("",)
    return list(dict.fromkeys(map(with_lib, libs)))


def is_portable(entry: str) -> bool:
    """Whether an entry starts from the file's own folder, and so means the same on another machine."""
    match = _TOKEN.match(entry)
    return match is not None and "ORIGIN" in match.groups()


def origin_entry(route: str) -> str:
    """Return the search path entry for a relative path from a file's own folder."""
    return "$ORIGIN" if route == "." else f"$ORIGIN/{route}"

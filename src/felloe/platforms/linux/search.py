"""The order in which glibc and musl look for a library, down to this machine's cache and default folders."""

import os
import posixpath
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from felloe.binary import Elf, HostBinary
from felloe.platforms.loader import Files, Loaded, Loader, SearchPath

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_TRIPLETS = {
    "i686": "i386-linux-gnu",
    "armv6l": "arm-linux-gnueabihf",
    "armv7l": "arm-linux-gnueabihf",
    "armv8l": "arm-linux-gnueabihf",
    "ppc64le": "powerpc64le-linux-gnu",
}

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?![A-Za-z0-9_])|\{(ORIGIN|LIB|PLATFORM)\})")


def triplet(architecture: str) -> str:
    """Return the GNU name of an architecture, as Debian's folders and cross tools spell it."""
    return _TRIPLETS.get(architecture, f"{architecture}-linux-gnu")


class SystemLibraries:
    """The libraries that this machine's loader finds with no search path."""

    def __init__(self, architecture: str, *, musl: bool, cache: Path = Path("/etc/ld.so.cache")) -> None:
        self._architecture = architecture
        self._musl = musl
        self._cache_file = cache

    def paths(self, name: str) -> Iterator[str]:
        """Yield the paths that the loader tries for `name`."""
        yield from self._cache.get(name, ())
        for folder in self._default_folders:
            yield f"{folder}/{name}"

    @cached_property
    def folders(self) -> list[str]:
        """Every folder that the cache or the defaults lead to."""
        cached: list[str] = []
        for paths in self._cache.values():
            cached += map(os.path.dirname, paths)
        return list(dict.fromkeys((*cached, *self._default_folders)))

    @cached_property
    def _default_folders(self) -> list[str]:
        if self._musl:
            try:
                return re.findall(r"[^:\n]+", Path(f"/etc/ld-musl-{self._architecture}.path").read_text())
            except OSError:
                return ["/lib", "/usr/local/lib", "/usr/lib"]
        multiarch = triplet(self._architecture)
        return [f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"]

    @cached_property
    def _cache(self) -> dict[str, list[str]]:
        try:
            data = b"" if self._musl else self._cache_file.read_bytes()
        except OSError:
            return {}
        # An older table may come first; offsets count from the start of the newer one.
        start = data.find(_CACHE_MAGIC)
        if start < 0:
            return {}
        data = data[start:]
        count = min(int.from_bytes(data[20:24], "little"), max(0, len(data) - 48) // 24)
        paths: dict[str, list[str]] = {}
        for key, value, capabilities in struct.iter_unpack("<4xII4xQ", data[48 : 48 + 24 * count]):
            # A build for this machine's newer processor is no use on another.
            if not capabilities:
                name, path = (os.fsdecode(data[at : data.find(b"\0", at)]) for at in (key, value))
                paths.setdefault(name, []).append(path)
        return paths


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
        self._by_path: dict[str, SearchPath] = {}

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        if self._musl:
            yield from self._library_path
            yield from self.inherited_folders(needer, name)
        elif _has_runpath(needer.binary):
            yield from self._library_path
            yield from self._own_search_path(needer).holding(name)
        else:
            yield from self.inherited_folders(needer, name)
            yield from self._library_path

    def passed_down(self, loaded: Loaded) -> SearchPath | None:
        # musl passes both kinds of search path down. glibc passes RPATH down, and never RUNPATH.
        if loaded.binary.search_path and (self._musl or not _has_runpath(loaded.binary)):
            return self._own_search_path(loaded)
        return None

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

    def _own_search_path(self, loaded: Loaded) -> SearchPath:
        if loaded.path not in self._by_path:
            folders = []
            for entry in loaded.binary.search_path:
                # An empty entry means the current folder.
                folders += self.expand(entry or ".", loaded)
            self._by_path[loaded.path] = self.search_path(folders)
        return self._by_path[loaded.path]


def _has_runpath(binary: HostBinary) -> bool:
    return isinstance(binary, Elf) and binary.runpath is not None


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

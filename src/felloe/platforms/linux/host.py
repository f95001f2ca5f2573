"""Where this machine's dynamic loader looks last: its cache, then its default folders."""

import os
import re
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_TRIPLETS = {"i686": "i386-linux-gnu", "armv7l": "arm-linux-gnueabihf", "ppc64le": "powerpc64le-linux-gnu"}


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
        cached = (os.path.dirname(path) for paths in self._cache.values() for path in paths)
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

"""Where this machine's dynamic loader looks last: its cache, then its default folders."""

import os
import re
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from felloe.binary import Elf, read_binary
from felloe.blob import FileBlob
from felloe.errors import Error

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_TRIPLETS = {"i686": "i386-linux-gnu", "armv7l": "arm-linux-gnueabihf", "ppc64le": "powerpc64le-linux-gnu"}


def triplet(architecture: str) -> str:
    return _TRIPLETS.get(architecture, f"{architecture}-linux-gnu")


def split_path_list(text: str) -> list[str]:
    """Folders as LD_LIBRARY_PATH and PATH list them."""
    return [folder for folder in re.split(f"[;{os.pathsep}]", text) if folder]


def lookup_on_host(path: str) -> tuple[str, Elf] | None:
    try:
        binary = read_binary(FileBlob(Path(path))) if os.path.isfile(path) else None
    except Error:
        return None
    return (os.path.realpath(path), binary) if isinstance(binary, Elf) else None


class SystemLibraries:
    def __init__(self, architecture: str, *, musl: bool, cache: Path = Path("/etc/ld.so.cache")) -> None:
        self._architecture = architecture
        self._musl = musl
        self._cache_file = cache

    def paths(self, name: str) -> Iterator[str]:
        yield from self._cache.get(name, ())
        for folder in self._default_folders:
            yield f"{folder}/{name}"

    @cached_property
    def folders(self) -> list[str]:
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
        if (start := data.find(_CACHE_MAGIC)) < 0:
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

"""How Windows finds the DLLs of a Python extension. Names never differ by case there."""

import posixpath
import re
from functools import cache, cached_property
from pathlib import Path

from felloe.platforms.site import Site

_ADDS_FOLDERS = re.compile(
    rb"add_dll_directory|(?:Add|Set)DllDirectory|LoadLibraryEx|(?:Win|C)DLL\((?![\"'])"
)


@cache
def _system_dlls() -> frozenset[str]:
    lines = Path(__file__).with_name("windows_dlls.txt").read_text().splitlines()
    return frozenset(name for line in lines if not line.startswith("#") for name in line.split())


def is_system_dll(name: str) -> bool:
    name = name.lower()
    return name.startswith(("api-ms-", "ext-ms-")) or name.removesuffix(".dll") in _system_dlls()


class WindowsSearch:
    """Since Python 3.8: the folder of the file being loaded, folders added at run time, and the system's.

    PATH and the current folder play no part. Code in modules named `apart_from` is not counted.
    """

    def __init__(self, site: Site, apart_from: str = "") -> None:
        self._site = site
        self._apart_from = apart_from
        self._by_name: dict[str, list[str]] = {}
        for location in site.binaries:
            self._by_name.setdefault(posixpath.basename(location).lower(), []).append(location)
        self.is_added = cache(self._is_added)

    def copies(self, name: str) -> list[str]:
        return self._by_name.get(name.lower(), [])

    def beside(self, name: str, location: str) -> str | None:
        folder = posixpath.dirname(location).lower()
        return next((copy for copy in self.copies(name) if posixpath.dirname(copy).lower() == folder), None)

    def _is_added(self, folder: str) -> bool:
        """Short of running it, code counts if it adds folders and names this one, or lies in it."""
        name = re.escape(posixpath.basename(folder).encode("utf-8", "surrogateescape"))
        escaped = re.escape(ascii(posixpath.basename(folder))[1:-1].encode())
        named = re.compile(rb"[\"'/\\](?:%b|%b)[\"'/\\]" % (name, escaped), re.IGNORECASE)
        return any(
            posixpath.dirname(location) == folder or named.search(source)
            for location, source in self.adding_code.items()
        )

    @cached_property
    def adding_code(self) -> dict[str, bytes]:
        """The modules that add DLL folders, among those that an import of a package may run."""
        by_stem: dict[bytes, list[str]] = {}
        pending = []
        for location in self._site.files:
            folder, _, name = location.rpartition("/")
            if name == "__init__.py" or (folder == self._site.packages and name.endswith((".py", ".pth"))):
                pending.append(location)
            elif name.endswith(".py") and name != self._apart_from:
                by_stem.setdefault(name[:-3].encode("utf-8", "surrogateescape"), []).append(location)
        found = {}
        while pending:
            source = self._site.files[location := pending.pop()].entry.read()
            if b"dll" in source.lower() and _ADDS_FOLDERS.search(source):
                found[location] = source
            imports = b" ".join(line for line in source.splitlines() if b"import" in line)
            for stem in set(re.findall(rb"\w+", imports)):
                pending += by_stem.pop(stem, ())
        return found

"""Judging, without running it, which folders a wheel's Python code adds to the search for DLLs."""

import posixpath
import re
from functools import cache, cached_property

from felloe.binary import Pe
from felloe.platforms.python_code import adds_dll_folders, encode
from felloe.platforms.site import Site

# LOAD_LIBRARY_SEARCH_USER_DIRS and LOAD_LIBRARY_SEARCH_DEFAULT_DIRS.
_SEARCH_USER_FOLDERS = 0x400 | 0x1000


def hides_added_folders(binary: Pe) -> bool:
    """Return whether a file's DependentLoadFlags keep its imports from being looked for in added folders."""
    return binary.load_flags != 0 and not binary.load_flags & _SEARCH_USER_FOLDERS


class AddedFolders:
    """The folders that a site's code adds. Code in modules named `apart_from` is not counted."""

    def __init__(self, site: Site, apart_from: str = "") -> None:
        self._site = site
        self._apart_from = apart_from
        self.includes = cache(self._includes)

    def _includes(self, folder: str) -> bool:
        """Whether some code that adds folders names this one, or lies in it."""
        name = posixpath.basename(folder)
        plain = re.escape(encode(name))
        escaped = re.escape(ascii(name)[1:-1].encode())
        named = re.compile(rb"[\"'/\\](?:%b|%b)[\"'/\\]" % (plain, escaped), re.IGNORECASE)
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
                by_stem.setdefault(encode(name[:-3]), []).append(location)
        found = {}
        while pending:
            location = pending.pop()
            source = self._site.files[location].entry.read()
            if adds_dll_folders(source):
                found[location] = source
            imports = b" ".join(line for line in source.splitlines() if b"import" in line)
            for stem in set(re.findall(rb"\w+", imports)):
                pending += by_stem.pop(stem, ())
        return found

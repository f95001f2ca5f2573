"""How Windows finds the DLLs of a Python extension. Names never differ by case there.

A DLL is the system's, lies beside its user, or lies in a folder that the wheel's Python code adds. That code
is judged without running it.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from felloe.binary import Pe
from felloe.platforms.loader import Files, Loaded, Loader
from felloe.platforms.platform import listed_names
from felloe.platforms.python_code import adds_dll_folders, encode
from felloe.platforms.site import Site

_CORE_DLLS = Path(__file__).with_name("windows_dlls.txt")
_OTHER_DLLS = Path(__file__).with_name("more_windows_dlls.txt")
# LOAD_LIBRARY_SEARCH_USER_DIRS and LOAD_LIBRARY_SEARCH_DEFAULT_DIRS.
_SEARCH_USER_FOLDERS = 0x400 | 0x1000
# What stands on either side of a folder's name in Python code.
_DELIMITER = rb"[\"'/\\]"


def is_core_dll(name: str) -> bool:
    """Return whether only Windows's own copy of this DLL may ever be used."""
    return name.lower().startswith(("api-ms-", "ext-ms-")) or _key(name) in listed_names(_CORE_DLLS)


def is_system_dll(name: str) -> bool:
    """Return whether Windows has a DLL of this name. A project may have its own of the rarer names."""
    return is_core_dll(name) or _key(name) in listed_names(_OTHER_DLLS)


def _key(name: str) -> str:
    return name.lower().removesuffix(".dll")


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
        if folder.lower() in self._adding_folders:
            return True
        if name.isascii() and name.isprintable() and not re.search(_DELIMITER, encode(name)):
            return encode(name).lower() in self._path_parts
        plain = re.escape(encode(name))
        escaped = re.escape(ascii(name)[1:-1].encode())
        named = re.compile(rb"%b(?:%b|%b)%b" % (_DELIMITER, plain, escaped, _DELIMITER), re.IGNORECASE)
        return any(map(named.search, self.adding_code.values()))

    @cached_property
    def _adding_folders(self) -> set[str]:
        return {posixpath.dirname(location).lower() for location in self.adding_code}

    @cached_property
    def _path_parts(self) -> set[bytes]:
        """The texts between two quotes or slashes in the code that adds folders, in lower case."""
        parts: set[bytes] = set()
        for source in self.adding_code.values():
            parts.update(re.split(_DELIMITER, source.lower())[1:-1])
        return parts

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


class DllLoader(Loader):
    """Looks beside the file that is being loaded. Since Python 3.8, PATH plays no part."""

    def __init__(self, files: Files, last_folders: Sequence[str] = ()) -> None:
        super().__init__(files)
        self._last_folders = last_folders

    def system_folders(self, needer: Loaded | None = None, name: str | None = None) -> Iterable[str]:
        return self._last_folders

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        yield posixpath.dirname(needer.path)

    def own_names(self, loaded: Loaded) -> Iterable[str]:
        return (loaded.name.lower(),)

    def reuse_key(self, name: str) -> str | None:
        return name.lower()


class SiteDllLoader(DllLoader):
    """Also looks in the folders that the site's Python code adds at run time."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.added_folders = AddedFolders(site)
        self._folders_by_name: dict[str, list[str]] = {}
        for node in site.binaries.values():
            self._folders_by_name.setdefault(node.name.lower(), []).append(node.folder)
        self._added_holding = cache(self._find_added_holding)

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        yield from super().folders(needer, name)
        # A program is a process of its own, which no folder that Python added reaches.
        if name is not None and needer.binary.role == "library" and not is_core_dll(name):
            yield from self._added_holding(name.lower())

    def _find_added_holding(self, name: str) -> list[str]:
        return list(filter(self.added_folders.includes, self._folders_by_name.get(name, ())))

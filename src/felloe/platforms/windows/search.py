"""How Windows finds the DLLs of a Python extension. Names never differ by case there."""

import posixpath
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from felloe.platforms.loader import Loaded, Loader
from felloe.platforms.site import Site
from felloe.platforms.windows.added_folders import AddedFolders


@cache
def _system_dlls() -> frozenset[str]:
    lines = Path(__file__).with_name("windows_dlls.txt").read_text().splitlines()
    return frozenset(name for line in lines if not line.startswith("#") for name in line.split())


def is_system_dll(name: str) -> bool:
    """Whether Windows itself supplies this DLL."""
    name = name.lower()
    return name.startswith(("api-ms-", "ext-ms-")) or name.removesuffix(".dll") in _system_dlls()


class DllLoader(Loader):
    """Looks beside the file that is being loaded. Since Python 3.8, PATH plays no part."""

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

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        yield from super().folders(needer, name)
        # A program is a process of its own, which no folder that Python added reaches.
        if name is not None and needer.binary.role == "library" and not is_system_dll(name):
            yield from filter(self.added_folders.includes, self._folders_by_name.get(name.lower(), ()))

"""How Windows finds the DLLs of a Python extension. Names never differ by case there."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence

from felloe.platforms.loader import Files, Loaded, Loader
from felloe.platforms.site import Site
from felloe.platforms.windows.added_folders import AddedFolders
from felloe.platforms.windows.system_dlls import is_core_dll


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

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        yield from super().folders(needer, name)
        # A program is a process of its own, which no folder that Python added reaches.
        if name is not None and needer.binary.role == "library" and not is_core_dll(name):
            yield from filter(self.added_folders.includes, self._folders_by_name.get(name.lower(), ()))

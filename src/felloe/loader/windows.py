"""How Windows finds the DLLs of a Python extension. Names never differ by case there."""

import posixpath
from functools import cache, cached_property
from pathlib import Path

from felloe.loader.site import Site
from felloe.wheel import Plan

_ADDS_FOLDERS = (b"add_dll_directory", b"AddDllDirectory", b"LoadLibraryEx", b"WinDLL(", b"CDLL(")


@cache
def _system_dlls() -> frozenset[str]:
    lines = Path(__file__).with_name("windows_dlls.txt").read_text().splitlines()
    return frozenset(name for line in lines if not line.startswith("#") for name in line.split())


def is_system_dll(name: str) -> bool:
    name = name.lower()
    return name.startswith(("api-ms-", "ext-ms-")) or name.removesuffix(".dll") in _system_dlls()


class WindowsSearch:
    """Since Python 3.8: the folder of the file being loaded, folders added at run time, and the system's.

    PATH and the current folder play no part.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._by_name: dict[str, list[str]] = {}
        for location in site.binaries:
            self._by_name.setdefault(posixpath.basename(location).lower(), []).append(location)

    def copies(self, name: str) -> list[str]:
        return self._by_name.get(name.lower(), [])

    def beside(self, name: str, location: str) -> str | None:
        folder = posixpath.dirname(location).lower()
        return next((copy for copy in self.copies(name) if posixpath.dirname(copy).lower() == folder), None)

    @cached_property
    def adds_folders(self) -> bool:
        """Which folders the code adds cannot be known without running it, so any in the set may be."""
        return any(adds_dll_folders(plan) for plan in self._site.plans)


def adds_dll_folders(plan: Plan, apart_from: str = "") -> bool:
    sources = [
        path for path in plan.entries if path.endswith(".py") and posixpath.basename(path) != apart_from
    ]
    # Such code sits near the top of a package, which keeps this quick in the usual case.
    for path in sorted(sources, key=lambda path: (path.count("/"), not path.endswith("__init__.py"))):
        source = plan.entries[path].read()
        if any(call in source for call in _ADDS_FOLDERS):
            return True
    return False

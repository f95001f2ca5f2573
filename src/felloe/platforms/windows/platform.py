"""Windows."""

import posixpath
from collections.abc import Iterable, Sequence

from felloe.findings import Finding
from felloe.platforms.binding import Binder
from felloe.platforms.loader import Files, Loader
from felloe.platforms.nodes import Node
from felloe.platforms.platform import Platform, TagVerdict
from felloe.platforms.site import Site
from felloe.platforms.windows.paths import check_windows_paths
from felloe.platforms.windows.search import DllLoader, SiteDllLoader
from felloe.platforms.windows.system_dlls import is_core_dll, is_system_dll
from felloe.wheel import Plan


class Windows(Platform):
    """PE files, and the search for DLLs as Python sets it up."""

    library_suffix = ".dll"
    searches_host = False
    reads_shebangs = False

    def is_system_library(self, name: str) -> bool:
        return is_system_dll(name)

    def may_be_namesake(self, path: str) -> bool:
        folder, name = posixpath.split(path.lower())
        return not is_core_dll(name) and posixpath.basename(folder) not in ("system32", "syswow64")

    def forwards_to(self, node: Node) -> list[str]:
        from felloe.binary.pe.symbols import PeExports

        if node.binary.role != "library":
            return []
        forwarders = PeExports(node.entry.blob.reader()).forwarders()
        return list(dict.fromkeys(forwarder.dll for forwarder in forwarders))

    def is_library_name(self, name: str) -> bool:
        return name.lower().endswith((".dll", ".pyd"))

    def library_stem(self, name: str) -> str:
        return name[:-4] if self.is_library_name(name) else name

    def site_loader(self, site: Site) -> Loader:
        return SiteDllLoader(site)

    def host_loader(self, files: Files, library_path: Sequence[str] | None = None) -> Loader:
        # Only declared folders count: whatever is first on PATH is too often an old runtime.
        return DllLoader(files, library_path or ())

    def best_tags(self, plan: Plan) -> TagVerdict:
        if plan.name.target == self.target:
            return TagVerdict(plan.name.platforms)
        architecture = self.target.architecture
        return TagVerdict((architecture if architecture == "win32" else f"win_{architecture}",))

    def check_paths(self, plan: Plan) -> Iterable[Finding]:
        return check_windows_paths(plan, "error")

    def binder(self) -> Binder:
        from felloe.platforms.windows.binding import PeBinder

        return PeBinder()

    def opens_anywhere(self) -> bool:
        return True

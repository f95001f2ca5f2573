"""The platform of a wheel whose loader felloe has no model of, or that names none."""

from collections.abc import Iterable, Iterator, Sequence

from felloe.binary import System
from felloe.findings import Finding
from felloe.platforms.loader import Files, Loaded, Loader
from felloe.platforms.platform import Platform, TagVerdict
from felloe.platforms.site import Site
from felloe.platforms.windows.platform import check_windows_paths
from felloe.wheel import Plan


class _NoLoader(Loader):
    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        return iter(())


class UnknownPlatform(Platform):
    """Finds no library, promises none, and keeps a wheel's tags as they are."""

    searches_host = False

    def is_system_library(self, name: str) -> bool:
        return False

    def is_library_name(self, name: str) -> bool:
        return False

    def library_stem(self, name: str) -> str:
        return name

    def site_loader(self, site: Site) -> Loader:
        return _NoLoader(site)

    def host_loader(self, files: Files, library_path: Sequence[str] | None = None) -> Loader:
        return _NoLoader(files)

    def best_tags(self, plan: Plan) -> TagVerdict:
        return TagVerdict(plan.name.platforms)

    def check_paths(self, plan: Plan) -> Iterable[Finding]:
        # A wheel for any system will be installed on Windows too.
        if self.target.system is System.ANY:
            return check_windows_paths(plan, "warning")
        return ()

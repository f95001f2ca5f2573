"""Choosing the platform of a wheel, which may be unknown. A new system adds one line here."""

import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pkgutil import resolve_name

from felloe.binary import System, Target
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


# By name, so that a run imports only the one that it uses.
_PLATFORMS = {
    System.LINUX: "felloe.platforms.linux.platform:Linux",
    System.WINDOWS: "felloe.platforms.windows.platform:Windows",
    System.MACOS: "felloe.platforms.macos.platform:MacOS",
}
_UNKNOWN = "felloe.platforms.registry:UnknownPlatform"


def is_modelled(target: Target) -> bool:
    """Whether felloe has a model of the target's loader."""
    return target.system in _PLATFORMS


def platform_for(plan: Plan) -> Platform:
    """Return the platform that a plan's binaries are for."""
    return _platform_class(plan.target).for_plan(plan)


def platform_for_set(plans: Sequence[Plan]) -> Platform:
    """Return the platform of wheels that are installed together: that of the first with binaries."""
    with_binaries = [plan for plan in plans if plan.host_binaries()]
    with_system = [plan for plan in plans if plan.target.system is not System.ANY]
    return platform_for((with_binaries or with_system or plans)[0])


def platform_for_target(target: Target) -> Platform:
    """Return the platform that a tag names, whatever a wheel's files show."""
    return _platform_class(target)(target)


def host_platform() -> Platform:
    """Return the platform of the running interpreter."""
    tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    return platform_for_target(Target.from_tag(tag))


def _platform_class(target: Target) -> type[Platform]:
    kind: type[Platform] = resolve_name(_PLATFORMS.get(target.system, _UNKNOWN))
    return kind

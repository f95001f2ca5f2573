"""What only one system's loader and tags find wrong with a wheel."""

from pkgutil import resolve_name

from felloe.binary import System
from felloe.platforms import Platform
from felloe.verify.systems.checks import SystemChecks

# By name, so that a run imports only the one that it uses.
_CHECKS = {
    System.LINUX: "felloe.verify.systems.linux:LinuxChecks",
    System.MACOS: "felloe.verify.systems.macos:MacOSChecks",
    System.WINDOWS: "felloe.verify.systems.windows:WindowsChecks",
}


def checks_for(platform: Platform) -> SystemChecks:
    """Return the checks of a platform's operating system."""
    name = _CHECKS.get(platform.target.system)
    if name is None:
        return SystemChecks(platform)
    kind: type[SystemChecks] = resolve_name(name)
    return kind(platform)

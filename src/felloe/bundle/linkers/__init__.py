"""Making a wheel's binaries find the libraries that were bundled. Each system has one linker."""

from pkgutil import resolve_name

from felloe.binary import System
from felloe.bundle.linkers.linker import Linker
from felloe.errors import Error
from felloe.platforms import Platform

__all__ = ["Linker", "linker_for"]

# By name, so that a run imports only the one that it uses. A new system adds one line.
_LINKERS = {
    System.LINUX: "felloe.bundle.linkers.linux:LinuxLinker",
    System.WINDOWS: "felloe.bundle.linkers.windows:WindowsLinker",
    System.MACOS: "felloe.bundle.linkers.macos:MacOSLinker",
    System.ANY: "felloe.bundle.linkers.linker:PureLinker",
}


def linker_for(platform: Platform) -> Linker:
    """Return the platform's linker. Raises an error if there is none."""
    if platform.target.system not in _LINKERS:
        raise Error(
            f"felloe cannot bundle libraries for the platform {platform.target.architecture}",
            "`felloe retag` takes any wheel",
        )
    kind: type[Linker] = resolve_name(_LINKERS[platform.target.system])
    return kind(platform)

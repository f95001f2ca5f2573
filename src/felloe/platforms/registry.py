"""Choosing the platform of a wheel. A new system adds one line here."""

import sysconfig
from collections.abc import Sequence
from pkgutil import resolve_name

from felloe.binary import System, Target
from felloe.platforms.platform import Platform
from felloe.wheel import Plan

# By name, so that a run imports only the one that it uses.
_PLATFORMS = {
    System.LINUX: "felloe.platforms.linux.platform:Linux",
    System.WINDOWS: "felloe.platforms.windows.platform:Windows",
    System.MACOS: "felloe.platforms.macos.platform:MacOS",
}
_UNKNOWN = "felloe.platforms.unknown:UnknownPlatform"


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

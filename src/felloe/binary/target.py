"""The operating system and processors that a wheel or a binary is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

_MACHINES_ON_WINDOWS = {"amd64": "AMD64", "arm64": "ARM64", "win32": "x86"}
# The macOS tags that stand for several architectures.
_FAT_FORMATS = {
    "universal2": ("arm64", "x86_64"),
    "intel": ("i386", "x86_64"),
    "universal": ("i386", "ppc", "ppc64", "x86_64"),
}


class System(StrEnum):
    """An operating system, as a platform tag or a binary's format names it."""

    LINUX = "linux"
    WINDOWS = "windows"
    MACOS = "macos"
    # The tag `any`, which promises to need no particular system.
    ANY = "any"
    # A system whose loader felloe has no model of.
    OTHER = "other"

    @property
    def ignores_case(self) -> bool:
        """Whether the loader takes library names that differ only by case for one."""
        return self is System.WINDOWS


_MARKERS = {
    System.LINUX: {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    System.WINDOWS: {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
    System.MACOS: {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
}


@dataclass(frozen=True, slots=True)
class Target:
    """A system and its architectures, sorted and spelled as in platform tags."""

    system: System
    architectures: tuple[str, ...] = ()

    @classmethod
    def from_tag(cls, tag: str) -> Self:
        """Return the target that a platform tag, such as `manylinux_2_28_x86_64`, names."""
        linux = re.fullmatch(r"(?:(?:many|musl)linux_\d+_\d+_|manylinux\d+_|linux_)?(.*)", tag)
        if linux and "linux" in tag:
            return cls(System.LINUX, (linux[1],))
        if tag.startswith("win"):
            return cls(System.WINDOWS, (tag.removeprefix("win_"),))
        macos = re.fullmatch(r"macosx_\d+_\d+_(.+)", tag)
        if macos:
            return cls(System.MACOS, _FAT_FORMATS.get(macos[1], (macos[1],)))
        if tag == "any":
            return cls(System.ANY)
        return cls(System.OTHER, (tag,))

    @classmethod
    def from_tags(cls, tags: Sequence[str]) -> Self:
        """Return the target of a wheel with these platform tags."""
        first = cls.from_tag(tags[0])
        # Only a Mach-O file can serve several architectures.
        if first.system is not System.MACOS:
            return first
        targets = [target for target in map(cls.from_tag, tags) if target.system is first.system]
        architectures = {architecture for target in targets for architecture in target.architectures}
        return cls(first.system, tuple(sorted(architectures)))

    def __str__(self) -> str:
        return f"{self.system} on {' and '.join(self.architectures)}"

    @property
    def architecture(self) -> str:
        """The only architecture, the first of several, or "" if there is none."""
        return self.architectures[0] if self.architectures else ""

    def covers(self, other: "Target") -> bool:
        """Whether this target has the system and every architecture of `other`."""
        return self.system is other.system and set(other.architectures) <= set(self.architectures)

    def overlaps(self, other: "Target") -> bool:
        """Whether some machine is among both targets."""
        return self.system is other.system and not set(other.architectures).isdisjoint(self.architectures)

    def marker_environments(self) -> list[dict[str, str]]:
        """Return the values of the environment markers on each architecture; none if they are unknown."""
        if self.system not in _MARKERS:
            return []
        environments = []
        for machine in self.architectures:
            if self.system is System.WINDOWS:
                machine = _MACHINES_ON_WINDOWS.get(machine, machine)
            environments.append(_MARKERS[self.system] | {"platform_machine": machine})
        return environments

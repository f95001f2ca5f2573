"""The systems and processors that a wheel or a binary is for, and the facts that every host binary has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import product
from typing import ClassVar, Literal, Self

_MACHINES_ON_WINDOWS = {"amd64": "AMD64", "arm64": "ARM64", "win32": "x86"}
# The macOS tags that stand for several architectures.
_FAT_FORMATS = {
    "universal2": ("arm64", "x86_64"),
    "intel": ("i386", "x86_64"),
    "universal": ("i386", "ppc", "ppc64", "x86_64"),
}

# Only libraries and programs pass through the dynamic loader.
Role = Literal["library", "program", "static", "debug", "object", "gpu"]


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


# The architectures that felloe tells by a file's headers, and that have a platform tag.
_NAMED = {
    System.LINUX: {
        *("aarch64", "armv6l", "armv7l", "i686", "loongarch64", "ppc"),
        *("ppc64", "ppc64le", "riscv64", "s390x", "x86_64"),
    },
    System.WINDOWS: set(_MACHINES_ON_WINDOWS),
    System.MACOS: {"arm64", "x86_64", "i386", "ppc", "ppc64"},
}
# What a reader calls any other processor, before the number in its header.
_UNNAMED = "machine-"
# The tags that one kind of ELF header serves, by the reader's name for it.
_FAMILIES = {"armv7l": r"arm(?:v\d\w*l|hf|el)?", "i686": r"i[3-6]86"}
# The tags of processors that are none of the named ones.
_OTHER_PROCESSORS = (
    r"(?:mips|sparc|parisc|hppa|sh\d)\w*|s390|riscv32|m68k|alpha|ia64|arm32|arm\w*b|aarch64_be"
)


def _family(architecture: str) -> str:
    for family, pattern in _FAMILIES.items():
        if re.fullmatch(pattern, architecture):
            return family
    return architecture


@cache
def _may_be_one(system: System, one: str, other: str) -> bool:
    """Whether two architectures, each as a tag or a reader spells it, may mean one machine."""
    if one == other:
        return True
    if system not in (System.LINUX, System.WINDOWS):
        return False
    if _family(one) == _family(other):
        return True
    for tagged, built in ((one, other), (other, one)):
        if _family(tagged) in _NAMED[system] or tagged.startswith(_UNNAMED):
            continue
        if built.startswith(_UNNAMED):
            return True
        # A tag that felloe has never heard of is taken at its word.
        if built in _NAMED[system] and not re.fullmatch(_OTHER_PROCESSORS, tagged):
            return True
    return False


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

    @property
    def is_named(self) -> bool:
        """Whether felloe knows the platform tag of each of its architectures."""
        return _NAMED.get(self.system, set()).issuperset(self.architectures)

    def covers(self, other: "Target") -> bool:
        """Whether this target has the system and every architecture of `other`."""
        return self.system is other.system and set(other.architectures) <= set(self.architectures)

    def overlaps(self, other: "Target") -> bool:
        """Whether some machine may be among both targets. Headers do not tell every two tags apart."""
        if self.system is not other.system:
            return False
        pairs = product(self.architectures, other.architectures)
        return any(_may_be_one(self.system, ours, theirs) for ours, theirs in pairs)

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


@dataclass(frozen=True, slots=True, kw_only=True)
class HostBinary:
    """A file in an operating system's executable format. Each format adds facts of its own."""

    system: ClassVar[System]
    # The names of its needs, and its own, lie among the file's other strings.
    keeps_names_in_data: ClassVar[bool] = True

    architecture: str
    role: Role
    # The name that a library gives itself, in the formats that record one.
    soname: str = ""
    needed: tuple[str, ...] = ()
    # It holds nothing, and only gives the one library that it needs another name.
    is_alias: bool = False
    # (offset, size) of each section of GPU code. The size is 0 if the code was moved out of the file.
    device_sections: tuple[tuple[int, int], ...] = ()

    @property
    def target(self) -> Target:
        """The machines that can load the file."""
        return Target(self.system, (self.architecture,))

    @property
    def exact_target(self) -> Target:
        """The machines that a wheel of this file would be tagged for. It may have no name."""
        return self.target

    @property
    def is_dynamic(self) -> bool:
        """Whether the dynamic loader handles the file."""
        return self.role in ("library", "program")

    @property
    def needs_run_bits(self) -> bool:
        """Whether the file is a program that starts only if its mode allows it."""
        return self.role in ("program", "static")

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries that the file adds to the loader's search, in the formats that record them."""
        return ()

    @property
    def deferred_needs(self) -> tuple[str, ...]:
        """Those of `needed` without which the file still loads."""
        return ()

    @property
    def locates_itself(self) -> bool:
        """Whether the file may find its own folder at run time. True unless its imports rule that out."""
        return True

    @property
    def opens_libraries(self) -> bool:
        """Whether the file may open libraries by name. True unless its imports rule that out."""
        return True

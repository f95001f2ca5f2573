"""An interpreter as an installer sees it: the wheels that fit it, and its marker values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Self

from packaging.tags import compatible_tags, cpython_tags

from felloe.requirements.markers import LAST_PATCH, MarkerEnvironment, python_markers
from felloe.wheel import WheelTags

_SYSTEM_MARKERS = {
    "Linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "Windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
    "macOS": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
}


class Environment(MarkerEnvironment):
    """Decides which files and which dependencies apply to one Python on one platform."""

    def __init__(
        self, tags: Iterable[str], markers: Mapping[str, str], *, python: str, platform: str
    ) -> None:
        super().__init__(markers)
        # For people: 3.12, and Linux x86_64.
        self.python = python
        self.platform = platform
        self._tag_ranks: dict[str, int] = {}
        for tag in tags:
            self._tag_ranks.setdefault(tag, len(self._tag_ranks))
        self._wheel_ranks: dict[WheelTags, int | None] = {}

    @classmethod
    def of(cls, tags: Sequence[str], markers: Mapping[str, str]) -> Self:
        """Return the environment of a real interpreter, given its tags, best first, and its marker values."""
        _, abi, platform = tags[0].split("-")
        python = markers["python_version"]
        if abi.endswith("t"):
            python += "t"
        return cls(tags, markers, python=python, platform=describe_platform(platform))

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def rank(self, wheel: WheelTags | None) -> int | None:
        """Return how well a wheel fits: lower is better, and None is not at all.

        An sdist, which has no tags, comes last.
        """
        if wheel is None:
            return len(self._tag_ranks)
        if wheel not in self._wheel_ranks:
            tags = ["-".join(parts).lower() for parts in product(wheel.pythons, wheel.abis, wheel.platforms)]
            ranks = [self._tag_ranks[tag] for tag in tags if tag in self._tag_ranks]
            self._wheel_ranks[wheel] = min(ranks, default=None)
        return self._wheel_ranks[wheel]


def describe_platform(tag: str) -> str:
    """Return a platform tag in words: Linux x86_64 for manylinux_2_28_x86_64 and linux_x86_64 alike."""
    linux = re.fullmatch(r"(many|musl|)linux(?:\d+|_\d+_\d+)?_(.+)", tag)
    if linux:
        return f"Linux musl {linux[2]}" if linux[1] == "musl" else f"Linux {linux[2]}"
    macos = re.fullmatch(r"macosx_\d+_\d+_(.+)", tag)
    if macos:
        return f"macOS {macos[1]}"
    if tag.startswith("win"):
        return f"Windows {tag.partition('_')[2] or 'x86'}"
    return tag


def synthetic_environment(python: str, platform: str, platform_tags: Iterable[str]) -> Environment:
    """Return the newest CPython 3.12, 3.13t or the like, on a system that takes all of `platform_tags`."""
    number = python.rstrip("t")
    version = tuple(map(int, number.split(".")))
    interpreter = f"cp{number.replace('.', '')}"
    platforms = sorted(platform_tags)
    abis = [f"cp{python.replace('.', '')}", f"{interpreter}m"]
    tags = (*cpython_tags(version, abis, platforms), *compatible_tags(version, interpreter, platforms))
    system, machine = platform.split()[0], platform.split()[-1]
    markers = {
        **_SYSTEM_MARKERS.get(system, _SYSTEM_MARKERS["Linux"]),
        "platform_machine": machine.upper() if system == "Windows" else machine,
        "platform_release": "0",
        "platform_version": "",
        **python_markers(f"{number}.{LAST_PATCH}"),
    }
    return Environment(map(str, tags), markers, python=python, platform=platform)


def python_of(wheel: WheelTags | None) -> str | None:
    """Return the one Python that a wheel is for, such as 3.12 or 3.13t, or None if it serves several."""
    if wheel is None:
        return None
    match = re.fullmatch(r"cp([23])(\d{1,2})(t?)[dmu]*", wheel.abis[0])
    return f"{match[1]}.{match[2]}{match[3]}" if match else None


def python_order(python: str) -> tuple[int, str]:
    """Return a key that sorts 3.9 before 3.10."""
    return len(python.rstrip("t")), python

"""What a set must fit: an interpreter's tags and marker values."""

import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Self

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import compatible_tags, cpython_tags

from felloe.environment import Interpreter
from felloe.repository import (
    Dependency,
    IndexFile,
    PackageMetadata,
    WheelTags,
    dependencies_by_extra,
    parse_marker,
)

_SYSTEM_MARKERS = {
    "Linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "Windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
    "macOS": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
}


class Environment:
    """Decides which files and which dependencies apply to one Python on one platform."""

    def __init__(
        self, tags: Iterable[str], markers: Mapping[str, str], *, python: str, platform: str
    ) -> None:
        self.markers = dict(markers)
        # For people: 3.12, and Linux x86_64.
        self.python = python
        self.platform = platform
        self._tag_ranks: dict[str, int] = {}
        for tag in tags:
            self._tag_ranks.setdefault(tag, len(self._tag_ranks))
        self._wheel_ranks: dict[WheelTags, int | None] = {}
        self._python_verdicts: dict[str, bool] = {}
        self._marker_verdicts: dict[tuple[str, str], bool] = {}

    @classmethod
    def of(cls, interpreter: Interpreter) -> Self:
        """Return the environment of a real interpreter."""
        _, abi, platform = interpreter.tags[0].split("-")
        python = f"{interpreter.version}t" if abi.endswith("t") else interpreter.version
        return cls(interpreter.tags, interpreter.markers, python=python, platform=describe_platform(platform))

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def rank(self, file: IndexFile) -> int | None:
        """Return how well a file fits: lower is better, and None is not at all. An sdist comes last."""
        wheel = file.name.wheel
        if wheel is None:
            return len(self._tag_ranks)
        if wheel not in self._wheel_ranks:
            tags = ["-".join(parts).lower() for parts in product(wheel.pythons, wheel.abis, wheel.platforms)]
            ranks = [self._tag_ranks[tag] for tag in tags if tag in self._tag_ranks]
            self._wheel_ranks[wheel] = min(ranks, default=None)
        return self._wheel_ranks[wheel]

    def runs(self, requires_python: str) -> bool:
        """Return whether this Python meets a Requires-Python."""
        if requires_python not in self._python_verdicts:
            version = re.sub(r"[^0-9.].*", "", self.markers["python_full_version"])
            try:
                verdict = SpecifierSet(requires_python).contains(version)
            except InvalidSpecifier:
                # Installers ignore one that they cannot read.
                verdict = True
            self._python_verdicts[requires_python] = verdict
        return self._python_verdicts[requires_python]

    def needs(self, dependency: Dependency, extra: str = "") -> bool:
        """Return whether a dependency's marker holds here."""
        if not dependency.marker:
            return True
        key = dependency.marker, extra
        if key not in self._marker_verdicts:
            try:
                verdict = parse_marker(dependency.marker).evaluate(self.markers | {"extra": extra})
            except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
                verdict = False
            self._marker_verdicts[key] = verdict
        return self._marker_verdicts[key]

    def dependencies(self, metadata: PackageMetadata, extra: str = "") -> list[Dependency]:
        """Return what a package needs here with no extra, or what `extra` adds to that."""
        listed = dependencies_by_extra(metadata).get(extra, ())
        return [dependency for dependency in listed if self.needs(dependency, extra)]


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
        "python_version": number,
        "python_full_version": f"{number}.99",
        "implementation_name": "cpython",
        "implementation_version": f"{number}.99",
        "platform_python_implementation": "CPython",
    }
    return Environment(map(str, tags), markers, python=python, platform=platform)


def python_of(file: IndexFile) -> str | None:
    """Return the one Python that a wheel is for, such as 3.12 or 3.13t, or None if it serves several."""
    if file.name.wheel is None:
        return None
    match = re.fullmatch(r"cp([23])(\d{1,2})(t?)[dmu]*", file.name.wheel.abis[0])
    return f"{match[1]}.{match[2]}{match[3]}" if match else None


def python_order(python: str) -> tuple[int, str]:
    """Return a key that sorts 3.9 before 3.10."""
    return len(python.rstrip("t")), python

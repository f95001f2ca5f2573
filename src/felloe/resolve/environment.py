"""What a set must fit: an interpreter's tags and marker values."""

import re
from collections.abc import Iterable, Mapping
from itertools import product

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import compatible_tags, cpython_tags

from felloe.repository.files import IndexFile
from felloe.repository.metadata import Dependency, parse_marker

_SYSTEMS = {
    "Linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "Windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
    "macOS": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
}


class Environment:
    def __init__(
        self, tags: Iterable[str], markers: Mapping[str, str], *, python: str, platform: str
    ) -> None:
        self.markers = dict(markers)
        # For people: 3.12, and Linux x86_64.
        self.python = python
        self.platform = platform
        self._tags = {tag: rank for rank, tag in reversed(list(enumerate(tags)))}
        self._ranks: dict[object, int | None] = {}
        self._verdicts: dict[object, bool] = {}

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def rank(self, file: IndexFile) -> int | None:
        """Lower is better, and None does not fit. An sdist comes after every wheel."""
        if (wheel := file.name.wheel) is None:
            return len(self._tags)
        key = wheel.pythons, wheel.abis, wheel.platforms
        if key not in self._ranks:
            ranks = (self._tags.get("-".join(tag).lower()) for tag in product(*key))
            self._ranks[key] = min((rank for rank in ranks if rank is not None), default=None)
        return self._ranks[key]

    def runs(self, requires_python: str) -> bool:
        if requires_python not in self._verdicts:
            version = re.sub(r"[^0-9.].*", "", self.markers["python_full_version"])
            try:
                self._verdicts[requires_python] = SpecifierSet(requires_python).contains(version)
            except InvalidSpecifier:
                # Installers ignore one that they cannot read.
                self._verdicts[requires_python] = True
        return self._verdicts[requires_python]

    def needs(self, dependency: Dependency, extra: str = "") -> bool:
        if not dependency.marker:
            return True
        key = dependency.marker, extra
        if key not in self._verdicts:
            try:
                self._verdicts[key] = parse_marker(dependency.marker).evaluate(
                    self.markers | {"extra": extra}
                )
            except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
                self._verdicts[key] = False
        return self._verdicts[key]


def describe_platform(tag: str) -> str:
    """Linux x86_64 for manylinux_2_28_x86_64 and linux_x86_64 alike."""
    if match := re.fullmatch(r"(many|musl|)linux(?:\d+|_\d+_\d+)?_(.+)", tag):
        return f"Linux {'musl ' if match[1] == 'musl' else ''}{match[2]}"
    if match := re.fullmatch(r"macosx_\d+_\d+_(.+)", tag):
        return f"macOS {match[1]}"
    return f"Windows {tag.partition('_')[2] or 'x86'}" if tag.startswith("win") else tag


def synthetic_environment(python: str, platform: str, platform_tags: Iterable[str]) -> Environment:
    """The newest CPython 3.12, 3.13t or the like, on a system that takes all of `platform_tags`."""
    number = python.rstrip("t")
    version = tuple(map(int, number.split(".")))
    interpreter = f"cp{number.replace('.', '')}"
    platforms = sorted(platform_tags)
    abis = [interpreter + python[len(number) :], f"{interpreter}m"]
    tags = (*cpython_tags(version, abis, platforms), *compatible_tags(version, interpreter, platforms))
    system, machine = platform.split()[0], platform.split()[-1]
    markers = {
        **_SYSTEMS.get(system, _SYSTEMS["Linux"]),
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
    """The one Python that a wheel is for, such as 3.12 or 3.13t. None if it serves several."""
    abi = file.name.wheel.abis[0] if file.name.wheel else ""
    match = re.fullmatch(r"cp([23])(\d{1,2})(t?)[dmu]*", abi)
    return f"{match[1]}.{match[2]}{match[3]}" if match else None


def python_order(python: str) -> tuple[int, str]:
    return len(python.rstrip("t")), python

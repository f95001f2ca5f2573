"""A wheel's file name."""

import re
from dataclasses import dataclass, replace
from itertools import product, starmap
from typing import Self
from urllib.parse import unquote

import msgspec
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, NormalizedName, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from felloe.binary import System, Target
from felloe.errors import FormatError, SettingsError

_OLDEST_MINOR, _NEWEST_MINOR = 8, 20


@dataclass(frozen=True, slots=True, kw_only=True)
class WheelName:
    """The fields of `{distribution}-{version}(-{build})?-{python}-{abi}-{platform}(-{variant})?.whl`."""

    distribution: str
    version: Version
    build: str = ""
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]
    variant: str = ""

    @classmethod
    def parse(cls, file_name: str) -> Self:
        """Parse a wheel's name, also as a browser saves it: with `%2B`, or with ` (1)` before the suffix."""
        cleaned = re.sub(r" ?\(\d+\)(?=\.whl$)", "", unquote(file_name))
        fields = cleaned.removesuffix(".whl").split("-")
        has_variant = len(fields) == 7 or (len(fields) == 6 and not fields[2][:1].isdigit())
        variant = fields.pop() if has_variant else ""
        try:
            if not cleaned.endswith(".whl") or (has_variant and not re.fullmatch(r"[0-9a-z_.]+", variant)):
                raise InvalidWheelFilename
            version = parse_wheel_filename("-".join(fields) + ".whl")[1]
            if not all(re.fullmatch(r"\w+(\.\w+)*", field, re.ASCII) for field in fields[2:]):
                raise InvalidWheelFilename
        except ValueError as error:
            raise FormatError(
                f"{file_name!r} is not the file name of a wheel",
                "restore its name, which has the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
            ) from error
        pythons, abis, platforms = (tuple(field.split(".")) for field in fields[-3:])
        return cls(
            distribution=fields[0],
            version=version,
            build=fields[2] if len(fields) == 6 else "",
            pythons=pythons,
            abis=abis,
            platforms=platforms,
            variant=variant,
        )

    def __str__(self) -> str:
        tags = (".".join(sorted(set(field))) for field in (self.pythons, self.abis, self.platforms))
        fields = (self.distribution, str(self.version), self.build, *tags, self.variant)
        return "-".join(filter(None, fields)) + ".whl"

    @property
    def project(self) -> NormalizedName:
        """The distribution's name, normalised."""
        return canonicalize_name(self.distribution)

    @property
    def tags(self) -> frozenset[Tag]:
        """Every combination of the Python, ABI and platform tags."""
        return frozenset(starmap(Tag, product(self.pythons, self.abis, self.platforms)))

    @property
    def target(self) -> Target:
        """The machines that the platform tags name."""
        return Target.from_tags(self.platforms)

    @property
    def system(self) -> System:
        """The operating system that the platform tags name."""
        return self.target.system

    @property
    def architecture(self) -> str:
        """The architecture that the first platform tag names."""
        return Target.from_tag(self.platforms[0]).architecture

    @property
    def python_minors(self) -> list[int]:
        """Each 3.N that may install the wheel."""
        matches = [re.fullmatch(r"(cp|pp|py)3(\d{1,2})", tag) for tag in self.pythons]
        tags = list(filter(None, matches))
        if tags and "abi3" not in self.abis and tags[0][1] != "py":
            return [int(tag[2]) for tag in tags]
        oldest = min((int(tag[2]) for tag in tags), default=_OLDEST_MINOR)
        return list(range(oldest, max(oldest, _NEWEST_MINOR) + 1))

    def with_local(self, label: str) -> Self:
        """Put `label` in front of the local version, unless that holds it already."""
        try:
            added = Version(f"0+{label.removeprefix('+')}").local
        except InvalidVersion as error:
            raise SettingsError(
                f"{label!r} cannot be a local version label", "use letters and digits, separated by dots"
            ) from error
        present = self.version.local
        if present and f".{added}." in f".{present}.":
            return self
        # "rocm.cpu" onto "+cpu" must not give "+rocm.cpu.cpu".
        if present and f".{present}." in f".{added}.":
            present = None
        local = ".".join(filter(None, (added, present)))
        return replace(self, version=Version(f"{self.version.public}+{local}"))


class WheelTags(msgspec.Struct, frozen=True, cache_hash=True):
    """The part of a wheel's name that follows the version. Many files share one."""

    build: str
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]
    variant: str

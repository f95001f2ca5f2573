"""The parts of a distribution's metadata that decide what it can be installed with."""

import re
from dataclasses import dataclass
from functools import lru_cache

import msgspec
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import FormatError
from felloe.repository.files import FileName
from felloe.wheel.gpu_record import GpuRecord

# As packaging writes a marker: with double quotes and single spaces.
_EXTRA_IN_MARKER = re.compile(r'extra == "([^"]*)"|"([^"]*)" == extra')


class PackageMetadata(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="kebab"):
    """Holds what a package requires. A published site stores these."""

    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str = ""
    # Of an sdist only.
    build_requires: tuple[str, ...] = ()
    # The version's label is in the file name only, so the package is installed without it.
    omits_label: bool = False
    # What a slimmed wheel serves.
    gpu_record: GpuRecord | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Dependency:
    """Holds a parsed requirement, with its names normalised."""

    project: str
    extras: frozenset[str]
    specifier: SpecifierSet
    # The one version that it allows, give or take a local label.
    pin: Version | None
    url: str | None
    marker: str

    def __str__(self) -> str:
        return f"{self.name_with_extras}{self.specifier}"

    @property
    def name_with_extras(self) -> str:
        """Return the requirement without its versions, as in `rocm[devel]`."""
        if not self.extras:
            return self.project
        return f"{self.project}[{','.join(sorted(self.extras))}]"

    def allows(self, version: Version) -> bool:
        """Return whether `version` meets the requirement. A pre-release may."""
        return self.specifier.contains(version, prereleases=True)


@lru_cache(maxsize=1 << 16)
def parse_dependency(text: str) -> Dependency:
    """Parse a requirement, or raise ValueError."""
    # Markers repeat from version to version, so they are parsed apart, once. A URL may hold a semicolon.
    head, marker = text, ""
    if "@" not in text:
        head, _, marker = text.partition(";")
    try:
        requirement = Requirement(head)
        marker = str(requirement.marker or marker).strip()
        if marker:
            parse_marker(marker)
    except RecursionError:
        raise ValueError(text) from None
    exact = [each.version for each in requirement.specifier if each.operator == "=="]
    pins = [version for version in exact if "*" not in version]
    return Dependency(
        project=canonicalize_name(requirement.name),
        extras=frozenset(map(canonicalize_name, requirement.extras)),
        specifier=requirement.specifier,
        pin=Version(max(pins, key=len)) if pins else None,
        url=requirement.url,
        marker=marker,
    )


@lru_cache(maxsize=1 << 12)
def parse_marker(text: str) -> Marker:
    """Parse an environment marker, once for each text."""
    return Marker(text)


@lru_cache(maxsize=1 << 14)
def dependencies_by_extra(metadata: PackageMetadata) -> dict[str, list[Dependency]]:
    """Group the dependencies by the extra that their marker names. The rest are under the empty string."""
    groups: dict[str, list[Dependency]] = {"": []}
    for dependency in map(parse_dependency, metadata.requires):
        for extra in _extras_named(dependency.marker) or [""]:
            groups.setdefault(extra, []).append(dependency)
    return groups


@lru_cache(maxsize=1 << 12)
def _extras_named(marker: str) -> list[str]:
    if not marker:
        return []
    found = _EXTRA_IN_MARKER.findall(str(parse_marker(marker)))
    return [canonicalize_name(after or before) for after, before in found]


def parse_metadata(data: bytes, name: FileName, build_requires: tuple[str, ...] = ()) -> PackageMetadata:
    """Parse METADATA or PKG-INFO, which must describe the file called `name`."""
    from email.parser import HeaderParser

    # The description can be long, and is not needed.
    head = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0]
    headers = HeaderParser().parsestr(head.decode("utf-8-sig", "replace"))

    def field(key: str) -> list[str]:
        return [" ".join(str(value).split()) for value in headers.get_all(key, ())]

    version = _check_identity(" ".join(field("Name")), " ".join(field("Version")), name)
    metadata = PackageMetadata(
        requires=tuple(field("Requires-Dist")),
        extras=tuple(map(canonicalize_name, field("Provides-Extra"))),
        requires_python=",".join(field("Requires-Python")),
        build_requires=build_requires,
        omits_label=version != name.version,
    )
    for text in (*metadata.requires, *build_requires):
        try:
            parse_dependency(text)
        except ValueError:
            raise FormatError(
                f"{name.text} has a requirement that is not valid: {text[:200]!r}",
                "correct it and build again",
            ) from None
    return metadata


def _check_identity(project: str, version_text: str, name: FileName) -> Version:
    """Return the stated version, which must be the file's. A wheel's name may add a label to it."""
    allowed = {name.version}
    if name.wheel is not None:
        allowed.add(Version(name.version.public))
    try:
        version = Version(version_text)
        if canonicalize_name(project) == name.project and version in allowed:
            return version
    except ValueError:
        pass
    stated = f"{project or 'no name'} {version_text or 'with no version'}"
    raise FormatError(
        f"the metadata of {name.text} describes {stated[:200]}",
        "installers refuse a renamed file; restore its name, or change its version with `felloe retag`",
    )

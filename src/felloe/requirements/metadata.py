"""The parts of a distribution's metadata that decide what it can be installed with."""

import re
from functools import lru_cache

import msgspec
from packaging.utils import canonicalize_name

from felloe.requirements.dependency import Dependency, parse_marker, valid_dependencies
from felloe.wheel import Plan
from felloe.wheel.gpu_record import GpuRecord
from felloe.wheel.metadata import fields_of

# As packaging writes a marker: with double quotes and single spaces.
_EXTRA_IN_MARKER = re.compile(r'extra == "([^"]*)"|"([^"]*)" == extra')


class PackageMetadata(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="kebab"):
    """What a package requires. A published site stores these."""

    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str = ""
    # Of an sdist only.
    build_requires: tuple[str, ...] = ()
    # The version's label is in the file name only, so the package is installed without it.
    omits_label: bool = False
    # What a slimmed wheel serves.
    gpu_record: GpuRecord | None = None


def metadata_of(plan: Plan) -> PackageMetadata:
    """Return the requirements, the extras and the Requires-Python that a wheel's METADATA states."""
    return PackageMetadata(
        requires=tuple(fields_of(plan, "METADATA", "Requires-Dist")),
        extras=tuple(map(canonicalize_name, fields_of(plan, "METADATA", "Provides-Extra"))),
        requires_python=",".join(fields_of(plan, "METADATA", "Requires-Python")),
    )


@lru_cache(maxsize=1 << 14)
def dependencies_by_extra(metadata: PackageMetadata) -> dict[str, list[Dependency]]:
    """Group the dependencies by the extra that their marker names. The rest are under the empty string."""
    groups: dict[str, list[Dependency]] = {"": []}
    for dependency in valid_dependencies(metadata.requires):
        for extra in extras_named(dependency.marker) or [""]:
            groups.setdefault(extra, []).append(dependency)
    return groups


@lru_cache(maxsize=1 << 12)
def extras_named(marker: str) -> list[str]:
    """Return each extra that a marker compares with, as in `extra == "devel"`."""
    if not marker:
        return []
    found = _EXTRA_IN_MARKER.findall(str(parse_marker(marker)))
    return [canonicalize_name(after or before) for after, before in found]

"""Which macOS platform tags a plan has earned, from the minimum version in each slice."""

import re
from collections.abc import Iterable, Iterator, Mapping

from felloe.binary import HostBinary, Target
from felloe.binary.macho import MachO, Slice
from felloe.errors import SettingsError
from felloe.findings import codes
from felloe.platforms.platform import PolicyViolation
from felloe.wheel import Plan, is_extension_name

# A release of macOS, as major and minor.
Release = tuple[int, int]

_FIRST_ON_ARM = (11, 0)
# For a wheel whose binaries and tag both leave the version unsaid.
_ASSUMED = (10, 9)
_TAG = re.compile(r"macosx_(\d{1,3})_(\d{1,3})_(\w+)")
_ARCHITECTURES = {"arm64", "x86_64", "i386", "ppc", "ppc64"}
_OLD_FAT_FORMATS = {"fat", "fat3", "fat32", "fat64"}


def macho_files(plan: Plan) -> dict[str, MachO]:
    """Return the plan's libraries and programs, by path."""
    return {path: binary for path, binary in plan.host_binaries().items() if isinstance(binary, MachO)}


def format_release(release: Release) -> str:
    """Return a release as Apple writes it, such as `10.13`."""
    return f"{release[0]}.{release[1]}"


def parse_release(text: str, origin: str) -> Release:
    """Return the release in a deployment target such as `14` or `10.13.4`. `origin` names the setting."""
    match = re.fullmatch(r"(\d{1,3})(?:\.(\d{1,3})(?:\.\d{1,3})?)?", text.strip(), re.ASCII)
    if match is None or int(match[1]) < 10:
        raise SettingsError(f"{origin} is {text!r}, which is not a macOS version", "write it like 11.0")
    return int(match[1]), int(match[2] or 0)


def parse_architectures(text: str, origin: str) -> set[str]:
    """Return the architectures in a list such as `x86_64,arm64` or `universal2`."""
    architectures: set[str] = set()
    for word in text.replace(",", " ").split():
        architectures.update(Target.from_tag(f"macosx_11_0_{word}").architectures)
    unknown = sorted(architectures - _ARCHITECTURES - {"arm64e", "x86_64h"})
    if unknown:
        raise SettingsError(
            f"{origin} names {unknown[0]}, which is not an architecture of macOS",
            "write arm64, x86_64, both with a comma between, or universal2",
        )
    return architectures


def validate_tag(tag: str) -> None:
    """Raise SettingsError for a macOS tag of the wrong form or for an unknown architecture."""
    match = _TAG.fullmatch(tag)
    if match is None or not set(Target.from_tag(tag).architectures) <= _ARCHITECTURES | _OLD_FAT_FORMATS:
        raise SettingsError(f"there is no platform tag {tag}", "write it like macosx_11_0_arm64")


def unusable_version(tag: str) -> Iterator[PolicyViolation]:
    """Yield a violation if installers never ask for the version in `tag`, such as 12_3."""
    match = _TAG.fullmatch(tag)
    if match is None:
        return
    release = (int(match[1]), int(match[2]))
    usable = tag_release(on_architecture(release, match[3]))
    if usable != release:
        message = f"no installer accepts it; the nearest that they do is {_tag(usable, match[3])}"
        yield PolicyViolation(codes.TAG_NOT_EARNED, tag, message)


def on_architecture(release: Release, architecture: str) -> Release:
    """Return `release`, or the first that ran on the architecture if that is later."""
    return max(release, _FIRST_ON_ARM) if architecture == "arm64" else release


def tag_release(release: Release) -> Release:
    """Return a release as a tag can state it. From macOS 11 on, installers compare only the major."""
    return (release[0], 0) if release[0] >= 11 else release


def promised_releases(tags: Iterable[str]) -> dict[str, Release]:
    """Return, for each architecture, the oldest release on which a wheel with these tags installs."""
    promised: dict[str, Release] = {}
    for tag in tags:
        match = _TAG.fullmatch(tag)
        if match is None:
            continue
        for architecture in Target.from_tag(tag).architectures:
            release = on_architecture((int(match[1]), int(match[2])), architecture)
            promised[architecture] = min(release, promised.get(architecture, release))
    return promised


def slice_releases(plan: Plan, architecture: str) -> dict[str, Release]:
    """Return the release that each file needs on an architecture, if the file says."""
    releases = {}
    for path, binary in macho_files(plan).items():
        found = binary.slice_for(architecture)
        if found is not None and found.minimum_version is not None and is_for_macos(found):
            releases[path] = on_architecture(found.minimum_version[:2], architecture)
    return releases


def needed_releases(plan: Plan) -> dict[str, Release]:
    """Return, for each architecture of the plan, the oldest release that all its files run on."""
    promised = promised_releases(plan.name.platforms)
    needed = {}
    for architecture in plan.target.architectures:
        unstated = on_architecture(promised.get(architecture, _ASSUMED), architecture)
        needed[architecture] = max(slice_releases(plan, architecture).values(), default=unstated)
    return needed


def newest_files(plan: Plan) -> Iterator[PolicyViolation]:
    """Yield the files that keep a plan from an older tag, unless all of its files need the same release."""
    for architecture, needed in needed_releases(plan).items():
        releases = slice_releases(plan, architecture)
        newest = [path for path, release in releases.items() if tag_release(release) == tag_release(needed)]
        if len(newest) < len(releases):
            for path in newest:
                message = f"it needs macOS {format_release(releases[path])} on {architecture}"
                yield PolicyViolation(codes.TAG_NOT_EARNED, path, message)


def format_tags(releases: Mapping[str, Release]) -> tuple[str, ...]:
    """Return the fewest tags that promise each architecture its release."""
    remaining = {architecture: tag_release(release) for architecture, release in releases.items()}
    tags = []
    if {"arm64", "x86_64"} <= remaining.keys() and remaining["arm64"] in (remaining["x86_64"], _FIRST_ON_ARM):
        del remaining["arm64"]
        tags.append(_tag(remaining.pop("x86_64"), "universal2"))
    if "i386" in remaining and remaining["i386"] == remaining.get("x86_64"):
        del remaining["i386"]
        tags.append(_tag(remaining.pop("x86_64"), "intel"))
    tags += [_tag(release, architecture) for architecture, release in remaining.items()]
    return tuple(sorted(tags))


def violations(plan: Plan, promised: Mapping[str, Release]) -> Iterator[PolicyViolation]:
    """Yield what keeps a plan from running on each architecture from its promised release on."""
    for architecture, release in promised.items():
        for path, needed in slice_releases(plan, architecture).items():
            if tag_release(needed) > release:
                message = f"it needs macOS {format_release(needed)} on {architecture}"
                yield PolicyViolation(codes.TAG_NOT_EARNED, path, message)
        for path, binary in macho_files(plan).items():
            if is_module(path, binary) and binary.slice_for(architecture) is None:
                yield PolicyViolation(codes.WRONG_ARCHITECTURE, path, f"it has no code for {architecture}")


def is_module(path: str, binary: HostBinary) -> bool:
    """Return whether a file is an extension module. Most are bundles; Rust's are libraries."""
    if path.endswith(("-darwin.so", ".abi3.so")):
        return True
    return is_extension_name(path) and not binary.soname


def is_for_macos(found: Slice) -> bool:
    """Return whether a slice was built for macOS, and not for iOS or another of Apple's systems."""
    return not found.platforms or "macOS" in found.platforms


def _tag(release: Release, architecture: str) -> str:
    return f"macosx_{release[0]}_{release[1]}_{architecture}"

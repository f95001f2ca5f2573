"""The licences of the packages that bundled files came from, and of no others."""

from collections.abc import Mapping
from typing import NamedTuple

from felloe.bundle.sources import Sources, real_path
from felloe.environment import Kind, Package
from felloe.findings import Finding, Severity, codes
from felloe.sdk import Sdk
from felloe.wheel import Entry


class Origin(NamedTuple):
    """The package of a bundled file, and the SDK that it is part of."""

    package: Package
    sdk: Sdk | None


def collect_licences(
    origins: Mapping[str, Origin], sources: Sources
) -> tuple[dict[str, Entry], list[Finding]]:
    """Return the licence files by their paths below `licenses/`, and a finding for each package with none."""
    by_package: dict[Package, list[str]] = {}
    for path, origin in origins.items():
        by_package.setdefault(origin.package, []).append(path)
    licences: dict[str, Entry] = {}
    findings = []
    for package, paths in by_package.items():
        found = _licences_of(package, origins[paths[0]].sdk, sources)
        licences |= found
        if not found:
            findings.append(_missing(package, origins[paths[0]].sdk, paths))
    return licences, findings


def _licences_of(package: Package, sdk: Sdk | None, sources: Sources) -> dict[str, Entry]:
    # In a prefix that packages share, the profile's globs would match other projects' licences.
    is_whole_sdk = sdk is not None and not sdk.shares_root and not sdk.is_prefix
    if sdk and is_whole_sdk and (package.kind is Kind.FOLDER or sdk.is_wheel):
        return _from_profile(sdk, sources) or _from_package(package, sources)
    if sdk and is_whole_sdk:
        return _from_package(package, sources) or _from_profile(sdk, sources)
    return _from_package(package, sources)


def _from_package(package: Package, sources: Sources) -> dict[str, Entry]:
    found = {}
    for name, path in package.licences.items():
        location = sources.location_of(path)
        if location:
            found[f"{package.name}/{name}"] = _entry(sources.entry(location), package.name)
    return found


def _from_profile(sdk: Sdk, sources: Sources) -> dict[str, Entry]:
    found = {}
    for pattern in sdk.profile.licenses:
        for name, entry in sources.files_matching(real_path(sdk.root), pattern, own_only=True).items():
            # A second `.dist-info` anywhere in a path confuses installers.
            found[f"{sdk.name}/{name.replace('.dist-info/', '/')}"] = _entry(entry, sdk.profile.label)
    return found


def _entry(original: Entry, owner: str) -> Entry:
    return Entry(original.blob, reason=f"licence of {owner}")


def _missing(package: Package, sdk: Sdk | None, paths: list[str]) -> Finding:
    severity: Severity = "warning"
    owner = str(package)
    if package.kind is Kind.FOLDER:
        owner = package.root
        # A library that no package or SDK owns is most often the project's own.
        if sdk is None:
            severity = "note"
    message = f"no licence file was found in {owner}, which it came from"
    hint = "if its terms ask for one, add it to the project's license-files"
    return codes.LICENCE_MISSING.at(paths[0], message, hint, severity=severity)

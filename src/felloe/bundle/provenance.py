"""Recording where each bundled file came from: a CycloneDX SBOM (PEP 770), and the packages' licences."""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from felloe.blob import DeferredBlob
from felloe.bundle.graph import Layout
from felloe.bundle.sdks import Sdks
from felloe.bundle.source_files import SourceFiles, real_path
from felloe.environment import Kind, Package
from felloe.findings import Finding, Severity, codes
from felloe.platforms import OnDisk
from felloe.rewrite import listed_components, sbom_document, sbom_path, with_true_sbom
from felloe.sdk import Sdk
from felloe.wheel import Entry, Plan


class _Origin(NamedTuple):
    """The package of a bundled file, and the SDK that it is part of."""

    package: Package
    sdk: Sdk | None


def _collect_licences(
    origins: Mapping[str, _Origin], files: SourceFiles
) -> tuple[dict[str, Entry], list[Finding]]:
    """Return the licence files by their paths below `licenses/`, and a finding for each package with none."""
    by_package: dict[Package, list[str]] = {}
    for path, origin in origins.items():
        by_package.setdefault(origin.package, []).append(path)
    licences: dict[str, Entry] = {}
    findings = []
    for package, paths in by_package.items():
        found = _licences_of(package, origins[paths[0]].sdk, files)
        licences |= found
        if not found:
            findings.append(_missing(package, origins[paths[0]].sdk, paths))
    return licences, findings


def _licences_of(package: Package, sdk: Sdk | None, files: SourceFiles) -> dict[str, Entry]:
    # In a prefix that packages share, the profile's globs would match other projects' licences.
    is_whole_sdk = sdk is not None and not sdk.shares_root and not sdk.is_prefix
    if sdk and is_whole_sdk and (package.kind is Kind.FOLDER or sdk.is_wheel):
        return _from_profile(sdk, files) or _from_package(package, files)
    if sdk and is_whole_sdk:
        return _from_package(package, files) or _from_profile(sdk, files)
    return _from_package(package, files)


def _from_package(package: Package, files: SourceFiles) -> dict[str, Entry]:
    found = {}
    for name, path in package.licences.items():
        location = files.location_of(path)
        if location:
            found[f"{package.name}/{name}"] = _entry(files.entry(location), package.name)
    return found


def _from_profile(sdk: Sdk, files: SourceFiles) -> dict[str, Entry]:
    found = {}
    for pattern in sdk.profile.licenses:
        for name, entry in files.files_matching(real_path(sdk.root), pattern, own_only=True).items():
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


class _Copy(NamedTuple):
    """A file that was copied in."""

    path: str
    location: str
    origin: _Origin
    sdk_version: str | None

    @property
    def version(self) -> str | None:
        return self.origin.package.version or self.sdk_version

    @property
    def owner(self) -> str:
        """Who the summary says that it came from."""
        package, sdk = self.origin
        if package.kind is not Kind.FOLDER:
            return str(package)
        if sdk is None:
            return ""
        return f"{sdk.profile.label} {self.sdk_version or ''}".strip()


def record_provenance(plan: Plan, layout: Layout, sdks: Sdks, files: SourceFiles) -> Plan:
    """List every file that was copied in in the SBOM, with its package, and add the packages' licences."""
    copies = list(_copies(plan, layout, sdks))
    if not copies:
        return with_true_sbom(plan)
    earlier = listed_components(plan)

    def document() -> bytes:
        components = {copy.path: _component(copy, files) for copy in copies}
        return sbom_document(plan, earlier | components)

    entries = {}
    origins = {}
    for copy in copies:
        entries[copy.path] = plan.entries[copy.path]._replace(package=copy.owner)
        origins[copy.path] = copy.origin
    # Deferred, because writing the files yields their hashes at no cost.
    entries[sbom_path(plan)] = Entry(DeferredBlob(document), reason="lists what was bundled")
    licences, findings = _collect_licences(origins, files)
    for name, entry in licences.items():
        entries[f"{plan.dist_info}/licenses/{name}"] = entry
    for copy in copies:
        findings += _warnings(copy, sdks)
    return plan.with_entries(entries).with_findings(findings)


def _copies(plan: Plan, layout: Layout, sdks: Sdks) -> Iterator[_Copy]:
    versions: dict[Path, str | None] = {}
    for path, entry in sorted(plan.entries.items()):
        if not entry.copied_from:
            continue
        member = entry.copied_from
        data = layout.data.get(path)
        # Data belongs to the SDK of the library that reads it.
        if data and isinstance(data.reader, OnDisk):
            member = data.reader.location
        sdk = sdks.holding(member)
        package = sdks.owners.package_of(entry.copied_from, may_run_tools=entry.binary is not None)
        sdk_version = None
        if sdk:
            if sdk.root not in versions:
                versions[sdk.root] = sdk.version()
            sdk_version = versions[sdk.root]
        yield _Copy(path, entry.copied_from, _Origin(package or sdks.package_of(member), sdk), sdk_version)


def _component(copy: _Copy, files: SourceFiles) -> dict[str, Any]:
    package, sdk = copy.origin
    original = files.entry(copy.location)
    is_system = package.kind in (Kind.DEB, Kind.RPM, Kind.APK)
    facts = {
        "sdk": sdk and sdk.name,
        "sdk-version": copy.sdk_version,
        "system-package" if is_system else "package": package.purl and package.name,
    }
    properties = []
    for name, value in facts.items():
        if value:
            properties.append({"name": f"felloe:{name}", "value": value})
    described = {
        "type": "library" if original.binary else "file",
        "bom-ref": copy.path,
        "name": posixpath.basename(copy.location),
        "version": copy.version,
        "purl": package.purl,
        # Of the file as it was found, which is what can be compared with the vendor's.
        "hashes": [{"alg": "SHA-256", "content": original.blob.sha256().hex()}],
        "properties": properties,
    }
    return {field: value for field, value in described.items() if value}


def _warnings(copy: _Copy, sdks: Sdks) -> Iterator[Finding]:
    sdk = copy.origin.sdk
    profile = sdk.profile if sdk else sdks.catalog.owner(copy.location)
    if profile is None:
        return
    if not copy.version:
        place = sdk.root if sdk else posixpath.dirname(copy.location)
        message = f"the version of {profile.label} in {place} is unknown, so the SBOM does not give it"
        hint = f"name the SDK's root or wheel with --sdk {profile.name}=PATH"
        yield codes.SDK_VERSION_UNKNOWN.at("", message, hint)
    in_sdk = copy.location
    if sdk:
        in_sdk = in_sdk.removeprefix(f"{real_path(sdk.root)}/")
    if sdks.catalog.matches(in_sdk, profile.not_redistributable):
        message = f"{profile.label}'s profile marks it as not to be redistributed"
        hint = "read the SDK's licence, or leave it out with --exclude"
        yield codes.NOT_REDISTRIBUTABLE.at(copy.path, message, hint)

"""Recording where each bundled file came from: a CycloneDX SBOM (PEP 770), and the licences."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from felloe.blob import DeferredBlob
from felloe.bundle.layout import Layout
from felloe.bundle.licences import Origin, collect_licences
from felloe.bundle.sdks import Sdks
from felloe.bundle.sources import Sources, real_path
from felloe.environment import Kind
from felloe.findings import Finding, codes
from felloe.platforms import OnDisk
from felloe.rewrite import listed_components, sbom_document, sbom_path, with_true_sbom
from felloe.wheel import Entry, Plan


class _Copy(NamedTuple):
    """A file that was copied in."""

    path: str
    location: str
    origin: Origin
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
        return f"{sdk.profile.label} {self.sdk_version or ''}".strip() if sdk else ""


def record_provenance(plan: Plan, layout: Layout, sdks: Sdks, sources: Sources) -> Plan:
    """List every file that was copied in in the SBOM, with its package, and add the packages' licences."""
    copies = list(_copies(plan, layout, sdks))
    if not copies:
        return with_true_sbom(plan)
    earlier = listed_components(plan)

    def document() -> bytes:
        return sbom_document(plan, earlier | {copy.path: _component(copy, sources) for copy in copies})

    entries = {copy.path: plan.entries[copy.path]._replace(package=copy.owner) for copy in copies}
    # Deferred, because writing the files yields their hashes at no cost.
    entries[sbom_path(plan)] = Entry(DeferredBlob(document), reason="lists what was bundled")
    licences, findings = collect_licences({copy.path: copy.origin for copy in copies}, sources)
    entries |= {f"{plan.dist_info}/licenses/{name}": entry for name, entry in licences.items()}
    for copy in copies:
        findings += _warnings(copy, sdks)
    return plan.with_entries(entries).with_findings(findings)


def _copies(plan: Plan, layout: Layout, sdks: Sdks) -> Iterator[_Copy]:
    versions: dict[str, str | None] = {}
    for path, entry in sorted(plan.entries.items()):
        if not entry.copied_from:
            continue
        # Data belongs to the SDK of the library that reads it.
        data = layout.data.get(path)
        member = data.reader.location if data and isinstance(data.reader, OnDisk) else entry.copied_from
        sdk = sdks.holding(member)
        package = sdks.owners.package_of(entry.copied_from, may_run_tools=entry.binary is not None)
        if sdk and str(sdk.root) not in versions:
            versions[str(sdk.root)] = sdk.version()
        origin = Origin(package or sdks.package_of(member), sdk)
        yield _Copy(path, entry.copied_from, origin, versions[str(sdk.root)] if sdk else None)


def _component(copy: _Copy, sources: Sources) -> dict[str, Any]:
    package, sdk = copy.origin
    original = sources.entry(copy.location)
    is_system = package.kind in (Kind.DEB, Kind.RPM, Kind.APK)
    facts = {
        "sdk": sdk and sdk.name,
        "sdk-version": copy.sdk_version,
        "system-package" if is_system else "package": package.purl and package.name,
    }
    described = {
        "type": "library" if original.binary else "file",
        "bom-ref": copy.path,
        "name": posixpath.basename(copy.location),
        "version": copy.version,
        "purl": package.purl,
        # Of the file as it was found, which is what can be compared with the vendor's.
        "hashes": [{"alg": "SHA-256", "content": original.blob.sha256().hex()}],
        "properties": [{"name": f"felloe:{name}", "value": value} for name, value in facts.items() if value],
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
    in_sdk = copy.location.removeprefix(f"{real_path(sdk.root)}/") if sdk else copy.location
    if sdks.catalog.matches(in_sdk, profile.not_redistributable):
        message = f"{profile.label}'s profile marks it as not to be redistributed"
        hint = "read the SDK's licence, or leave it out with --exclude"
        yield codes.NOT_REDISTRIBUTABLE.at(copy.path, message, hint)

"""Recording where each bundled file came from: a CycloneDX SBOM (PEP 770), and the licences."""

import glob
import posixpath
from collections.abc import Iterator
from functools import cache
from typing import Any

from felloe.blob import DeferredBlob, FileBlob
from felloe.bundle.finder import Finder
from felloe.bundle.layout import Layout
from felloe.bundle.sources import real_path
from felloe.bundle.system_packages import SystemPackage, package_of_file
from felloe.findings import Finding
from felloe.platforms import OnDisk
from felloe.rewrite import listed_components, sbom_document, sbom_path, with_true_sbom
from felloe.sdk import Sdk
from felloe.wheel import Entry, Plan


def record_provenance(plan: Plan, layout: Layout, finder: Finder) -> Plan:
    """List every file that was copied in in the SBOM, and add the licences."""
    sources = {path: entry.copied_from for path, entry in sorted(plan.entries.items()) if entry.copied_from}
    # A data file has the SDK of the library that reads it.
    readers = {
        file.entry.copied_from: file.reader.location
        for file in layout.data.values()
        if isinstance(file.reader, OnDisk)
    }
    if not sources:
        return with_true_sbom(plan)
    sdks = {key: finder.sdks.holding(readers.get(key, key)) for key in sources.values()}
    distinct = {sdk.root: sdk for sdk in sdks.values() if sdk}
    versions = {root: sdk.version() for root, sdk in distinct.items()}
    package = cache(package_of_file)
    packages = {
        key: package(readers.get(key, key)) for key, sdk in sdks.items() if not sdk or sdk.shares_root
    }

    def component(path: str, key: str) -> dict[str, Any]:
        sdk, owner = sdks[key], packages.get(key)
        version = versions[sdk.root] if sdk else None
        facts = {
            "sdk": sdk and sdk.name,
            "sdk-version": version,
            "system-package": owner and owner.name,
        }
        described = {
            "type": "library" if plan.entries[path].binary else "file",
            "bom-ref": path,
            "name": posixpath.basename(key),
            "version": owner.version if owner else version,
            "purl": owner and owner.purl,
            # Of the file as it was found, which is what can be compared with the vendor's.
            "hashes": [{"alg": "SHA-256", "content": finder.sources.entry(key).blob.sha256().hex()}],
            "properties": [
                {"name": f"felloe:{name}", "value": value} for name, value in facts.items() if value
            ],
        }
        return {field: value for field, value in described.items() if value}

    earlier = listed_components(plan)
    # Deferred, because writing the files yields their hashes at no cost.
    sbom = DeferredBlob(
        lambda: sbom_document(plan, earlier | {path: component(path, key) for path, key in sources.items()})
    )
    entries = {sbom_path(plan): Entry(sbom, reason="lists what was bundled")}
    entries |= _licences(plan, finder, list(distinct.values()), set(filter(None, packages.values())))
    return plan.with_entries(entries).with_findings(_warnings(sources, sdks, versions, finder))


def _licences(plan: Plan, finder: Finder, sdks: list[Sdk], packages: set[SystemPackage]) -> dict[str, Entry]:
    folder, found = f"{plan.dist_info}/licenses", {}
    for sdk in (sdk for sdk in sdks if not sdk.shares_root):
        root, patterns = real_path(sdk.root), sdk.profile.licenses
        if sdk.is_wheel:
            names = [
                name
                for name, _ in finder.sources.walk(root)
                if finder.catalog.matches(f"x/{name}", (f"x/{p}" for p in patterns))
            ]
        else:
            names = [
                name.replace("\\", "/")
                for p in patterns
                for name in glob.glob(p, root_dir=root, recursive=True)
            ]
        for name in names:
            if key := finder.sources.location_of(f"{root}/{name}"):
                # A second `.dist-info` anywhere in a path confuses installers.
                path = f"{folder}/{sdk.name}/{name.replace('.dist-info/', '/')}"
                found[path] = finder.sources.entry(key)._replace(reason=f"licence of {sdk.profile.label}")
    for package in packages:
        if package.licence.is_file():
            found[f"{folder}/{package.name}/copyright"] = Entry(
                FileBlob(package.licence), reason="licence of a system package"
            )
    return found


def _warnings(
    sources: dict[str, str], sdks: dict[str, Sdk | None], versions: dict[Any, str | None], finder: Finder
) -> Iterator[Finding]:
    for path, key in sources.items():
        sdk = sdks[key]
        profile = sdk.profile if sdk else finder.catalog.owner(key)
        if profile is None:
            continue
        if not (sdk and versions[sdk.root]):
            place = sdk.root if sdk else posixpath.dirname(key)
            message = f"the version of {profile.label} in {place} is unknown, so the SBOM does not give it"
            yield Finding(
                "sdk-version-unknown",
                "warning",
                "",
                message,
                f"name the SDK's root or wheel with --sdk {profile.name}=PATH",
            )
        if finder.catalog.matches(
            key.removeprefix(f"{real_path(sdk.root)}/") if sdk else key, profile.not_redistributable
        ):
            message = f"{profile.label}'s profile marks it as not to be redistributed"
            yield Finding(
                "not-redistributable",
                "warning",
                path,
                message,
                "read the SDK's licence, or leave it out with --exclude",
            )

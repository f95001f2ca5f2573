"""The SDKs that one run uses, and which of them a file belongs to."""

import glob
import posixpath
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from felloe.binary import System
from felloe.bundle.source_files import SourceFiles, real_path
from felloe.environment import Kind, Package
from felloe.errors import Error
from felloe.globs import matches_any
from felloe.sdk import Catalog, Profile, Sdk, locate, parse_sdk_spec

# How far above a library its SDK's root may be.
_DEEPEST_LIBRARY = 4


class Sdks:
    """An SDK is looked for only when one of its libraries is, so that a broken one elsewhere does no harm."""

    def __init__(self, specs: Sequence[str], system: System, files: SourceFiles) -> None:
        self._system = system
        self._files = files
        parsed = [parse_sdk_spec(spec) for spec in specs]
        by_name = {profile.name: profile for profile, _ in parsed}
        self.given_profiles = list(by_name.values())
        self.catalog = Catalog(system, self.given_profiles)
        # Those that `--sdk` gives a path for.
        self.flagged: list[Sdk] = []
        for profile, path in parsed:
            sdk = locate(profile, path) if path else None
            if sdk:
                self.flagged.append(sdk)
        self._located: dict[str, list[Sdk]] = {}
        self._library_dirs: dict[Path, list[str]] = {}
        self.owners = files.owners
        self.holding = cache(self._holding)
        self._is_vendors = cache(self._ships_part_of)

    def of(self, profile: Profile) -> list[Sdk]:
        """Return the copies of a profile's SDK: those that were given, or else the one that is found."""
        if profile.name not in self._located:
            flagged = [sdk for sdk in self.flagged if sdk.name == profile.name]
            self._located[profile.name] = flagged or list(filter(None, [locate(profile)]))
        return self._located[profile.name]

    def named(self, profile: Profile) -> list[Sdk]:
        """Return the copies that the user chose, which must not be mixed with any other."""
        return [sdk for sdk in self.of(profile) if sdk.named]

    def library_dirs(self, sdk: Sdk) -> list[str]:
        """Return the folders that hold an SDK's libraries."""
        if sdk.root not in self._library_dirs:
            if sdk.is_wheel:
                folders = self._files.mount(sdk.root)
            else:
                folders = [folder.as_posix() for folder in (*sdk.library_dirs(self._system), sdk.root)]
            self._library_dirs[sdk.root] = folders
        return self._library_dirs[sdk.root]

    def package_of(self, location: str) -> Package:
        """Return a file's package: the one that a record names, or else its SDK's folder or its own."""
        package = self.owners.package_of(location)
        if package:
            return package
        sdk = self.holding(location)
        sdk_root = None
        if sdk and not sdk.shares_root and not sdk.is_prefix:
            sdk_root = real_path(sdk.root)
        return self.owners.folder_package(posixpath.dirname(location), sdk_root)

    def is_in(self, package: Package, path: str) -> bool:
        """Whether one of a package's files is really its own. A folder may hold other packages' too."""
        return package.kind is not Kind.FOLDER or self.owners.package_of(real_path(path)) is None

    def _holding(self, location: str) -> Sdk | None:
        """Return the SDK that a file on this machine is part of."""
        owner = self.catalog.owner(location)
        for sdk in self._candidates(owner):
            is_below = location.startswith(f"{real_path(sdk.root)}/")
            if is_below and self._is_part_of(sdk, location):
                return sdk
        return _marked_above(location, owner) if owner else None

    def _candidates(self, owner: Profile | None) -> list[Sdk]:
        sdks = []
        profiles = [owner] if owner else self.catalog.profiles
        for profile in profiles:
            if owner or profile in self.given_profiles:
                try:
                    sdks += self.of(profile)
                except Error:
                    continue
            else:
                sdks += self._located.get(profile.name, [])
        return sdks

    def _is_part_of(self, sdk: Sdk, location: str) -> bool:
        """Where packages share the SDK's root, a file is the SDK's only if its package is."""
        if sdk.shares_root:
            return self._is_owned_there(sdk, location)
        if not sdk.is_prefix or self.catalog.owner(location) == sdk.profile:
            return True
        package = self.owners.package_of(location, may_run_tools=False)
        return package is None or self._is_vendors(package, sdk.name)

    def _ships_part_of(self, package: Package, profile_name: str) -> bool:
        profile = next(profile for profile in self.catalog.profiles if profile.name == profile_name)
        if matches_any(package.name, profile.packages):
            return True
        for path in package.files:
            is_library = ".so" in path or ".dll" in path.lower() or ".dylib" in path
            if is_library and self.catalog.owner(path) == profile:
                return True
        return False

    def _is_owned_there(self, sdk: Sdk, location: str) -> bool:
        folders = map(real_path, self.library_dirs(sdk))
        return self.catalog.owner(location) == sdk.profile and posixpath.dirname(location) in folders


def _marked_above(location: str, profile: Profile) -> Sdk | None:
    """Return the SDK of a library that the loader found by itself, by the marks on a folder above it."""
    for folder in Path(location).parents[:_DEEPEST_LIBRARY]:
        has_marker = any(glob.glob(marker, root_dir=folder) for marker in profile.find.markers)
        if has_marker or folder.suffix == ".whl":
            return Sdk(profile=profile, root=folder, origin="the library's place", named=False)
    return None

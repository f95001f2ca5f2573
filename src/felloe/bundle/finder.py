"""Where a library that the wheel lacks is looked for, and which SDK it then belongs to."""

import glob
import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from felloe.binary import Elf
from felloe.bundle.options import BundleOptions
from felloe.bundle.sources import Sources, real_path
from felloe.errors import Error, SettingsError
from felloe.platforms.linux.host import SystemLibraries, split_path_list
from felloe.platforms.linux.policy import family_of
from felloe.platforms.linux.search import Loaded, Loader
from felloe.sdk import Profile, Sdk, locate
from felloe.sdk.libraries import Catalog
from felloe.sdk.locate import how_to_name, parse_sdk_spec


class Finder:
    def __init__(
        self, options: BundleOptions, target: tuple[str, str], sources: Sources, *, musl: bool
    ) -> None:
        self._system = target[0]
        self.sources = sources
        specs = [parse_sdk_spec(spec) for spec in options.sdk]
        self.given_profiles = list({profile.name: profile for profile, _ in specs}.values())
        self.catalog = Catalog(self._system, self.given_profiles)
        self._flagged = [sdk for profile, path in specs if path and (sdk := locate(profile, path))]
        self._added = [
            folder
            for value in options.add_path
            for path in _split(value)
            for folder in self._folders_of(path)
        ]
        self._located: dict[str, list[Sdk]] = {}
        self.sdk_of = cache(self._sdk_of)
        self._library_dirs: dict[Path, list[str]] = {}

        variables = ("AUDITWHEEL_LD_LIBRARY_PATH",) + (
            ("LD_LIBRARY_PATH",) if options.ldpaths is None else ()
        )
        searched = [folder for name in variables for folder in split_path_list(os.environ.get(name, ""))]
        searched += split_path_list(options.ldpaths or "")
        # Windows wheels take declared folders only: whatever is first on PATH is too often an old runtime.
        on_linux = self._system == "linux"
        self._host = SystemLibraries(target[1], musl=musl) if on_linux and options.ldpaths is None else None
        self.loader = Loader(
            lookup=sources.lookup,
            musl=musl,
            library_path=tuple(searched) if on_linux else (),
            system_paths=self._host.paths if self._host else lambda name: (),
        )

    def sdks(self, profile: Profile) -> list[Sdk]:
        if profile.name not in self._located:
            flagged = [sdk for sdk in self._flagged if sdk.name == profile.name]
            self._located[profile.name] = flagged or list(filter(None, [locate(profile)]))
        return self._located[profile.name]

    def find(self, name: str, needer: Loaded, *, beside: bool = False) -> Loaded | None:
        """`beside` tries the needer's own folder first."""
        if "/" in name and (found := next(self._usable(self.loader.candidates(name, needer), needer), None)):
            return found
        name = posixpath.basename(name)
        paths = (f"{folder}/{name}" for folder in self._folders(name, needer, beside=beside))
        return next(self._usable(paths, needer), None)

    def matching(self, pattern: str, needer: Loaded, *, beside: bool = False) -> Iterator[list[Loaded]]:
        """The libraries whose names match, a folder at a time."""
        for folder in dict.fromkeys(self._folders(pattern, needer, beside=beside)):
            names = [name for name in self.sources.names_in(folder) if self.catalog.matches(name, [pattern])]
            if found := list(self._usable((f"{folder}/{name}" for name in names), needer)):
                yield found

    def at_path(self, pattern: str, needer: Loaded) -> list[Loaded]:
        """The libraries that a glob with a slash names, here or below an SDK's root."""
        paths = [Path(path).as_posix() for path in sorted(glob.glob(pattern, recursive=True))]
        for sdk in (
            sdk for profile in self.given_profiles for sdk in self.sdks(profile) if not sdk.shares_root
        ):
            self.library_dirs(sdk)
            root = real_path(sdk.root)
            paths += [
                f"{root}/{path}"
                for path, _ in self.sources.walk(root)
                if self.catalog.matches(path, [pattern])
            ]
        return [loaded for path in paths if (loaded := self.loader.first_usable([path], needer))]

    def is_system_folder(self, path: str) -> bool:
        return self._host is not None and posixpath.dirname(path) in self._host.folders

    def library_dirs(self, sdk: Sdk) -> list[str]:
        if sdk.root not in self._library_dirs:
            folders = (
                self.sources.mount(sdk.root) if sdk.is_wheel else [*sdk.library_dirs(self._system), sdk.root]
            )
            self._library_dirs[sdk.root] = [Path(folder).as_posix() for folder in folders]
        return self._library_dirs[sdk.root]

    def hint_for(self, names: list[str]) -> str:
        owners = [self.catalog.owner(name) for name in names]
        general = "pass --add-path with the folder that holds {0}, or --exclude if users' machines supply {0}"
        owner = next(filter(None, owners), None)
        if owner is None:
            return general.format("it" if len(names) == 1 else "them")
        count = owners.count(owner)
        subject = (
            {1: "it belongs", 2: "both belong"}.get(count, "all belong")
            if count == len(names)
            else "some belong"
        )
        if named := [sdk for sdk in self.sdks(owner) if sdk.named]:
            where = f"{named[0].root}, which {named[0].origin} names"
            return f"{subject} to {owner.label}, and only {where}, is used; name a complete copy"
        return f"{subject} to {owner.label}; {how_to_name(owner)}"

    def _folders(self, name: str, needer: Loaded, *, beside: bool) -> Iterator[str]:
        """Lazy, so that an SDK is looked for only when it is needed."""
        if beside and "\0" not in needer.path:
            yield from (posixpath.dirname(needer.path), posixpath.dirname(needer.key))
        owner = self.catalog.owner(name)
        for sdk in self._flagged:
            if sdk.profile == owner or not sdk.shares_root:
                yield from self.library_dirs(sdk)
        yield from self._added
        profiles = [owner] if owner else self.given_profiles
        sdks = [sdk for profile in profiles for sdk in self.sdks(profile)]
        if not owner and "\0" not in needer.key and (home := self.sdk_of(needer.key)):
            sdks.append(home)
        named = [sdk for sdk in sdks if sdk.named]
        yield from (folder for sdk in named for folder in self.library_dirs(sdk))
        yield from self.loader.folders(needer)
        if self._host and not needer.binary.skips_system_folders:
            exact = not glob.has_magic(name)
            yield from map(posixpath.dirname, self._host.paths(name)) if exact else self._host.folders
        yield from (folder for sdk in sdks for folder in self.library_dirs(sdk))

    def _sdk_of(self, key: str) -> Sdk | None:
        """The SDK that a file on this machine is part of."""
        owner = self.catalog.owner(key)
        for profile in [owner] if owner else self.catalog.profiles:
            try:
                sdks = (
                    self.sdks(profile)
                    if owner or profile in self.given_profiles
                    else self._located.get(profile.name, [])
                )
            except Error:
                sdks = []
            for sdk in sdks:
                if key.startswith(f"{real_path(sdk.root)}/") and (
                    not sdk.shares_root or self._is_owned_there(sdk, key)
                ):
                    return sdk
        # One that the loader found by itself is known by the marks on a folder above it.
        for folder in list(Path(key).parents)[:4] if owner else ():
            assert owner is not None
            if folder.suffix == ".whl" or any(
                glob.glob(marker, root_dir=folder) for marker in owner.find.markers
            ):
                return Sdk(profile=owner, root=folder, origin="the library's place", named=False)
        return None

    def _is_owned_there(self, sdk: Sdk, key: str) -> bool:
        return self.catalog.owner(key) == sdk.profile and posixpath.dirname(key) in map(
            real_path, self.library_dirs(sdk)
        )

    def _usable(self, paths: Iterable[str], needer: Loaded) -> Iterator[Loaded]:
        for path in paths:
            found = None if "\0" in path else self.loader.first_usable([path], needer)
            if found is None or self.catalog.is_stub(path) or self.catalog.is_stub(found.key):
                continue
            wrong_libc = "manylinux" if self.loader.musl else "musllinux"
            if not (
                isinstance(found.binary, Elf) and family_of(found.binary) == wrong_libc
            ) and not self._is_other_copy(found):
                yield found

    def _is_other_copy(self, found: Loaded) -> bool:
        """It belongs to an SDK that was named, and lies neither there nor under --add-path."""
        owner = (
            None if self.catalog.is_add_on(found.path) else self.catalog.owner(posixpath.basename(found.path))
        )
        named = [sdk for sdk in self.sdks(owner) if sdk.named] if owner else []
        if not named:
            return False
        folders = {
            *self._added,
            *(folder for sdk in named + self._flagged for folder in self.library_dirs(sdk)),
        }
        inside = (found.key.startswith(f"{real_path(sdk.root)}/") for sdk in named if not sdk.shares_root)
        return posixpath.dirname(found.path) not in folders and not any(inside)

    def _folders_of(self, path: str) -> list[str]:
        if os.path.isdir(path):
            return [real_path(path)]
        if os.path.isfile(path) and path.endswith(".whl"):
            return self.sources.mount(Path(path))
        raise SettingsError(
            f"--add-path names {path}, which is neither a folder nor a wheel", "correct the path"
        )


def _split(value: str) -> list[str]:
    return [value] if os.path.exists(value) else split_path_list(value)

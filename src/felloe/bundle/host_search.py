"""Where a library that the wheel lacks is looked for on this machine."""

import glob
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, takewhile
from pathlib import Path

from felloe.bundle.namesakes import Rival, Route
from felloe.bundle.sdks import Sdks
from felloe.bundle.source_files import SourceFiles, real_path
from felloe.errors import SettingsError
from felloe.platforms import Loaded, Loader, OnDisk, Platform, SearchPath, is_on_paper, split_path_list
from felloe.sdk import Profile, Sdk, how_to_name


class HostSearch:
    """Searches the SDKs that were named, then `--add-path`, then as the loader does, then any other SDK."""

    def __init__(
        self, platform: Platform, loader: Loader, files: SourceFiles, sdks: Sdks, add_path: Sequence[str]
    ) -> None:
        self._platform = platform
        self._loader = loader
        self._system_loader = platform.host_loader(files)
        self._files = files
        self._sdks = sdks
        self._catalog = sdks.catalog
        self._own_search_paths: dict[Loaded, SearchPath] = {}
        self._added: list[str] = []
        for value in add_path:
            paths = [value] if os.path.exists(value) else split_path_list(value)
            for path in paths:
                self._added += self._folders_of(path)
        self._added_path = SearchPath(self._added, files)

    def find(self, name: str, needer: Loaded, *, beside: bool = False) -> Loaded | None:
        """Return the library that answers `name`. `beside` tries the needer's own folder first."""
        if self._loader.is_path(name):
            found = next(self._usable(self._loader.candidates(name, needer), needer), None)
            if found:
                return found
        file_name = posixpath.basename(name)
        paths = (f"{folder}/{file_name}" for folder in self._folders(file_name, needer, beside=beside))
        found = next(self._usable(paths, needer), None)
        # A name such as `@rpath/sub/libx.dylib` is searched for, and is more than a file name.
        if found is None and name != file_name and not self._loader.is_path(name):
            return next(self._usable(self._loader.candidates(name, needer), needer), None)
        return found

    def at(self, path: str, needer: Loaded) -> Loaded | None:
        """Return the binary at `path`, if it could be bundled for `needer`."""
        return next(self._usable([path], needer), None)

    def own_folders(self, needer: Loaded) -> Sequence[str]:
        """Return the folders of this machine that the needer's search path, or an inherited one, names."""
        return self._own_search_path(needer).holding(None)

    def _own_search_path(self, needer: Loaded) -> SearchPath:
        if needer not in self._own_search_paths:
            environment = set(self._loader.environment_folders())
            folders = [folder for folder in self._loader.folders(needer) if folder not in environment]
            self._own_search_paths[needer] = self._loader.search_path(filterfalse(is_on_paper, folders))
        return self._own_search_paths[needer]

    def own_candidates(self, name: str, needer: Loaded) -> list[str]:
        """Return the paths on this machine that the needer itself leads to, whether or not they exist."""
        if self._loader.is_path(name):
            return [path for path in self._loader.expand(name, needer) if not is_on_paper(path)]
        return [f"{folder}/{posixpath.basename(name)}" for folder in self.own_folders(needer)]

    def on_search_path(self, name: str, needer: Loaded) -> Loaded | None:
        """Return the library that the needer finds by itself, with no help from flags or the system."""
        return next(self._usable(self._own_paths(name, needer), needer), None)

    def by_loader(self, name: str, needer: Loaded) -> Loaded | None:
        """Return the file of this machine that the loader finds for the needer, with no help from flags."""
        return next(self._usable(self._loader.candidates(name, needer), needer), None)

    def in_system(self, name: str) -> Loaded | None:
        """Return the system's own library of this name, whatever the flags make the search pass over."""
        paths = (f"{folder}/{name}" for folder in self._system_loader.system_folders(None, name))
        return next(self._loadable(paths, None), None)

    def rival(self, name: str, needer: Loaded) -> Rival | None:
        """Return the file of this machine that the needer would get, if the wheel had none of that name."""
        found = self.on_search_path(name, needer)
        if found:
            return Rival(found, Route.SEARCH_PATH)
        found = self.by_loader(name, needer)
        if found:
            return Rival(found, Route.SYSTEM if self.is_system_folder(found.path) else Route.ENVIRONMENT)
        folders = [folder for sdk in self._sdks.flagged for folder in self._sdks.library_dirs(sdk)]
        file_name = posixpath.basename(name)
        folders += self._added_path.holding(file_name)
        paths = (f"{folder}/{file_name}" for folder in folders)
        found = next(self._usable(paths, needer), None)
        return Rival(found, Route.FLAG) if found else None

    def rival_ahead_of(self, own: Loaded, name: str, needer: Loaded) -> Rival | None:
        """Return the file of this machine that the needer's search path reaches before the wheel's `own`."""
        on_own_path = set(self._own_paths(name, needer))
        if not on_own_path:
            return None
        earlier = takewhile(lambda path: path != own.path, self._loader.candidates(name, needer))
        found = next(self._usable(filter(on_own_path.__contains__, earlier), needer), None)
        return Rival(found, Route.SEARCH_PATH) if found else None

    def matching(
        self, pattern: str, needer: Loaded | None, *, beside: bool = False
    ) -> Iterator[list[Loaded]]:
        """Yield the libraries whose names match a glob, a folder at a time."""
        for folder in dict.fromkeys(self._folders(pattern, needer, beside=beside)):
            paths = []
            for name in self._files.names_in(folder):
                if self._catalog.matches(name, [pattern]):
                    paths.append(f"{folder}/{name}")
            found = list(self._usable(paths, needer))
            if found:
                yield found

    def at_path(self, pattern: str) -> list[Loaded]:
        """Return the libraries that a glob with a slash names, here or below an SDK's root."""
        paths = [Path(path).as_posix() for path in sorted(glob.glob(pattern, recursive=True))]
        for profile in self._sdks.given_profiles:
            for sdk in self._sdks.of(profile):
                if sdk.shares_root:
                    continue
                # This opens an SDK that is a wheel.
                self._sdks.library_dirs(sdk)
                root = real_path(sdk.root)
                for path, _ in self._files.walk(root):
                    if self._catalog.matches(path, [pattern]):
                        paths.append(f"{root}/{path}")
        return list(self._loadable(paths, None))

    def is_system_folder(self, path: str) -> bool:
        """Whether a file lies where the loader looks with no search path."""
        return posixpath.dirname(path) in self._loader.system_folders()

    def hint_for(self, names: list[str]) -> str:
        """Say how to supply the libraries `names`, which were not found."""
        owners = [self._catalog.owner(name) for name in names]
        owner = next(filter(None, owners), None)
        if owner is None:
            them = "it" if len(names) == 1 else "them"
            add = f"pass --add-path with the folder that holds {them}"
            return f"{add}, or --exclude if users' machines supply {them}"
        subject = "some belong"
        if owners.count(owner) == len(names):
            subject = {1: "it belongs", 2: "both belong"}.get(len(names), "all belong")
        named = self._sdks.named(owner)
        if named:
            where = f"{named[0].root}, which {named[0].origin} names"
            return f"{subject} to {owner.label}, and only {where}, is used; name a complete copy"
        return f"{subject} to {owner.label}; {how_to_name(owner)}"

    def _own_paths(self, name: str, needer: Loaded) -> list[str]:
        """Return those of `own_candidates` that may exist."""
        if self._loader.is_path(name):
            return self.own_candidates(name, needer)
        file_name = posixpath.basename(name)
        return [f"{folder}/{file_name}" for folder in self._own_search_path(needer).holding(file_name)]

    def _folders(self, name: str, needer: Loaded | None, *, beside: bool) -> Iterator[str]:
        """Yield the folders to try for a name or glob. Lazy, so that an SDK is looked for only if need be."""
        if beside and needer and isinstance(needer.node, OnDisk):
            yield posixpath.dirname(needer.path)
            yield needer.node.folder
        owner = self._catalog.owner(name)
        for sdk in self._sdks.flagged:
            if sdk.profile == owner or not sdk.shares_root:
                yield from self._sdks.library_dirs(sdk)
        exact_name = None if glob.has_magic(name) else name
        yield from self._added_path.holding(exact_name)

        sdks = self._likely_sdks(owner, needer)
        for sdk in sdks:
            if sdk.named:
                yield from self._sdks.library_dirs(sdk)
        if needer:
            yield from self._loader.folders(needer, exact_name)
        else:
            yield from self._loader.environment_folders()
        yield from self._loader.system_folders(needer, exact_name)
        for sdk in sdks:
            yield from self._sdks.library_dirs(sdk)

    def _likely_sdks(self, owner: Profile | None, needer: Loaded | None) -> list[Sdk]:
        """Return the SDKs of a library's profile. If it has none, those that were given and the needer's."""
        if owner:
            return self._sdks.of(owner)
        sdks = []
        for profile in self._sdks.given_profiles:
            sdks += self._sdks.of(profile)
        if needer and isinstance(needer.node, OnDisk):
            home = self._sdks.holding(needer.node.location)
            if home:
                sdks.append(home)
        return sdks

    def _loadable(self, paths: Iterable[str], needer: Loaded | None) -> Iterator[Loaded]:
        target = needer.binary.target if needer else self._platform.target
        for path in paths:
            node = self._files.lookup(path)
            if node and node.binary.is_dynamic and node.binary.target.overlaps(target):
                yield Loaded(path, node, needer)

    def _usable(self, paths: Iterable[str], needer: Loaded | None) -> Iterator[Loaded]:
        for found in self._loadable(paths, needer):
            is_stub = self._catalog.is_stub(found.path) or self._catalog.is_stub(found.node.location)
            if not is_stub and self._platform.accepts(found.binary) and not self._is_other_copy(found):
                yield found

    def _is_other_copy(self, found: Loaded) -> bool:
        """Whether a library belongs to an SDK that was named, and lies neither there nor under --add-path."""
        owner = self._catalog.owner(found.name)
        if owner is None or self._catalog.is_add_on(found.path):
            return False
        named = self._sdks.named(owner)
        if not named:
            return False
        folders = set(self._added)
        for sdk in named + self._sdks.flagged:
            folders.update(self._sdks.library_dirs(sdk))
        roots = tuple(f"{real_path(sdk.root)}/" for sdk in named if not sdk.shares_root)
        return posixpath.dirname(found.path) not in folders and not found.node.location.startswith(roots)

    def _folders_of(self, path: str) -> list[str]:
        if os.path.isdir(path):
            return [real_path(path)]
        if os.path.isfile(path) and path.endswith(".whl"):
            return self._files.mount(Path(path))
        raise SettingsError(
            f"--add-path names {path}, which is neither a folder nor a wheel", "correct the path"
        )

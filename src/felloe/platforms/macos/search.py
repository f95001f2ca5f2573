"""How dyld finds a library. A needed name is a path, which may start from a token such as `@rpath`."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from felloe.platforms.graph import Node
from felloe.platforms.loader import Files, Loaded, Loader, SearchPath, split_path_list

LOADER_PATH = "@loader_path"
EXECUTABLE_PATH = "@executable_path"
RPATH = "@rpath"

# The system's libraries are in dyld's shared cache and not on disk, so only their paths tell.
_SYSTEM_FOLDERS = ("/usr/lib/", "/System/")
# Swift's runtime is asked for through an rpath, and is part of the system since 10.14.4.
_SWIFT_RUNTIME = "@rpath/libswift"
_DEFAULT_FALLBACK = ("/usr/local/lib",)
_FRAMEWORK = re.compile(r"(?:^|/)(([^/]+)\.framework/(?:Versions/[^/]+/)?\2)$")


@dataclass(frozen=True, slots=True, kw_only=True)
class DyldEnvironment:
    """What the process adds to the search. On a user's machine nothing can be counted on."""

    library_path: Sequence[str] = ()
    framework_path: Sequence[str] = ()
    fallback_library_path: Sequence[str] = ()
    fallback_framework_path: Sequence[str] = ()
    # The folder of the program that loads the libraries.
    executable_path: str | None = None

    @classmethod
    def from_variables(cls, variables: Mapping[str, str], executable_path: str | None) -> Self:
        """Return the environment that the DYLD_ variables describe."""

        def folders(name: str) -> list[str]:
            return split_path_list(variables.get(name, ""))

        return cls(
            library_path=folders("DYLD_LIBRARY_PATH"),
            framework_path=folders("DYLD_FRAMEWORK_PATH"),
            fallback_library_path=[*folders("DYLD_FALLBACK_LIBRARY_PATH"), *_DEFAULT_FALLBACK],
            fallback_framework_path=folders("DYLD_FALLBACK_FRAMEWORK_PATH"),
            executable_path=executable_path,
        )


class DyldLoader(Loader):
    """dyld over some files. With no `environment`, only what the files themselves say counts."""

    def __init__(self, files: Files, environment: DyldEnvironment | None = None) -> None:
        super().__init__(files)
        self._is_on_host = environment is not None
        self._environment = environment or DyldEnvironment()
        self._rpaths: dict[tuple[Node, Loaded | None], SearchPath] = {}

    def is_path(self, name: str) -> bool:
        return not name.startswith(f"{RPATH}/")

    def environment_folders(self) -> Iterable[str]:
        return self._environment.library_path

    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        yield from self._environment.library_path
        yield from self._rpath_folders(needer, name)

    def system_folders(self, needer: Loaded | None = None, name: str | None = None) -> Iterable[str]:
        return self._environment.fallback_library_path

    def candidates(self, name: str, needer: Loaded) -> Iterator[str]:
        environment = self._environment
        yield from _in_folders(name, environment.framework_path, environment.library_path)
        if name.startswith(f"{RPATH}/"):
            for folder in self._rpath_folders(needer, name.removeprefix(f"{RPATH}/")):
                yield folder + name.removeprefix(RPATH)
        else:
            yield from self.expand(name, needer)
        # dlopen tries the rpaths for a relative name. Only recent systems do so for a load command.
        is_relative = not name.startswith(("/", "@"))
        if is_relative and (self._is_on_host or name not in needer.binary.needed):
            for folder in self._rpath_folders(needer, name):
                yield posixpath.join(folder, name)
        yield from _in_folders(name, environment.fallback_framework_path, environment.fallback_library_path)

    def expand(self, entry: str, needer: Loaded) -> list[str]:
        token, slash, rest = entry.partition("/")
        if token == LOADER_PATH:
            # Unlike $ORIGIN, it is the folder of the real file, not that of a link to it.
            return [needer.node.folder + slash + rest]
        if token == EXECUTABLE_PATH:
            folder = self._executable_folder(needer)
            return [] if folder is None else [folder + slash + rest]
        return [entry]

    def own_names(self, loaded: Loaded) -> Iterable[str]:
        install_name = loaded.binary.soname
        return (install_name,) if can_match_install_name(install_name) else ()

    def reuse_key(self, name: str) -> str | None:
        # A library that is loaded answers to its install name, and not to the name it was asked for by.
        return None

    def passed_down(self, loaded: Loaded) -> SearchPath | None:
        if not loaded.binary.search_path:
            return None
        key = loaded.node, loaded.parent
        if key not in self._rpaths:
            folders = []
            for rpath in loaded.binary.search_path:
                folders += [folder.rstrip("/") for folder in self.expand(rpath, loaded)]
            self._rpaths[key] = self.search_path(folders)
        return self._rpaths[key]

    def _rpath_folders(self, needer: Loaded, name: str | None) -> Iterator[str]:
        # A folder's listing shows nothing of a path below it.
        file_name = None if name is None or "/" in name else name
        return self.inherited_folders(needer, file_name)

    def _executable_folder(self, needer: Loaded) -> str | None:
        root = needer
        while root.parent is not None:
            root = root.parent
        if root.binary.role == "program":
            return root.node.folder
        return self._environment.executable_path


def _in_folders(name: str, framework_folders: Sequence[str], library_folders: Sequence[str]) -> Iterator[str]:
    framework = _FRAMEWORK.search(name)
    if framework:
        for folder in framework_folders:
            yield posixpath.join(folder, framework[1])
    for folder in library_folders:
        yield posixpath.join(folder, posixpath.basename(name))


def is_system_library(name: str) -> bool:
    """Return whether a needed name is that of one of macOS's own libraries."""
    return posixpath.normpath(name).startswith((*_SYSTEM_FOLDERS, _SWIFT_RUNTIME))


def can_match_install_name(name: str) -> bool:
    """Return whether dyld answers this needed name with any loaded library that has it as install name."""
    return name.startswith(("/", f"{RPATH}/"))


def is_portable(rpath: str) -> bool:
    """Return whether an rpath means the same on another Mac."""
    token = rpath.partition("/")[0]
    return token in (LOADER_PATH, EXECUTABLE_PATH) or is_system_library(f"{rpath}/x")


def loader_path(route: str) -> str:
    """Return the name or rpath for a relative path from a file's own folder."""
    return LOADER_PATH if route == "." else f"{LOADER_PATH}/{route}"

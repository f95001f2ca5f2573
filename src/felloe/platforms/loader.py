"""What every dynamic loader does: try paths in some order, and load a graph breadth first."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from felloe.binary import HostBinary, read_binary
from felloe.blob import FileBlob
from felloe.errors import Error
from felloe.platforms.graph import Node, OnDisk
from felloe.platforms.site import is_on_paper
from felloe.wheel import Entry

# Past this many folders, listing each once is cheaper than trying each for every name.
_MOST_TRIED = 8


class Files(Protocol):
    """The files that a loader can see: a `Site`, or this machine's."""

    def lookup(self, path: str) -> Node | None:
        """Return the binary that opening `path` would give."""

    def may_hold(self, name: str) -> bool:
        """Return False if no binary anywhere has this file name, which saves a search."""

    def names_in(self, folder: str) -> Collection[str]:
        """Return the names of the files in a folder."""


@dataclass(frozen=True, slots=True, eq=False)
class Loaded:
    """A node in a process: how it was opened, and through whom."""

    # As it was opened. A path from the file's own folder does not follow a link to the file.
    path: str
    node: Node
    # The file whose need first brought it in.
    parent: "Loaded | None" = None

    @classmethod
    def as_root(cls, node: Node) -> "Loaded":
        """Return the node as if it were the first file of a process."""
        return cls(node.location, node)

    @property
    def binary(self) -> HostBinary:
        """The facts of the file."""
        return self.node.binary

    @property
    def name(self) -> str:
        """The file name by which it was opened."""
        return posixpath.basename(self.path)


class Lookup(NamedTuple):
    """One name that a loaded file needs, and the answer, if there was one."""

    needer: Loaded
    name: str
    found: Loaded | None


class SearchPath:
    """Some folders that are searched in order, each once."""

    def __init__(self, folders: Iterable[str], files: Files) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._files = files

    def holding(self, name: str | None) -> Sequence[str]:
        """Return the folders that may hold a file of this name, in any case. With no name, return all."""
        if name is None or len(self._folders) <= _MOST_TRIED:
            return self._folders
        return self._index.get(name.lower(), ())

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for folder in self._folders:
            for name in set(map(str.lower, self._files.names_in(folder))):
                index.setdefault(name, []).append(folder)
        return index


Find = Callable[[str, Loaded], Loaded | None]


class Loader(ABC):
    """A model of one system's dynamic loader over some files. Each system supplies the search order."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._search_paths: dict[tuple[str, ...], SearchPath] = {}
        self._inherited: dict[Loaded | None, tuple[SearchPath, ...]] = {None: ()}

    @abstractmethod
    def folders(self, needer: Loaded, name: str | None = None) -> Iterator[str]:
        """Yield the folders in which `needer` looks for a library, before the system's own.

        Given `name`, it may skip folders that lack a file of that name.
        """

    def search_path(self, folders: Iterable[str]) -> SearchPath:
        """Return the one search path that all files with these folders share."""
        key = tuple(folders)
        if key not in self._search_paths:
            self._search_paths[key] = SearchPath(key, self.files)
        return self._search_paths[key]

    def passed_down(self, loaded: Loaded) -> SearchPath | None:
        """Return the search path that a file uses and that the libraries below it inherit, if it has one."""
        return None

    def inherited_folders(self, needer: Loaded, name: str | None) -> Iterator[str]:
        """Yield the folders that `needer` passes down, then those of each file above it.

        Given `name`, it may skip folders that lack a file of that name.
        """
        unknown = []
        loaded: Loaded | None = needer
        while loaded is not None and loaded not in self._inherited:
            unknown.append(loaded)
            loaded = loaded.parent
        search_paths = self._inherited[loaded]
        for loaded in reversed(unknown):
            own = self.passed_down(loaded)
            if own:
                search_paths = (own, *(other for other in search_paths if other is not own))
            self._inherited[loaded] = search_paths
        for search_path in search_paths:
            yield from search_path.holding(name)

    def environment_folders(self) -> Iterable[str]:
        """Return the folders that the user's environment adds for every needer."""
        return ()

    def system_folders(self, needer: Loaded | None = None, name: str | None = None) -> Iterable[str]:
        """Return the system's own folders, which come last. The arguments may narrow them."""
        return ()

    def is_path(self, name: str) -> bool:
        """Whether a needed name says where the file is, so that no folder is searched."""
        return "/" in name

    def expand(self, entry: str, needer: Loaded) -> list[str]:
        """Return what a path or search path entry in `needer` may stand for."""
        return [entry]

    def own_names(self, loaded: Loaded) -> Iterable[str]:
        """Return the names that a loaded file answers to, besides those that it was asked for by."""
        return ()

    def reuse_key(self, name: str) -> str | None:
        """Return the key under which an answer to `name` serves later needers, or None if it does not."""
        return name

    def candidates(self, name: str, needer: Loaded) -> Iterator[str]:
        """Yield the paths that the loader tries for `name`, in order."""
        if self.is_path(name):
            yield from self.expand(name, needer)
            return
        for folder in self.folders(needer, name):
            yield posixpath.join(folder, name)
        for folder in self.system_folders(needer, name):
            yield posixpath.join(folder, name)

    def first_usable(self, paths: Iterable[str], needer: Loaded) -> Loaded | None:
        """Return the first of `paths` that `needer` could load."""
        for path in paths:
            node = self.files.lookup(path)
            # A file for another machine is passed over, not an error.
            if node and node.binary.is_dynamic and node.binary.target.overlaps(needer.binary.target):
                return Loaded(path, node, needer)
        return None

    def find(self, name: str, needer: Loaded) -> Loaded | None:
        """Search for `name` as `needer` would, whatever is loaded already."""
        if not self.is_path(name) and not self.files.may_hold(posixpath.basename(name)):
            return None
        return self.first_usable(self.candidates(name, needer), needer)

    def load(self, root: Loaded, find: Find | None = None, settled: Container[Node] = ()) -> Iterator[Lookup]:
        """Load `root` breadth first, reusing what is loaded under the same name or identity.

        `find` replaces the search. The needs of a library that is in `settled` when it is found are left out.
        """
        find = find or self.find
        by_name: dict[str, Loaded] = {}
        by_node: dict[Node, Loaded] = {}
        queue: deque[Loaded] = deque()

        def admit(loaded: Loaded) -> Loaded:
            if loaded.node not in by_node:
                by_node[loaded.node] = loaded
                for own_name in self.own_names(loaded):
                    by_name.setdefault(own_name, loaded)
                if loaded is root or loaded.node not in settled:
                    queue.append(loaded)
            return by_node[loaded.node]

        admit(root)
        while queue:
            needer = queue.popleft()
            for name in needer.binary.needed:
                key = self.reuse_key(name)
                found = by_name.get(key or name) or find(name, needer)
                if found:
                    found = admit(found)
                    if key is not None:
                        by_name[key] = found
                yield Lookup(needer, name, found)


class HostFiles:
    """Reads each binary once. A file that cannot be read counts as absent."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, OnDisk | None] = {}

    def lookup(self, path: str) -> OnDisk | None:
        """Return the binary that opening `path` would give."""
        if not os.path.isfile(path):
            return None
        location = os.path.realpath(path)
        identity = file_identity(location)
        if identity not in self._nodes:
            self._nodes[identity] = _read(location)
        return self._nodes[identity]

    def may_hold(self, name: str) -> bool:
        """Any name may be somewhere on this machine."""
        return True

    def names_in(self, folder: str) -> Collection[str]:
        """Return the names of the files in a folder."""
        if is_on_paper(folder):
            return ()
        try:
            return os.listdir(folder)
        except OSError:
            return ()


def file_identity(location: str) -> Hashable:
    """Return what a loader tells files apart by: device and inode, which hard links and bind mounts share."""
    try:
        status = os.stat(location)
    except OSError:
        return location
    # Some file systems number no file.
    return (status.st_dev, status.st_ino) if status.st_ino else location


def split_path_list(text: str) -> list[str]:
    """Return the folders of a list such as LD_LIBRARY_PATH or PATH."""
    return [folder for folder in text.replace(";", os.pathsep).split(os.pathsep) if folder]


def _read(location: str) -> OnDisk | None:
    try:
        blob = FileBlob(Path(location))
        binary = read_binary(blob)
    except Error:
        return None
    if not isinstance(binary, HostBinary):
        return None
    return OnDisk(location, Entry(blob, binary=binary), binary)

"""Looking up the libraries that a graph holds so far, by name, by pattern and by folder."""

from collections.abc import Callable, Iterable
from functools import cache

from felloe.bundle.graph import differ, own_name
from felloe.bundle.graph_builder import GraphBuilder
from felloe.platforms import Loaded, NameIndex, Node, OnDisk, Spelling


class PresentLibraries:
    """The libraries of a graph, by the names that a binary could open them by."""

    def __init__(self, files: Iterable[Loaded], name_key: Callable[[str], str]) -> None:
        # The values are sets that keep their order.
        self.by_name: dict[str, dict[Node, None]] = {}
        for file in files:
            if file.binary.role == "library" and not file.binary.is_alias:
                for name in {file.name, file.binary.soname.rpartition("/")[2]} - {""}:
                    self.by_name.setdefault(name, {})[file.node] = None
        self.by_stem: dict[str, list[str]] = {}
        self._by_key: dict[str, list[str]] = {}
        for name in self.by_name:
            self.by_stem.setdefault(Spelling(name_key(name)).stem, []).append(name)
            self._by_key.setdefault(name_key(name), []).append(name)
        self._keys = NameIndex(self._by_key)
        self.matching = cache(self._matching)
        self.any_on_disk = cache(self._any_on_disk)
        self.differ = cache(self._differ)

    def is_only(self, name: str, library: Node) -> bool:
        """Whether a library has this name, and no other has."""
        return len(self.by_name[name]) == 1 and library in self.by_name[name]

    def _matching(self, pattern: Spelling) -> list[str]:
        """Return the names that fit a pattern, in alphabetical order."""
        return sorted(name for key in self._keys.matching(pattern) for name in self._by_key[key])

    def _any_on_disk(self, name: str) -> bool:
        """Whether one of the libraries of this name is a file of this machine."""
        return any(isinstance(library, OnDisk) for library in self.by_name[name])

    def _differ(self, name: str) -> bool:
        """Whether some of the libraries of this name have different contents."""
        return differ(self.by_name[name])


class FolderIndex:
    """The files of a growing graph by their own names, and by the folder that `folder_of` gives each."""

    def __init__(self, builder: GraphBuilder, folder_of: Callable[[Node], str]) -> None:
        self._builder = builder
        self._folder_of = folder_of
        # How many files of each name have been sorted into `_files`.
        self._counts: dict[str, int] = {}
        self._files: dict[tuple[str, str], list[Loaded]] = {}

    def namesakes_in(self, folder: str, file: Loaded) -> list[Loaded]:
        """Return the files in a folder that a process would know by the same name as `file`."""
        name = own_name(file)
        namesakes = self._builder.known_as(name)
        for namesake in namesakes[self._counts.get(name, 0) :]:
            self._files.setdefault((name, self._folder_of(namesake.node)), []).append(namesake)
        self._counts[name] = len(namesakes)
        return self._files.get((name, folder), [])

"""Turning the files that a run used into values of `--include`, with which no run is needed."""

import os
import posixpath
import re
import stat
from collections.abc import Collection, Sequence
from glob import escape

from felloe.blob import BytesBlob
from felloe.bundle.data_edits import may_list_libraries
from felloe.bundle.draft import Draft
from felloe.bundle.layout import placed_files
from felloe.bundle.locating import Locator, prefix_of
from felloe.bundle.watching.usage import Ownership, Use
from felloe.environment import Package
from felloe.platforms import Reason, encode, relative_path
from felloe.platforms.built_in_paths import is_shared_folder
from felloe.wheel import Entry

# From a folder that was not listed, the files of packages that the run did not use come up to this size.
_LARGEST_UNLISTED = 64 << 20
_NO_FILE = Entry(BytesBlob(b""))


class FlagWriter:
    """Writes paths as flags take them, going by the draft that the files alone gave."""

    def __init__(self, draft: Draft, ownership: Ownership) -> None:
        self._graph = draft.graph
        self._sources = draft.sources
        self._ownership = ownership
        self._used_owners: set[Package | None] = set()
        self._placed = placed_files(draft.graph, draft.layout)
        self._locator = Locator(draft.graph.loaded, draft.graph.routes, draft.sources, draft.options.add_path)
        self._opened = {
            (edge.name, edge.target) for edge in self._graph.all_edges() if edge.reason is Reason.OPENED
        }
        self._opened.update(self._graph.included.items())

    def includes(
        self, uses: Sequence[Use], through_prefix: Collection[Use], named: Collection[Use]
    ) -> list[str]:
        """Return the patterns that add what is not bundled yet.

        Those in `through_prefix` are spelled up to the prefix and down again, so that the wheel has it too.
        Those in `named` get a pattern of their own, even if their folder has one.
        """
        patterns: list[str] = []
        whole = []
        self._used_owners = {self._owner_of(use.path) for use in uses if not use.is_folder}
        listed = {use.path for use in uses if use.action == "list"}
        # For each folder, whether its files came along.
        is_taken: dict[str, bool] = {}
        for use in uses:
            is_deep = use in through_prefix
            folder = use.path if use.is_folder else posixpath.dirname(use.path)
            if folder not in is_taken or is_deep:
                paths = self._for_folder(folder, use, is_listed=folder in listed, is_deep=is_deep)
                patterns += [self.spell(path, through_prefix=is_deep) for path in paths]
                is_taken[folder] = paths == [folder]
                if is_taken[folder]:
                    whole.append(patterns[-1])
            is_there = not is_deep and self._is_bundled(use)
            if "/" in use.opened_as and self._is_named_in_data(use, uses):
                is_there = False
            elif "/" in use.opened_as or not use.opened_as:
                is_there = is_there or is_taken[folder]
            if use in named or not (use.is_folder or is_there):
                patterns.append(self._spell_file(use, through_prefix=is_deep))
        folders = tuple(f"{pattern.removeprefix('./')}/" for pattern in whole)
        inner = {pattern for pattern in whole if pattern.removeprefix("./").startswith(folders)}
        return [escape(pattern) for pattern in dict.fromkeys(patterns) if pattern not in inner]

    def _is_bundled(self, use: Use) -> bool:
        """Whether the files alone have brought a file in, and a library under the name that opens it."""
        if not use.opened_as:
            return use.path in self._placed
        return (posixpath.basename(use.opened_as), self._sources.files.lookup(use.path)) in self._opened

    def _for_folder(self, folder: str, use: Use, *, is_listed: bool, is_deep: bool) -> list[str]:
        """Return the folder that a file was used from, or those of its files that may come, if any is new."""
        rest = self._rest_of(folder)
        harmless = [path for path in rest if self._may_come_along(path, use, folder, is_listed=is_listed)]
        others = [path for path in harmless if self._owner_of(path) not in self._used_owners - {None}]
        if not is_listed and sum(map(os.path.getsize, filter(os.path.isfile, others))) > _LARGEST_UNLISTED:
            harmless = sorted(set(harmless) - set(others))
        if not is_deep and self._placed.keys() >= set(harmless):
            return []
        return [folder] if rest and harmless == rest else harmless

    def spell(self, path: str, *, through_prefix: bool = False) -> str:
        """Return a path from the nearest bundled library's folder, or as it is if no library is near."""
        place = self._locator.place(f"{path}/_" if os.path.isdir(path) else path, _NO_FILE)
        if place.library is None:
            return path
        folder = place.library.node.folder
        route = relative_path(path, folder)
        if through_prefix:
            prefix = prefix_of(self._sources.sdks.package_of(place.library.node.location))
            route = posixpath.normpath(f"{relative_path(prefix, folder)}/{relative_path(path, prefix)}")
        # Another library's folder may have something else there.
        others = {each for each in self._locator.paths_from_libraries(route) if os.path.exists(each)} - {path}
        if others:
            return path
        return route if "/" in route else f"./{route}"

    def _spell_file(self, use: Use, *, through_prefix: bool) -> str:
        """A library that was opened by its name, and that the search for it finds, needs only that name."""
        spelled = self.spell(use.path, through_prefix=through_prefix)
        has_no_place = "/" not in use.opened_as or spelled == use.path
        if use.opened_as and has_no_place and not through_prefix:
            name = posixpath.basename(use.opened_as)
            node = self._sources.files.lookup(use.path)
            for asker in self._graph.loaded.values():
                found = self._sources.search.find(name, asker, beside=True)
                if found:
                    return name if found.node is node else spelled
        return spelled

    def _rest_of(self, folder: str) -> list[str]:
        """Return all files below a folder, if it is one library's own. Otherwise none."""
        libraries = self._locator.libraries()
        holds_a_library = any(library.node.location.startswith(f"{folder}/") for library in libraries)
        is_shared = is_shared_folder(folder) or is_shared_folder(f"/{posixpath.basename(folder)}")
        if holds_a_library or is_shared or f"{os.getcwd()}/".startswith(f"{folder}/"):
            return []
        return [f"{folder}/{route}" for route, _ in self._sources.files.walk(folder)]

    def _may_come_along(self, path: str, use: Use, folder: str, *, is_listed: bool) -> bool:
        """Whether a file that the run did not use is surely the library's, and no setting or secret."""
        if path == use.path:
            return True
        location = self._sources.files.location_of(path) or path
        owner = self._owner_of(path)
        is_inside = location.startswith(f"{folder}/")
        if owner:
            is_related = _family_of(owner) in map(_family_of, filter(None, self._used_owners))
            is_ours = owner in self._used_owners or (is_inside and (is_listed or is_related))
        else:
            # What no record lists, among the files of packages, somebody has put there.
            is_in_prefix = self._locator.place(path, _NO_FILE).library is not None
            is_expected = is_in_prefix and None in self._used_owners
            is_expected = is_expected or (is_listed and posixpath.dirname(path) == folder)
            # A file that other users may not read is somebody's secret.
            if os.path.isfile(location) and not os.stat(location).st_mode & stat.S_IROTH:
                is_expected = is_expected and not os.stat(use.path).st_mode & stat.S_IROTH
            is_ours = is_expected and is_inside and "/." not in path.removeprefix(folder)
        return is_ours and self._ownership.may_take(path)

    def _owner_of(self, path: str) -> Package | None:
        """Return a file's package. Those of the used files are known by now, so no tool need be asked."""
        location = self._sources.files.location_of(path) or path
        return self._sources.sdks.owners.package_of(location, may_run_tools=False)

    def _is_named_in_data(self, library: Use, uses: Sequence[Use]) -> bool:
        """Whether a list among the used files holds a library's path, which only its name can replace."""
        for use in uses:
            location = None if use.opened_as else self._sources.files.location_of(use.path)
            entry = self._sources.files.entry(location) if location else None
            if entry and may_list_libraries(entry) and encode(library.opened_as) in entry.read():
                return True
        return False


def _family_of(package: Package) -> str:
    """Return the word that a project's packages start with, as pocl-core and libpocl2 do."""
    return re.split(r"[-_.\d]", package.name.removeprefix("lib"))[0]

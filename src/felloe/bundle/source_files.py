"""The files that can be bundled: this machine's, and those in SDK wheels, each seen as a folder."""

import os
import posixpath
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from felloe.binary import HostBinary, Target, claims_target, read_binary
from felloe.blob import FileBlob
from felloe.environment import Owners
from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.globs import matches, matches_below, split_pattern
from felloe.platforms import OnDisk, file_identity, is_on_paper
from felloe.rewrite import broken_link
from felloe.wheel import FILE, PROGRAM, Entry, Plan


def real_path(path: str | Path) -> str:
    """Return a path without links, with forward slashes on every host."""
    return Path(os.path.realpath(path)).as_posix()


class SourceFiles:
    """Reads each file once. `read_wheel` gives the plan of a wheel that stays open."""

    def __init__(self, target: Target, read_wheel: Callable[[Path], Plan]) -> None:
        self._target = target
        self._read_wheel = read_wheel
        self._entries: dict[str, Entry] = {}
        self._nodes: dict[Hashable, OnDisk] = {}
        self._listings: dict[str, list[str]] = {}
        self._by_suffixes: dict[tuple[str, tuple[str, ...]], set[str]] = {}
        # The folders in each folder of a wheel.
        self._subfolders: dict[str, dict[str, None]] = {}
        self._stored_names: dict[str, tuple[set[str], dict[str, str]]] = {}
        self._mounts: dict[str, Plan] = {}
        self._broken_links: list[Finding] = []
        self.owners = Owners()

    @property
    def findings(self) -> list[Finding]:
        """What was wrong with the wheels and folders that were read."""
        findings: list[Finding] = []
        for plan in self._mounts.values():
            findings += plan.findings
        return findings + self._broken_links

    def mount(self, wheel: Path) -> list[str]:
        """Show a wheel's files below its own path. Returns the folders that hold libraries."""
        root = real_path(wheel)
        if root not in self._mounts:
            self._mounts[root] = self._read_wheel(wheel)
            self._stored_names.clear()
            self.owners.add_wheel(root, self._mounts[root].dist_info, self._mounts[root].entries)
            for path, entry in self._mounts[root].entries.items():
                location = f"{root}/{path}"
                self._entries[location] = Entry(entry.blob, entry.mode, entry.binary, copied_from=location)
                folder, _, name = location.rpartition("/")
                self._listings.setdefault(folder, []).append(name)
                while folder != root:
                    folder, _, name = folder.rpartition("/")
                    self._subfolders.setdefault(folder, {})[name] = None
        libraries = self._mounts[root].host_binaries()
        return list(dict.fromkeys(posixpath.dirname(f"{root}/{path}") for path in libraries))

    def may_hold(self, name: str) -> bool:
        """Any name may be somewhere on this machine."""
        return True

    def names_in(self, folder: str) -> list[str]:
        """Return the names in a folder, in order."""
        if self._is_mounted(folder):
            folder = posixpath.normpath(folder)
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder))
            except (OSError, ValueError):
                self._listings[folder] = []
        return self._listings[folder]

    def names_ending(self, folder: str, suffixes: tuple[str, ...]) -> set[str]:
        """Return the names in a folder that have one of the suffixes, in lower case if case is ignored."""
        if (folder, suffixes) not in self._by_suffixes:
            names = self.names_in(folder)
            if self._target.system.ignores_case:
                names = [name.lower() for name in names]
            self._by_suffixes[folder, suffixes] = {name for name in names if name.endswith(suffixes)}
        return self._by_suffixes[folder, suffixes]

    def location_of(self, path: str) -> str | None:
        """Return the one path of the file that `path` leads to, if it leads to one."""
        if is_on_paper(path):
            return None
        if self._target.system.ignores_case:
            path = self._in_stored_case(path)
        if self._is_mounted(path):
            location = posixpath.normpath(path)
            if location in self._entries and self._is_mounted(location):
                return location
        return real_path(path) if os.path.isfile(path) else None

    def entry(self, location: str) -> Entry:
        """Return the file at a location that `location_of` or `walk` gave."""
        if location not in self._entries:
            self._entries[location] = self._read(location)
        return self._entries[location]

    def lookup(self, path: str) -> OnDisk | None:
        """Return the binary that opening `path` would give. Hard links give one, at the first that is met."""
        location = self.location_of(path)
        if location is None:
            return None
        entry = self.entry(location)
        if not isinstance(entry.binary, HostBinary):
            return None
        # A program may act on the name that it is started by, and is never loaded twice.
        is_shared = entry.binary.role == "library" and not self._is_mounted(location)
        identity = file_identity(location) if is_shared else location
        return self._nodes.setdefault(identity, OnDisk(location, entry, entry.binary))

    def files_matching(self, folder: str, pattern: str, *, own_only: bool = False) -> dict[str, Entry]:
        """Return the files that a glob names, by their paths from `folder`.

        In a wheel's folder, those of the other wheels count too, as they would once installed.
        """
        if own_only:
            return self._files_matching(folder, pattern)
        found: dict[str, Entry] = {}
        for place in self._overlays(folder):
            found = self._files_matching(place, pattern) | found
        return found

    def _overlays(self, folder: str) -> list[str]:
        """Return a folder and, if it is in a wheel, the same folder of each other wheel."""
        root = self._mount_of(folder)
        if root is None:
            return [folder]
        inside = folder.removeprefix(root)
        return [folder, *(other + inside for other in self._mounts if other != root)]

    def _files_matching(self, folder: str, pattern: str) -> dict[str, Entry]:
        literal, rest = split_pattern(pattern)
        ignores_case = self._target.system.ignores_case
        start = posixpath.join(folder, literal)
        if ignores_case:
            start = self._in_stored_case(posixpath.normpath(start))
        found = {}
        # Without a wildcard folder there is no need to go down, which in a system folder would be far.
        if "/" in rest or "**" in rest:
            for path, location in self.walk(start):
                if matches_below(path, rest, ignore_case=ignores_case):
                    found[posixpath.join(literal, path)] = self.entry(location)
            return found
        for name in self.names_in(posixpath.normpath(start)):
            if matches(name, rest, ignore_case=ignores_case):
                real = self.location_of(f"{start}/{name}")
                if real:
                    found[posixpath.join(literal, name)] = self.entry(real)
        return found

    def walk(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yield the relative path and the location of each file below `folder`. Links are followed."""
        folder = posixpath.normpath(folder)
        root = self._mount_of(folder)
        if root:
            for path in self._mounts[root].entries:
                location = f"{root}/{path}"
                if location.startswith(f"{folder}/"):
                    yield location.removeprefix(f"{folder}/"), location
        elif os.path.isdir(folder):
            yield from self._walk(real_path(folder), "", ())

    def _walk(self, real: str, shown: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        above = (*above, real)
        for item in sorted(os.scandir(real), key=lambda item: item.name):
            path = f"{real}/{item.name}"
            target = real_path(path) if item.is_symlink() else path
            leads_back = any(f"{folder}/".startswith(f"{target}/") for folder in above)
            if os.path.isfile(target):
                yield shown + item.name, target
            elif os.path.isdir(target) and not leads_back:
                yield from self._walk(target, f"{shown}{item.name}/", above)
            elif item.is_symlink():
                problem = "leads round in a loop" if os.path.lexists(target) else "does not exist"
                self._broken_links.append(broken_link(path, os.readlink(path), problem))

    def _read(self, location: str) -> Entry:
        blob = FileBlob(Path(location))
        try:
            binary = read_binary(blob)
        except FormatError as error:
            if claims_target(blob, self._target):
                message = f"{location} is not a valid binary: {error.message}"
                raise FormatError(message, "install or build it again") from error
            binary = None
        # On Windows a file's mode says nothing, so programs are told by their content.
        is_program = isinstance(binary, HostBinary) and binary.needs_run_bits
        has_run_bits = os.name == "posix" and os.stat(location).st_mode & 0o111
        mode = PROGRAM if is_program or has_run_bits else FILE
        return Entry(blob, mode, binary, copied_from=location)

    def _in_stored_case(self, path: str) -> str:
        """Return a path with each part spelled as its folder lists it."""
        folder, slash, name = path.rpartition("/")
        if not slash or path in self._mounts:
            return path
        if not os.path.isdir(folder):
            folder = self._in_stored_case(folder)
        if folder not in self._stored_names:
            names = [*self.names_in(folder), *self._subfolders.get(folder, ())]
            first_by_lower_case = {stored.lower(): stored for stored in reversed(names)}
            self._stored_names[folder] = set(names), first_by_lower_case
        exact, by_lower_case = self._stored_names[folder]
        if name not in exact:
            name = by_lower_case.get(name.lower(), name)
        return f"{folder}/{name}"

    def _is_mounted(self, path: str) -> bool:
        return self._mount_of(path) is not None

    def _mount_of(self, path: str) -> str | None:
        """Return the wheel that a path is, or leads into."""
        while self._mounts and path:
            if path in self._mounts:
                return path
            path = path.rpartition("/")[0]
        return None

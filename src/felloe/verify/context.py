"""The wheels of `--with`, which are used and not judged. Only the libraries that are asked for are read."""

import glob
import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from felloe.archive import SMALL, Member
from felloe.binary import Binary, System, read_binary
from felloe.errors import FormatError, SettingsError
from felloe.platforms import Platform
from felloe.sdk import Catalog, unhashed
from felloe.wheel import Entry, Plan, Progress, Wheel, WheelName, working


def context_paths(values: Iterable[str]) -> dict[Path, bool]:
    """Return the wheels that `--with` names, and whether each was named itself and not by its folder."""
    paths: dict[Path, bool] = {}
    for value in values:
        if os.path.isdir(value):
            found = sorted(Path(value).glob("*.whl"))
        elif os.path.exists(value):
            paths[Path(value)] = True
            continue
        else:
            found = sorted(map(Path, glob.glob(value)))
        if not found:
            hint = "give a wheel or a folder of wheels, such as `pip download -d DIR` fills"
            raise SettingsError(f"--with {value}: there is no wheel there", hint)
        for path in found:
            paths.setdefault(path, False)
    return paths


def fits(name: WheelName, judged: Sequence[WheelName]) -> bool:
    """Return whether a wheel can be installed beside all of `judged`."""
    for other in judged:
        is_anywhere = System.ANY in (name.system, other.system)
        if not is_anywhere and not name.target.overlaps(other.target):
            return False
        if set(name.python_minors).isdisjoint(other.python_minors):
            return False
    return True


def choose_context(paths: Iterable[Path], judged: Sequence[WheelName]) -> list[Path]:
    """Return those of `paths` that go with the judged wheels: one for each other project."""
    judged_projects = {name.project for name in judged}
    chosen: dict[str, Path] = {}
    for path in paths:
        name = WheelName.parse(path.name)
        if name.project in judged_projects or not fits(name, judged):
            continue
        first = chosen.setdefault(name.project, path)
        if WheelName.parse(first.name) != name:
            raise SettingsError(
                f"--with gives both {first.name} and {path.name}, and only one can be installed",
                "keep one of them; to try both, run verify twice",
            )
    return list(chosen.values())


class Context:
    """Some wheels as plans in which only some binaries have been read so far."""

    def __init__(
        self, paths: Sequence[Path], stack: ExitStack, jobs: int | None, progress: Progress | None
    ) -> None:
        self.wheels = [stack.enter_context(Wheel(path)) for path in paths]
        self.plans = [_unread_plan(wheel) for wheel in self.wheels]
        self._jobs, self._progress = jobs, progress
        self._read: set[Member] = set()

    def read_neighbours(self, judged: Sequence[Plan], platform: Platform, catalog: Catalog) -> None:
        """Read the libraries that the judged binaries name, and those that they could clash with."""
        needed: set[str] = set()
        own_names: set[str] = set()
        opened: list[str] = []
        for plan in judged:
            for path, binary in plan.host_binaries().items():
                needed.update(binary.needed)
                own_names.add(unhashed(path))
                for companion in catalog.companions(path, binary.soname):
                    opened += companion.opens
        frameworks = set(map(catalog.framework, needed))
        has_runtime = any(map(catalog.one_per_process, own_names))
        keys = {platform.name_key(posixpath.basename(name)) for name in needed | own_names}

        wanted = []
        for wheel, name, member in self._libraries(platform):
            # A framework's small libraries show cheaply what it has loaded before any extension.
            shows_framework = (
                wheel.name.project in frameworks and member.size <= SMALL and catalog.framework(name)
            )
            is_rival = has_runtime and catalog.one_per_process(name)
            if (
                platform.name_key(name) in keys
                or shows_framework
                or is_rival
                or catalog.matches(name, opened)
            ):
                wanted.append(member)
        self._read_members(wanted)

    def read_further(self, platform: Platform, catalog: Catalog) -> bool:
        """Read what the libraries that were read need, and their frameworks. Return whether there was any."""
        keys: set[str] = set()
        frameworks: set[str | None] = set()
        for plan in self.plans:
            for path, binary in plan.host_binaries().items():
                keys.update(platform.name_key(posixpath.basename(name)) for name in binary.needed)
                frameworks.add(catalog.framework(path))
        frameworks.discard(None)
        wanted = [
            member
            for _, name, member in self._libraries(platform)
            if platform.name_key(name) in keys or catalog.framework(name) in frameworks
        ]
        self._read_members(wanted)
        return bool(wanted)

    def _libraries(self, platform: Platform) -> list[tuple[Wheel, str, Member]]:
        """Return each unread member that is named like a library, with its file name."""
        libraries = []
        for wheel in self.wheels:
            for path, member in wheel.members.items():
                name = path.rpartition("/")[2]
                if platform.is_library_name(name) and member not in self._read:
                    libraries.append((wheel, name, member))
        return libraries

    def _read_members(self, members: list[Member]) -> None:
        self._read.update(members)
        members = sorted(members, key=lambda member: -member.size)
        total = sum(member.size for member in members)
        with working("reading --with", total, self._jobs, self._progress) as workers:

            def read(member: Member) -> Binary | None:
                reader = member.check(workers.advance)
                try:
                    return read_binary(reader)
                except FormatError:
                    # It is not judged, and a file that needs it is reported as lacking it.
                    return None

            binaries = dict(zip(members, workers.pool.map(read, members), strict=True))
        for index, wheel in enumerate(self.wheels):
            entries = {
                path: Entry(member, member.mode, binaries[member], path)
                for path, member in wheel.members.items()
                if member in binaries
            }
            if entries:
                self.plans[index] = self.plans[index].with_entries(entries)


def _unread_plan(wheel: Wheel) -> Plan:
    entries = {path: Entry(member, member.mode, None, path) for path, member in wheel.members.items()}
    return Plan(name=wheel.name, dist_info=wheel.dist_info, entries=entries)

"""The wheels and installed packages beside the one at hand, which `--with` and `--provided-by` name.

Listing them reads only names. Their libraries are read when something asks for them.
"""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from felloe.archive import Checking, Member
from felloe.binary import Binary, System, may_be_binary, read_binary
from felloe.environment.installed import InstalledPackage, read_installed_packages
from felloe.environment.interpreter import find_python, inspect_interpreter, python_in
from felloe.environment.plans import FindStale, installed_plan, wheel_name
from felloe.errors import FormatError
from felloe.sdk import is_library_name
from felloe.wheel import Entry, Plan, Progress, Wheel, WheelName, working
from felloe.wheel.metadata import read_fields

# Where an environment keeps its packages. The first is site-packages itself, or a folder of `pip --target`.
_PACKAGE_FOLDERS = (".", "lib*/*/site-packages", "lib*/*/dist-packages", "Lib/site-packages")
_PYTHON_NAME = re.compile(r"(python|pypy)[\d.t]*(exe)?")


class _Listing(NamedTuple):
    paths: list[str]
    requires: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Neighbour:
    """A wheel's file, or an installed package."""

    name: WheelName
    source: Path | InstalledPackage
    # The user named this very wheel, and not a folder or a glob that holds it.
    is_named: bool = False

    @property
    def requires(self) -> tuple[str, ...]:
        """Its Requires-Dist lines, as written."""
        return self._listing.requires

    @cached_property
    def libraries(self) -> frozenset[str]:
        """The file names of its libraries."""
        return frozenset(path.rpartition("/")[2] for path in self._listing.paths if is_library_name(path))

    def read(self, read_wheel: Callable[[Path], Plan], find_stale: FindStale) -> Plan:
        """Return its plan, with every binary read. `find_stale` is as for `installed_plan`."""
        if isinstance(self.source, Path):
            return read_wheel(self.source)
        return installed_plan(self.source, find_stale, gpu_code=True)

    @cached_property
    def _listing(self) -> _Listing:
        if isinstance(self.source, InstalledPackage):
            paths = [row.path for row in self.source.record() if not row.path.startswith("../")]
            return _Listing(paths, self.source.requires)
        with Wheel(self.source) as wheel:
            metadata = wheel.read(f"{wheel.dist_info}/METADATA")
            return _Listing(list(wheel.members), tuple(read_fields(metadata, "Requires-Dist")))


def find_wheels(place: str) -> dict[Path, bool]:
    """Return the wheels that a file, a folder or a glob stands for, and which were named themselves."""
    if os.path.isdir(place):
        return dict.fromkeys(sorted(Path(place).glob("*.whl")), False)
    if os.path.exists(place):
        return {Path(place): True}
    matches = [Path(match) for match in sorted(glob.glob(place)) if match.endswith(".whl")]
    return dict.fromkeys(matches, False)


def find_neighbours(place: str) -> list[Neighbour]:
    """Return the wheels that `place` stands for, and the packages that are installed there.

    An environment may be named by its folder, its site-packages or its Python. Nothing of it is run.
    """
    is_python = os.path.isfile(place) and _PYTHON_NAME.fullmatch(Path(place).name) is not None
    neighbours = []
    if not is_python:
        for path, is_named in find_wheels(place).items():
            neighbours.append(Neighbour(WheelName.parse(path.name), path, is_named))
    if is_python or os.path.isdir(place):
        for package in _installed_at(Path(place)):
            # An editable install does not show where its wheel would put its libraries.
            if not package.is_editable:
                neighbours.append(Neighbour(wheel_name(package), package))
    return neighbours


def find_installed(python: str) -> list[Neighbour]:
    """Return what is installed in an environment or a folder, or for a Python that is named as a command."""
    if python_in(python) or shutil.which(python):
        packages = list(inspect_interpreter(find_python(python)).packages.values())
    else:
        packages = _installed_at(Path(python)) if os.path.exists(python) else []
    return [Neighbour(wheel_name(package), package) for package in packages]


def _installed_at(path: Path) -> list[InstalledPackage]:
    roots = [path] if path.is_dir() else [path.parent, path.absolute().parent.parent]
    folders = []
    for root in roots:
        for pattern in _PACKAGE_FOLDERS:
            folders += [os.path.join(root, folder) for folder in sorted(glob.glob(pattern, root_dir=root))]
    return list(read_installed_packages(folders).values())


def fits_beside(name: WheelName, other: WheelName | Plan) -> bool:
    """Return whether some machine and Python take both wheels. Of a plan, the binaries tell the machine."""
    other_name = other.name if isinstance(other, Plan) else other
    is_for_any_machine = System.ANY in (name.system, other.target.system)
    if not is_for_any_machine and not name.target.overlaps(other.target):
        return False
    return not set(name.python_minors).isdisjoint(other_name.python_minors)


class PartlyReadWheels:
    """Open wheels, as plans in which only the binaries that were asked for have been read."""

    def __init__(
        self, paths: Sequence[Path], stack: ExitStack, jobs: int | None, progress: Progress | None
    ) -> None:
        self.wheels = [stack.enter_context(Wheel(path)) for path in paths]
        self.plans = [_unread_plan(wheel) for wheel in self.wheels]
        self._jobs = jobs
        self._progress = progress
        self._read: set[Member] = set()

    def unread(self) -> Iterator[tuple[Wheel, str, Member]]:
        """Yield each member that has not been read, with its wheel and its file name."""
        for wheel in self.wheels:
            for path, member in wheel.members.items():
                if member not in self._read:
                    yield wheel, path.rpartition("/")[2], member

    def read(self, members: Sequence[Member], stage: str) -> list[Binary]:
        """Read some members' headers into `plans`, and return them. `stage` titles the progress bar."""
        self._read.update(members)
        members = sorted(members, key=lambda member: -member.size)
        total = sum(member.size for member in members)
        with working(stage, total, self._jobs, self._progress) as workers:

            def read_one(member: Member) -> Binary | None:
                reader = member.check(Checking(workers.advance, may_be_binary, hashes=False))
                try:
                    return read_binary(reader)
                except FormatError:
                    # It is not judged, and a file that needs it is reported as lacking it.
                    return None

            binaries = dict(zip(members, workers.pool.map(read_one, members), strict=True))
        entries: dict[int, dict[str, Entry]] = {}
        for member, binary in binaries.items():
            index, path = self._places[member]
            entries.setdefault(index, {})[path] = Entry(member, member.mode, binary, path)
        for index, changed in entries.items():
            self.plans[index] = self.plans[index].with_entries(changed)
        return [binary for binary in binaries.values() if binary is not None]

    @cached_property
    def _places(self) -> dict[Member, tuple[int, str]]:
        """Each member's wheel, by its position, and its path there."""
        places = {}
        for index, wheel in enumerate(self.wheels):
            for path, member in wheel.members.items():
                places[member] = index, path
        return places


def _unread_plan(wheel: Wheel) -> Plan:
    entries = {path: Entry(member, member.mode, None, path) for path, member in wheel.members.items()}
    return Plan(name=wheel.name, dist_info=wheel.dist_info, entries=entries)

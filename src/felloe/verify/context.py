"""The wheels of `--with`, which are used and not judged: which of them to take, and what to read of them."""

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

from felloe.archive import SMALL, Member
from felloe.binary import HostBinary
from felloe.environment.neighbours import PartlyReadWheels, find_wheels, fits_beside
from felloe.errors import SettingsError
from felloe.platforms import Platform
from felloe.sdk import Catalog, unhashed
from felloe.wheel import Plan, WheelName

_STAGE = "reading --with"


def context_paths(values: Iterable[str]) -> dict[Path, bool]:
    """Return the wheels that `--with` names, and whether each was named itself and not by its folder."""
    paths: dict[Path, bool] = {}
    for value in values:
        found = find_wheels(value)
        if not found:
            hint = "give a wheel or a folder of wheels, such as `pip download -d DIR` fills"
            raise SettingsError(f"--with {value}: there is no wheel there", hint)
        for path, is_named in found.items():
            paths[path] = is_named or paths.get(path, False)
    return paths


def refuse_misfits(offered: dict[Path, bool], judged: Sequence[WheelName]) -> None:
    """Refuse a wheel that `--with` names itself, and that is of no use. A folder may hold anything."""
    for path, is_named in offered.items():
        if is_named and not any(fits_beside(WheelName.parse(path.name), name) for name in judged):
            raise SettingsError(
                f"--with {path.name} cannot be installed beside {judged[0]}",
                "give its wheel for the same Python and platform",
            )


class JudgedWheels:
    """The names of some wheels that are installed together."""

    def __init__(self, names: Iterable[WheelName]) -> None:
        self._projects: set[str] = set()
        # Wheels with the same tags fit beside the same others.
        self._by_tags: dict[tuple[Sequence[str], ...], WheelName] = {}
        for name in names:
            self._projects.add(name.project)
            self._by_tags[name.pythons, name.abis, name.platforms] = name

    def go_with(self, name: WheelName) -> bool:
        """Return whether a wheel is of another project, and can be installed beside all of these."""
        if name.project in self._projects:
            return False
        return all(fits_beside(name, other) for other in self._by_tags.values())


def choose_context(paths: Iterable[Path], judged: Sequence[WheelName]) -> list[Path]:
    """Return those of `paths` that go with the judged wheels: one for each other project."""
    chosen: dict[str, Path] = {}
    wheels = JudgedWheels(judged)
    for path in paths:
        name = WheelName.parse(path.name)
        if not wheels.go_with(name):
            continue
        first = chosen.setdefault(name.project, path)
        if WheelName.parse(first.name) != name:
            raise SettingsError(
                f"--with gives both {first.name} and {path.name}, and only one can be installed",
                "keep one of them; to try both, run verify twice",
            )
    return list(chosen.values())


def read_nearest(
    context: PartlyReadWheels, judged: Sequence[Plan], platform: Platform, catalog: Catalog
) -> None:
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
    for wheel, name, member in context.unread():
        if not platform.is_library_name(name):
            continue
        is_named = platform.name_key(name) in keys or catalog.matches(name, opened)
        # A framework's small libraries show cheaply what it has loaded before any extension.
        is_small = member.size <= SMALL
        shows_framework = wheel.name.project in frameworks and is_small and catalog.framework(name)
        is_rival = has_runtime and catalog.one_per_process(name)
        if is_named or shows_framework or is_rival:
            wanted.append(member)
    context.read(wanted, _STAGE)


def read_further(context: PartlyReadWheels, platform: Platform, catalog: Catalog) -> bool:
    """Read what the libraries that were read need, and their frameworks. Return whether there was any."""
    keys: set[str] = set()
    frameworks: set[str | None] = set()
    for plan in context.plans:
        for path, binary in plan.host_binaries().items():
            keys.update(platform.name_key(posixpath.basename(name)) for name in binary.needed)
            frameworks.add(catalog.framework(path))
    frameworks.discard(None)
    wanted = []
    for _, name, member in context.unread():
        if not platform.is_library_name(name):
            continue
        if platform.name_key(name) in keys or catalog.framework(name) in frameworks:
            wanted.append(member)
    context.read(wanted, _STAGE)
    return bool(wanted)


def read_all_needed(context: PartlyReadWheels, platform: Platform) -> None:
    """Read what the libraries that were read need, and what those need in turn, to any depth."""
    unread: dict[str, list[Member]] = {}
    for _, name, member in context.unread():
        if platform.is_library_name(name):
            unread.setdefault(platform.name_key(name), []).append(member)
    binaries = [binary for plan in context.plans for binary in plan.host_binaries().values()]
    while binaries:
        wanted = []
        for binary in binaries:
            for name in binary.needed:
                wanted += unread.pop(platform.name_key(posixpath.basename(name)), [])
        binaries = [binary for binary in context.read(wanted, _STAGE) if isinstance(binary, HostBinary)]

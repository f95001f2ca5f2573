"""The wheels of `--with`, which are used and not judged: which of them to take, and what to read of them."""

import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from felloe.archive import SMALL, Member
from felloe.binary import HostBinary
from felloe.environment import InstalledPackage, python_in
from felloe.environment.neighbours import PartlyReadWheels, find_wheels, fits_beside
from felloe.environment.plans import installed_plan
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.platforms import InstalledGraph, Platform
from felloe.requirements import PackageMetadata, dependencies_by_extra, metadata_of, walk_requirements
from felloe.sdk import Catalog, unhashed
from felloe.wheel import Plan, WheelName

_STAGE = "reading --with"
_GIVE_ANOTHER = "give wheels that fit; `pip download` takes --python-version and --platform"


def is_environment(value: str) -> bool:
    """Return whether a `--with` names a Python or its environment, and not wheels."""
    if os.path.isdir(value):
        return python_in(value) is not None
    return not value.endswith(".whl") and shutil.which(value) is not None


def required_among(installed: Sequence[InstalledPackage], plans: Sequence[Plan]) -> list[Plan]:
    """Return the plans of the installed packages that `plans` may bring, where they are not among those."""
    at_hand = {package.project: package for package in installed}
    metadata = {name: PackageMetadata(requires=package.requires) for name, package in at_hand.items()}
    metadata |= {plan.name.project: metadata_of(plan) for plan in plans}
    given: list[str] = [plan.name.project for plan in plans]
    needs = walk_requirements(
        packages=given,
        find=lambda dependency: dependency.project if dependency.project in metadata else None,
        dependencies=lambda project, extra: dependencies_by_extra(metadata[project]).get(extra, []),
    )
    projects = {dependency.project for _, dependency in needs}.intersection(at_hand).difference(given)
    return [installed_plan(at_hand[name], lambda paths: [], gpu_code=False) for name in sorted(projects)]


def context_paths(values: Iterable[str]) -> dict[str, dict[Path, bool]]:
    """Return the wheels of each `--with`, and whether each was named itself and not by its folder."""
    offered = {}
    for value in values:
        offered[value] = find_wheels(value)
        if not offered[value]:
            hint = "give a wheel, an environment, or a folder of wheels such as `pip download -d DIR` fills"
            raise SettingsError(f"--with {value}: there is no wheel there", hint)
    return offered


def refuse_misfits(offered: dict[str, dict[Path, bool]], judged: Sequence[WheelName]) -> None:
    """Refuse a wheel that `--with` names itself, and that is of no use. A folder may hold anything."""
    for path, is_named in chain.from_iterable(wheels.items() for wheels in offered.values()):
        if is_named and not any(fits_beside(WheelName.parse(path.name), name) for name in judged):
            raise SettingsError(f"--with {path.name} cannot be installed beside {judged[0]}", _GIVE_ANOTHER)


def refuse_unused(offered: dict[str, dict[Path, bool]], sets: Sequence[Sequence[WheelName]]) -> None:
    """Refuse a `--with` that adds no wheel to any of the judged `sets`. It may hold the judged wheels."""
    judged = list(chain.from_iterable(sets))
    groups = [JudgedWheels(names) for names in sets]
    for value, paths in offered.items():
        names = [WheelName.parse(path.name) for path in paths]
        others = [name for name in names if name not in judged]
        is_used = any(group.go_with(name) for group in groups for name in others)
        if others and groups and not is_used:
            lines = [f"--with {value} has no wheel that can be installed beside {judged[0]}:"]
            lines += [f"  {name}: {groups[0].why_not(name)}" for name in others]
            raise SettingsError("\n".join(lines), _GIVE_ANOTHER)


def check_passed_over(paths: Iterable[Path], graph: InstalledGraph) -> Iterator[Finding]:
    """Report the requirements of a set that `--with` has, but only in builds that do not fit the set."""
    site = graph.site
    present = {plan.name.project for plan in site.plans}
    passed_over: dict[str, list[WheelName]] = {}
    for path in paths:
        name = WheelName.parse(path.name)
        if name.project not in present:
            passed_over.setdefault(name.project, []).append(name)
    if not passed_over:
        return
    wheels = JudgedWheels(plan.name for plan in site.wheels)
    required = {project for plan in site.wheels for project in graph.always_brought(plan)}
    for project in sorted(required.intersection(passed_over)):
        details = [f"{name}: {wheels.why_not(name)}" for name in passed_over[project]]
        heading = f"nothing was checked against {project}, since --with has no wheel of it that fits:"
        yield codes.NOT_CHECKED.at("", heading, _GIVE_ANOTHER, details=details)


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

    def why_not(self, name: WheelName) -> str:
        """Return why a wheel does not go with these."""
        if name.project in self._projects:
            return f"another build of {name.project} is being verified"
        for other in self._by_tags.values():
            if set(name.python_minors).isdisjoint(other.python_minors):
                return f"it is for {'.'.join(name.pythons)}, not {'.'.join(other.pythons)}"
            if not fits_beside(name, other):
                return f"it is for {name.target}, not {other.target}"
        return "it does not fit the other given wheels"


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

"""Writing a chosen set down: as a pylock.toml with all that it depends on, or as constraints."""

import os
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from felloe.atomic import Batch, Guard
from felloe.errors import Error, SettingsError
from felloe.install.applying.installer import pin_of, settled_pins, setup_for, with_typed_login
from felloe.install.applying.routes import first_sound_route, possible_routes
from felloe.install.applying.tools import Job, ResolutionError, Route, ToolRequirement, tool_for
from felloe.install.choice import Choice, InstallPlan, PlannedPackage
from felloe.install.picks import Pick
from felloe.install.request import OTHER_MANAGERS_LOCKS
from felloe.install.sources import PackageSources
from felloe.repository import IndexFile, RemoteIndex, local_path, parse_file_name, redact_url
from felloe.requirements import Environment
from felloe.settings import read_toml

if TYPE_CHECKING:
    from packaging.pylock import Package

FilePath = str | os.PathLike[str]

_OTHER_TOOLS_FILES = ("uv.lock", *OTHER_MANAGERS_LOCKS, "pyproject.toml")
_CONSTRAINTS_HEADING = "# Written by `felloe install --constraints`, which replaces this file."


def write_lock(choice: Choice, path: FilePath) -> None:
    """Write the set and all that it depends on as a pylock.toml. The installer resolves the rest.

    A file for which the index gives no SHA-256 is fetched to compute one.
    """
    write_files(choice, lock=path)


def write_constraints(choice: Choice, path: FilePath) -> None:
    """Write the set's versions. Given to `pip install -c`, they keep other packages from replacing torch."""
    write_files(choice, constraints=path)


def write_files(choice: Choice, *, lock: FilePath | None = None, constraints: FilePath | None = None) -> None:
    """Write a lock, constraints or both, or neither if one fails. Only felloe's own files are replaced."""
    plan = choice.plan
    outputs = []
    if lock is not None:
        others = [] if constraints is None else [Path(constraints)]
        guard = Guard(is_own=_is_own_lock, inputs=others, hint="give --lock another file")
        outputs.append((_require_file(lock, "pylock.toml"), guard, _render_lock))
    if constraints is not None:
        inputs = [Path(limit.source) for limit in plan.settings.limits]
        hint = "--constraints writes a file; to have yours obeyed, name it in PIP_CONSTRAINT or UV_CONSTRAINT"
        guard = Guard(is_own=partial(_is_own_constraints, plan), inputs=inputs, hint=hint)
        outputs.append((_require_file(constraints, "constraints.txt"), guard, _render_constraints))
    for path, guard, _ in outputs:
        guard.check(path)
    with Batch() as batch:
        for path, guard, render in outputs:
            text = render(plan)
            with batch.writing(path, guard) as file:
                file.write(text.encode())


def _require_file(path: FilePath, example: str) -> Path:
    if not Path(path).name or Path(path).is_dir():
        raise SettingsError(f"{os.fspath(path)!r} is a folder", f"name a file, such as {example}")
    if Path(path).name in _OTHER_TOOLS_FILES:
        raise SettingsError(f"another tool keeps its own data in {path}", f"name a file such as {example}")
    return Path(path)


def _is_own_lock(path: Path) -> bool:
    try:
        return read_toml(path).get("created-by") == "felloe"
    except SettingsError:
        return False


def _is_own_constraints(plan: InstallPlan, path: Path) -> bool:
    """Return whether a file holds only what felloe wrote. Pins that the user has added make it theirs."""
    text = path.read_text("utf-8", "replace")
    heading, _, rest = text.partition("\n")
    # Whoever wrote these very pins loses nothing.
    return heading == _heading_for(rest) or text == _pins(plan)


def _heading_for(pins: str) -> str:
    return f"{_CONSTRAINTS_HEADING} Checksum {zlib.crc32(pins.encode()):08x}"


def _pins(plan: InstallPlan) -> str:
    return "".join(sorted(f"{name}=={member.installed_version}\n" for name, member in plan.members.items()))


def _render_constraints(plan: InstallPlan) -> str:
    pins = _pins(plan)
    return f"{_heading_for(pins)}\n{pins}"


def _render_lock(plan: InstallPlan) -> str:
    import tomli_w
    from packaging.markers import Marker
    from packaging.pylock import Pylock
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    with closing(PackageSources(plan.request, plan.settings)) as sources:
        members = [_published(plan, sources, member) for member in plan.members.values()]
        packages = [_locked_member(sources, member) for member in members]
        for pick in _resolve_ordinary(plan, sources, members):
            if pick.project not in plan.members:
                packages.append(_locked_pick(plan, sources, plan.settled.get(pick.project, pick)))
    markers = plan.interpreter.markers
    machine = " and ".join(f"{name} == {markers[name]!r}" for name in ("sys_platform", "platform_machine"))
    lock = Pylock(
        lock_version=Version("1.0"),
        created_by="felloe",
        requires_python=SpecifierSet(f"=={markers['python_version']}.*"),
        environments=[Marker(machine)],
        packages=sorted(packages, key=lambda package: package.name),
    )
    return tomli_w.dumps(lock.to_dict())


def _published(plan: InstallPlan, sources: PackageSources, member: PlannedPackage) -> PlannedPackage:
    """Return a member with a file of an index. One that stays installed has none so far."""
    if member.file is not None:
        return member
    indexes = list(sources.set_links)
    if plan.index is not None:
        indexes.append(sources.open(plan.index.address))
    found = sources.find(
        member.build, indexes, Environment.of(plan.interpreter.tags, plan.interpreter.markers)
    )
    if found is None:
        raise Error(
            f"cannot lock the set: {member.build} stays installed, and no index that was named has it",
            "name its index with --index-url, or pass --upgrade",
        )
    index, file = found
    return replace(member, file=file, source=index.address)


def _resolve_ordinary(
    plan: InstallPlan, sources: PackageSources, members: Sequence[PlannedPackage]
) -> Sequence[Pick]:
    needed = [*plan.dependencies, *plan.also_asked]
    if not needed:
        return []
    requirements = [ToolRequirement(dependency) for dependency in needed]
    pins = [*map(pin_of, members), *settled_pins(plan, {})]
    unsettled = [dependency for dependency in needed if dependency.project not in plan.settled]
    with tempfile.TemporaryDirectory(prefix="felloe-") as scratch:
        tool = tool_for(setup_for(plan, plan.interpreter, Path(scratch)))

        def resolve(route: Route) -> Sequence[Pick]:
            return tool.resolve(Job(requirements=requirements, pins=pins, route=route), afresh=True)

        try:
            routes = possible_routes(plan, sources, unsettled, Path(scratch))
            return first_sound_route(plan, sources, routes, resolve)[1]
        except ResolutionError as error:
            raise Error(f"cannot lock the set: {error.message}", error.hint) from None


def _locked_member(sources: PackageSources, member: PlannedPackage) -> "Package":
    assert member.file is not None
    index = sources.reader_of(member.source)
    # pip takes a wheel whose name and metadata disagree only as a direct reference.
    package = _locked_file(index, member.file, is_direct=member.build.metadata.omits_label)
    if package.archive or index.is_flat:
        return package
    return replace(package, index=redact_url(index.address))


def _locked_pick(plan: InstallPlan, sources: PackageSources, pick: Pick) -> "Package":
    name = parse_file_name(unquote(redact_url(pick.url or "")).rpartition("/")[2])
    if pick.url is None or name is None:
        raise Error(
            f"cannot lock the set: {pick.project} comes from a folder, a repository or a nameless archive",
            "build a wheel of it, and name that with --find-links",
        )
    file = IndexFile(name=name, link=pick.url, hashes=f"sha256={pick.sha256}" if pick.sha256 else "")
    # The installer leaves the login out of the address, and a file without a hash has to be fetched.
    address = with_typed_login(pick.url, plan)
    return _locked_file(sources.open(address, flat=True), file, is_direct=pick.is_direct)


def _locked_file(index: RemoteIndex, file: IndexFile, *, is_direct: bool) -> "Package":
    from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel
    from packaging.utils import canonicalize_name

    if file.digest and file.digest[0] == "sha256":
        sha256, size = file.digest[1], file.size
    else:
        sha256, size = index.measure(file)
    name, url, hashes = file.name.text, redact_url(file.url), {"sha256": sha256}
    project = canonicalize_name(file.name.project)
    if is_direct:
        archive = PackageArchive(url=url, size=size, hashes=hashes)
        if url.startswith("file:"):
            archive = PackageArchive(path=local_path(url).as_posix(), size=size, hashes=hashes)
        return Package(name=project, archive=archive)
    if file.name.wheel is None:
        sdist = PackageSdist(name=name, url=url, size=size, hashes=hashes)
        return Package(name=project, version=file.name.version, sdist=sdist)
    wheel = PackageWheel(name=name, url=url, size=size, hashes=hashes)
    return Package(name=project, version=file.name.version, wheels=[wheel])

"""Writing a chosen set down: as a pylock.toml with all that it depends on, or as constraints."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from felloe.atomic import replacing
from felloe.errors import Error, SettingsError
from felloe.install.choice import Choice
from felloe.install.solution import Solution
from felloe.repository import RemoteIndex, local_path, redact_url
from felloe.resolve import Conflict, PackageSet, SetMember

if TYPE_CHECKING:
    from packaging.pylock import Package


def write_lock(choice: Choice, path: str | os.PathLike[str]) -> None:
    """Write the set and all that it depends on as a pylock.toml.

    A file for which the index gives no SHA-256 is fetched to compute one.
    """
    import tomli_w
    from packaging.markers import Marker
    from packaging.pylock import Pylock
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    _require_file(path, "pylock.toml")
    solution = choice.solution
    markers = solution.destination.environment.markers
    machine = " and ".join(f"{name} == {markers[name]!r}" for name in ("sys_platform", "platform_machine"))
    with closing(solution.sources):
        members = _with_all_dependencies(solution)
        lock = Pylock(
            lock_version=Version("1.0"),
            created_by="felloe",
            requires_python=SpecifierSet(f"=={markers['python_version']}.*"),
            environments=[Marker(machine)],
            packages=[_locked_package(members[name]) for name in sorted(members)],
        )
    with replacing(Path(path)) as file:
        tomli_w.dump(lock.to_dict(), file)


def write_constraints(choice: Choice, path: str | os.PathLike[str]) -> None:
    """Write the set's versions. Given to `pip install -c`, they keep other packages from replacing torch."""
    _require_file(path, "constraints.txt")
    lines = [f"{name}=={member.installed_version}\n" for name, member in choice.solution.members.items()]
    with replacing(Path(path)) as file:
        file.write("".join(sorted(lines)).encode())


def _require_file(path: str | os.PathLike[str], example: str) -> None:
    if not Path(path).name or Path(path).is_dir():
        raise SettingsError(f"{os.fspath(path)!r} is a folder", f"name a file, such as {example}")


def _with_all_dependencies(solution: Solution) -> PackageSet:
    published = {}
    for name, member in solution.members.items():
        twin = solution.published(member)
        if twin is None:
            raise Error(
                f"cannot lock the set: {member.release} stays installed, and no index that was named has it",
                "name its index with --index-url, or pass --upgrade",
            )
        published[name] = twin
    members = solution.search.solver.with_ordinary(published)
    if isinstance(members, Conflict):
        hint = members.hint or "add --extra-index-url for ordinary packages"
        raise Error(f"cannot lock the set: {members.reason}", hint)
    return members


def _locked_package(member: SetMember) -> "Package":
    from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel
    from packaging.utils import canonicalize_name

    file, index = member.file, member.release.source
    assert isinstance(index, RemoteIndex)
    if file.digest and file.digest[0] == "sha256":
        sha256, size = file.digest[1], file.size
    else:
        sha256, size = index.measure(file)
    name, url, hashes = file.name.text, redact_url(file.url), {"sha256": sha256}
    project = canonicalize_name(member.release.project)
    if member.metadata.omits_label:
        # pip takes a wheel whose name and metadata disagree only as a direct reference.
        archive = PackageArchive(url=url, size=size, hashes=hashes)
        if url.startswith("file:"):
            archive = PackageArchive(path=local_path(url).as_posix(), size=size, hashes=hashes)
        return Package(name=project, archive=archive)
    is_wheel = file.name.wheel is not None
    return Package(
        name=project,
        version=member.release.version,
        index=None if index.is_flat else redact_url(index.address),
        wheels=[PackageWheel(name=name, url=url, size=size, hashes=hashes)] if is_wheel else None,
        sdist=None if is_wheel else PackageSdist(name=name, url=url, size=size, hashes=hashes),
    )

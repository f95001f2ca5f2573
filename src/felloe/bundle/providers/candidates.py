"""The wheels and installed packages that `--provided-by` names, before their libraries are read."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from felloe.binary import System
from felloe.errors import SettingsError
from felloe.platforms import Platform, Python, stale_builds
from felloe.wheel import Plan, Wheel, WheelName
from felloe.wheel.metadata import read_fields

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

    from felloe.environment import InstalledPackage

_LIBRARY = re.compile(r"\.(?:so(?:\.\w+)*|dll|dylib)$", re.IGNORECASE)
# Where an environment keeps its packages. The first is site-packages itself, or a folder of `pip --target`.
_PACKAGE_FOLDERS = (".", "lib*/*/site-packages", "lib*/*/dist-packages", "Lib/site-packages")


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Candidate:
    """What the list of a wheel's files and its METADATA tell, which is quick to learn."""

    name: WheelName
    # The file names of its libraries.
    libraries: frozenset[str]
    requires: tuple[str, ...]
    read: Callable[[], Plan]
    versions: "SpecifierSet | None" = None
    is_named: bool = False


def split_provider(value: str) -> "tuple[str, SpecifierSet | None]":
    """Split a value of `--provided-by` into its path and the range, such as `>=13,<14`, after a wheel."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    match = re.fullmatch(r"(.*\.whl)\s*(?:=(?!=))?(.+)", value)
    if match is None or value.endswith(".whl") or os.path.exists(value):
        return value, None
    try:
        return match[1], SpecifierSet(match[2])
    except InvalidSpecifier as error:
        raise SettingsError(
            f"--provided-by ends in {match[2]!r}, which is not a version range", "write 'WHEEL>=13,<14'"
        ) from error


def list_candidates(
    value: str, plan: Plan, platform: Platform, read_wheel: Callable[[Path], Plan]
) -> list[Candidate]:
    """Return what one value of `--provided-by` stands for, and could be installed beside `plan`."""
    path, versions = split_provider(value)
    if os.path.isdir(path) or _is_python(path):
        found = [_in_wheel(wheel, read_wheel) for wheel in sorted(Path(path).glob("*.whl"))]
        found += [_installed(package, plan, platform) for package in _installed_packages(Path(path))]
    elif os.path.exists(path) or (path.endswith(".whl") and not glob.has_magic(path)):
        return [replace(_in_wheel(Path(path), read_wheel), versions=versions, is_named=True)]
    else:
        wheels = [Path(match) for match in sorted(glob.glob(path)) if match.endswith(".whl")]
        found = [replace(_in_wheel(wheel, read_wheel), versions=versions) for wheel in wheels]
    if not found:
        raise SettingsError(
            f"--provided-by names {path}, where there is no wheel and no installed package",
            "give a wheel, a folder of wheels or an environment; --require-sdk needs none of these",
        )
    return [candidate for candidate in found if _goes_with(candidate.name, plan)]


def _goes_with(name: WheelName, plan: Plan) -> bool:
    """Whether a wheel is another project's, and is for the same machines and Pythons."""
    suits_machine = name.system is System.ANY or name.target.overlaps(plan.target)
    suits_python = not set(name.python_minors).isdisjoint(plan.name.python_minors)
    return suits_machine and suits_python and name.project != plan.name.project


def _in_wheel(path: Path, read_wheel: Callable[[Path], Plan]) -> Candidate:
    with Wheel(path) as wheel:
        return Candidate(
            name=wheel.name,
            libraries=_library_names(wheel.members),
            requires=tuple(read_fields(wheel.read(f"{wheel.dist_info}/METADATA"), "Requires-Dist")),
            read=partial(read_wheel, path),
        )


def _is_python(path: str) -> bool:
    return os.path.isfile(path) and re.fullmatch(r"(python|pypy)[\d.t]*(exe)?", Path(path).name) is not None


def _installed_packages(path: Path) -> Iterator["InstalledPackage"]:
    """Yield the packages of an environment, which may be named by its Python. Nothing of it is run."""
    from felloe.environment import read_installed_packages

    roots = [path] if path.is_dir() else [path.parent, path.absolute().parent.parent]
    folders = [
        os.path.join(root, folder)
        for root in roots
        for pattern in _PACKAGE_FOLDERS
        for folder in sorted(glob.glob(pattern, root_dir=root))
    ]
    for package in read_installed_packages(folders).values():
        # An editable install does not show where its wheel would put its libraries.
        if not package.is_editable:
            yield package


def _installed(package: "InstalledPackage", plan: Plan, platform: Platform) -> Candidate:
    from felloe.environment.plans import installed_plan, wheel_name

    python = Python("cp", plan.name.python_minors[0])
    paths = [row[0] for row in package.record() if not row[0].startswith("../")]
    return Candidate(
        name=wheel_name(package),
        libraries=_library_names(paths),
        requires=package.requires,
        read=partial(
            installed_plan,
            package,
            partial(stale_builds, target=platform.target, python=python),
            gpu_code=True,
        ),
    )


def _library_names(paths: Iterable[str]) -> frozenset[str]:
    return frozenset(path.rpartition("/")[2] for path in paths if _LIBRARY.search(path))

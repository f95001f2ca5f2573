"""Runs scikit-build-core for a project, with felloe's steps before and after it."""

import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from felloe.atomic import replacing
from felloe.backend.build import Build
from felloe.backend.byproducts import write_byproducts
from felloe.backend.cmake_package import write_cmake_package
from felloe.backend.codegen import generate
from felloe.backend.contents import check_contents
from felloe.backend.finishing import Finishing, finish, plan_finishing
from felloe.backend.metadata import project_fields, providing
from felloe.backend.preset import choose_preset
from felloe.backend.project import Project, Request
from felloe.backend.report import status
from felloe.backend.shipped import with_autoload, write_python_files
from felloe.backend.source import RECORD
from felloe.backend.switches import ConfigSettings
from felloe.backend.text import write_if_changed
from felloe.backend.workspace import workspace
from felloe.backend.wrapped import wrapped_backend, wrapped_settings
from felloe.errors import Error, SettingsError

# CMake reads these once, and then keeps what it made of them in its cache.
_CACHED_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS", "CMAKE_TOOLCHAIN_FILE")


def make_wheel(project: Project, destination: Path, metadata: str | None, *, editable: bool) -> str:
    request, switches = project.request, project.request.switches
    if sys.platform != "linux":
        raise Error(f"felloe.backend builds on Linux, and this is {sys.platform}", "use a Linux machine")
    theirs = wrapped_settings(request, "editable" if editable else "wheel")
    if editable and theirs.editable.mode == "inplace":
        raise SettingsError("an inplace editable install would write to the source tree", "use 'redirect'")
    if not isinstance(default_type := theirs.cmake.build_type, str):
        raise SettingsError("cmake.build-type is a list, and a backend is built one way", "give one type")
    preset = choose_preset(switches, default_type or "Release")
    fields, jobs = project_fields(project), switches.jobs()
    finishing = Finishing() if editable else plan_finishing(request)
    chosen = switches.text("BUILD_DIR") or project.config.build_dir
    # An unpacked sdist is built once and thrown away.
    keep = editable or preset.coverage or not (request.root / "PKG-INFO").is_file()
    with (
        workspace(request.root, request.path(chosen) if chosen else None, preset.name, keep=keep) as work,
        _environment(request.root, jobs),
        providing(fields),
        tempfile.TemporaryDirectory(prefix="felloe-") as staging,
    ):
        build = Build(project=project, preset=preset, editable=editable, work=work)
        sdk = f", {project.sdk.profile.label} in {project.sdk.root}" if project.sdk else ""
        status(f"building {preset.name} in {work}, against torch {project.torch.version}{sdk}")
        _drop_stale_state(build, (theirs.cmake.define, theirs.cmake.args, theirs.cmake.toolchain_file))
        write_cmake_package(build, generate(project, work))
        write_python_files(build)
        settings = _settings(build, use_own_folder=bool(chosen or not theirs.build_dir))
        if theirs.wheel.packages is None:
            settings |= _package_setting(request)
        hook = wrapped_backend().build_editable if editable else wrapped_backend().build_wheel
        wheel = Path(staging, hook(staging, settings, metadata))
        check_contents(build, wheel)
        wheel = with_autoload(build, wheel) if editable else finish(build, finishing, wheel)
        write_byproducts(build)
        return _publish(wheel, destination)


def make_metadata_by_building(project: Project, destination: Path, *, editable: bool) -> str:
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        name = make_wheel(project, Path(folder), None, editable=editable)
        with zipfile.ZipFile(Path(folder, name)) as wheel:
            members = [path for path in wheel.namelist() if path.split("/")[0].endswith(".dist-info")]
            wheel.extractall(destination, members)
    return members[0].split("/")[0]


def make_sdist(project: Project, destination: Path) -> str:
    theirs = wrapped_settings(project.request, "sdist")
    with providing(project_fields(project)), tempfile.TemporaryDirectory(prefix="felloe-") as staging:
        record = Path(staging, RECORD)
        write_if_changed(record, project.source.as_toml())
        settings = project.request.switches.others | {f"sdist.force-include.{record}": RECORD}
        if (project.request.root / RECORD).exists():
            settings["sdist.exclude"] = [*theirs.sdist.exclude, RECORD]
        return _publish(Path(staging, wrapped_backend().build_sdist(staging, settings)), destination)


def _settings(build: Build, *, use_own_folder: bool) -> ConfigSettings:
    ours: ConfigSettings = {
        "cmake.build-type": build.preset.build_type,
        "cmake.define.Felloe_DIR": str(build.own_dir),
    }
    if use_own_folder:
        ours["build-dir"] = str(build.work).replace("{", "{{").replace("}", "}}")
    if build.preset.instrumented:
        ours["install.strip"] = "false"
    elif build.debug_symbols_dir:
        ours["install.strip"] = "true"
    return build.project.request.switches.others | ours


def _package_setting(request: Request) -> ConfigSettings:
    """scikit-build-core looks in the same places, but only for a package with the project's name."""
    for parent in ("src", "python", "."):
        if (request.root / parent / request.package / "__init__.py").is_file():
            return {"wheel.packages": [str(Path(parent, request.package))]}
    return {}


def _drop_stale_state(build: Build, defines: object) -> None:
    binary_dir = Path(build.cmake_report().get("binary-dir", build.work))
    given = [os.environ.get(name) for name in _CACHED_VARIABLES], defines
    key, stamp = hashlib.sha256(ascii(given).encode()).hexdigest(), build.own_dir / "cached"
    if stamp.is_file() and stamp.read_text() != key:
        (binary_dir / "CMakeCache.txt").unlink(missing_ok=True)
    write_if_changed(stamp, key)
    if not build.project.request.switches.flag("FETCH_DEPS"):
        return
    # Newer CMakes note what they have fetched outside _deps.
    for name in ("_deps", "CMakeFiles/fc-stamp"):
        if (binary_dir / name).is_dir():
            status(f"removing {binary_dir / name}")
            shutil.rmtree(binary_dir / name)


@contextmanager
def _environment(root: Path, jobs: int | None) -> Iterator[None]:
    """For generators and CMake steps: no backend loads with torch, and no __pycache__ is left behind."""
    added = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    # CMake spells paths as PWD does, and a spelling through a link would escape the prefix maps.
    added["PWD"] = str(root)
    added |= {"CMAKE_BUILD_PARALLEL_LEVEL": str(jobs)} if jobs else {}
    before = {name: os.environ[name] for name in added if name in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        os.environ.update(before)


def _publish(file: Path, destination: Path) -> str:
    with replacing(destination / file.name) as copy, file.open("rb") as source:
        shutil.copyfileobj(source, copy)
    return file.name

"""Runs scikit-build-core for a project, with felloe's steps before and after it."""

import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from felloe.atomic import replacing
from felloe.backend.cmake.extra_outputs import write_extra_outputs
from felloe.backend.cmake.gpu_compilers import compiler_defines, gpu_targets
from felloe.backend.cmake.package import ROCM_STAND_IN, write_cmake_package
from felloe.backend.log import status
from felloe.backend.project.metadata import project_fields, providing
from felloe.backend.project.resolved import HIP, SOURCE_RECORD, ResolvedProject
from felloe.backend.project.settings import ProjectSettings, scikit_build_hooks, scikit_build_settings
from felloe.backend.project.switches import ConfigSettings, Preset, choose_preset
from felloe.backend.steps.codegen import generate
from felloe.backend.steps.post_build import PostBuild, check_wheel, read_post_build, run_post_build
from felloe.backend.steps.python_files import with_autoload, write_python_files
from felloe.backend.workspace import WheelBuild, workspace
from felloe.errors import Error, SettingsError
from felloe.pytorch import cmake_architecture
from felloe.text import write_if_changed

if TYPE_CHECKING:
    from scikit_build_core.settings.skbuild_model import ScikitBuildSettings

# CMake reads these once, and then keeps what it made of them in its cache.
_CACHED_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS", "CMAKE_TOOLCHAIN_FILE")
_CACHED_GPU_VARIABLES = ("CUDAHOSTCXX", "CUDAFLAGS")


def make_wheel(project: ResolvedProject, destination: Path, metadata: str | None, *, editable: bool) -> str:
    """Build a wheel into `destination`, and return its file name."""
    settings = project.settings
    if sys.platform != "linux":
        raise Error(f"felloe.backend builds on Linux, and this is {sys.platform}", "use a Linux machine")
    theirs = scikit_build_settings(settings, "editable" if editable else "wheel")
    if editable and theirs.editable.mode == "inplace":
        raise SettingsError("an inplace editable install would write to the source tree", "use 'redirect'")
    preset = _preset(settings, theirs)
    gpu_defines = _gpu_defines(project, theirs)
    post_build = PostBuild() if editable else read_post_build(settings)
    build_dir = _chosen_build_dir(settings)
    # An unpacked sdist is built once and thrown away.
    keep = editable or preset.coverage or not (settings.root / "PKG-INFO").is_file()
    with (
        _environment(settings.root, settings.switches.jobs()),
        providing(project_fields(project)),
        workspace(settings.root, build_dir, preset.name, keep=keep) as work,
        tempfile.TemporaryDirectory(prefix="felloe-") as staging,
    ):
        build = WheelBuild(project=project, preset=preset, editable=editable, work=work)
        _announce(build, gpu_defines)
        _drop_stale_cmake_cache(build, theirs, gpu_defines)
        if settings.switches.flag("FETCH_DEPS"):
            _drop_fetched_dependencies(build)
        write_cmake_package(build, generate(project, work), write_python_files(build))

        hooks = scikit_build_hooks()
        hook = hooks.build_editable if editable else hooks.build_wheel
        wheel = Path(staging, hook(staging, _config_settings(build, theirs, gpu_defines), metadata))

        check_wheel(build, wheel)
        if editable and not settings.is_extension:
            wheel = with_autoload(project, wheel)
        wheel = run_post_build(build, post_build, wheel)
        write_extra_outputs(build)
        return _copy_into(destination, wheel)


def make_metadata_by_building(project: ResolvedProject, destination: Path, *, editable: bool) -> str:
    """Build a wheel, unpack its .dist-info folder into `destination`, and return that folder's name."""
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        name = make_wheel(project, Path(folder), None, editable=editable)
        with zipfile.ZipFile(Path(folder, name)) as wheel:
            members = [path for path in wheel.namelist() if path.split("/")[0].endswith(".dist-info")]
            wheel.extractall(destination, members)
    return members[0].split("/")[0]


def make_sdist(project: ResolvedProject, destination: Path) -> str:
    """Build an sdist that records its commit and has no label, and return its file name."""
    settings = project.settings
    theirs = scikit_build_settings(settings, "sdist")
    # pip refuses a wheel whose version is not its sdist's, and a label would name the maker's torch.
    project = replace(project, source=structs.replace(project.source, label=project.source.label or ""))
    fields = project_fields(project, for_sdist=True)
    with providing(fields), tempfile.TemporaryDirectory(prefix="felloe-") as staging:
        record = Path(staging, SOURCE_RECORD)
        write_if_changed(record, project.source.as_toml())
        config_settings = settings.switches.others | {f"sdist.force-include.{record}": SOURCE_RECORD}
        if (settings.root / SOURCE_RECORD).exists():
            config_settings["sdist.exclude"] = [*theirs.sdist.exclude, SOURCE_RECORD]
        sdist = Path(staging, scikit_build_hooks().build_sdist(staging, config_settings))
        return _copy_into(destination, sdist)


def _preset(settings: ProjectSettings, theirs: "ScikitBuildSettings") -> Preset:
    default_type = theirs.cmake.build_type
    if not isinstance(default_type, str):
        raise SettingsError("cmake.build-type is a list, and a wheel is built one way", "give one type")
    return choose_preset(settings.switches, default_type or "Release")


def _chosen_build_dir(settings: ProjectSettings) -> Path | None:
    chosen = settings.switches.text("BUILD_DIR") or settings.config.build_dir
    return settings.path(chosen) if chosen else None


def _gpu_defines(project: ResolvedProject, theirs: "ScikitBuildSettings") -> dict[str, str]:
    """Return the CMake variables for the GPU's compiler and targets, less any that the project defines."""
    language = project.gpu_language
    if language is None or project.build_sdk is None:
        return {}
    defines = compiler_defines(language, project.build_sdk)
    targets = gpu_targets(project.settings, language, project.torch)
    status(f"compiling GPU code for {', '.join(targets)}")
    defines[f"CMAKE_{language.name}_ARCHITECTURES"] = ";".join(map(cmake_architecture, targets))
    return {name: value for name, value in defines.items() if name not in theirs.cmake.define}


def _announce(build: WheelBuild, gpu_defines: dict[str, str]) -> None:
    project = build.project
    against = f"torch {project.torch.version}"
    if project.sdk is not None:
        against += f", {project.sdk.profile.label} in {project.sdk.root}"
    status(f"building {build.preset.name} in {build.work}, against {against}")
    for name, value in gpu_defines.items():
        status(f"{name} is {value}")
    if project.hipified:
        status("translating the CUDA sources with torch's hipify")


def _config_settings(
    build: WheelBuild, theirs: "ScikitBuildSettings", gpu_defines: dict[str, str]
) -> ConfigSettings:
    """Return the config settings that scikit-build-core is called with."""
    settings = build.project.settings
    ours: ConfigSettings = {
        "cmake.build-type": build.preset.build_type,
        "cmake.define.Felloe_DIR": str(build.own_dir),
    }
    for name, value in gpu_defines.items():
        ours[f"cmake.define.{name}"] = value
    if build.project.gpu_language is HIP:
        ours["cmake.define.CMAKE_HIP_COMPILER_ROCM_ROOT"] = str(build.own_dir / ROCM_STAND_IN)
    if _chosen_build_dir(settings) or not theirs.build_dir:
        ours["build-dir"] = str(build.work).replace("{", "{{").replace("}", "}}")
    if build.preset.instrumented:
        ours["install.strip"] = "false"
    elif build.debug_symbols_dir:
        ours["install.strip"] = "true"
    # scikit-build-core looks in the same places, but only for a package with the project's name.
    package_folder = settings.package_folder()
    if theirs.wheel.packages is None and package_folder is not None:
        ours["wheel.packages"] = [str(package_folder.relative_to(settings.root))]
    return settings.switches.others | ours


def _cmake_binary_dir(build: WheelBuild) -> Path:
    return Path(build.cmake_report().get("binary-dir", build.work))


def _drop_stale_cmake_cache(
    build: WheelBuild, theirs: "ScikitBuildSettings", gpu_defines: dict[str, str]
) -> None:
    """Make CMake start afresh if something has changed that it would otherwise go on remembering."""
    given: tuple[object, ...] = (
        [os.environ.get(name) for name in _CACHED_VARIABLES],
        (theirs.cmake.define, theirs.cmake.args, theirs.cmake.toolchain_file),
    )
    if gpu_defines:
        given += ([os.environ.get(name) for name in _CACHED_GPU_VARIABLES], gpu_defines)
    key = hashlib.sha256(ascii(given).encode()).hexdigest()
    stamp = build.own_dir / "cached"
    if stamp.is_file() and stamp.read_text() != key:
        (_cmake_binary_dir(build) / "CMakeCache.txt").unlink(missing_ok=True)
    write_if_changed(stamp, key)


def _drop_fetched_dependencies(build: WheelBuild) -> None:
    # Newer CMakes note what they have fetched outside _deps.
    for name in ("_deps", "CMakeFiles/fc-stamp"):
        folder = _cmake_binary_dir(build) / name
        if folder.is_dir():
            status(f"removing {folder}")
            shutil.rmtree(folder)


@contextmanager
def _environment(root: Path, jobs: int | None) -> Iterator[None]:
    """Set the variables that generators and CMake run with."""
    added = {
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        # CMake spells paths as PWD does, and a spelling through a link would escape the prefix maps.
        "PWD": str(root),
    }
    if jobs:
        added["CMAKE_BUILD_PARALLEL_LEVEL"] = str(jobs)
    before = {name: os.environ[name] for name in added if name in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        os.environ.update(before)


def _copy_into(destination: Path, file: Path) -> str:
    with replacing(destination / file.name) as copy, file.open("rb") as source:
        shutil.copyfileobj(source, copy)
    return file.name

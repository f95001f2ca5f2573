"""Checks on the wheel that scikit-build-core wrote, made before anything is bundled into it."""

import os
import re
import zipfile
from pathlib import Path

from felloe.backend.build import Build
from felloe.backend.config import TABLE
from felloe.backend.project_settings import ProjectSettings
from felloe.backend.python_files import LOADER
from felloe.errors import Error

_CHUNK = 4 << 20
# nvlink notes its command line in relocatable device code. No flag stops it, and nothing reads it.
_NVLINK_NOTE = re.compile(rb"-arch sm_\w+ -m 64 ")
_LONGEST_NOTE = 1 << 16
_INSTALL_HINT = "leave wheel.install-dir unset, and keep 'wheel' in any install.components"


def check_wheel(build: Build, path: Path) -> None:
    """Refuse a wheel that could not be loaded, or that holds a path of this machine."""
    settings = build.project.settings
    if not build.cmake_report():
        raise Error(
            "CMakeLists.txt does not use felloe's module", "call find_package(Felloe CONFIG REQUIRED) in it"
        )
    # An editable wheel holds little, and is meant to point at this machine.
    if build.editable:
        return
    with zipfile.ZipFile(path) as wheel:
        if settings.is_extension:
            _check_extension(settings, path.name, wheel.namelist())
        else:
            _check_device_backend(settings, path.name, wheel.namelist())
        if not build.preset.instrumented and not settings.config.allow_build_paths:
            _check_paths(build, wheel)


def _check_extension(settings: ProjectSettings, wheel_name: str, members: list[str]) -> None:
    if f"{settings.package}/{LOADER}" not in members:
        raise Error(f"{wheel_name} lacks {settings.package}/{LOADER}", _INSTALL_HINT)
    for member in members:
        if "-none-" in wheel_name and re.search(r"\.(cpython-[^/]*|abi3)\.so$", member):
            raise Error(
                f"{member} is a module for CPython, but the wheel's tag says that any Python will do",
                "remove wheel.py-api from [tool.scikit-build]",
            )


def _check_device_backend(settings: ProjectSettings, wheel_name: str, members: list[str]) -> None:
    autoload = f"{settings.autoload_module}.py"
    if autoload not in members:
        raise Error(f"{wheel_name} lacks {autoload}, so it would break `import torch`", _INSTALL_HINT)
    stem = re.escape(settings.device_module.replace(".", "/"))
    if not any(re.fullmatch(rf"{stem}(/__init__)?(\.py|\.[^/]*so)", member) for member in members):
        raise Error(
            f"the wheel has no module {settings.device_module}, which torch is to register as the device's",
            f"write it, or set device-module in {TABLE}; the package goes in src/ or the top folder",
        )


def _check_paths(build: Build, wheel: zipfile.ZipFile) -> None:
    sdk = build.project.sdk
    # Code may well name the SDK's usual folder, as a place to look at run time.
    folders = [os.fsencode(path) for path in build.local_paths() if sdk is None or path != sdk.root]
    for name in wheel.namelist():
        found = _find_path(wheel, name, folders)
        if found is not None:
            raise Error(
                f"{name} holds the path {os.fsdecode(found)} of this machine",
                "remove the define or search path that puts it there, or set allow-build-paths",
            )


def _find_path(wheel: zipfile.ZipFile, name: str, folders: list[bytes]) -> bytes | None:
    """Return the first of `folders` that a member spells out, if it is a binary."""
    whole_path = re.compile(rb"(?<![\w./-])(%s)(?![\w.-])" % b"|".join(map(re.escape, folders)))
    overlap = max(map(len, folders)) + 1
    with wheel.open(name) as file:
        window = file.read(4)
        if window != b"\x7fELF":
            return None
        while chunk := file.read(_CHUNK):
            kept = window[-_LONGEST_NOTE:]
            window = kept + chunk
            # A plain search is much quicker than the pattern, and nearly always finds nothing.
            if not any(folder in window for folder in folders):
                continue
            for match in whole_path.finditer(window, max(1, len(kept) - overlap)):
                before = window[window.rfind(b"\0", 0, match.start()) + 1 : match.start()]
                if not _NVLINK_NOTE.search(before):
                    return match[1]
    return None

"""Checks on the wheel that scikit-build-core wrote, made before anything is bundled into it."""

import os
import re
import zipfile
from pathlib import Path

from felloe.backend.build import Build
from felloe.backend.config import TABLE
from felloe.backend.metadata import autoload_module
from felloe.errors import Error

_CHUNK = 4 << 20


def check_contents(build: Build, path: Path) -> None:
    request = build.project.request
    if not build.cmake_report():
        raise Error(
            "CMakeLists.txt does not use felloe's module", "call find_package(Felloe CONFIG REQUIRED) in it"
        )
    # An editable wheel holds little, and is meant to point at this machine.
    if build.editable:
        return
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        if f"{autoload_module(request)}.py" not in names:
            raise Error(
                f"{path.name} lacks {autoload_module(request)}.py, so it would break `import torch`",
                "leave wheel.install-dir unset, and keep 'wheel' in any install.components",
            )
        _check_device_module(request.device_module, names)
        if not (build.preset.instrumented or request.config.allow_build_paths):
            _check_paths(build, wheel)


def _check_device_module(module: str, names: list[str]) -> None:
    stem = re.escape(module.replace(".", "/"))
    if not any(re.fullmatch(rf"{stem}(/__init__)?(\.py|\.[^/]*so)", name) for name in names):
        raise Error(
            f"the wheel has no module {module}, which torch is to register as the device's",
            f"write it, or set device-module in {TABLE}; the package goes in src/ or the top folder",
        )


def _check_paths(build: Build, wheel: zipfile.ZipFile) -> None:
    sdk = build.project.sdk
    # Code may well name the SDK's usual folder, as a place to look at run time.
    folders = [os.fsencode(path) for path in build.local_paths() if sdk is None or path != sdk.root]
    whole = re.compile(rb"(?<![\w./-])(%s)(?![\w.-])" % b"|".join(map(re.escape, folders)))
    overlap = max(map(len, folders)) + 1
    for name in wheel.namelist():
        with wheel.open(name) as file:
            if (window := file.read(4)) != b"\x7fELF":
                continue
            while chunk := file.read(_CHUNK):
                window = window[-overlap:] + chunk
                if any(folder in window for folder in folders) and (match := whole.search(window, 1)):
                    raise Error(
                        f"{name} holds the path {os.fsdecode(match[1])} of this machine",
                        "remove the define or search path that puts it there, or set allow-build-paths",
                    )

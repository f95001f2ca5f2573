"""Writes the package that `find_package(Felloe)` loads: this build's facts, then Felloe.cmake."""

import hashlib
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from felloe.backend.build import Build
from felloe.backend.metadata import autoload_module
from felloe.backend.preset import feature_defines, feature_states
from felloe.backend.text import write_if_changed
from felloe.errors import Error, SettingsError
from felloe.sdk import building
from felloe.settings import suggest

Value = bool | str | Path | Sequence[str | Path]


def write_cmake_package(build: Build, generated: list[Path]) -> None:
    # Copied, so that Ninja can run again after an isolated build's environment is gone.
    for name in ("Felloe.cmake", "link_check.py"):
        write_if_changed(build.own_dir / name, Path(__file__).with_name(name).read_text(encoding="utf-8"))
    lines = [f"set({name} {_argument(value)})\n" for name, value in _variables(build, generated).items()]
    lines.append('include("${CMAKE_CURRENT_LIST_DIR}/Felloe.cmake")\n')
    write_if_changed(build.own_dir / "FelloeConfig.cmake", "".join(lines))


def _variables(build: Build, generated: list[Path]) -> dict[str, Value]:
    project, config, sdk = build.project, build.project.config, build.project.sdk
    features = feature_states(config, project.request.switches)
    listed_dirs = _folders(build, config.library_dirs, "library-dirs")
    library_dirs = listed_dirs + (sdk.library_dirs() if sdk else [])
    search_path = listed_dirs + (building.own_library_dirs(sdk) if sdk else [])
    # Ninja goes by dates, and an upgraded torch or SDK can have older files than the one it replaces.
    versions = ascii((project.torch.version, project.torch.git_version, project.sdk_version))
    defines = [
        f"-D{project.torch.abi_define}",
        f"-DFELLOE_DEPENDENCIES_{hashlib.sha256(versions.encode()).hexdigest()[:12]}",
        *(building.defines(sdk) if sdk else ()),
        *feature_defines(config, features),
    ]
    return {
        **features,
        "FELLOE_PACKAGE": project.request.package,
        "FELLOE_DEVICE": config.device,
        "FELLOE_AUTOLOAD_MODULE": autoload_module(project.request),
        "FELLOE_BUILD_DIR": build.work,
        "FELLOE_SANITIZER": build.preset.sanitizer or "",
        "FELLOE_COVERAGE": build.preset.coverage,
        "FELLOE_MAP_PATHS": not build.preset.instrumented,
        "FELLOE_PYTHON": Path(os.path.realpath(sys.executable)),
        "FELLOE_PYTHON_INCLUDE_DIRS": _python_include_dirs(),
        "FELLOE_TORCH_DIR": project.torch.root,
        "FELLOE_TORCH_VERSION": project.torch_release,
        "FELLOE_TORCH_INCLUDE_DIRS": [path for path in project.torch.include_dirs if path.is_dir()],
        "FELLOE_TORCH_CXX_STANDARD": str(project.torch.cxx_standard),
        "FELLOE_SDK_DIR": sdk.root if sdk else "",
        "FELLOE_SDK_VERSION": project.sdk_version or "",
        # As flags, since CMake would take a bare name for a target of the project's.
        "FELLOE_SDK_LIBRARIES": _library_flags(build, library_dirs),
        "FELLOE_INCLUDE_DIRS": _folders(build, config.include_dirs, "include-dirs")
        + (sdk.include_dirs if sdk else []),
        "FELLOE_LIBRARY_DIRS": library_dirs,
        # An editable install never leaves this machine, so it may name the SDK's folders.
        "FELLOE_EDITABLE_SEARCH_PATH": [
            path for path in search_path if build.editable and not building.holds_stubs(sdk, path)
        ],
        "FELLOE_GENERATED_DIR": build.work / "generated",
        "FELLOE_GENERATED_SOURCES": [
            path for path in generated if path.suffix in (".c", ".cc", ".cpp", ".cxx")
        ],
        "FELLOE_DEFINES": _command_line(build, defines),
        "FELLOE_COMPILE_FLAGS": _command_line(build, _compile_flags(build)),
        "FELLOE_LINK_FLAGS": _command_line(build, _link_flags(build)),
        "FELLOE_GCC_COMPILE_FLAGS": _command_line(build, config.gcc.compile_flags),
        "FELLOE_GCC_LINK_FLAGS": _command_line(build, config.gcc.link_flags),
        "FELLOE_CLANG_COMPILE_FLAGS": _command_line(build, config.clang.compile_flags),
        "FELLOE_CLANG_LINK_FLAGS": _command_line(build, config.clang.link_flags),
    }


def _compile_flags(build: Build) -> list[str]:
    flags = build.preset.compile_flags() + (["-g"] if build.debug_symbols_dir else [])
    # gcov and the sanitizers' reports need the real paths.
    if not build.preset.instrumented:
        # Where folders nest, GCC applies the last map that fits.
        nested_last = sorted(build.local_paths().items(), key=lambda item: len(item[0].parts))
        flags += [f"-ffile-prefix-map={path}={name}" for path, name in nested_last]
    sdk = build.project.sdk
    return [*flags, *(building.compile_flags(sdk) if sdk else ()), *build.project.config.compile_flags]


def _link_flags(build: Build) -> list[str]:
    sdk, config = build.project.sdk, build.project.config
    return [*build.preset.link_flags(), *(building.link_flags(sdk) if sdk else ()), *config.link_flags]


def _command_line(build: Build, flags: Sequence[str]) -> str:
    words = []
    for flag in flags:
        # CMake and Ninja would each expand some of these, so such a flag goes round them in a file.
        if re.search(r"[$;#\n]", flag):
            path = build.own_dir / "flags" / hashlib.sha256(os.fsencode(flag)).hexdigest()[:16]
            write_if_changed(path, re.sub(r"""[\s\\'"]""", r"\\\g<0>", flag))
            flag = f"@{path}"
        words.append(flag)
    return shlex.join(words)


def _folders(build: Build, templates: Sequence[str], key: str) -> list[Path]:
    folders = [build.folder(template, key) for template in templates]
    for folder in folders:
        if not (folder.is_dir() or folder.is_relative_to(build.work)):
            raise SettingsError(f"{folder}, which {key} lists, is not a folder", f"correct {key}")
    return folders


def _library_flags(build: Build, folders: list[Path]) -> list[str]:
    sdk, listed = build.project.sdk, build.project.config.sdk_libraries
    if listed is None:
        usual = sdk.profile.toolchain.libraries if sdk else ()
        return [f"-l:{file}" for name in usual if (file := building.library_file(name, folders))]
    may_arrive = any(folder.is_relative_to(build.work) for folder in folders)
    flags = []
    for name in listed:
        file = building.library_file(name, folders)
        # A mistyped name would otherwise be reported by the linker, after everything has been compiled.
        if sdk and not file and not may_arrive:
            found = (re.match(r"lib(.+?)\.(so\b|a$)", path.name) for top in folders for path in top.glob("*"))
            present = {match[1] for match in found if match}
            raise SettingsError(
                f"sdk-libraries lists {name!r}, but {sdk.root} has no lib{name}.so or lib{name}.a",
                suggest(name, present) if present else "check library-dirs in the SDK's profile",
            )
        flags.append(f"-l:{file}" if file else f"-l{name}")
    return flags


def _python_include_dirs() -> list[Path]:
    folders = list(dict.fromkeys(Path(sysconfig.get_path(name)) for name in ("include", "platinclude")))
    if not (folders[0] / "Python.h").is_file():
        raise Error(f"Python.h is not in {folders[0]}", "install Python's headers, such as python3-dev")
    return [folder for folder in folders if folder.is_dir()]


def _argument(value: Value) -> str:
    """A bracket argument, in which CMake expands nothing."""
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    items = [value] if isinstance(value, str | Path) else value
    for item in items:
        if isinstance(item, Path) and ";" in str(item):
            raise Error(f"CMake cannot work with the semicolon in {item}", "rename that folder")
    text = ";".join(map(str, items))
    fence = "="
    while f"]{fence}" in text:
        fence += "="
    return f"[{fence}[{text}]{fence}]"

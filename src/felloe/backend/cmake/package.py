"""Writing the package that `find_package(Felloe)` loads: this build's facts, then Felloe.cmake."""

import hashlib
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from felloe.backend.project.config import Config
from felloe.backend.project.libraries import libraries_beside_torch, library_flags, sdk_library_dirs
from felloe.backend.project.resolved import CUDA, HIP, ResolvedProject
from felloe.backend.workspace import WheelBuild
from felloe.errors import Error, SettingsError
from felloe.pytorch import hip_preprocessor_flags
from felloe.pytorch.stable_abi import TARGET_MACRO, target_macro_value
from felloe.sdk import building
from felloe.text import write_if_changed

Value = bool | str | Path | Sequence[str | Path]


# CMake will not compile HIP without ROCm's package hip-lang, which links the runtime. ROCm's wheels lack
# that package and Debian's does not load. felloe links the runtime itself, so it gives CMake an empty one.
ROCM_STAND_IN = "rocm"


def write_cmake_package(build: WheelBuild, generated: list[Path], python_files: list[Path]) -> None:
    """Write the package. `generated` are the generators' outputs, and `python_files` are to be installed."""
    # Copied, so that Ninja can run again after an isolated build's environment is gone.
    for name in ("Felloe.cmake", "FelloeGpu.cmake", "link_check.py"):
        write_if_changed(build.own_dir / name, Path(__file__).with_name(name).read_bytes())
    if build.project.gpu_language is HIP:
        write_if_changed(build.own_dir / ROCM_STAND_IN / "lib/cmake/hip-lang/hip-lang-config.cmake", "")
    features = _feature_states(build.project)
    variables: dict[str, Value] = {
        **features,
        **_project_variables(build),
        **_torch_variables(build.project),
        **_sdk_variables(build),
        **_flag_variables(build, features),
        **_gpu_variables(build),
        "FELLOE_PYTHON_FILES": python_files,
        "FELLOE_GENERATED_DIR": build.work / "generated",
        "FELLOE_GENERATED_SOURCES": _compiled_sources(build.project, generated),
    }
    text = set_variables(variables) + 'include("${CMAKE_CURRENT_LIST_DIR}/Felloe.cmake")\n'
    write_if_changed(build.own_dir / "FelloeConfig.cmake", text)


def set_variables(variables: Mapping[str, Value]) -> str:
    """Return one `set` command for each variable, in which CMake expands nothing. A sequence is a list."""
    return "".join(f"set({name} {_argument(value)})\n" for name, value in variables.items())


def _argument(value: Value) -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    items = [value] if isinstance(value, str | Path) else value
    for item in items:
        if isinstance(item, Path) and ";" in str(item):
            raise Error(f"CMake cannot work with the semicolon in {item}", "rename that folder")
    text = ";".join(map(str, items))
    # A bracket argument ends at the first ]=] with as many signs as it began with.
    fence = "="
    while f"]{fence}" in text:
        fence += "="
    return f"[{fence}[{text}]{fence}]"


def _project_variables(build: WheelBuild) -> dict[str, Value]:
    settings = build.project.settings
    return {
        "FELLOE_PACKAGE": settings.package,
        "FELLOE_DEVICE": settings.config.device or "",
        "FELLOE_IS_EXTENSION": settings.is_extension,
        "FELLOE_AUTOLOAD_MODULE": settings.autoload_module,
        "FELLOE_BUILD_DIR": build.work,
        "FELLOE_SANITIZER": build.preset.sanitizer or "",
        "FELLOE_COVERAGE": build.preset.coverage,
        "FELLOE_MAP_PATHS": not build.preset.instrumented,
        "FELLOE_PYTHON": Path(os.path.realpath(sys.executable)),
        "FELLOE_PYTHON_INCLUDE_DIRS": _python_include_dirs(),
    }


def _torch_variables(project: ResolvedProject) -> dict[str, Value]:
    torch = project.torch
    return {
        "FELLOE_TORCH_DIR": torch.root,
        "FELLOE_TORCH_VERSION": project.torch_release,
        "FELLOE_TORCH_INCLUDE_DIRS": [path for path in torch.include_dirs if path.is_dir()],
        "FELLOE_STABLE_ABI": str(project.stable_release or ""),
        "FELLOE_TORCH_CXX_STANDARD": str(torch.cxx_standard),
        "FELLOE_TORCH_LIBRARIES": torch.libraries(gpu=project.gpu_language is not None, python=False),
    }


def _sdk_variables(build: WheelBuild) -> dict[str, Value]:
    project = build.project
    include_dirs = _folders(build, project.config.include_dirs, "include-dirs")
    listed_library_dirs = _folders(build, project.config.library_dirs, "library-dirs")
    library_dirs = listed_library_dirs + sdk_library_dirs(project)
    may_arrive = any(folder.is_relative_to(build.work) for folder in library_dirs)
    if project.build_sdk is not None:
        include_dirs += project.build_sdk.include_dirs

    # An editable install never leaves this machine, so it may name the SDK's folders.
    editable_search_path = []
    if build.editable:
        editable_search_path = [
            path for path in listed_library_dirs if not building.holds_stubs(project.sdk, path)
        ]
        if project.build_sdk is not None:
            editable_search_path += project.build_sdk.run_time_dirs
    # An extension may be loaded before torch, or need one of the SDK's libraries that torch has not loaded.
    site_search_path = []
    if project.settings.is_extension:
        site_search_path = [Path("torch/lib")]
        site_search_path += [path.parent for path in libraries_beside_torch(project)]

    return {
        "FELLOE_SDK_DIR": project.sdk.root if project.sdk else "",
        "FELLOE_SDK_VERSION": project.sdk_version or "",
        # As flags, since CMake would take a bare name for a target of the project's.
        "FELLOE_SDK_LIBRARIES": library_flags(project, library_dirs, may_arrive=may_arrive),
        "FELLOE_INCLUDE_DIRS": include_dirs,
        "FELLOE_LIBRARY_DIRS": library_dirs,
        "FELLOE_EDITABLE_SEARCH_PATH": editable_search_path,
        "FELLOE_SITE_SEARCH_PATH": list(dict.fromkeys(site_search_path)),
    }


def _flag_variables(build: WheelBuild, features: dict[str, bool]) -> dict[str, Value]:
    project = build.project
    config = project.config
    # Ninja goes by dates, and an upgraded torch or SDK can have older files than the one it replaces.
    versions = ascii((project.torch.version, project.torch.git_version, project.sdk_version))
    defines = [
        *project.torch.source_flags(project.gpu_language.sdk_name if project.gpu_language else None),
        f"-DFELLOE_DEPENDENCIES_{hashlib.sha256(versions.encode()).hexdigest()[:12]}",
    ]
    compile_flags = _host_flags(build)
    link_flags = build.preset.link_flags()
    if project.sdk is not None:
        defines += building.defines(project.sdk)
        compile_flags += building.compile_flags(project.sdk)
        link_flags += building.link_flags(project.sdk)
    if project.gpu_language is not None:
        defines.append(f"-DWITH_{project.gpu_language.name}")
    if project.hipified:
        defines.append("-DWITH_CUDA")
    defines += _macro_flags(build)
    flags = {
        "FELLOE_DEFINES": [*defines, *_feature_defines(config, features)],
        "FELLOE_COMPILE_FLAGS": [*compile_flags, *config.compile_flags],
        "FELLOE_LINK_FLAGS": [*link_flags, *config.link_flags],
        "FELLOE_GCC_COMPILE_FLAGS": config.gcc.compile_flags,
        "FELLOE_GCC_LINK_FLAGS": config.gcc.link_flags,
        "FELLOE_CLANG_COMPILE_FLAGS": config.clang.compile_flags,
        "FELLOE_CLANG_LINK_FLAGS": config.clang.link_flags,
    }
    return {name: _command_line(build, words) for name, words in flags.items()}


def _macro_flags(build: WheelBuild) -> list[str]:
    """Return the flags that define the project's macros, and the stable ABI's, for every compiler."""
    project = build.project
    macros = project.config.macros()
    flags = []
    if project.stable_release is not None:
        macros.pop(TARGET_MACRO, None)
        flags.append(f"-D{TARGET_MACRO}={target_macro_value(project.stable_release)}")
        if project.gpu_language is not None:
            # It declares the functions for streams, under the same names on ROCm.
            flags.append("-DUSE_CUDA")
    if macros:
        # In a header, a value is safe from CMake, Ninja, the shell, and nvcc's splitting at commas.
        text = "".join(f"#undef {name.partition('(')[0]}\n#define {name} {macros[name]}\n" for name in macros)
        header = build.own_dir / "macros.h"
        write_if_changed(header, text)
        flags += ["-include", str(header)]
    return flags


def _feature_states(project: ResolvedProject) -> dict[str, bool]:
    """Return whether each of the project's features is on."""
    config, switches = project.config, project.settings.switches
    return {name: switches.flag(name, config.feature(name).default) for name in config.features}


def _feature_defines(config: Config, states: dict[str, bool]) -> list[str]:
    """Return the -D flags for features in those states."""
    defines = []
    for name, enabled in states.items():
        feature = config.feature(name)
        value = feature.on if enabled else feature.off
        if value is not None:
            defines.append(f"-D{name}={value}")
        elif enabled:
            defines.append(f"-D{name}")
    return defines


def _gpu_variables(build: WheelBuild) -> dict[str, Value]:
    project = build.project
    language = project.gpu_language
    if language is None:
        return {"FELLOE_GPU_LANGUAGE": "", "FELLOE_HIPIFY": ""}
    flags = list(project.torch.gpu_flags(language.sdk_name).device_sources)
    if language is CUDA:
        # nvcc splits the value at commas, and hands it to a shell.
        host_flags = shlex.quote(f"@{_response_file(build, _host_flags(build))}")
        flags.append("-Xcompiler=" + re.sub(r'[\\,"]', r"\\\g<0>", host_flags))
    else:
        flags += _path_maps(build)
    if project.hipified:
        flags += hip_preprocessor_flags(project.config.gpu_flags)
    else:
        flags += project.config.gpu_flags
    hipify = [sys.executable, "-P", "-m", "felloe.backend.hipify"] if project.hipified else []
    return {
        "FELLOE_GPU_LANGUAGE": language.name,
        "FELLOE_GPU_FLAGS": shlex.join(flags).replace("$", "$$"),
        "FELLOE_RELOCATABLE_DEVICE_CODE": project.config.relocatable_device_code,
        "FELLOE_HIPIFY": hipify,
        "FELLOE_PROJECT_INCLUDE_DIRS": _folders(build, project.config.include_dirs, "include-dirs"),
    }


def _compiled_sources(project: ResolvedProject, generated: list[Path]) -> list[Path]:
    suffixes = [".c", ".cc", ".cpp", ".cxx"]
    if project.gpu_language is not None:
        suffixes += [".cu", ".hip"]
    return [path for path in generated if path.suffix in suffixes]


def _host_flags(build: WheelBuild) -> list[str]:
    flags = build.preset.compile_flags()
    if build.debug_symbols_dir:
        flags.append("-g")
    return flags + _path_maps(build)


def _path_maps(build: WheelBuild) -> list[str]:
    """Return the flags that keep this machine's folders out of the binaries."""
    # gcov and the sanitizers' reports need the real paths.
    if build.preset.instrumented:
        return []
    # Where folders nest, GCC applies the last map that fits.
    nested_last = sorted(build.local_paths().items(), key=lambda item: len(item[0].parts))
    return [f"-ffile-prefix-map={path}={name}" for path, name in nested_last]


def _command_line(build: WheelBuild, flags: Sequence[str]) -> str:
    words = []
    for flag in flags:
        # CMake and Ninja would each expand some of these, so such a flag goes round them in a file.
        if re.search(r"[$;#\n]", flag):
            flag = f"@{_response_file(build, [flag])}"
        words.append(flag)
    return shlex.join(words)


def _response_file(build: WheelBuild, flags: list[str]) -> Path:
    """Write flags to a file for GCC or Clang. It is named after its content, so that Ninja sees a change."""
    text = "\n".join(re.sub(r"""[\s\\'"]""", r"\\\g<0>", flag) for flag in flags)
    path = build.own_dir / "flags" / hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
    write_if_changed(path, text)
    return path


def _folders(build: WheelBuild, templates: Sequence[str], key: str) -> list[Path]:
    folders = [build.folder(template, key) for template in templates]
    for folder in folders:
        if not folder.is_dir() and not folder.is_relative_to(build.work):
            raise SettingsError(f"{folder}, which {key} lists, is not a folder", f"correct {key}")
    return folders


def _python_include_dirs() -> list[Path]:
    folders = list(dict.fromkeys(Path(sysconfig.get_path(name)) for name in ("include", "platinclude")))
    if not (folders[0] / "Python.h").is_file():
        raise Error(f"Python.h is not in {folders[0]}", "install Python's headers, such as python3-dev")
    return [folder for folder in folders if folder.is_dir()]

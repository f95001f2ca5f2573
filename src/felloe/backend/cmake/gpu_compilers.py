"""Telling CMake which compiler takes an extension's GPU code, and for which GPUs."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from felloe.backend.project.config import TABLE
from felloe.backend.project.resolved import CUDA, GpuLanguage
from felloe.backend.project.settings import ProjectSettings
from felloe.errors import Error
from felloe.pytorch import TorchBuild, choose_targets
from felloe.sdk import load_profile
from felloe.sdk.building import BuildSdk

_ROCM_LOCATION_FLAGS = ("--rocm-", "--hip-path", "--hip-version", "--hip-device-lib-path")


def gpu_targets(settings: ProjectSettings, language: GpuLanguage, torch: TorchBuild) -> list[str]:
    """Return the GPU targets: from torch's variable, else the `gpu` key, else those that torch has."""
    choice = choose_targets(
        load_profile(language.sdk_name),
        torch,
        variable=settings.switches.text,
        listed=settings.config.gpu,
        listed_in=f"gpu in {TABLE}",
    )
    return choice.targets


def compiler_defines(language: GpuLanguage, build_sdk: BuildSdk) -> dict[str, str]:
    """Return the CMake variables that make it compile `language` with this copy of the SDK."""
    if language is CUDA:
        return _nvcc_defines(build_sdk)
    return _hip_defines(build_sdk)


def _nvcc_defines(build_sdk: BuildSdk) -> dict[str, str]:
    if build_sdk.compiler is None:
        raise _no_compiler(build_sdk, "nvcc")
    defines = {"CMAKE_CUDA_COMPILER": str(build_sdk.compiler)}
    # The nvcc of NVIDIA's wheels looks in lib64, which they lack, so CMake's trial programs would not link.
    top = build_sdk.compiler.parent.parent
    if (top / "lib/libcudadevrt.a").is_file() and not (top / "lib64").exists():
        search = shlex.quote(f"-L{top / 'lib'}")
        defines["CMAKE_CUDA_FLAGS"] = f"{search} {os.environ.get('CUDAFLAGS', '')}".strip()
    return defines


def _hip_defines(build_sdk: BuildSdk) -> dict[str, str]:
    # CMake refuses hipcc, and wants the Clang behind it.
    clang, *flags = _ask_hipcc(build_sdk) or _clang_without_hipcc(build_sdk)
    # Clang takes the lld beside the name that it was run by, and /usr/bin may hold another version's.
    beside_its_tools = Path(clang).resolve().with_name("clang++")
    if beside_its_tools.is_file():
        clang = str(beside_its_tools)
    if not any(flag.startswith("--rocm-path") for flag in flags):
        flags.append(f"--rocm-path={build_sdk.sdk.root}")
    return {
        "CMAKE_HIP_COMPILER": os.environ.get("HIPCXX") or clang,
        "CMAKE_HIP_FLAGS": f"{shlex.join(flags)} {os.environ.get('HIPFLAGS', '')}".strip(),
    }


def _no_compiler(build_sdk: BuildSdk, program: str) -> Error:
    sdk, profile = build_sdk.sdk, build_sdk.sdk.profile
    remedy = profile.toolchain.device.how_to_install or "install it"
    if sdk.named and sdk.origin not in profile.find.variables:
        # The setting would win over any toolkit that the remedy brings.
        remedy = f"correct sdk-path, or remove it and {remedy}"
    return Error(
        f"{profile.label} in {sdk.root} has no {program}", f"{remedy}; USE_GPU=0 builds for the CPU alone"
    )


def _ask_hipcc(build_sdk: BuildSdk) -> list[str] | None:
    """Return the Clang that hipcc runs, and the flags with which it tells Clang where ROCm is."""
    if build_sdk.compiler is None:
        return None
    variables = {"HIPCC_VERBOSE": "1", "HIP_PLATFORM": "amd", "ROCM_PATH": str(build_sdk.sdk.root)}
    done = subprocess.run(
        [build_sdk.compiler, "--offload-arch=gfx90a", "-###", "-c", "-x", "hip", os.devnull],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    command = re.search(r"^hipcc-cmd: *(\S.*)", done.stdout, re.MULTILINE)
    if command is None:
        return None
    clang, *flags = shlex.split(command[1])
    return [clang, *(flag for flag in flags if flag.startswith(_ROCM_LOCATION_FLAGS))]


def _clang_without_hipcc(build_sdk: BuildSdk) -> list[str]:
    if build_sdk.clang is None:
        raise _no_compiler(build_sdk, "hipcc or clang++")
    return [str(build_sdk.clang)]

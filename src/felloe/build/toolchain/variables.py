"""The environment variables through which setuptools, torch, CMake and nvcc take a toolchain."""

import os
from collections.abc import Sequence

from felloe.build.toolchain.choosing import Toolchain
from felloe.jobs import job_count
from felloe.pytorch import TARGET_VARIABLES, cmake_architecture, format_target_variable
from felloe.sdk.building import filled

# What one compiler may take, with torch's headers.
_DEVICE_JOB_BYTES = 5 << 30
_HOST_JOB_BYTES = 2 << 30
_HOME_VARIABLES = {"cuda": ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), "rocm": ("ROCM_HOME", "ROCM_PATH")}


def variables_for(
    toolchain: Toolchain, *, has_gpu_flag: bool, first_on_path: Sequence[str] = ()
) -> dict[str, str]:
    """Return the variables to set.

    The user's own choice of targets and jobs stays, unless a flag overrules it.
    """
    variables: dict[str, str] = {}
    jobs = str(job_count(_DEVICE_JOB_BYTES if toolchain.toolkit else _HOST_JOB_BYTES))
    defaults = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("MAX_JOBS") or jobs}
    search_paths: dict[str, list[object]] = {"PATH": list(first_on_path)}

    compiler = toolchain.compiler
    if compiler.wrappers is not None:
        variables |= {
            "CC": compiler.cc,
            "CXX": compiler.cxx,
            "CUDAHOSTCXX": compiler.cxx,
            "NVCC_CCBIN": compiler.cxx,
        }
        search_paths["PATH"].insert(0, compiler.wrappers)
    if compiler.system_libraries is not None:
        search_paths["CMAKE_LIBRARY_PATH"] = [compiler.system_libraries]

    if toolchain.toolkit is not None and toolchain.home is not None:
        sdk, home, targets = toolchain.toolkit.sdk, toolchain.home, toolchain.targets.targets
        variables |= dict.fromkeys(_HOME_VARIABLES[sdk.name], str(home))
        environment = sdk.profile.toolchain.device.environment
        defaults |= zip(environment, filled(sdk, environment.values()), strict=True)
        if not sdk.shares_root:
            search_paths["PATH"].insert(0, home / "bin")
        # Many a setup.py builds no kernels if it sees no GPU.
        defaults["FORCE_CUDA"] = "1"
        chosen = {TARGET_VARIABLES[sdk.name]: format_target_variable(targets)}
        if sdk.name == "cuda":
            variables["CUDACXX"] = str(toolchain.device_compiler)
            # Each thread takes the memory of a job.
            defaults["NVCC_THREADS"] = "1"
            chosen["CUDAARCHS"] = ";".join(map(cmake_architecture, targets))
            if (home / "lib64/stubs").is_dir():
                search_paths["LIBRARY_PATH"] = [home / "lib64/stubs"]
        if has_gpu_flag:
            variables |= chosen
        else:
            defaults |= chosen

    for name, value in defaults.items():
        if not os.environ.get(name):
            variables.setdefault(name, value)
    for name, folders in search_paths.items():
        if folders:
            present = os.environ.get(name) or (os.defpath if name == "PATH" else "")
            variables[name] = os.pathsep.join(filter(None, [*map(str, folders), present]))
    return variables

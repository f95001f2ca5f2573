"""Real builds of small kernels with nvcc and with ROCm's Clang."""

import re
import shutil
import zipfile

import pytest

from felloe.backend import new_project
from support.backends import RELEASE, Project, readelf
from support.commands import felloe, run
from support.extensions import (
    CMAKE,
    linkable_gpu_torch,
    require_nvcc,
    tiny_extension,
)
from support.native import library
from support.rigs import published_wheel, require
from support.wheels import unpack

LIBRARY = "torch_tiny/lib/libtiny.so"
# Without torch's macros, the comparison is ambiguous. Without relocatable device code, `twice` is undefined.
CUDA_KERNEL = """
#include <c10/util/Half.h>
#include "twice.cuh"
static_assert(FROM_FLAGS == 2 && WITH_CUDA && LAST(1, 3) == 3 && sizeof(TEXT) == 8);
#ifdef NDEBUG
#error asserts must stay
#endif
__global__ void smaller(c10::Half* x, float* y) { y[0] = twice(x[0] < x[1]); }
extern "C" const char* launch() {
  smaller<<<1, 1>>>(nullptr, nullptr);
  return cudaGetLastError() ? __FILE__ : "";
}
"""
HIP_KERNEL = """
#include <hip/hip_runtime.h>
#if !defined(USE_ROCM) || !defined(__HIP_NO_HALF_OPERATORS__) || !defined(WITH_HIP) || defined(NDEBUG)
#error
#endif
__device__ float twice(float x);
__global__ void kernel(float* y) { y[0] = twice(y[1]); }
extern "C" const char* launch() {
  kernel<<<1, 1>>>(nullptr);
  return hipGetLastError() ? __FILE__ : "";
}
"""
TWICE = "__device__ float twice(float x) { return 2 * x; }\n"


def targets(built):
    return re.findall(r"\b(?:sm_|compute_|gfx)\w+", felloe("inspect", built.path).stdout)


def needed(library):
    return re.findall(r"Shared library: \[(.*)\]", readelf(library, "--dynamic"))


@pytest.fixture
def rocm_torch(tmp_path):
    require("hipcc", "clang++-15")
    return linkable_gpu_torch(tmp_path / "site", hip="5.2.21153")


@pytest.mark.parametrize("nvcc_from", ["toolkit", pytest.param("wheels", marks=pytest.mark.full)])
def test_cuda_gets_torchs_macros_targets_libraries_and_runtime(tmp_path, nvcc_from):
    version = require_nvcc() if nvcc_from == "toolkit" else "13.0"
    site = tmp_path / "site"
    torch = linkable_gpu_torch(site, cuda=version)
    unpack(published_wheel("nvidia-cuda-runtime==13.0.96"), site)
    if nvcc_from == "wheels":
        for name in ("cuda-nvcc==13.0.88", "cuda-crt==13.0.88", "nvvm==13.0.88", "cuda-cccl==13.0.85"):
            run("wheel", "unpack", "-d", tmp_path / name, published_wheel(f"nvidia-{name}"))
            shutil.copytree(next((tmp_path / name).iterdir()), site, dirs_exist_ok=True)
    settings = 'sdk = "cuda"\ngpu = ["sm_75"]\ngpu-flags = ["-DFROM_FLAGS=2"]\nrelocatable-device-code = true'
    settings += """\ndefine-macros = ["LAST(a, b)=b", 'TEXT="a, $b;c"']"""
    project = tiny_extension(tmp_path / "un projet, l'été", f'version = "1"\n{settings}')
    project.write("CMakeLists.txt", CMAKE + "felloe_add_library(tiny kernel.cu twice.cu)\n")
    project.write("kernel.cu", CUDA_KERNEL)
    project.write("twice.cuh", "__device__ float twice(float x);\n")
    project.write("twice.cu", TWICE)
    built = project.wheel(env={"PYTORCH_INSTALL_DIR": torch.root, "TORCH_CUDA_ARCH_LIST": "9.0"})

    assert built.metadata["Version"] == f"1+cu{version.replace('.', '')}torch{RELEASE}"
    assert built.metadata.get_all("Requires-Dist") == [f"torch=={RELEASE}", "nvidia-cuda-runtime<14,>=13.0"]
    assert set(targets(built)) == {"sm_90"}
    library = built.unpack() / LIBRARY
    assert {"libcudart.so.13", "libc10_cuda.so", "libtorch_cuda.so"} <= set(needed(library))
    assert re.search(r"UND cudaGetLastError", readelf(library, "--dyn-syms"))
    search_path = "$ORIGIN:$ORIGIN/../../torch/lib:$ORIGIN/../../nvidia/cu13/lib"
    assert f"[{search_path}]" in readelf(library, "--dynamic")
    assert b"\0./kernel.cu\0" in library.read_bytes()
    assert "warning" not in built.log.lower()
    assert (f"COMPILER is {site}" in built.log) == (nvcc_from == "wheels")


def test_hip_gets_torchs_macros_targets_and_libraries(tmp_path, rocm_torch):
    settings = 'version = "1"\nsdk = "rocm"\ngpu = ["sm_90", "gfx90a:xnack-"]\nrelocatable-device-code = true'
    project = tiny_extension(tmp_path / "project", settings)
    project.write("CMakeLists.txt", CMAKE + "felloe_add_library(tiny kernel.hip twice.hip)\n")
    project.write("kernel.hip", HIP_KERNEL)
    project.write("twice.hip", f"#include <hip/hip_runtime.h>\n{TWICE}")
    built = project.wheel(env={"PYTORCH_INSTALL_DIR": rocm_torch.root})

    assert built.metadata["Version"] == f"1+rocm5.2torch{RELEASE}"
    assert set(targets(built)) == {"gfx90a"}
    assert {"libamdhip64.so.5", "libc10_hip.so", "libtorch_hip.so"} <= set(needed(built.unpack() / LIBRARY))


@pytest.mark.full
def test_a_cuda_project_is_translated_for_a_rocm_torch_and_again_after_an_edit(tmp_path, rocm_torch):
    flags = 'gpu-flags = ["--use_fast_math", "-DONE=1", "--define-macro", "TWO=2"]'
    settings = f'version = "1"\nsdk = "cuda"\ninclude-dirs = ["include"]\n{flags}'
    project = tiny_extension(tmp_path / "project", settings)
    project.write("CMakeLists.txt", CMAKE + "felloe_add_library(tiny kernel.cu)\n")
    project.write("include/status.h", "#include <cuda_runtime.h>\n#define STATUS() cudaGetLastError()\n")
    project.write(
        "kernel.cu",
        """
        #include <status.h>
        __global__ void kernel(float* y) { y[0] = ONE + TWO; }
        extern "C" int launch() { kernel<<<1, 1>>>(nullptr); return STATUS(); }
        """,
    )
    before = project.snapshot()
    env = {"PYTORCH_INSTALL_DIR": rocm_torch.root, "PYTORCH_ROCM_ARCH": "gfx1030"}
    built = project.wheel(env=env)
    assert project.snapshot() == before
    assert built.metadata["Version"] == f"1+rocm5.2torch{RELEASE}"
    assert set(targets(built)) == {"gfx1030"}
    assert b"hipGetLastError" in built.members[LIBRARY]
    project.replace("include/status.h", "cudaGetLastError", "cudaDeviceSynchronize")
    assert b"hipDeviceSynchronize" in project.wheel(env=env).members[LIBRARY]


@pytest.mark.full
@pytest.mark.parametrize(("version", "label"), [("2.9.1", ""), ("2.15.0", "cu132"), ("2.16.0", "cu132")])
def test_the_scaffold_builds_against_other_torches(tmp_path, version, label):
    """Torch 2.9.1 is for CUDA 12, which nvcc 13 cannot serve, so only its CPU kernel is built."""
    require_nvcc()
    with zipfile.ZipFile(published_wheel(f"torch=={version}")) as wheel:
        wanted = re.compile(
            r"torch/(include/|share/|version.py|utils/cpp_extension.py|lib/lib(c10|torch)\w*.so)"
        )
        wheel.extractall(tmp_path / "site", filter(wanted.match, wheel.namelist()))
    project = Project(tmp_path / "project")
    new_project(project.root, extension="myops", sdk="cuda", cxx_abi=True)
    env = {"PYTORCH_INSTALL_DIR": tmp_path / "site/torch", "USE_GPU": int(bool(label))}
    built = project.wheel(env=env)
    shutil.rmtree(tmp_path / "site")
    assert built.metadata["Version"] == f"0.1.0+{label}torch{version}"
    assert ({"sm_75", "sm_90", "sm_120"} <= set(targets(built))) == bool(label)


@pytest.mark.full
@pytest.mark.parametrize("sdk", ["cuda", "rocm"])
def test_the_stable_scaffolds_gpu_code_needs_only_the_stable_abi(tmp_path, sdk, request):
    if sdk == "cuda":
        torch = linkable_gpu_torch(tmp_path / "site", cuda=require_nvcc())
    else:
        torch = request.getfixturevalue("rocm_torch")
    stream = "int aoti_torch_get_current_cuda_stream(int device, void **stream) { return 1; }"
    library(torch.library_dir / f"libtorch_{'cuda' if sdk == 'cuda' else 'hip'}.so", source=stream)
    project = Project(tmp_path / "project")
    new_project(project.root, extension="myops", sdk=sdk)
    env = {"PYTORCH_INSTALL_DIR": torch.root, "TORCH_CUDA_ARCH_LIST": "9.0", "PYTORCH_ROCM_ARCH": "gfx90a"}
    built = project.wheel(env=env)
    assert built.metadata["Version"].endswith("torch2.10andhigher")
    assert set(targets(built)) == {"sm_90" if sdk == "cuda" else "gfx90a"}

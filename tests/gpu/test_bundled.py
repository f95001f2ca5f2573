"""A wheel with NVRTC and cuBLAS bundled into it computes on the GPU, in the clean room."""

import sys

import pytest

from felloe.pytorch import find_torch
from felloe.sdk.building import find_build_sdk
from support.commands import felloe, run
from support.gpu_machine import NVIDIA_DRIVER
from support.native import compile_c
from support.wheels import bundle, make_wheel, names

SOURCE = r"""
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) \
    do { int status = (call); if (status) { printf("%s: %d\n", #call, status); return -1; } } while (0)

static char *code;

// Compiles a kernel that squares each element, and returns the size of its code. This needs no GPU.
long compile(void) {
    const char *kernel =
        "extern \"C\" __global__ void square(float *x) { x[threadIdx.x] *= x[threadIdx.x]; }";
    const char *options[] = {"--gpu-architecture=TARGET"};
    nvrtcProgram program;
    size_t size;
    CHECK(nvrtcCreateProgram(&program, kernel, "square.cu", 0, NULL, NULL));
    CHECK(nvrtcCompileProgram(program, 1, options));
    CHECK(nvrtcGetCUBINSize(program, &size));
    code = malloc(size);
    CHECK(nvrtcGetCUBIN(program, code));
    return size;
}

// Squares 1 to 4 with that kernel, and sums the squares with cuBLAS.
long compute(void) {
    float values[] = {1, 2, 3, 4}, sum, *on_gpu;
    void *arguments[] = {&on_gpu};
    dim3 grid = {1, 1, 1}, block = {4, 1, 1};
    cudaLibrary_t library;
    cudaKernel_t square;
    cublasHandle_t blas;
    CHECK(cudaMalloc((void **)&on_gpu, sizeof values));
    CHECK(cudaMemcpy(on_gpu, values, sizeof values, cudaMemcpyHostToDevice));
    CHECK(cudaLibraryLoadData(&library, code, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cudaLibraryGetKernel(&square, library, "square"));
    CHECK(cudaLaunchKernel((const void *)square, grid, block, arguments, 0, NULL));
    CHECK(cublasCreate(&blas));
    CHECK(cublasSasum(blas, 4, on_gpu, 1, &sum));
    return sum;
}
"""
PACKAGE = "import ctypes\nnative = ctypes.CDLL(__path__[0] + '/native.so')\n"
BUNDLED = {"libcublas", "libcublasLt", "libcudart", "libnvrtc", "libnvrtc-builtins"}
FROM_THE_WHEEL = {(name, "wheel") for name in BUNDLED}
FIND_DRIVER = f"""
import ctypes
ctypes.CDLL({NVIDIA_DRIVER!r})
print(next(line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "/libcuda.so" in line), end="")
"""


def driver_behind_library_path():
    """Return the path of the driver, if only LD_LIBRARY_PATH leads to it."""
    command = [sys.executable, "-c", FIND_DRIVER]
    if run(*command, env={"LD_LIBRARY_PATH": ""}, status=None).status == 0:
        return None
    return run(*command, status=None).stdout.strip() or None


def run_in_clean_room(wheel, code):
    """Run the code, and return where each library came from. Without bubblewrap, that is all the proof."""
    flags = []
    driver = driver_behind_library_path()
    if driver:
        # The clean room drops that variable, and its sandbox would hide the folder.
        flags.append("--no-sandbox")
        code = f"import ctypes; ctypes.CDLL({driver!r}); {code}"
    outcome = felloe("verify", wheel, "--json", "--import", "demo", "--run", code, *flags, status=None)
    assert "trial" in outcome.json, outcome.stderr
    trial = outcome.json["trial"]
    assert outcome.status == 0, f"{outcome.json['findings']}\n{trial and trial['output']}"
    return {(load["name"].partition(".so")[0], load["origin"]) for load in trial["loads"]}


@pytest.mark.only_for("sm_*")
def test_nvrtc_and_cublas_compute_with_only_the_driver_from_the_host(gpu, tmp_path, require_device):
    cuda = find_build_sdk("cuda", find_torch())
    flags = [f"-I{folder}" for folder in cuda.include_dirs] + [f"-L{folder}" for folder in cuda.library_dirs]
    flags += [f"-l:{cuda.library_file(name)}" for name in ("cudart", "nvrtc", "cublas")]
    source = SOURCE.replace("TARGET", gpu.target)
    native = compile_c(tmp_path / "native.so", source, "-shared", "-fPIC", *flags)
    plain = make_wheel(tmp_path, {"demo/__init__.py": PACKAGE, "demo/native.so": native})
    # CUDA 12's wheels have a folder for each library.
    search_path = [f"--add-path={folder}" for folder in cuda.run_time_dirs]
    wheel = bundle(plain, *search_path, "-z", "1").wheel
    assert {name.rpartition("/")[2].partition(".so")[0] for name in names(wheel)} >= BUNDLED

    compile_only = "assert demo.native.compile() > 0"
    loads = run_in_clean_room(wheel, compile_only)
    assert {load for load in loads if load[0] in BUNDLED} == FROM_THE_WHEEL

    require_device()
    loads = run_in_clean_room(wheel, f"{compile_only}; assert demo.native.compute() == 1 + 4 + 9 + 16")
    assert {load for load in loads if load[0] in BUNDLED} == FROM_THE_WHEEL
    assert ("libcuda", "driver") in loads

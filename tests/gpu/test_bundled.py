"""A wheel with NVRTC and cuBLAS bundled into it computes on the GPU, in the clean room."""

import pytest

from felloe.sdk import find_build_sdk, find_torch
from support.commands import felloe
from support.native import compile_c
from support.rigs import require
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


def test_nvrtc_and_cublas_compute_with_only_the_driver_from_the_host(gpu, tmp_path):
    if gpu.sdk != "cuda":
        pytest.skip("NVRTC and cuBLAS need an NVIDIA GPU")
    require("bwrap")
    cuda = find_build_sdk("cuda", find_torch())
    flags = [f"-I{folder}" for folder in cuda.include_dirs] + [f"-L{folder}" for folder in cuda.library_dirs]
    flags += [f"-l:{cuda.library_file(name)}" for name in ("cudart", "nvrtc", "cublas")]
    source = SOURCE.replace("TARGET", gpu.target)
    native = compile_c(tmp_path / "native.so", source, "-shared", "-fPIC", *flags)
    plain = make_wheel(tmp_path, {"demo/__init__.py": PACKAGE, "demo/native.so": native})
    wheel = bundle(plain, "--add-path", cuda.library_dirs[0], "-z", "1").wheel
    assert {"libcublas", "libcublasLt", "libcudart", "libnvrtc", "libnvrtc-builtins"} <= {
        name.rpartition("/")[2].partition(".so")[0] for name in names(wheel)
    }

    code = "assert demo.native.compile() > 0"
    if gpu.present:
        code += "; assert demo.native.compute() == 1 + 4 + 9 + 16"
    trial = felloe("verify", wheel, "--json", "--import", "demo", "--run", code).json["trial"]
    assert trial["isolation"] == "bubblewrap"
    origins = {load["name"].partition(".so")[0]: load["origin"] for load in trial["loads"]}
    assert origins["libcublas"] == origins["libnvrtc-builtins"] == "wheel"

    gpu.require_device()
    assert origins["libcuda"] == "driver"

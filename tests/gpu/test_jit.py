"""Kernels that felloe.jit compiles launch, and give the CPU's values."""

import sys

import pytest

from support.commands import run

KERNEL = """
#include <ATen/Dispatch.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

template <typename T>
__global__ void smaller_kernel(const T* x, const T* y, T* out, int64_t size) {
    int64_t at = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (at < size) out[at] = x[at] < y[at] ? x[at] : y[at];
}

at::Tensor smaller(at::Tensor x, at::Tensor y) {
    auto out = at::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "smaller", [&] {
        smaller_kernel<<<(x.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), x.numel());
        C10_CUDA_KERNEL_LAUNCH_CHECK();
    });
    return out;
}

__global__ void warp_kernel(int* out) { *out = C10_WARP_SIZE; }

int warp_size() {
    auto out = at::zeros({1}, at::device(at::kCUDA).dtype(at::kInt));
    warp_kernel<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(out.data_ptr<int>());
    return out.item<int>();
}
"""
LOAD_INLINE = f"""
import torch
from felloe.jit import load_inline
declarations = "at::Tensor smaller(at::Tensor x, at::Tensor y); int warp_size();"
module = load_inline("kernels", declarations, {KERNEL!r}, functions=["smaller", "warp_size"])
"""
COMPARE = """
for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
    x, y = torch.randn(2, 100_003).to(dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert module.smaller(x.cuda(), y.cuda()).cpu().equal(torch.minimum(x, y))
assert module.warp_size() == torch.cuda.get_device_properties(0).warp_size
"""
PLAIN = """
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#define API(name) hip##name
#else
#define API(name) cuda##name
#endif
#include "value.h"
__global__ void fill(int* out) { *out = VALUE; }
extern "C" int answer() {
    int *on_gpu, value = -1;
    if (API(Malloc)(&on_gpu, sizeof value)) return -2;
    fill<<<1, 1>>>(on_gpu);
    if (API(Memcpy)(&value, on_gpu, sizeof value, API(MemcpyDeviceToHost))) return -3;
    return API(Free)(on_gpu) ? -4 : value;
}
"""
EDIT_AND_LOAD = """
from pathlib import Path
from felloe import jit
libraries = []
for value in (1, 2):
    Path("value.h").write_text(f"#define VALUE {value}")
    libraries.append(jit.load_lib(next(Path().glob("kernel.*"))))
"""


@pytest.fixture
def python(gpu, tmp_path):
    """Runs a program with a cache of its own. On a real GPU, felloe has to find the target itself."""
    environment = {
        "FELLOE_CACHE_DIR": tmp_path / "cache",
        "TORCH_CUDA_ARCH_LIST": "",
        "PYTORCH_ROCM_ARCH": "",
    }
    if not gpu.present:
        environment["TORCH_CUDA_ARCH_LIST" if gpu.sdk == "cuda" else "PYTORCH_ROCM_ARCH"] = gpu.target
    return lambda program: run(sys.executable, "-c", program, env=environment, cwd=tmp_path).stdout


def test_an_inline_kernel_gives_the_cpus_values(python, require_device):
    assert python(LOAD_INLINE + "print(module.__name__)") == "kernels\n"
    require_device()
    python(LOAD_INLINE + COMPARE)


def test_an_edited_kernel_runs_in_the_same_process(gpu, python, tmp_path, require_device):
    (tmp_path / ("kernel.cu" if gpu.sdk == "cuda" else "kernel.hip")).write_text(PLAIN)
    assert python(EDIT_AND_LOAD + "print(len({each._name for each in libraries}))") == "2\n"
    require_device()
    assert python(EDIT_AND_LOAD + "print(*(each.answer() for each in libraries))") == "1 2\n"

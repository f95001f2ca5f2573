"""Launching slimmed kernels: felloe's own check shows only that the GPU is offered the same code."""

import importlib.util
import sys
from pathlib import Path

import pytest

import felloe
from support.commands import run
from support.native import call
from support.rigs import require
from support.wheels import make_wheel, unpack

# What the kernels are also built for, so that there is something to drop.
OTHER_TARGETS = {"cuda": ["sm_75", "sm_90", "sm_120"], "rocm": ["gfx906", "gfx90a", "gfx1030"]}
KERNEL = """
__device__ int table[8192] = {1, 2, 3};
__global__ void add(int *x) { x[0] += 39 + table[x[1]]; }
extern "C" int k(void) {
    int host[2] = {0, 2}, *device;
    if (cudaMalloc(&device, sizeof host)) return -1;
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    add<<<1, 1>>>(device);
    if (cudaGetLastError() || cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost)) return -2;
    return host[0];
}
"""
NEVER_LAUNCHED = "__global__ void other(int *x) { x[0] = 1; }\n"
COMPUTE = """
import sys, torch
assert sys.argv[1] in open("/proc/self/maps").read()
x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
def work(x):
    image = torch.nn.functional.conv2d(x[None, None], x[None, None, :3, :3]).sum()
    return (x @ x).softmax(1).cumsum(0).sort(1).values + image + torch.linalg.inv(x).abs().max()
torch.testing.assert_close(work(x.to(sys.argv[2])).cpu(), work(x))
"""


def compile_object(folder, name, source, sdk, targets):
    if sdk == "cuda":
        path = folder / f"{name}.cu"
        flags = ["-Xcompiler=-fPIC", *(f"-gencode=arch=compute_{t[3:]},code={t}" for t in targets)]
    else:
        path = folder / f"{name}.hip"
        source = "#include <hip/hip_runtime.h>\n" + source.replace("cuda", "hip")
        flags = ["-fPIC", *(f"--offload-arch={target}" for target in targets)]
    path.write_text(source)
    compile_with(sdk, "-c", *flags, path, "-o", path.with_suffix(".o"))
    return path.with_suffix(".o")


def compile_with(sdk, *words):
    run(require("nvcc" if sdk == "cuda" else "hipcc"), *words, env={"HIP_PLATFORM": "amd"})


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, gpu):
    folder = tmp_path_factory.mktemp("kernel")
    others = [target for target in OTHER_TARGETS[gpu.sdk] if target[:5] != gpu.target[:5]]
    objects = [
        compile_object(folder, "kernel", KERNEL, gpu.sdk, [gpu.target, *others]),
        compile_object(folder, "orphan", NEVER_LAUNCHED, gpu.sdk, others[-1:]),
    ]
    compile_with(gpu.sdk, "-shared", *objects, "-o", folder / "libk.so")
    return make_wheel(folder, {"demo/libk.so": folder / "libk.so"})


@pytest.mark.parametrize(
    ("options", "action"),
    [({}, "holes"), ({"holes": False}, "zeroed"), ({"empty_orphans": True}, "holes")],
    ids=["holes", "zeroed", "orphans emptied"],
)
def test_a_slimmed_kernel_runs(tmp_path, gpu, wheel, options, action):
    result = felloe.slim_wheel(wheel, felloe.SlimOptions(gpu=gpu.target, wheel_dir=tmp_path, **options))
    assert [file.action for file in result.files] == [action]
    library = unpack(result.path, tmp_path / "site") / "demo/libk.so"
    gpu.require_device()
    assert call(library) == 42


def mirror(source, copy, *opened):
    """Link everything of `source` into `copy`, except that the folders along `opened` are real."""
    copy.mkdir()
    for path in source.iterdir():
        if opened and path.name == opened[0]:
            mirror(path, copy / path.name, *opened[1:])
        else:
            (copy / path.name).symlink_to(path)


def test_slimmed_torch_computes(tmp_path, gpu):
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    libraries = [*site.glob("torch/lib/libtorch_cuda*.so"), *site.glob("torch/lib/libtorch_hip*.so")]
    files = {str(path.relative_to(site)): path for path in libraries}
    whole = make_wheel(tmp_path / "dist", files, level=1)
    result = felloe.slim_wheel(whole, felloe.SlimOptions(gpu=gpu.target, wheel_dir=tmp_path / "out"))
    assert result.download.after < result.download.before
    slimmed = unpack(result.path, tmp_path / "slimmed")
    mirror(site, tmp_path / "site", "torch", "lib")
    for name in files:
        (slimmed / name).replace(tmp_path / "site" / name)

    command = [sys.executable, "-B", "-c", COMPUTE, tmp_path / "site" / result.files[0].path]
    run(*command, "cpu", env={"PYTHONPATH": tmp_path / "site"})
    gpu.require_device()
    run(*command, "cuda", env={"PYTHONPATH": tmp_path / "site"})

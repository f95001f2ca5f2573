"""Launching slimmed kernels: felloe's own check shows only that the GPU is offered the same code."""

import random
import sys

import pytest

from support.commands import run
from support.containers import FATBIN, images_in
from support.rigs import require
from support.slimming import LIBRARY, slim_files, walk

# What the kernels are also built for, so that there is something to drop.
OTHER_TARGETS = {"cuda": ["sm_75", "sm_90", "sm_120"], "rocm": ["gfx906", "gfx90a", "gfx1030"]}
# The table is noise, so that even a compressed image fills the pages that make a hole.
LOOK_UP = """
__device__ unsigned table[8192] = {1, 2, 3, NOISE};
__device__ int look_up(int index) { return table[index]; }
"""
LAUNCH = r"""
#include <stdio.h>
#define CHECK(call) do { cudaError_t status = (call); \
    if (status) { fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(status)); return -1; } } while (0)

__device__ int look_up(int index);
__global__ void add(int *x) { x[0] += 39 + look_up(x[1]); }
extern "C" int k(void) {
    int host[2] = {0, 2}, *device;
    CHECK(cudaMalloc(&device, sizeof host));
    CHECK(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice));
    add<<<1, 1>>>(device);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost));
    return host[0];
}
"""
KERNEL = LOOK_UP + LAUNCH
NEVER_LAUNCHED = "__global__ void other(int *x) { x[0] = 1; }\n"
CALL = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).k())"


def other_targets(gpu):
    """Return targets whose machine code the GPU cannot run."""
    return [target for target in OTHER_TARGETS[gpu.sdk] if target[:5] != gpu.target[:5]]


def target_flags(gpu, targets):
    if gpu.sdk == "rocm":
        return [f"--offload-arch={target}" for target in targets]
    return [f"-gencode=arch=compute_{target.partition('_')[2]},code={target}" for target in targets]


def compile_with(gpu, *words):
    if gpu.sdk == "rocm":
        run(require("hipcc"), "-fPIC", *words, env={"HIP_PLATFORM": "amd"})
    else:
        run(require("nvcc"), "-Xcompiler=-fPIC", "--threads=0", *words)


def compile_object(gpu, stem, source, targets, *flags):
    numbers = random.Random(0)
    source = source.replace("NOISE", ", ".join(str(numbers.getrandbits(31)) for _ in range(8000)))
    path = stem.with_suffix(".cu")
    if gpu.sdk == "rocm":
        path = stem.with_suffix(".hip")
        source = "#include <hip/hip_runtime.h>\n" + source.replace("cuda", "hip")
    path.write_text(source)
    compile_with(gpu, "-c", *target_flags(gpu, targets), *flags, path, "-o", stem.with_suffix(".o"))
    return stem.with_suffix(".o")


def link(gpu, folder, *objects, flags=("--no-device-link",)):
    """Link a library. By default nvcc adds no container of its own, so that each is from one source."""
    if gpu.sdk == "rocm":
        flags = ()
    compile_with(gpu, "-shared", *flags, *objects, "-o", folder / "libk.so")
    return folder / "libk.so"


def one_kernel(gpu, folder, targets, *flags):
    return link(gpu, folder, compile_object(gpu, folder / "kernel", KERNEL, targets, *flags))


def slim(gpu, folder, whole, action="holes", **options):
    result, site = slim_files(folder, {LIBRARY: whole}, gpu.target, **options)
    assert [file.action for file in result.files] == [action]
    return site / LIBRARY


def targets_in(library):
    """Return the targets in each container that the loaded library would register."""
    return [{image[0] for image in container["images"]} for container in walk(library)]


def assert_both_launch(whole, slimmed):
    """Launch the whole library first: if that fails too, slimming is not the cause."""
    for kind, library in (("whole", whole), ("slimmed", slimmed)):
        # Eager loading reads every container. With its cache, the driver would compile PTX only once.
        for loading in ("LAZY", "EAGER"):
            variables = {"CUDA_MODULE_LOADING": loading, "CUDA_CACHE_DISABLE": 1}
            outcome = run(sys.executable, "-S", "-c", CALL, library, env=variables, status=None, timeout=60)
            if (outcome.status, outcome.stdout) != (0, "42\n"):
                pytest.fail(f"the {kind} library did not give 42, with {loading} loading: {outcome}")


@pytest.fixture(scope="module")
def with_orphan(tmp_path_factory, gpu):
    folder = tmp_path_factory.mktemp("kernel")
    others = other_targets(gpu)
    kernel = compile_object(gpu, folder / "kernel", KERNEL, [gpu.target, *others])
    orphan = compile_object(gpu, folder / "orphan", NEVER_LAUNCHED, others[-1:])
    return link(gpu, folder, kernel, orphan)


@pytest.mark.parametrize(
    ("options", "action"),
    [({}, "holes"), ({"holes": False}, "zeroed"), ({"empty_orphans": True}, "holes")],
    ids=["holes", "zeroed", "orphans emptied"],
)
def test_a_slimmed_kernel_runs(tmp_path, gpu, with_orphan, require_device, options, action):
    slimmed = slim(gpu, tmp_path, with_orphan, action, **options)
    require_device()
    assert_both_launch(with_orphan, slimmed)


@pytest.mark.only_for("sm_*")
def test_relocatable_device_code_runs(tmp_path, gpu, require_device):
    targets = [gpu.target, *other_targets(gpu)]
    caller = compile_object(gpu, tmp_path / "caller", LAUNCH, targets, "-rdc=true")
    callee = compile_object(gpu, tmp_path / "callee", LOOK_UP, targets, "-rdc=true")
    whole = link(gpu, tmp_path, caller, callee, flags=["-rdc=true", *target_flags(gpu, targets)])
    slimmed = slim(gpu, tmp_path, whole)
    assert b"__nv_relfatbin" in slimmed.read_bytes()
    assert set().union(*targets_in(slimmed)) == {gpu.target}
    require_device()
    assert_both_launch(whole, slimmed)


@pytest.mark.only_for("sm_*")
@pytest.mark.parametrize("dropped", ["machine code", "other PTX"])
def test_a_container_with_only_ptx_runs(tmp_path, gpu, require_device, dropped):
    others = other_targets(gpu)
    if dropped == "other PTX":
        # PTX with the suffix a is for one GPU alone.
        others = [f"compute_{others[-1].removeprefix('sm_')}a"]
    whole = one_kernel(gpu, tmp_path, [*others, "compute_75"])
    slimmed = slim(gpu, tmp_path, whole)
    assert targets_in(slimmed) == [{"compute_75"}]
    require_device()
    assert_both_launch(whole, slimmed)


@pytest.mark.only_for("sm_90", "sm_1??")
def test_code_for_one_gpu_alone_as_sm_90a_runs(tmp_path, gpu, require_device):
    others = other_targets(gpu)
    whole = one_kernel(gpu, tmp_path, [*others, f"{others[-1]}a", f"{gpu.target}a"])
    slimmed = slim(gpu, tmp_path, whole)
    assert targets_in(slimmed) == [{f"{gpu.target}a"}]
    require_device()
    assert_both_launch(whole, slimmed)


@pytest.mark.only_for("sm_*")
@pytest.mark.parametrize("mode", ["speed", "size"], ids=["LZ4", "zstd"])
def test_a_compressed_fat_binary_runs(tmp_path, gpu, require_device, mode):
    flags = ["-Xfatbin=-compress-all", f"--compress-mode={mode}"]
    whole = one_kernel(gpu, tmp_path, [*other_targets(gpu), gpu.target], *flags)
    slimmed = slim(gpu, tmp_path, whole)
    assert targets_in(slimmed) == [{gpu.target}]
    data = slimmed.read_bytes()
    ((_, image),) = images_in(data, data.index(FATBIN + b"\1\0\x10\0"))
    assert not image.startswith(b"\x7fELF"), "nvcc did not compress the image"
    require_device()
    assert_both_launch(whole, slimmed)

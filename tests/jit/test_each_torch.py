"""Every current release of torch, in its CUDA build: an op compiles and links, with that torch's flags."""

import re
import shlex
import shutil
import sys
import zipfile

import pytest

from felloe import jit
from felloe.pytorch import find_torch, hipify_sources, parse_target_variable
from support.commands import run
from support.rigs import published_wheel, require
from support.torch_layouts import torchs_parameters

pytestmark = pytest.mark.full

VERSIONS = ["2.9.1", "2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"]
NEEDED = re.compile(
    r"torch/(include/|share/|utils/|version\.py|__init__\.py|lib/lib(c10.*|torch|torch_cpu)\.so)"
)
TARGETS = {"TORCH_CUDA_ARCH_LIST": "Turing 9.0a", "PYTORCH_ROCM_ARCH": "gfx90a gfx942"}

OP = """#include <torch/library.h>
bool launch(double x);
TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch); }
"""
KERNEL = """#include <c10/util/Half.h>
#include <c10/cuda/CUDAStream.h>
__global__ void less(c10::Half x, c10::Half y, bool* out) { *out = x < y; }
bool launch(double x) { less<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(x, 1.0, nullptr); return true; }
"""
# A CUDA torch cannot be imported without gigabytes of libraries. Its cpp_extension.py runs on any torch.
ASK_TORCH = """
import importlib, runpy, sys, types
import torch
root, sdk = sys.argv[1:]
vars(torch.version).update(runpy.run_path(root + "/version.py"))
if sdk == "rocm":
    torch.version.cuda, torch.version.hip, torch.version.rocm = None, "7.0.0", "7.0.0"
torch.cuda._is_compiled, torch.cuda.is_available = lambda: True, lambda: False
sys.modules["theirs"] = types.ModuleType("theirs")
sys.modules["theirs"].__path__ = [root + "/utils"]
theirs = importlib.import_module("theirs.cpp_extension")
theirs._TORCH_PATH, theirs.TORCH_LIB_PATH = root, root + "/lib"
theirs._run_ninja_build = theirs.verify_ninja_availability = lambda *_, **__: None
theirs._write_ninja_file_and_build_library(
    "op", ["op.cpp", "k.cu"], [], [], [], [], [], ".", verbose=False, with_cuda=True, with_sycl=False
)
"""


@pytest.fixture
def torch(request, project):
    # For the installed release, == would also match the CPU build.
    is_installed = find_torch().version.startswith(request.param)
    requirement = f"torch{'===' if is_installed else '=='}{request.param}"
    with zipfile.ZipFile(published_wheel(requirement)) as wheel:
        wheel.extractall("site", filter(NEEDED.match, wheel.namelist()))
    yield find_torch(project.folder / "site/torch")
    shutil.rmtree("site")


def torchs_flags(project, torch, sdk):
    """The variables of the build.ninja that this torch writes, as lists of words."""
    run(sys.executable, "-c", ASK_TORCH, torch.root, sdk, env={"ROCM_HOME": "/opt/rocm"})
    lines = re.findall(r"(?m)^(\w+flags) = (.*)", (project.folder / "build.ninja").read_text())
    return {name: shlex.split(line) for name, line in lines}


def meaningful(words):
    """The flags that decide what the code is. Only felloe states the ABI."""
    kept = {word for word in words if re.match(r"-D|-std=|-gencode|--expt|--offload-arch", word)}
    return kept - {"-D_GLIBCXX_USE_CXX11_ABI=1"}


def include_dirs(words, torch):
    return [word for word in words if word.startswith(f"{torch.root}/include") and "THH" not in word]


@pytest.mark.parametrize("torch", VERSIONS, indirect=True)
def test_an_op_with_a_kernel_builds_with_the_flags_of_that_torch(project, torch):
    require("nvcc")
    for name, value in TARGETS.items():
        project.env.setenv(name, value)
    project.write("op.cpp", OP)
    project.write("k.cu", KERNEL)
    program = """
import logging, sys
from felloe import jit
logging.basicConfig(level=logging.DEBUG, stream=sys.stdout, format="%(message)s")
jit.build("op.cpp", sources=["k.cu"], pch=False, extra_link_args=["-Wl,--no-undefined"])
"""
    log = run(sys.executable, "-c", program, env={"PYTHONPATH": str(torch.root.parent)}).stdout
    [host], [device], [link] = (
        [shlex.split(line) for line in log.splitlines() if re.search(mark, line)]
        for mark in (r" -c \S*op\.cpp", r" -c \S*k\.cu", " -shared ")
    )
    theirs = torchs_flags(project, torch, "cuda")
    assert meaningful(host) == meaningful(theirs["cflags"])
    assert meaningful(device) == meaningful(theirs["cuda_cflags"])
    assert include_dirs(host, torch) == include_dirs(device, torch) == include_dirs(theirs["cflags"], torch)
    libraries = {word[2:] for word in theirs["ldflags"] if word.startswith("-l")}
    assert libraries == {*torch.libraries(), "cudart"}
    assert {"-lc10_cuda", "-ltorch_cpu", "-l:libcudart.so"} <= set(link)

    theirs = torchs_flags(project, torch, "rocm")
    ours = torch.gpu_flags("rocm")
    assert meaningful(theirs["post_cflags"]) == set(ours.every_source)
    added = meaningful(theirs["cuda_cflags"]) - meaningful(theirs["cflags"])
    assert added == {*ours.every_source, *ours.device_sources, "-DWITH_HIP"} | {
        f"--offload-arch={target}" for target in parse_target_variable("rocm", "gfx90a gfx942", torch)
    }
    [translated] = hipify_sources(torch, [project.folder / "k.cu"], [], project.folder / "hip").sources
    assert "hipLaunchKernelGGL" in translated.read_text()

    for function in (jit.load, jit.load_inline):
        names = [name for name, _ in torchs_parameters(torch.root, function.__name__)]
        assert names == list(function.__code__.co_varnames[: len(names)])

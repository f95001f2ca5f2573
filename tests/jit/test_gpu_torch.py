"""Building against CUDA and ROCm builds of torch, for which the installed torch's files stand in."""

import re
import sys
import types
from pathlib import Path

import pytest

import felloe
from felloe import hardware, jit
from felloe.jit import loading
from support.jit_project import python
from support.rigs import require
from support.torch_layouts import cuda_files, gpu_torch

KERNEL = 'extern "C" int answer() { return 1; }\n'
# Keeps its arguments, and compiles as C++ with those that a C++ compiler takes.
NVCC = """#!/bin/sh
case " $* " in *" -c "*) echo "$*" > nvcc.log;; esac
for word; do
    shift
    case $last$word in -Xptxas*|--maxrregcount*|-gencode*|-ccbin*|--expt*|-arch*) ;;
    *) set -- "$@" "${word#-Xcompiler=}";; esac
    case $word in -Xptxas|--maxrregcount) last=$word;; *) last=;; esac
done
exec g++ -xc++ "$@"
"""


@pytest.fixture
def use_torch(project):
    for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        project.env.delenv(name, raising=False)

    # Each test's stand-ins have the same names as the last one's, which would draw a warning.
    project.env.setattr(loading, "_loaded", {})

    def use(*gpus, **build):
        torch = gpu_torch(project.folder / "site", **build)
        module = types.ModuleType("torch")
        module.__file__ = str(torch.root / "__init__.py")
        module.ops = types.SimpleNamespace(loaded_libraries=set())
        project.env.setitem(sys.modules, "torch", module)
        present = tuple(hardware.Gpu(vendor="nvidia", target=target) for target in gpus)
        project.env.setattr(hardware, "detect", lambda: hardware.Machine(system="linux", gpus=present))

    return use


@pytest.fixture
def nvcc(project):
    """CUDA as wheels beside torch. Calling it builds a kernel, and returns the words that nvcc got."""
    cuda_files(project.folder / "site", target="nvidia/cu13", nvcc=None, libraries=())
    project.write("site/nvidia/cu13/bin/nvcc", NVCC, executable=True)
    project.write("k.cu", KERNEL)

    def build(**options):
        jit.load("kernels", ["k.cu"], is_python_module=False, **options)
        return Path("nvcc.log").read_text().split()

    return build


def codes(words):
    return sorted(re.findall(r",code=(\w+)", " ".join(words)))


def test_nvcc_gets_torchs_macros_and_the_callers_flags_in_order(project, use_torch, nvcc):
    use_torch("sm_86", cuda="13.0")
    words = nvcc(extra_cuda_cflags=["--maxrregcount 60", "-Xptxas -O1", "-O2"], extra_cflags=["-DHOST_ONLY"])
    assert "-D__CUDA_NO_HALF_OPERATORS__" in words and words.count("--expt-relaxed-constexpr") == 1
    assert "--maxrregcount 60 -Xptxas -O1 -O2" in " ".join(words)
    assert "-O3" not in words and "-DHOST_ONLY" not in words
    assert codes(words) == ["sm_86"]


def test_the_order_in_which_targets_are_chosen(project, use_torch, nvcc, caplog):
    use_torch(cuda="13.0")
    assert codes(nvcc()) == ["sm_80", "sm_90"]
    assert "set TORCH_CUDA_ARCH_LIST to choose" in caplog.text
    gpus = (hardware.Gpu(vendor="nvidia", target="sm_89"), hardware.Gpu(vendor="nvidia", target="sm_120"))
    project.env.setattr(hardware, "detect", lambda: hardware.Machine(system="linux", gpus=gpus))
    assert codes(nvcc()) == ["compute_90", "sm_89", "sm_90"]
    project.env.setenv("TORCH_CUDA_ARCH_LIST", "Turing 9.0a")
    assert codes(nvcc()) == ["compute_75", "sm_75", "sm_90a"]
    assert codes(nvcc(extra_cuda_cflags=["-arch=sm_70"])) == []
    jit.build("k.cu", gpu="8.0", torch=True)
    assert codes(Path("nvcc.log").read_text().split()) == ["sm_80"]
    project.env.setenv("TORCH_CUDA_ARCH_LIST", "8,0")
    with pytest.raises(felloe.Error, match="TORCH_CUDA_ARCH_LIST holds '8'"):
        nvcc()


def test_a_library_of_the_wheels_links_by_its_plain_name(project, use_torch, nvcc):
    use_torch(cuda="13.0")
    project.write("site/nvidia/cu13/include/cublas.h", 'extern "C" int blas();\n')
    project.source.write_text('#include <cublas.h>\nextern "C" int answer() { return blas(); }\n')
    options = {"extra_ldflags": ["-lcublas"], "with_cuda": True, "is_python_module": False}
    for major in (13, 14):
        for old in Path("site/nvidia/cu13/lib").glob("*"):
            old.unlink()
        name = f"libcublas.so.{major}"
        project.shared_library(f"lib/{name}", f"int blas(void) {{ return {major}; }}", f"-Wl,-soname,{name}")
        Path("lib", name).rename(f"site/nvidia/cu13/lib/{name}")
        path = jit.load("blas", [project.source], **options)
        assert python(f"import ctypes; print(ctypes.CDLL({path!r}).answer())").stdout == f"{major}\n"
        # This process holds the first, so it warns of the second.
        loading._loaded.clear()


def test_a_toolkit_of_another_major_version_draws_a_warning(project, use_torch, nvcc):
    use_torch("sm_80", cuda="12.8")
    project.env.setenv("CUDA_HOME", str(project.folder / "site/nvidia/cu13"))
    with pytest.warns(UserWarning, match=r"is version 13.0, but torch .* was built with 12.8"):
        nvcc()


def test_host_code_for_a_rocm_torch_gets_its_macros_without_an_sdk(project, use_torch):
    use_torch(hip="6.4.1", targets="gfx90a")
    project.header.write_text("#define VALUE (USE_ROCM + __HIP_PLATFORM_AMD__)\n")
    assert project.answer(torch=True) == 2


def test_cuda_sources_are_translated_for_a_rocm_torch(project, use_torch):
    root = Path(require("hipcc")).resolve().parents[1]
    project.env.setenv("ROCM_PATH", str(root))
    project.env.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    use_torch(hip=felloe.find_sdk("rocm").version(), targets="gfx942")
    kernel = """#include <cuda_runtime.h>
#include "../cuda_util.cuh"
__global__ void fill(int* out) { *out = USE_ROCM + __HIP_NO_HALF_OPERATORS__; }
void launch(cudaStream_t stream) { fill<<<1, 1, 0, stream>>>(nullptr); }
int part() { return VALUE; }
"""
    project.write("my op/src/k.cu", kernel)
    project.write("my op/cuda_util.cuh", "#include <far.h>\n#define VALUE (cudaSuccess + FAR)\n")
    host = "#include <cuda_runtime_api.h>\nint part();\n"
    host += 'extern "C" int answer() { return part() + cudaSuccess; }\n'
    project.write("my op/src/op.cpp", host)
    options = {"extra_include_paths": ["inc"], "is_python_module": False}
    for value in (1, 2):
        project.write("inc/far.h", f"const cudaError_t fine = cudaSuccess;\n#define FAR {value}\n")
        before = sorted(Path("my op").rglob("*"))
        path = jit.load("translated", ["my op/src/op.cpp", "my op/src/k.cu"], **options)
        assert python(f"import ctypes; print(ctypes.CDLL({path!r}).answer())").stdout == f"{value}\n"
        assert sorted(Path("my op").rglob("*")) == before
    assert project.compiled() == ["op.cpp"]
    assert b"amdhsa--gfx90a" in Path(path).read_bytes()
    project.write("my op/src/op.cpp", host + "\nint broken = ;\n")
    with pytest.raises(RuntimeError, match=re.escape(f"{project.folder}/my op/src/op.cpp:5:")):
        jit.load("translated", ["my op/src/op.cpp"], with_cuda=True, **options)


def test_a_source_of_another_sdk_is_refused(project, nvcc):
    with pytest.raises(felloe.Error, match=r"(?s)needs the device compiler of ROCm.*pass sdk='rocm'"):
        jit.load_lib(project.write("k.hip", KERNEL), sdk="cuda=site")

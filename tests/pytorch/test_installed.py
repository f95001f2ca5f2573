"""Reading what a torch needs from its files."""

import pytest

import felloe
from felloe.pytorch import (
    built_targets,
    find_torch,
    hipify_sources,
    parse_target_variable,
    parse_torch_version,
)
from support.torch_layouts import REAL, gpu_torch

CONFIG = "share/cmake/Torch/TorchConfig.cmake"
EXTENSION = "utils/cpp_extension.py"


def torch_of(root, files):
    for name, text in {"version.py": "__version__ = '2.99.0'\n", "include/c10/x.h": "", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return find_torch(root)


@pytest.mark.parametrize(
    ("files", "standard"),
    [
        ({CONFIG: "set_target_properties(torch PROPERTIES\n  CXX_STANDARD 17\n)"}, 17),
        ({CONFIG: "# It was CXX_STANDARD 17.\ntarget_compile_features(torch INTERFACE cxx_std_20)"}, 20),
        ({CONFIG: "", EXTENSION: "cflags = ['-fPIC', '-std=c++23']"}, 23),
    ],
)
def test_the_standard_is_read_in_each_form(tmp_path, files, standard):
    assert torch_of(tmp_path, files).cxx_standard == standard


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(felloe.Error, match=r"which C\+\+ standard .* neither .*TorchConfig.cmake nor"):
        torch_of(tmp_path, {})
    version = "__version__ = '2.99.0'\ncuda = '14.0'\n"
    torch = torch_of(
        tmp_path, {CONFIG: "cxx_std_20", EXTENSION: "COMMON_NVCC_FLAGS = [f()]\n", "version.py": version}
    )
    with pytest.raises(felloe.Error, match=r"cannot read COMMON_NVCC_FLAGS.*cpp_extension.py"):
        torch.gpu_flags("cuda")
    with pytest.raises(felloe.Error, match="cannot read COMMON_HIP_FLAGS"):
        torch.gpu_flags("rocm")
    with pytest.raises(felloe.Error, match=r"CUDAConfig.h which GPUs torch 2.99.0 was built for"):
        built_targets(torch)


def test_the_abi_is_read_from_the_library_where_cmake_is_silent(tmp_path):
    assert find_torch().cxx11_abi
    assert not torch_of(tmp_path, {CONFIG: "cxx_std_17", "lib/libc10.so": "\0_ZNSs6appendEPKc\0"}).cxx11_abi


@pytest.mark.parametrize(
    ("lines", "sdk"),
    [
        ("cuda: Optional[str] = None\nhip: Optional[str] = None", (None, None)),
        ("cuda: Optional[str] = '13.2'\nhip: Optional[str] = None", ("cuda", "13.2")),
        ('cuda = "11.8"', ("cuda", "11.8")),
        ("cuda = None\nhip: str | None = '6.4.43482-0f2d60242'", ("rocm", "6.4.43482-0f2d60242")),
        ("hip: Optional[str] = '7.17.1'\nrocm: Optional[str] = '10.2.0'", ("rocm", "10.2.0")),
    ],
)
def test_the_sdk_is_read(lines, sdk):
    stated = parse_torch_version(f"__version__ = '2.9.0'\n{lines}\n")
    assert (stated.sdk_name, stated.sdk_version) == sdk


def test_flags_libraries_and_targets_of_gpu_builds(tmp_path):
    cuda = gpu_torch(tmp_path / "a", cuda="13.0")
    assert "-D__CUDA_NO_HALF_OPERATORS__" in cuda.gpu_flags("cuda").device_sources
    assert cuda.libraries(python=False) == ["torch", "torch_cpu", "c10", "torch_cuda", "c10_cuda"]
    assert built_targets(cuda) == ["sm_80", "sm_90"]
    rocm = gpu_torch(tmp_path / "b", hip="7.2.1", targets="gfx90a gfx942:xnack- gfx1100")
    assert "-DUSE_ROCM=1" in rocm.gpu_flags("rocm").every_source
    assert "-D__HIP_NO_HALF_OPERATORS__=1" in rocm.gpu_flags("rocm").device_sources
    assert rocm.libraries()[-2:] == ["torch_hip", "c10_hip"]
    assert built_targets(rocm) == ["gfx90a", "gfx942:xnack-", "gfx1100"]


@pytest.mark.parametrize(
    ("sdk", "value", "targets"),
    [
        ("cuda", "8.0;9.0+PTX", "sm_80 sm_90 compute_90"),
        ("cuda", " 7.5  9.0a 10.0f;12.0+PTX; ", "sm_75 sm_90a sm_100f sm_120 compute_120"),
        ("cuda", '"8.0 8.0"', "sm_80"),
        ("cuda", "Turing;Ampere+Tegra Ampere", "sm_75 compute_75 sm_87 sm_80 sm_86 compute_86"),
        ("cuda", "Ampere+Tegra+PTX", "sm_87 compute_87"),
        ("cuda", "native", ""),
        ("rocm", "gfx90a:xnack-;gfx942 gfx11-generic", "gfx90a:xnack- gfx942 gfx11-generic"),
        ("rocm", "", ""),
    ],
)
def test_the_target_variables(sdk, value, targets):
    assert parse_target_variable(sdk, value, find_torch()) == targets.split()


@pytest.mark.parametrize(("sdk", "word"), [("cuda", "gfx90a"), ("cuda", "Amper"), ("rocm", "8.0")])
def test_a_wrong_target_names_its_variable(sdk, word):
    with pytest.raises(felloe.Error, match=f"ARCH(_LIST)? holds '{word}'"):
        parse_target_variable(sdk, word, find_torch())


def test_hipify_translates_headers_too_and_writes_only_where_it_is_told(tmp_path):
    project, out = tmp_path / "my cuda op", tmp_path / "out"
    files = {
        "src/k.cu": b'#include "../cuda_util.cuh"\n#include <far.h>\nvoid f() {k<<<1, 2>>>(3);} // caf\xe9\n',
        "cuda_util.cuh": b"#include <cuda_runtime.h>\n",
        "inc/far.h": b"cudaStream_t stream;\n",
    }
    for name, data in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(data)
    before = sorted(project.rglob("*")), sorted(REAL.glob("utils/hipify/**/*"))
    result = hipify_sources(find_torch(), [project / "src/k.cu"], [project / "inc"], out)
    [source] = result.sources
    assert source.is_relative_to(out) and source.suffix == ".hip"
    assert f'#line 1 "{project}/src/k.cu"\n#include "../cuda_util.cuh"'.encode() in source.read_bytes()
    assert b"hipLaunchKernelGGL" in source.read_bytes() and b"caf\xe9" in source.read_bytes()
    assert "hip/hip_runtime.h" in (source.parent / "../cuda_util.cuh").read_text()
    assert "hipStream_t" in (result.include_dirs[0] / "far.h").read_text()
    assert sorted(result.originals) == sorted(project / name for name in files)
    assert (sorted(project.rglob("*")), sorted(REAL.glob("utils/hipify/**/*"))) == before

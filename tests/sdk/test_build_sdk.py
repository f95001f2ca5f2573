"""Finding the CUDA or ROCm to compile with, in each layout."""

import msgspec
import pytest

import felloe
from felloe.sdk import load_profile
from felloe.sdk.building import find_build_sdk, profile_for_source
from support.torch_layouts import cuda_files, gpu_torch

WHEELS = {"target": "nvidia/cu13", "libraries": ("libcudart.so.13", "libcublas.so.13")}


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    """The CUDA profile on a machine where only what the test makes can be found."""
    for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "on path/bin"))
    profile = load_profile("cuda")
    find = msgspec.structs.replace(profile.find, folders=(f"{tmp_path}/cuda-*",))
    return msgspec.structs.replace(profile, find=find)


def test_the_wheels_beside_torch_are_preferred_once_they_have_nvcc(tmp_path, cuda):
    site = tmp_path / "site"
    torch = gpu_torch(site, cuda="13.0")
    cuda_files(site, nvcc=None, **WHEELS)
    with pytest.raises(felloe.Error, match=r"(?s)has no device compiler.*cuda-toolkit\[nvcc"):
        find_build_sdk(cuda, torch).require_compiler()

    toolkit = cuda_files(tmp_path / "cuda-13.1", "13.1")
    found = find_build_sdk(cuda, torch)
    assert found.compiler == toolkit / "bin/nvcc"
    assert found.include_dirs == (toolkit / "include", site / "nvidia/cu13/include")
    assert found.library_dirs == (site / "nvidia/cu13/lib", toolkit / "lib")
    assert found.library_file("cudart") == "libcudart.so.13"
    assert found.missing_links()["libcublas.so"] == site / "nvidia/cu13/lib/libcublas.so.13"

    (site / "nvidia/cu13/bin").mkdir()
    (site / "nvidia/cu13/bin/nvcc").touch()
    found = find_build_sdk(cuda, torch)
    assert (found.compiler, found.sdk.version()) == (site / "nvidia/cu13/bin/nvcc", "13.0")


def test_a_copy_with_torchs_major_version_is_chosen_unless_another_is_named(tmp_path, cuda, monkeypatch):
    site = tmp_path / "site"
    torch = gpu_torch(site, cuda="12.8")
    cuda_files(site, nvcc="nvidia/cu13/bin/nvcc", **WHEELS)
    cuda_files(site, "12.8", target="nvidia/cuda_runtime", nvcc=None)
    newer, older = cuda_files(tmp_path / "cuda-13.0"), cuda_files(tmp_path / "cuda-12.9", "12.9")
    found = find_build_sdk(cuda, torch)
    assert (found.sdk.root, found.mismatch) == (older, None)
    assert found.include_dirs == (older / "include", site / "nvidia/cuda_runtime/include")
    monkeypatch.setenv("CUDA_HOME", str(newer))
    found = find_build_sdk(cuda, torch)
    assert "is version 13.0, but torch" in found.mismatch
    assert found.include_dirs == (newer / "include",)


@pytest.mark.parametrize("way", ["PATH", "CONDA_PREFIX", "CUDA_HOME", "CUDA_HOME in targets"])
def test_conda(tmp_path, cuda, monkeypatch, way):
    prefix = cuda_files(tmp_path / "env", target="targets/x86_64-linux")
    below = {"PATH": "bin", "CUDA_HOME in targets": "targets/x86_64-linux"}.get(way, "")
    monkeypatch.setenv(way.split()[0], str(prefix / below))
    found = find_build_sdk(cuda)
    assert (found.compiler, found.sdk.version()) == (prefix / "bin/nvcc", "13.0")
    assert found.include_dirs == (prefix / "targets/x86_64-linux/include",)


def test_absence_says_what_to_install(cuda):
    with pytest.raises(felloe.Error, match=r"(?s)CUDA was not found.*cuda-nvcc.*CUDA_HOME"):
        find_build_sdk(cuda)


def test_rocm_from_wheels(tmp_path, monkeypatch):
    for name in load_profile("rocm").find.variables:
        monkeypatch.delenv(name, raising=False)
    torch = gpu_torch(tmp_path, hip="7.2.1")
    for name in ("_rocm_sdk_core", "_rocm_sdk_devel"):
        for file, text in (("bin/hipcc", ""), (".info/version", "7.2.0\n")):
            (tmp_path / name / file).parent.mkdir(parents=True)
            (tmp_path / name / file).write_text(text)
    assert find_build_sdk("rocm", torch).compiler == tmp_path / "_rocm_sdk_devel/bin/hipcc"


def test_a_suffix_chooses_the_sdk(tmp_path):
    rocm = gpu_torch(tmp_path, hip="7.2.1")
    assert [profile_for_source(suffix).name for suffix in (".cu", ".hip")] == ["cuda", "rocm"]
    assert profile_for_source(".cu", rocm).name == "rocm"
    assert profile_for_source(".cpp") is None

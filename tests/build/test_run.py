"""`felloe run`: the command gets a toolchain that fits, and is otherwise as if the shell had started it."""

import os
import signal

import pytest

import felloe
from felloe.pytorch import find_torch
from felloe.sdk.building import find_build_sdk
from support import commands
from support.building import KERNEL, buildable_torch
from support.commands import run
from support.diagnosing import commands as remedies
from support.diagnosing import diagnosed
from support.environments import command, loopback_only
from support.rigs import published_wheel, require
from support.torch_builds import rocm_sdk, wheel
from support.wheels import make_wheel

__all__ = ["command", "loopback_only"]

PARTS = (
    *(
        "cuda-toolkit==13.0.3.0",
        "nvidia-cuda-nvcc==13.0.88",
        "nvidia-nvvm==13.0.88",
        "nvidia-cuda-crt==13.0.88",
    ),
    *("nvidia-cuda-cccl==13.0.85", "nvidia-cuda-runtime==13.0.96", "nvidia-cuda-profiler-api==13.0.85"),
)


@pytest.fixture(scope="module")
def toolkit_wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toolkit")
    for requirement in PARTS:
        path = published_wheel(requirement)
        (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture
def no_toolkit(monkeypatch):
    monkeypatch.setattr("felloe.sdk.building._other_roots", lambda profile, lookups: ())


def test_the_commands_words_status_and_signals_are_its_own(env, tmp_path):
    env.put(buildable_torch(tmp_path, "2.13.0+cpu"))
    echoed = commands.felloe(
        "run", "--", "sh", "-c", 'echo "$@"; exit 7', "sh", "--json", "--", "a.whl", status=7
    )
    assert (echoed.stdout, echoed.stderr) == ("--json -- a.whl\n", "")
    commands.felloe("run", "--", "sh", "-c", "kill -PIPE $$; exit 0", status=-signal.SIGPIPE)
    assert "cannot run absent" in commands.felloe("run", "--", "absent", status=127).stderr
    found = commands.felloe(
        "run", "--python", env.path, "--", "python", "-c", "import torch; print(torch.__version__)"
    )
    assert found.stdout == "2.13.0+cpu\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "there is no command"),
        (["make", "all"], "felloe run -- make all"),
        (["--print-env", "--", "make"], "--print-env has no effect"),
        (["--plat", "manylinux_2_99", "--", "make"], "manylinux_2_28"),
        (["--", "make"], "torch is not installed"),
    ],
)
def test_bad_input_is_named(env, command, words, expected):
    assert expected in command("run", *words, status=2).stderr


def test_jobs_fit_the_memory_unless_the_user_has_chosen(env, tmp_path, monkeypatch):
    env.put(buildable_torch(tmp_path, "2.13.0+cpu"))
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr("felloe.jobs._free_memory", lambda root: [7 << 30])
    assert felloe.toolchain_variables()["MAX_JOBS"] == "3"
    monkeypatch.setenv("MAX_JOBS", "20")
    variables = felloe.toolchain_variables()
    assert "MAX_JOBS" not in variables and variables["CMAKE_BUILD_PARALLEL_LEVEL"] == "20"


def test_a_toolkit_is_fetched_once_and_compiles(
    toolkit_wheels, env, no_toolkit, command, tmp_path, monkeypatch
):
    env.put(buildable_torch(tmp_path, "2.13.0+cu130", cuda="13.0"))
    before = env.snapshot()
    wrong = tmp_path / "cuda-12"
    (wrong / "bin").mkdir(parents=True)
    (wrong / "bin/nvcc").touch()
    (wrong / "version.txt").write_text("CUDA Version 12.4")
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_HOME", str(wrong))
        first = command("run", "--print-env", "--gpu", "8.6,9.0+PTX", "-f", toolkit_wheels)
    assert (
        "fetching CUDA 13.0" in first.stderr and "CUDA_HOME is passed over: it has CUDA 12.4" in first.stderr
    )
    assert env.snapshot() == before

    (tmp_path / "k.cu").write_text(
        f"#include <cuda.h>\n#include <cub/version.cuh>\n{KERNEL}int main() {{ return cuInit(0); }}"
    )
    script = (
        first.stdout
        + 'echo "$TORCH_CUDA_ARCH_LIST $CUDAARCHS"; "$CUDA_HOME/bin/nvcc" k.cu -lcuda -lcudart -o k'
    )
    assert run("sh", "-ec", script).stdout == "8.6;9.0+PTX 90-virtual;86-real;90-real\n"
    assert "libcuda.so.1" in run("readelf", "-d", "k").stdout

    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    again = command("run", "--print-env", "--json")
    assert "fetching CUDA" not in again.stderr and "TORCH_CUDA_ARCH_LIST" not in again.json["variables"]
    assert "compute_50" in command("run", "--print-env", "--gpu", "5.0", status=2).stderr
    # The JIT and the backend look there too.
    assert find_build_sdk("cuda", find_torch(env.site / "torch")).sdk.origin == "`felloe run`"


@pytest.mark.parametrize(
    ("cuda", "variables", "expected"),
    [
        ("13.0", {}, "cannot fetch CUDA 13.0"),
        ("12.8", {}, "since CONDA_OFFLINE rules out the network"),
        ("12.8", {"CONDA_OFFLINE": "", "UV_OFFLINE": "1"}, "since UV_OFFLINE rules out"),
        ("12.8", {"CONDA_OFFLINE": "", "PIP_NO_INDEX": "1"}, "since PIP_NO_INDEX rules out"),
        ("11.8", {}, "knows no package of the compiler of CUDA 11.8"),
    ],
)
def test_what_cannot_be_fetched_leaves_nothing(
    env, no_toolkit, command, tmp_path, monkeypatch, cuda, variables, expected
):
    env.put(buildable_torch(tmp_path, "2.9.1", cuda=cuda))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert expected in command("run", "--print-env", status=2).stderr
    assert command("build", "--list-cache", "--json").json["folders"] == []
    with pytest.raises(felloe.Error, match="felloe run --"):
        find_build_sdk("cuda", find_torch(env.site / "torch"))


def test_an_installed_rocm_is_used(env, command, tmp_path):
    hipcc = require("hipcc")
    version = ".".join(felloe.find_sdk("rocm").version().split(".")[:2])
    env.put(buildable_torch(tmp_path, f"2.13.0+rocm{version}"))
    (env.site / "torch/version.py").write_text(f"__version__ = '2.13.0'\nhip = '{version}.1'\ncuda = None\n")
    variables = command("run", "--print-env", "--json", "--gpu", "gfx90a,gfx1030").json["variables"]
    assert variables["PYTORCH_ROCM_ARCH"] == "gfx90a;gfx1030"
    assert os.path.samefile(f"{variables['ROCM_HOME']}/bin/hipcc", hipcc)


def test_rocms_development_wheels_are_fetched_for_the_installed_release(env, no_toolkit, command, tmp_path):
    house = tmp_path / "house"
    for version in ("7.12.0", "7.13.0"):
        rocm_sdk(house, version, gpus=["gfx942"])
    for path in house.glob("rocm_sdk_devel-*"):
        path.unlink()
    files = {
        "_rocm_sdk_devel/bin/hipcc": ("#!/bin/sh\n", 0o100755),
        "_rocm_sdk_devel/.info/version": "7.12.0",
    }
    make_wheel(house, files, name="rocm_sdk_devel", version="7.12.0", tag="py3-none-any")
    env.put(buildable_torch(tmp_path, "2.13.0+rocm7.12.0"), *house.glob("rocm-7.12.0-*"))
    (env.site / "torch/version.py").write_text("__version__ = '2.13.0'\nhip = '7.12.1'\ncuda = None\n")
    variables = command("run", "--print-env", "--json", "--gpu", "gfx942", "--index-url", house).json[
        "variables"
    ]
    assert variables["ROCM_HOME"].endswith("/site-packages/_rocm_sdk_devel")
    assert "rocm-sdk-devel" not in env.versions()


@pytest.mark.parametrize(("nvvm", "is_mixed"), [("13.5.79", True), ("13.0.48", False)])
def test_verify_reports_a_mixed_toolkit(env, tmp_path, nvvm, is_mixed):
    versions = {
        "nvidia-cuda-nvcc": "13.0.88",
        "nvidia-nvvm": nvvm,
        "nvidia-cuda-runtime": "13.0.96",
        "nvidia-cuda-cccl": "13.3.5",
    }
    env.put(*(wheel(tmp_path, name, version) for name, version in versions.items()))
    verification = diagnosed(env.python)
    assert [finding.code for finding in verification.findings] == ["toolkit-mixed"] * is_mixed
    assert ["'nvidia-nvvm==13.0.*'" in line for line in remedies(verification)] == [True] * is_mixed

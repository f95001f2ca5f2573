"""`felloe install --check`, and the same check after an install."""

import importlib.metadata
import sys

import pytest

from felloe.hardware import detect
from felloe.install import Request, check
from support.environments import Venv
from support.native import compile_c
from support.rigs import published_wheel
from support.sysroots import amd_machine, put
from support.torch_builds import NATIVE, remove, rocm_set, torch, torchvision, trio, wheel


@pytest.fixture
def steps(install, env, house):
    """Installs the wheelhouse as it is, and returns each step of the check as `status: detail`."""

    def call(*words, status=0):
        if wheels := sorted(house.glob("*.whl")):
            env.put(*wheels)
        call.outcome = install("--check", "--json", *words, status=status)
        return {
            each["name"]: f"{each['status']}: {each['detail']}"
            for each in call.outcome.json["check"]["steps"]
        }

    return call


def test_a_sound_set_passes_and_the_gpu_is_not_checked_without_one(steps, house):
    rocm_set(house, "7.12.0")
    result = steps()
    assert result.pop("gpu") == "not checked: torch sees no GPU"
    assert {text.partition(":")[0] for text in result.values()} == {"passed"}
    assert "rocm_sdk" in result["imports"]
    assert steps("--require-gpu", status=1)["gpu"].startswith("failed")


def test_the_kernel_runs_on_the_gpu_that_was_installed_for(steps, house, monkeypatch):
    rocm_set(house, "10.0.0", gpus=["gfx1100"])
    monkeypatch.setenv("FAKE_GPUS", "gfx1103!,gfx1100")
    assert steps("--gpu", "gfx1100", "--require-gpu")["gpu"] == "passed: a kernel ran on cuda:1"
    monkeypatch.setenv("FAKE_GPUS", "gfx1100!")
    assert (
        steps("--gpu", "gfx1100", status=1)["gpu"] == "failed: RuntimeError: HIP error: hipErrorInvalidImage"
    )


def test_a_gpu_that_torch_cannot_see_is_a_failure(house, env, machine, monkeypatch):
    rocm_set(house, "7.12.0")
    env.put(*house.iterdir())
    monkeypatch.setattr("felloe.install.target.detect", lambda sysroot: detect(amd_machine(machine, 110000)))
    report = check(Request(python=env.python))
    assert not report.passed
    assert report.steps[-1].detail == "the amd gfx1100 is there, but torch cannot use it"


def test_missing_device_packages_are_found_without_a_gpu(steps, house):
    rocm_set(house, "10.0.0", gpus=["gfx1100", "gfx942"])
    remove(house, "amd_torch_device*")
    assert "without any of its device extras" in steps(status=1)["versions"]
    assert "needs amd-torch-device-gfx942==2.9.1+rocm10.0.0" in steps("--gpu", "gfx942", status=1)["versions"]


def test_only_missing_main_kernels_fail_the_libraries(steps, house):
    rocm_set(house, "7.12.0")
    files = {f"kernels/rocblas/library/Kernels_{gpu}.dat": "x" for gpu in ("gfx942", "gfx1100")}
    files["kernels/hipblaslt/library/Kernels_gfx942.dat"] = "x"
    wheel(house, "kernels", "1.0", files=files, requires=["torch"])
    assert steps("--gpu", "gfx1100")["libraries"].startswith("passed")
    assert "goes without hipBLASLt" in str(steps.outcome.json["check"]["findings"])
    assert "gpu-not-covered" in steps("--gpu", "gfx950", status=1)["libraries"]


def test_a_companion_of_another_build_fails_with_the_real_error(steps, house):
    trio(house, "rocm7.12.0", ("2.9.1", None, "2.11.0"), hip="7.2")
    torchvision(house, "0.24.1+rocm7.13.0")
    result = steps(status=1)
    assert "is built for ROCm 7.13.0, and torch 2.9.1+rocm7.12.0 for ROCm 7.12.0" in result["versions"]
    assert "goes with torchaudio==2.9.*" in result["versions"]
    assert result["compiled-op"] == "failed: RuntimeError: operator torchvision::nms does not exist"


def test_a_broken_package_does_not_read_as_absent(steps, house):
    trio(house, "cpu", ("2.9.1", None, None))
    wheel(
        house,
        "torchaudio",
        "2.9.1+cpu",
        files={"torchaudio/__init__.py": "raise OSError('libsox.so: not found')"},
    )
    assert steps(status=1)["imports"] == "failed: import torchaudio: OSError: libsox.so: not found"
    assert steps.outcome.json["check"]["packages"]["torchaudio"] == "2.9.1+cpu"


def test_a_native_crash_is_laid_at_its_step(steps, house):
    torch(house, "2.9.1+cpu", code="import os; print('no kernel image'); os.abort()")
    result = steps(status=1)
    assert result["imports"].startswith("failed: import torch: the process died: Aborted\nno kernel image")
    assert result["gpu"] == "not checked: torch did not get that far"


@pytest.mark.parametrize(
    ("version", "fields", "words", "message"),
    [
        ("2.9.1+cpu", {}, ["--gpu", "gfx1100"], "is built for CPU, and ROCm is expected"),
        ("2.9.1", {"cuda": "12.8"}, ["--sdk", "rocm"], "torch.version.hip is not set"),
        ("2.9.1+rocm7.12.0", {}, [], "torch.version.hip is not set"),
        ("2.9.1+rocm7.12.0", {"hip": "7.1"}, ["--rocm-version", "7.1"], "and 7.1 is expected"),
        ("2.9.1+cu128", {"cuda": "13.0"}, [], "torch.version.cuda is 13.0"),
    ],
)
def test_a_build_for_another_sdk_fails(steps, house, version, fields, words, message):
    torch(house, version, **fields)
    assert message in steps(*words, status=1)["sdk"]


def test_a_cpu_build_beside_a_gpu_must_be_meant(steps, house, machine):
    torch(house, "2.9.1+cpu")
    amd_machine(machine, 110000)
    assert "ROCm is expected" in steps(status=1)["sdk"]
    assert steps("--sdk", "cpu")["sdk"] == "passed: built for CPU"


def test_versions_that_are_asked_for_are_checked(steps, house):
    assert "torch is asked for, which is not installed" in steps(status=1)["versions"]
    torch(house, "2.9.1+cpu", requires=["sympy>=1.13"])
    wheel(house, "sympy", "1.0")
    for name in ("triton", "triton-xpu"):
        wheel(house, name, "3.5.1", files={"triton/__init__.py": ""})
    problems = steps("--torch-version-prefix", "2.10", status=1)["versions"]
    assert "torch==2.10.* is asked for, and 2.9.1+cpu is installed" in problems
    assert "needs sympy>=1.13, and 1.0 is installed" in problems
    assert "triton and triton-xpu are both installed" in problems


def test_a_torch_that_shadows_the_installed_one_is_found(steps, house, tmp_path, monkeypatch):
    torch(house, "2.9.1+cpu")
    put(tmp_path, "torch/__init__.py", "__version__ = '2.1.0'\nversion = None")
    assert steps()["versions"].startswith("passed"), "the current folder is not the environment"
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "`import torch` finds 2.1.0" in steps(status=1)["versions"]


def test_an_install_exits_1_if_its_check_fails_unless_that_is_skipped(install, house):
    torch(house, "2.9.1+cpu", code="raise ImportError('libgomp.so.1: cannot open shared object file')")
    words = [
        "torch",
        "--index-url",
        house,
        "--installer",
        "uv",
        "--extra-index-url",
        house.parent / "machine",
    ]
    assert "libgomp.so.1: cannot open" in install(*words, status=1).stdout
    assert "not checked" in install(*words, "--skip-verify").stdout


def test_what_an_earlier_set_left_behind_is_a_warning(serve, install, house, env, tmp_path):
    env.put(torchvision(tmp_path / "old", "0.24.1+rocm7.11.0"))
    rocm_set(house, "7.12.0")
    error = install("torch", "--index-url", serve().publish(house), "--installer", "uv").stderr
    assert "warning[package-left-over]: torchvision 0.24.1+rocm7.11.0 is built for ROCm 7.11.0" in error


def test_parts_of_an_earlier_sdk_fail_a_check_only_if_the_set_needs_them(steps, house, env, tmp_path):
    rocm_set(house, "10.0.0", gpus=["gfx942"])
    env.put(wheel(tmp_path / "old", "rocm-sdk-libraries-gfx94x-dcgpu", "7.12.0"))
    assert steps()["versions"].startswith("passed")
    assert "uninstall rocm-sdk-libraries-gfx94x-dcgpu" in steps.outcome.stderr
    remove(house, "rocm_sdk_core*")
    wheel(house, "rocm-sdk-core", "7.12.0")
    assert "rocm-sdk-core 7.12.0 is built for ROCm 7.12.0" in steps(status=1)["versions"]


def test_a_library_that_would_not_load_is_found_without_importing_it(steps, house, tmp_path):
    torch(house, "2.9.1+cpu")
    source = "int gone(void); void *PyInit__C(void) { gone(); return 0; }"
    module = compile_c(tmp_path / "_C.abi3.so", source, "-shared", "-fPIC", "-Wl,-z,now")
    files = {"ops/__init__.py": "from . import _C", "ops/_C.abi3.so": module.read_bytes()}
    wheel(house, "ops", "1.0", tag=NATIVE, files=files)
    assert steps()["libraries"].startswith("passed"), "a package that has nothing to do with torch"
    assert "ops:ops/_C.abi3.so" in steps.outcome.stderr
    remove(house, "ops-*")
    wheel(house, "ops", "2.0", tag=NATIVE, files=files, requires=["torch"])
    assert "finds errors in ops: " in steps(status=1)["libraries"]
    assert "gone" in steps.outcome.json["check"]["findings"][0]["message"]


def test_real_torch(command, machine):
    outcome = command("install", "--check", "--python", sys.executable, "--sysroot", machine, "--json")
    report = outcome.json["check"]
    assert report["runtimes"]["torch"].startswith(importlib.metadata.version("torch"))
    assert {each["name"]: each["status"] for each in report["steps"]}["imports"] == "passed"


def test_the_kernel_step_is_right_for_real_torch():
    from felloe.install.checking.trial_import import exercise

    # torch.cpu has the same functions as torch.cuda, so the very same code runs.
    assert exercise(sys.executable, ["torch"], "cpu", []).results["kernel"] == {"devices": ["cpu:0"]}


@pytest.mark.full
def test_real_torchvision_of_another_build_fails_as_users_report(command, machine, tmp_path, monkeypatch):
    if "+cpu" not in importlib.metadata.version("torch"):
        pytest.skip("the published torchvision matches this torch")
    monkeypatch.undo()
    env = Venv(tmp_path / "env")
    put(env.site, "parent.pth", str(importlib.metadata.distribution("torch").locate_file("")))
    env.put(published_wheel("torchvision==0.28.0"), published_wheel("pillow==12.0.0"))
    text = command("install", "--check", "--python", env.python, "--sysroot", machine, status=1).stdout
    assert "operator torchvision::nms does not exist" in text

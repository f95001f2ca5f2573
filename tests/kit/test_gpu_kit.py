"""The GPU kit, run as on a GPU machine: with no network, no checkout, and a Python that lacks felloe."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from felloe.pytorch import find_torch
from support.commands import run
from support.cuda_torch import cuda_torch_site
from support.native import compile_c
from support.rigs import ROOT, require

# It has one sm_86 GPU, and can launch nothing.
DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : 6; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Stand-in"); return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
"""
GOOD_TESTS = """
import subprocess, sys, pytest

def test_driver(gpu, require_device):
    require_device()
    code = "import ctypes, felloe; ctypes.CDLL('libcuda.so.1')"
    subprocess.run([sys.executable, "-I", "-c", code], check=True)

@pytest.mark.only_for("sm_90")
def test_hopper():
    raise AssertionError
"""
SKIPPING_TESTS = """
import pytest
from support.rigs import require

def test_rig():
    require("absent-rig")

@pytest.mark.skip(reason="by a mark")
def test_mark():
    pass
"""
HANGING_TESTS = """
import os, signal

def test_before():
    pass

def test_hang():
    with open(os.environ["STARTED"], "w") as pipe:
        pipe.write(str(os.getpid()))
    signal.pause()

def test_after():
    pass
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    require("bwrap")
    folder = tmp_path_factory.mktemp("made") / "gpu kit"
    run(sys.executable, ROOT / "scripts/make-gpu-kit", folder, "--python", sysconfig.get_python_version())
    return folder


class Machine:
    """A bare Python, in a sandbox that has no network and hides the checkout's code."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "python", symlinks=True)
        (self.packages,) = folder.glob("python/lib/python*/site-packages")
        (folder / "tmp").mkdir()
        self.variables = {
            "PATH": f"{folder}/python/bin:{os.environ['PATH'].partition(':')[2]}",
            "TMPDIR": str(folder / "tmp"),
            "PYTHON": "",
            "PYTHONPATH": "",
            "FELLOE_REHEARSE_GPU": "",
            "CUDA_VISIBLE_DEVICES": "",
            "HIP_VISIBLE_DEVICES": "-1",
        }

    def add_driver(self):
        driver = compile_c(self.folder / "driver/libcuda.so.1", DRIVER, "-shared", "-fPIC")
        self.variables["LD_LIBRARY_PATH"] = str(driver.parent)

    def run(self, kit, *flags, status):
        """Run a kit that it cannot write to, and return the report."""
        sandbox = [require("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--ro-bind", kit, kit]
        for name in ("src", "tests", "scripts"):
            sandbox += ["--tmpfs", ROOT / name]
        outcome = run(*sandbox, kit / "run", *flags, env=self.variables, cwd=self.folder, status=status)
        assert outcome.stdout.endswith(self.report), outcome.stderr
        return self.report

    @property
    def report(self):
        return (self.folder / "gpu-report.txt").read_text()


@pytest.fixture
def machine(tmp_path, kit):
    return Machine(tmp_path)


def with_tests(kit, folder, **files):
    """Copy the kit with other tests in it, and without the largest wheel."""
    copy = Path(shutil.copytree(kit, folder / "kit", ignore=shutil.ignore_patterns("test_*.py", "cmake-*")))
    for name, text in files.items():
        (copy / f"tests/gpu/{name}.py").write_text(text)
    return copy


def outcomes(report):
    lines = re.findall(r"^(\w+(?: \w+)?) +(?:\d+ s  )?test_\w+\.py: test_(.*)", report, re.MULTILINE)
    return {test: outcome for outcome, test in lines}


def test_it_starts_with_no_network_and_fails_for_want_of_a_gpu(kit, machine):
    torch = find_torch().root
    for path in (torch, *torch.parent.glob("torch-*.dist-info")):
        (machine.packages / path.name).symlink_to(path)
    report = machine.run(kit, status=1)
    (error,) = re.findall(r"^error: .*", report, re.MULTILINE)
    assert "this machine has no GPU" in error
    assert f" in {machine.packages}/torch\n" in report
    # Every file of tests could be imported.
    found = outcomes(report)
    assert set(found.values()) == {"not run"}
    assert set(re.findall(r"(test_\w+\.py): ", report)) == {
        path.name for path in ROOT.glob("tests/gpu/test_*")
    }
    assert next(iter(found)) == "a_slimmed_kernel_runs[holes]"
    assert list(machine.folder.glob("tmp/*")) == []


def test_it_passes_with_a_driver_that_only_the_library_path_leads_to(kit, machine, tmp_path):
    machine.add_driver()
    machine.variables |= {"PYTEST_ADDOPTS": "-k nothing", "PIP_TARGET": str(tmp_path / "elsewhere")}
    report = machine.run(with_tests(kit, tmp_path, test_slim=GOOD_TESTS), status=0)
    assert outcomes(report) == {"driver": "passed", "hopper": "other GPUs"}
    assert "sm_86 (Stand-in, with a driver for CUDA 13.0)" in report and "\nPASSED: " in report


def test_a_skip_and_a_crash_are_failures(kit, machine, tmp_path):
    machine.add_driver()
    machine.variables["CI"] = ""
    files = {
        "test_slim": SKIPPING_TESTS,
        "test_crash": "import os\ndef test_exit(): os._exit(0)",
        "test_whole_file": "import pytest\npytest.importorskip('absent')",
    }
    report = machine.run(with_tests(kit, tmp_path, **files), status=1)
    assert outcomes(report) == {"rig": "FAILED", "mark": "FAILED", "exit": "unfinished"}
    assert "absent-rig is missing" in report and re.search(r"not run +test_whole_file.py\n", report)


def test_a_run_that_is_stopped_reports_how_far_it_came(kit, machine, tmp_path):
    machine.add_driver()
    os.mkfifo(tmp_path / "started")
    variables = os.environ | machine.variables | {"STARTED": str(tmp_path / "started")}
    copy = with_tests(kit, tmp_path, test_slim=HANGING_TESTS)
    with subprocess.Popen([copy / "run"], cwd=tmp_path, env=variables, stdout=subprocess.DEVNULL) as process:
        tester = int(run("cat", tmp_path / "started", timeout=400).stdout)
        # This is what SIGKILL would leave.
        assert "FAILED, cut short" in machine.report
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 1
    assert outcomes(machine.report) == {"before": "passed", "hang": "unfinished", "after": "not run"}
    assert "stopped by SIGTERM\nFAILED, cut short" in machine.report
    assert not Path(f"/proc/{tester}").exists() and list(tmp_path.glob("tmp/*")) == []


def test_it_keeps_to_its_time_limit(kit, machine, tmp_path):
    machine.add_driver()
    copy = with_tests(kit, tmp_path, test_slim="import signal\ndef test_hang(): signal.pause()")
    assert "the time limit of 1 s was reached" in machine.run(copy, "--time-limit=1", status=1)


def test_a_kit_for_another_python_says_how_to_make_the_right_one(kit, machine, tmp_path):
    copy = with_tests(kit, tmp_path)
    (copy / "made-for").write_text("3.99 x86_64 1.0\n")
    report = machine.run(copy, status=1)
    assert f"make gpu-kit GPU_PYTHON={sysconfig.get_python_version()}" in report and "no GPU" in report


def test_a_folder_that_is_not_a_kit_is_not_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not a GPU kit" in run(sys.executable, ROOT / "scripts/make-gpu-kit", tmp_path, status=2).stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.full
def test_every_test_is_rehearsed_up_to_its_launch(kit, machine):
    nvcc = require("nvcc")
    machine.variables["PATH"] += f":{Path(nvcc).parent}"
    machine.variables |= {"PYTHONPATH": cuda_torch_site(), "FELLOE_REHEARSE_GPU": "sm_90"}
    report = machine.run(kit, "--time-limit=0", status=0)
    assert set(outcomes(report).values()) == {"rehearsed"}
    assert "REHEARSED, and no kernel was launched" in report

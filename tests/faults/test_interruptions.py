"""Kill, Ctrl-C, a full disk, an unwritable output and two runs at once, for commands that write a file."""

import os
import random
import resource
import signal
import subprocess
import sys

import pytest

from support import macos
from support.commands import felloe, run
from support.containers import fatbin
from support.native import library
from support.rigs import require
from support.sdks import wheel_needing
from support.slimming import LIBRARY, gpu_library, images
from support.wheels import assert_valid, make_wheel

# Sends a real signal at the worst moments: with the file half written, and just before its rename.
INTERRUPTED = """
import os, sys
from felloe.archive.writer import ZipOutput
from felloe.cli import main
number, moment = int(sys.argv[1]), sys.argv[2]
def profile(frame, event, argument):
    if frame.f_code is ZipOutput.finish.__code__:
        sys.setprofile(None)
        os.kill(os.getpid(), number)
def audit(event, arguments):
    if event == "os.rename" and ".partial" in arguments[0]:
        os.kill(os.getpid(), number)
if moment == "writing":
    sys.setprofile(profile)
else:
    sys.addaudithook(audit)
sys.exit(main(sys.argv[3:]))
"""
MACS = {name: f"cp311-cp311-macosx_11_0_{name}" for name in ("arm64", "x86_64")}
COMMANDS = {
    "bundle": ["bundle", "WHEEL", "-w", "out"],
    "retag": ["retag", "WHEEL", "--local", "x", "-w", "out"],
    "relocate": ["relocate", "WHEEL", "--set-rpath", "*.so=$ORIGIN", "-w", "out"],
    "in-place": ["relocate", "WHEEL", "--set-rpath", "*.so=$ORIGIN", "--in-place"],
    "in-place-renamed": ["relocate", "WHEEL", "--local", "x", "--in-place"],
    "inspect": ["inspect", "WHEEL", "--html", "out/page.html"],
    "slim": ["slim", "WHEEL", "--gpu", "sm_90", "-w", "out"],
    "split": ["split", "WHEEL", "-w", "out"],
    "merge": ["merge", *(f"demo-1.0-{tag}.whl" for tag in MACS.values()), "-w", "out"],
}


class Job:
    def __init__(self, folder, command):
        x = library(folder / "host/libx.so")
        self.folder = folder / "work é"
        files = {"demo/data": random.Random(0).randbytes(3 << 20)}
        if command in ("slim", "split"):
            files[LIBRARY] = gpu_library(folder / "libk.so", [fatbin(images("sm_80", "sm_90"))])
        if command == "merge":
            for name, tag in MACS.items():
                module = macos.extension(folder / name / "_C.so", architectures=[name], minimum="11.0")
                make_wheel(self.folder, files | {"demo/_C.so": module}, tag=tag)
        self.wheel = wheel_needing(self.folder, x, rpath=x.parent, files=files)
        self.words = [self.wheel.name if word == "WHEEL" else word for word in COMMANDS[command]]
        self.before = self.files()

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def assert_next_run_works(self):
        felloe(*self.words, cwd=self.folder)
        assert {path: data for path, data in self.files().items() if path.suffix != ".partial"} != self.before
        for wheel in self.folder.rglob("*.whl"):
            assert_valid(wheel)


@pytest.fixture(params=COMMANDS)
def job(request, tmp_path):
    return Job(tmp_path, request.param)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal(job, number):
    for moment in ["renaming"] if "inspect" in job.words else ["writing", "renaming"]:
        status = 130 if number == signal.SIGINT else -number
        outcome = run(
            sys.executable, "-c", INTERRUPTED, int(number), moment, *job.words, cwd=job.folder, status=status
        )
        assert "Traceback" not in outcome.stderr
        left = {
            path: data
            for path, data in job.files().items()
            if number == signal.SIGINT or path.suffix != ".partial"
        }
        assert left == job.before
    job.assert_next_run_works()


def test_a_disk_that_fills(job):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    outcome = felloe(
        *job.words, cwd=job.folder, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": 1}, status=2
    )
    assert "cannot write" in outcome.stderr and "its disk has room" in outcome.stderr
    assert job.files() == job.before
    job.assert_next_run_works()


def test_a_folder_that_may_not_be_written(job):
    # root ignores modes unless it gives up that capability.
    as_user = [require("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    job.folder.chmod(0o555)
    outcome = run(*as_user, sys.executable, "-m", "felloe", *job.words, cwd=job.folder, status=2)
    job.folder.chmod(0o755)
    assert "cannot write" in outcome.stderr and "Permission denied" in outcome.stderr
    assert job.files() == job.before
    job.assert_next_run_works()


def test_runs_at_once_give_what_one_run_gives(job):
    command = [sys.executable, "-m", "felloe", *job.words]
    children = [
        subprocess.Popen(command, cwd=job.folder, stderr=subprocess.PIPE, text=True) for _ in range(3)
    ]
    for child in children:
        stderr = child.communicate()[1]
        # A run that starts after another has renamed the input finds none.
        assert child.returncode == 0 or (
            job.words == ["relocate", job.wheel.name, "--local", "x", "--in-place"]
            and "cannot read" in stderr
        ), stderr
    together = job.files()
    for path in together.keys() - job.before.keys():
        path.unlink()
    job.wheel.write_bytes(job.before[job.wheel])
    felloe(*job.words, cwd=job.folder)
    assert together == job.files()

"""`verify --import` and `--run`."""

import os
import sys

import pytest

from support import sdks
from support.commands import felloe, run
from support.native import library, opener_source
from support.rigs import ROOT, require
from support.wheels import make_wheel

INIT = "import ctypes, os\next = ctypes.CDLL(os.path.dirname(__file__) + '/ext.so').ext\n"


def package(folder, **options):
    return make_wheel(
        folder, {"demo/__init__.py": INIT, "demo/ext.so": library(folder / "ext.so", **options)}
    )


def report(wheel, code, *flags, status, **options):
    result = felloe(
        "verify", wheel, "--json", "--import", "demo", "--run", code, *flags, status=status, **options
    ).json
    return result["trial"], [(f["severity"], f["code"], f["path"], f["message"]) for f in result["findings"]]


@pytest.fixture(params=["bubblewrap", "watcher"])
def isolation(request, tmp_path, monkeypatch):
    """With real bubblewrap, and with one that fails as it does in a container."""
    require("bwrap")
    if request.param == "watcher":
        sdks.write(tmp_path / "bin/bwrap", "#!/bin/sh\necho no user namespaces >&2; exit 1\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return request.param


def test_sound_code_passes_and_the_standard_library_is_no_leak(tmp_path, isolation):
    trial, found = report(package(tmp_path), "import ssl, sqlite3, lzma, zlib; print(demo.ext())", status=0)
    assert (trial["isolation"], trial["output"], found) == (isolation, "1\n", [])
    assert ("no user namespaces" in trial["reason"]) == (isolation == "watcher")
    assert [load["path"] for load in trial["loads"] if load["origin"] == "wheel"] == ["demo/ext.so"]


def test_a_leak_is_caught_although_the_code_passes(tmp_path, isolation):
    wheel = package(
        tmp_path, source=opener_source("ext", "libgomp.so.1").replace('"gomp"', '"omp_get_thread_num"')
    )
    _, found = report(wheel, "demo.ext()", "--strict", status=1)
    assert [each[:3] for each in found] == [("warning", "dlopen-failed", "demo/ext.so")]
    assert "libgomp.so.1" in found[0][3]
    _, found = report(wheel, "demo.ext()", "--no-sandbox", status=1)
    assert [each[:3] for each in found] == [("error", "loaded-from-host", "demo/ext.so")]
    report(wheel, "assert demo.ext() == 0", "--exclude", "libgomp*", status=0)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import ctypes; ctypes.string_at(0)", ("run-crashed", "the process was ended by SIGSEGV")),
        ("1 / 0", ("run-failed", "the code exited with status 1: ZeroDivisionError: division by zero")),
        (
            "import pytest",
            ("run-failed", "the code exited with status 1: ModuleNotFoundError: No module named 'pytest'"),
        ),
        ("import time; time.sleep(600)", ("run-timed-out", "the code did not finish in 3 s")),
    ],
)
def test_outcomes(tmp_path, isolation, code, expected):
    flags = ["--timeout", "3"] if "sleep" in code else []
    _, found = report(
        package(tmp_path), code, *flags, status=1, env={"PYTHONPATH": os.pathsep.join(sys.path)}
    )
    assert [(each[1], each[3]) for each in found] == [expected]


def test_the_terminal_says_which_room_ran(tmp_path):
    stdout = felloe("verify", package(tmp_path), "--import", "demo", "--no-sandbox").stdout
    assert "the load report alone, with no sandbox (--no-sandbox was given)" in stdout


def test_a_wheel_for_another_machine_or_python_cannot_be_run(tmp_path):
    for tag, expected in (
        ("py3-none-win_amd64", "cannot run on this machine"),
        ("py3-none-manylinux_2_99_x86_64", "cannot run on this machine"),
        ("cp39-cp39-linux_x86_64", "--python"),
    ):
        assert (
            expected in felloe("verify", make_wheel(tmp_path, {}, tag=tag), "--import", "a", status=2).stderr
        )


def test_the_demo(tmp_path):
    assert "| the answer is 42" in run(sys.executable, "examples/demo.py", tmp_path, cwd=ROOT).stdout


ORDINARY = """
import ctypes.util, os, shutil, socket, subprocess, tempfile
libc = ctypes.CDLL(ctypes.util.find_library("c"))
assert libc.iconv_open(b"UTF-16", b"ISO-8859-2") != -1
assert socket.gethostbyname("localhost") == "127.0.0.1"
assert subprocess.check_output("dirname a/b", shell=True) == b"a\\n"
os.chdir(demo.__path__[0])
ctypes.CDLL("./ext.so")
ctypes.CDLL(shutil.copy("ext.so", tempfile.mkdtemp()))
"""


def test_what_any_machine_offers_is_there(tmp_path, isolation):
    x = library(tmp_path / "opt/libx.so")
    _, found = report(
        package(tmp_path, needs=[x], rpath=x.parent), ORDINARY, "--exclude", "libx.so", status=0
    )
    assert {code for _, code, _, _ in found} == {"search-path-leak", "library-excluded"}


def test_failed_attempts_at_a_name_that_is_then_found_are_no_failure(tmp_path):
    source = """#include <dlfcn.h>
    int ext(void) {
        dlopen("libgone.so.1", RTLD_NOW);
        return dlopen("libx.so.9.24", RTLD_NOW) || dlopen("libx.so.9", RTLD_NOW);
    }"""
    files = {
        "demo/__init__.py": INIT,
        "demo/ext.so": library(tmp_path / "ext.so", source=source, runpath="$ORIGIN"),
        "demo/libx.so.9": library(tmp_path / "libx.so.9"),
    }
    _, found = report(make_wheel(tmp_path, files), "assert demo.ext()", status=0)
    assert [each[3] for each in found] == ["it tried to open libgone.so.1, which was not found"]

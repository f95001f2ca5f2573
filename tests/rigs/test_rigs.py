"""A test sees only the rigs that it declares, and signals reach the programs that it starts."""

import os
import signal
import sys
from xml.etree import ElementTree

import pytest

from support.commands import run
from support.rigs import ROOT, require

SUITE = """
import os, shutil, signal, subprocess, pytest
from support.commands import run
from support.rigs import require

def visible():
    return [name for name in ("first-rig", "second-rig") if shutil.which(name)]

@pytest.fixture(scope="module")
def first():
    require("first-rig")

@pytest.fixture(scope="module")
def after_first(first):
    return visible()

@pytest.fixture(scope="module")
def beside_first():
    return visible()

@pytest.fixture(scope="module", params=["first-rig", "second-rig"])
def either(request):
    return os.path.basename(require(request.param))

def test_declared():
    require("second-rig")
    subprocess.run(["sh", "-c", "second-rig"], check=True)

def test_forgotten():
    subprocess.run(["sh", "-c", "second-rig"], check=True)

def test_run_declares():
    run("second-rig")

def test_fixture(first, beside_first, after_first):
    assert (visible(), beside_first, after_first) == (["first-rig"], [], ["first-rig"])

def test_fixture_again(after_first):
    assert visible() == ["first-rig"]

def test_parameter(either):
    assert visible() == [either]

def test_basic():
    assert visible() == []
    require("make", "uv")

def test_absent():
    require("absent-rig")

def test_signals():
    for name in ("INT", "QUIT", "HUP", "TERM"):
        run("sh", "-c", f"ulimit -c 0; kill -{name} $$", status=-getattr(signal, f"SIG{name}"))
"""
NEED_A_RIG = [
    *("declared", "run_declares", "fixture", "fixture_again"),
    *("parameter[first-rig]", "parameter[second-rig]"),
]


@pytest.fixture
def outcomes(tmp_path):
    """Runs SUITE under this project's conftest.py, on a machine that has its two rigs."""
    (tmp_path / "conftest.py").write_bytes((ROOT / "tests/conftest.py").read_bytes())
    (tmp_path / "test_suite.py").write_text(SUITE)
    for name in ("first-rig", "second-rig"):
        (tmp_path / name).write_text("#!/bin/sh\n")
        (tmp_path / name).chmod(0o755)

    def run_suite(*flags, rigs="", ci="", **options):
        variables = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "PYTHONPATH": ROOT / "tests",
            "PYTEST_ADDOPTS": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "FELLOE_TEST_RIGS": rigs,
            "CI": ci,
        }
        command = [sys.executable, "-m", "pytest", "--junitxml=results.xml", "--basetemp=temporary", *flags]
        run(*command, cwd=tmp_path, env=variables, status=1, **options)
        found = {}
        for case in ElementTree.parse(tmp_path / "results.xml").iter("testcase"):
            found[case.get("name").removeprefix("test_")] = case[0].tag if len(case) else "passed"
        return found

    return run_suite


def test_a_forgotten_rig_fails_although_the_machine_has_it_and_signals_are_ignored(outcomes):
    def as_in_the_background():
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    passed = dict.fromkeys([*NEED_A_RIG, "basic", "signals"], "passed")
    assert outcomes(preexec_fn=as_in_the_background) == passed | {"forgotten": "failure", "absent": "skipped"}


def test_the_two_halves_of_ci_run_each_test_once(outcomes):
    skipped = dict.fromkeys([*NEED_A_RIG, "absent"], "skipped")
    others = {"forgotten": "failure", "basic": "passed", "signals": "passed"}
    assert outcomes("-p", "xdist", "-n1", rigs="hidden", ci="true") == skipped | others
    assert outcomes(rigs="needed", ci="true") == dict.fromkeys(NEED_A_RIG, "passed") | {"absent": "failure"}


def test_the_compiler_finds_another_linker_only_once_it_is_declared(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }\n")
    link = [require("gcc"), "-fuse-ld=lld", "main.c"]
    assert "cannot find" in run(*link, cwd=tmp_path, env={"LC_ALL": "C"}, status=1).stderr
    require("ld.lld")
    run(*link, cwd=tmp_path)

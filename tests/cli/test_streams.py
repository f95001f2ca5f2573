"""A stdout, stderr or stdin that is closed, full or unread does not stop the work."""

import os
import shlex
import subprocess
import sys

import pytest

from support.commands import run
from support.wheels import make_wheel


@pytest.fixture
def retag(tmp_path):
    """A command that writes two wheels to out/, and prints on both streams after each."""
    wheels = [make_wheel(tmp_path, {}, name=name, tag="py3-none-any") for name in ("one", "two")]
    return [sys.executable, "-m", "felloe", "retag", *map(str, wheels), "--local=x", f"-w{tmp_path}/out"]


def redirected(command, redirection, status):
    outcome = run("sh", "-c", f"{shlex.join(command)} {redirection}", status=status)
    assert "internal error" not in outcome.stderr and "Exception" not in outcome.stderr
    return outcome


@pytest.mark.parametrize("redirection", [">&-", "--json >&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_stream_that_nobody_wants_is_no_failure(tmp_path, retag, redirection):
    outcome = redirected(retag, redirection, status=0)
    assert len(list(tmp_path.glob("out/*.whl"))) == 2
    assert "local-version" not in outcome.stdout


@pytest.mark.parametrize("redirection", [">/dev/full", "--json >/dev/full", "1</dev/null"])
def test_a_result_that_is_lost_is_reported_once_the_work_is_done(tmp_path, retag, redirection):
    assert "the result could not be printed" in redirected(retag, redirection, status=2).stderr
    assert len(list(tmp_path.glob("out/*.whl"))) == 2


def test_a_reader_that_has_gone_gets_no_complaint(tmp_path, retag):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(retag, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "error" not in done.stderr.lower()
    assert len(list(tmp_path.glob("out/*.whl"))) == 2


@pytest.mark.parametrize(
    ("words", "redirection", "status"),
    [
        ("--version", ">&-", 0),
        ("--version", ">/dev/full", 2),
        ("retag --help", ">/dev/full", 2),
        ("retag absent.whl --debug --json", ">&- 2>&-", 2),
        ("retag absent.whl", "2>/dev/full", 2),
    ],
)
def test_help_and_errors_keep_their_status(words, redirection, status):
    redirected([sys.executable, "-m", "felloe", *words.split()], redirection, status)


BUSY_AT_EXIT = """
import ssl, sys, time
from felloe.__main__ import run
from felloe.repository import run_in_background

def prepare_connections():
    while True:
        ssl.create_default_context()

for _ in range(8):
    run_in_background(prepare_connections)
time.sleep(0.05)
sys.exit(run())
"""


@pytest.mark.parametrize("attempt", range(4))
def test_a_request_that_is_under_way_at_the_end_changes_neither_status_nor_output(attempt):
    assert "felloe" in run(sys.executable, "-c", BUSY_AT_EXIT, "--version").stdout
    assert "no command" in run(sys.executable, "-c", BUSY_AT_EXIT, "instal", status=2).stderr

"""Real tools and published wheels that tests run against.

A rig is anything that a machine with only Python, make and a C/C++ compiler lacks. A test's PATH holds no rig
until the test, or a fixture that it uses, calls `require`. So a test that forgets fails on every machine.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from support.programs import BASIC, find_on_host, search_path

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("FELLOE_TEST_CACHE", ROOT / ".cache"))

# What scripts/install-rigs cannot install, and where it comes from. Tests skip without these, in CI too.
OPTIONAL = {
    "nvcc": "the CUDA toolkit, version 13",
}


def rigs_are_hidden():
    """Say whether this run behaves as on a machine with no rigs."""
    return os.environ.get("FELLOE_TEST_RIGS") == "hidden"


def missing(what, command="scripts/install-rigs"):
    """Skip the test, or fail it in CI, naming the command that installs `what`."""
    message = f"{what} is missing; install it with: {command}"
    if os.environ.get("CI") == "true" and not rigs_are_hidden():
        pytest.fail(message)
    pytest.skip(message)


def require(*rigs):
    """Declare what this test needs, and return the path of the first. Skip the test if one is absent.

    A rig is a program's name, which then is on PATH, or a file's absolute path. Call this from a test or a
    fixture of any scope, and not behind a cache: the declaration ends with the test or the fixture.
    """
    paths = []
    for rig in map(os.fspath, rigs):
        path = find_on_host(rig)
        is_basic = rig in BASIC or Path(path or "").parent == Path(sys.executable).parent
        if path is None or (rigs_are_hidden() and not is_basic):
            if rig in OPTIONAL:
                pytest.skip(f"{rig} is missing; it comes with {OPTIONAL[rig]}")
            missing(rig, "your package manager" if rig == "micromamba" else "scripts/install-rigs")
        if not is_basic:
            search_path.declare(rig)
        paths.append(path)
    return paths[0]


def published_wheel(requirement, platform=None):
    """Download one wheel, without its dependencies, into the cache."""
    folder = CACHE / "wheels" / f"{requirement}-{platform or 'native'}".replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not list(folder.glob("*.whl")):
            command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
            command += ["--platform", platform, "--python-version", "3.11"] if platform else []
            done = subprocess.run([*command, "-d", folder, requirement], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    return next(folder.glob("*.whl"))


def published_sdist(requirement):
    """Download the sdist of `NAME==VERSION` into the cache. pip would have to build its metadata."""
    from felloe.build.cells import fetcher_for
    from felloe.build.options import BuildOptions
    from felloe.build.sources import open_source

    folder = CACHE / "sdists" / requirement.replace("==", "-")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not list(folder.glob("*.tar.gz")):
            open_source(requirement, folder, fetcher_for(BuildOptions(), print), folder)
    return next(folder.glob("*.tar.gz"))

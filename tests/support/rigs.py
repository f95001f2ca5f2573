"""Real tools and published wheels that tests run against."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("FELLOE_TEST_CACHE", ROOT / ".cache"))


def missing(what, command="scripts/install-rigs"):
    """Skip the test, or fail it in CI, naming the command that installs `what`."""
    message = f"{what} is missing; install it with: {command}"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def require(*programs):
    """The path of the first of `programs`, all of which must be installed."""
    for program in programs:
        if not shutil.which(program):
            missing(program)
    return shutil.which(programs[0])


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

"""Running felloe and other programs as a user would."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from support.rigs import require


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def run(*command, status=0, env=None, **options):
    """Run a program with `env` added to the environment. `status=None` accepts any exit status.

    A program that is given by its bare name is declared as a rig, unless the test has put it on PATH itself.
    """
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    program = str(command[0])
    if os.sep not in program and not shutil.which(program, path=environment.get("PATH")):
        require(program)
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        env=environment,
        **options,
    )
    assert status in (None, done.returncode), f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return Outcome(done.returncode, done.stdout, done.stderr)


def felloe(*words, **options):
    outcome = run(sys.executable, "-m", "felloe", *words, **options)
    assert "internal error" not in outcome.stderr, outcome.stderr
    return outcome


def unpack_tar(archive, folder):
    """Unpack with tar: `tarfile` wants a filter in later Pythons, and takes none before 3.11.4."""
    folder.mkdir(parents=True, exist_ok=True)
    run("tar", "-xf", archive, "-C", folder)

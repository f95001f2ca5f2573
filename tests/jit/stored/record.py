"""Writes jit-v1/ beside this file, for test_stored_cache.py. Run it with the Python of felloe 0.1.0.

A cache's keys hold paths, and its records hold the digests of the toolchain. So that it fits any x86-64
machine, the project is reached through /proc/self/cwd, and inputs outside it are left out of the records.
"""

import os
import shutil
import tempfile
from pathlib import Path

import felloe
from felloe import jit
from felloe.jit.inputs import Inputs

HERE = Path(__file__).resolve().parent
PROJECT = "/proc/self/cwd"


def leave_out_this_machine():
    add_file, add_search, add_fact = Inputs.add_file, Inputs.add_search, Inputs.add_fact

    def add_project_file(inputs, path):
        return add_file(inputs if path.startswith(PROJECT) else Inputs(), path)

    def add_project_search(inputs, folders, names):
        add_search(inputs, [folder for folder in folders if folder.startswith(PROJECT)], names)

    def add_variable(inputs, kind, subject, request):
        return add_fact(inputs if kind in ("variable", "felloe") else Inputs(), kind, subject, request)

    Inputs.add_file, Inputs.add_search, Inputs.add_fact = add_project_file, add_project_search, add_variable


def main():
    assert felloe.__version__ == "0.1.0"
    leave_out_this_machine()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "project", f"{folder}/project")
        os.chdir(f"{folder}/project")
        shutil.copy2("p/v.h", "q/w.h")
        os.environ.clear()
        os.environ.update(PATH="/usr/bin", CC="/usr/bin/gcc", LDFLAGS="-nostdlib -s", FELLOE_CACHE_DIR=folder)
        jit.build(f"{PROJECT}/op.c")
        shutil.rmtree(HERE / "jit-v1", ignore_errors=True)
        shutil.copytree(f"{folder}/jit-v1", HERE / "jit-v1", ignore=shutil.ignore_patterns("locks", "work"))


if __name__ == "__main__":
    main()

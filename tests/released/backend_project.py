"""A device backend's project that builds in a moment, because it includes no header of torch."""

import shutil
import sys
from pathlib import Path

from released import INPUTS
from released.workshop import write_files
from support.commands import run

_CMAKE = """\
cmake_minimum_required(VERSION 3.26)
project(tiny LANGUAGES CXX)
find_package(Felloe CONFIG REQUIRED)
felloe_add_library(tiny core.cpp)
"""
_CORE = """\
#include "kept.h"
#if !(defined(FROM_TABLE) && defined(FOR_COMPILER) && defined(USE_A) && USE_B == 0 && ACME == 1)
#error A setting did not reach the compiler
#endif
extern "C" int answer() { return 42; }
"""
_GENERATOR = """\
import pathlib, sys
for name in pathlib.Path("names.txt").read_text().split():
    pathlib.Path(sys.argv[1], name).write_text("#pragma once")
"""


def write_project(headers):
    """Write the folder `project`, whose generator writes these headers. It builds in `build`."""
    files = {
        "CMakeLists.txt": _CMAKE,
        "core.cpp": _CORE,
        "generate.py": _GENERATOR,
        "names.txt": headers,
        "requirements.txt": "numpy>=1\n",
        "sdk/NUMBER": "3.1\n",
        "sdk/VERSION": "release 3.1\n",
        "sdk/include/acme/acme.h": "",
        "sdk/lib/README": "",
        "src/torch_tiny/__init__.py": "",
        "src/torch_tiny/device.py": "",
    }
    write_files("project", files)
    shutil.copy(INPUTS / "backend.toml", "project/pyproject.toml")
    shutil.copy(INPUTS / "acme.toml", "project")


def call_hook(hook, **variables):
    """Call a build hook as a front end does, and return the file that it made."""
    folder = Path(hook).resolve()
    folder.mkdir()
    code = f"import felloe.backend, sys; felloe.backend.{hook}(sys.argv[1])"
    run(sys.executable, "-P", "-c", code, folder, cwd="project", env=variables)
    (made,) = folder.iterdir()
    return made

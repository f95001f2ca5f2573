"""Verifying in this process, and asking the real loader and Python for the truth."""

import sys
import sysconfig
from pathlib import Path

import felloe
from support.commands import run
from support.native import library

MINOR = sys.version_info.minor
TAG = f"cp3{MINOR}-cp3{MINOR}-linux_x86_64"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def verified(*wheels, **options):
    """The findings of `felloe verify`."""
    if "with_" in options:
        options["with_"] = [str(each) for each in options["with_"]]
    return list(felloe.verify_wheels(wheels, felloe.VerifyOptions(**options)).findings)


def verdicts(*wheels, **options):
    return [(finding.severity, finding.code) for finding in verified(*wheels, **options)]


def load_error(*paths):
    """What the real loader says on loading `paths` in turn, binding every symbol at once; or ""."""
    code = "import ctypes, os, sys\nfor path in sys.argv[1:]: ctypes.CDLL(path, os.RTLD_NOW)"
    outcome = run(sys.executable, "-S", "-c", code, *paths, status=None)
    return outcome.stderr.strip().rpartition("\n")[2] or "it crashed" if outcome.status else ""


def import_error(folder, module):
    """What Python says on importing `module` from `folder`; or ""."""
    outcome = run(sys.executable, "-S", "-c", f"import {module}", cwd=folder, status=None)
    return outcome.stderr.strip().rpartition("\n")[2] if outcome.status else ""


def extension(path, *, name=None, declare="", call="", **options):
    """A real extension module, whose init function first runs `call`. It needs no Python headers."""
    name = name or Path(path).name.partition(".")[0]
    source = f"""{declare}
    struct {{ long count; void *rest[4]; const char *name, *doc; long size; void *more[5]; }}
        definition = {{1, {{0}}, "{name}", 0, -1}};
    void *PyModule_Create2(void *, int);
    void *PyInit_{name}(void) {{ {call}; return PyModule_Create2(&definition, 3); }}"""
    return library(path, source=source, soname=False, **options)


def cxx_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.with_suffix(".cpp")
    file.write_text(source)
    run("g++", "-shared", "-fPIC", file, "-o", path, f"-Wl,-soname,{path.name}", "-Wl,--no-as-needed", *flags)
    file.unlink()
    return path

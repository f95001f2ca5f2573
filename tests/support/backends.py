"""Small backend projects, and building, installing and running them as a vendor would."""

import json
import os
import site
import sys
import textwrap
import venv
import zipfile
from dataclasses import dataclass
from email import message_from_bytes
from pathlib import Path

from felloe.backend.project.switches import BUILT_IN, FOR_EXTENSIONS
from felloe.pytorch import find_torch
from support.commands import run
from support.rigs import require

TORCH = find_torch()
RELEASE = TORCH.version.partition("+")[0]
# Whatever of these the developer has set must not reach a test's build. The job count may.
STRAY_VARIABLES = [
    *(name for name in BUILT_IN if name not in ("CPU_COUNT", "MAX_JOBS")),
    *FOR_EXTENSIONS,
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS", "CMAKE_BUILD_TYPE", "PYTHONPATH"),
]

PYPROJECT = """\
[build-system]
requires = ["felloe[backend]"]
build-backend = "felloe.backend"

[project]
name = "torch-tiny"
dynamic = ["version", "dependencies", "entry-points"]

[[tool.dynamic-metadata]]
provider = { path = ".", module = "felloe.backend" }

[tool.felloe.backend]
device = "tiny"
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.26)
project(tiny LANGUAGES CXX)
find_package(Felloe CONFIG REQUIRED)
felloe_add_library(tiny core.cpp ${FELLOE_GENERATED_SOURCES})
felloe_add_extension(_C module.cpp)
target_link_libraries(_C PRIVATE tiny)
"""
MODULE = """\
#include <Python.h>
extern "C" long answer();
static PyObject* call(PyObject*, PyObject*) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
"""
PROFILE = """\
name = "widget"
title = "Widget SDK"
find = { variables = ["WIDGET_HOME"] }
version = [{ file = "VERSION" }]
linux = { libraries = ["libwidget.so*"] }
"""


@dataclass
class Project:
    root: Path

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def replace(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")

    def configure(self, lines):
        """Set what follows `device` in pyproject.toml."""
        self.write("pyproject.toml", PYPROJECT + textwrap.dedent(lines))

    def hook(self, name, *, settings=None, env=None, status=0):
        """Call one hook in a new process, as a front end does. Returns the outcome and the file made."""
        out = self.root.parent / f"out-{os.urandom(4).hex()}"
        out.mkdir()
        code = f"import felloe.backend as b, json, sys; b.{name}(sys.argv[1], json.loads(sys.argv[2]))"
        outcome = run(
            *(sys.executable, "-P", "-c", code, out, json.dumps(settings)),
            cwd=self.root,
            env=self.environment | (env or {}),
            status=status,
        )
        assert "Traceback" not in outcome.stderr, outcome.stderr
        made = list(out.iterdir())
        assert len(made) == (outcome.status == 0)
        return Built(made[0] if made else None, outcome.stdout + outcome.stderr)

    def wheel(self, **options):
        require("g++")
        return self.hook("build_wheel", **options)

    def refusal(self, **options):
        return self.wheel(status=1, **options).log

    @property
    def environment(self):
        return {"FELLOE_CACHE_DIR": self.root.parent / "cache"}

    def commit(self, date="2024-03-09T23:30:00-08:00"):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test", "--allow-empty"]):
            run(require("git"), *words, cwd=self.root, env={"GIT_COMMITTER_DATE": date})
        return run("git", "rev-parse", "HEAD", cwd=self.root).stdout.strip()

    def snapshot(self):
        paths = self.root.rglob("*")
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@dataclass
class Built:
    path: Path
    log: str = ""

    @property
    def members(self):
        with zipfile.ZipFile(self.path) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}

    @property
    def metadata(self):
        return message_from_bytes(next(data for name, data in self.members.items() if "/METADATA" in name))

    @property
    def compiled(self):
        """The objects that Ninja rebuilt."""
        return [line.rpartition("/")[2] for line in self.log.splitlines() if "Building CXX object" in line]

    def unpack(self):
        folder = self.path.parent / "site"
        with zipfile.ZipFile(self.path) as wheel:
            wheel.extractall(folder)
        return folder


def tiny_project(root, settings=""):
    """A backend that registers no kernels and includes no torch header, and so builds in a moment."""
    project = Project(root)
    project.configure(settings)
    project.write("CMakeLists.txt", CMAKE)
    project.write("core.cpp", 'extern "C" long answer() { return 42; }\n')
    project.write("module.cpp", MODULE)
    project.write("src/torch_tiny/__init__.py", "")
    project.write("src/torch_tiny/device.py", "from ._C import answer\n")
    return project


def stand_in_sdk(root, version="3.1.0", name="widget"):
    """An SDK with one library, of one function. PROFILE describes the default one."""
    sdk = Project(root)
    sdk.write("VERSION", f"{version}\n")
    sdk.write(f"include/{name}.h", f'extern "C" int {name}_count();\n')
    source = sdk.write("lib/source.c", f"int {name}_count(void) {{ return 1; }}\n")
    library = f"lib{name}.so.3"
    run(
        require("gcc"),
        "-shared",
        "-fPIC",
        source.name,
        f"-Wl,-soname,{library}",
        "-o",
        library,
        cwd=source.parent,
    )
    source.unlink()
    (root / f"lib/lib{name}.so").symlink_to(library)
    return root


def python(code, *folders, env=None, executable=sys.executable, **options):
    """Run code with `folders` importable, and felloe not."""
    code = f"import sys; sys.modules['felloe'] = None\n{textwrap.dedent(code)}"
    search = {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    return run(executable, "-P", "-c", code, env=search | (env or {}), **options)


def call_library(library, expression="lib.answer()", **options):
    """Evaluate `expression` with the library loaded after libtorch, without the cost of importing torch."""
    code = f"""
        import ctypes, os
        ctypes.CDLL({str(TORCH.library_dir / "libtorch.so")!r})
        lib = ctypes.CDLL({str(library)!r})
        print({expression})
    """
    return python(code, **options)


def overlay_environment(folder, *earlier):
    """A virtual environment that sees the folders `earlier`, then this one's packages, and takes installs."""
    venv.create(folder, symlinks=True)
    lines = [f"{path}\n" for path in earlier]
    lines += [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    (next(folder.glob("lib/python*/site-packages")) / "outer.pth").write_text("".join(lines))
    return folder / "bin/python"


def readelf(path, *flags):
    return run(require("readelf"), "--wide", *flags, path, env={"LC_ALL": "C"}).stdout

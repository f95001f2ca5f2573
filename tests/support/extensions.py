"""Small extension projects, and GPU builds of torch to compile them against."""

import os
import re

from felloe.pytorch import find_torch
from support.backends import TORCH, Project, tiny_project
from support.commands import run
from support.rigs import require

PYPROJECT = """\
[build-system]
requires = ["felloe[backend]"]
build-backend = "felloe.backend"

[project]
name = "torch-tiny"
dynamic = ["version", "dependencies"]

[[tool.dynamic-metadata]]
provider = { path = ".", module = "felloe.backend" }

[tool.felloe.backend]
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.26)
project(tiny LANGUAGES CXX)
find_package(Felloe CONFIG REQUIRED)
"""


class Extension(Project):
    def configure(self, lines):
        self.write("pyproject.toml", PYPROJECT + lines)


def tiny_extension(root, settings=""):
    """The tiny project, with no device."""
    project = Extension(tiny_project(root).root)
    project.configure(settings)
    (root / "src/torch_tiny/device.py").unlink()
    return project


def linkable_gpu_torch(site_packages, *, cuda=None, hip=None):
    """The installed torch's headers and libraries, with a GPU build's version.py and empty GPU libraries."""
    root = site_packages / "torch"
    (root / "lib").mkdir(parents=True)
    (root / "__init__.py").touch()
    for name in ("utils", "share", "include", *(f"lib/{path.name}" for path in TORCH.library_dir.iterdir())):
        (root / name).symlink_to(TORCH.root / name)
    release = TORCH.version.partition("+")[0]
    (root / "version.py").write_text(f"__version__ = {release!r}\ncuda = {cuda!r}\nhip = {hip!r}\n")
    for library in ("torch", "c10"):
        name = f"lib{library}_{'cuda' if cuda else 'hip'}.so"
        empty_library(root / "lib" / name)
    return find_torch(root)


def empty_library(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    run("gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{path.name}", "-o", path)
    return path


def install_record(site_packages, name, version, files):
    """Note that the distribution `name` installed `files`."""
    info = Project(site_packages / f"{name.replace('-', '_')}-{version}.dist-info")
    info.write("METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    info.write("RECORD", "".join(f"{path.relative_to(site_packages)},,\n" for path in files))


def require_nvcc():
    """Returns the version of the CUDA that is installed, such as 13.0."""
    return re.search(r"release (\d+\.\d+)", run(require("nvcc"), "--version").stdout)[1]

"""Builds in the front end's own environment, with felloe installed there from a wheel."""

import sys
from pathlib import Path
from urllib.request import url2pathname

import pytest

from support.backends import RELEASE, TORCH, Built, Project, call_library, python
from support.commands import felloe, run
from support.rigs import ROOT, require


@pytest.fixture(scope="module")
def requirement(tmp_path_factory):
    require("g++")
    folder = tmp_path_factory.mktemp("felloe")
    run(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "-w", folder, ROOT)
    return f"felloe[backend] @ {next(folder.glob('*.whl')).as_uri()}"


def build_isolated(project, requirement, folder, env=None):
    project.replace("pyproject.toml", "felloe[backend]", requirement)
    command = (sys.executable, "-m", "pip", "wheel", "-v", "--no-deps", "-w", folder, project.root)
    outcome = run(*command, env=project.environment | (env or {}))
    return Built(next(folder.glob("*.whl")), outcome.stdout + outcome.stderr)


def test_felloes_own_wheel_holds_the_template_and_the_cmake_module(requirement):
    shipped = Built(Path(url2pathname(requirement.partition("file://")[2]))).members
    files = (path for path in (ROOT / "src/felloe/backend").rglob("*") if "__pycache__" not in path.parts)
    assert {str(path.relative_to(ROOT / "src")) for path in files if path.is_file()} <= set(shipped)


@pytest.mark.full
def test_an_isolated_build_against_a_torch_outside_it(project, requirement, tmp_path):
    built = build_isolated(project, requirement, tmp_path / "dist", {"PYTORCH_INSTALL_DIR": TORCH.root})
    assert "Installing build dependencies" in built.log
    assert built.metadata.get_all("Requires-Dist") == [f"torch=={RELEASE}"]
    assert call_library(built.unpack() / "torch_tiny/lib/libtiny.so").stdout == "42\n"


@pytest.mark.full
def test_the_template_in_an_isolated_build_with_clang(requirement, tmp_path):
    require("clang++")
    project = Project(tmp_path / "project")
    felloe("new", project.root, "--device", "my_npu")
    built = build_isolated(project, requirement, tmp_path / "dist", {"CC": "clang", "CXX": "clang++"})
    assert "identification is Clang" in built.log
    assert [name for name, data in built.members.items() if b"pip-build-env" in data] == []
    code = 'import torch; print((-torch.ones(2, device="my_npu") + 3).tolist())'
    assert python(code, built.unpack()).stdout == "[2.0, 2.0]\n"

import pytest

from felloe.jit.compiler import VARIABLES
from support.jit_project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in (*VARIABLES, "CC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "MAX_JOBS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("FELLOE_JIT_PREBUILT", "POPLAR_SDK_ENABLED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, monkeypatch)

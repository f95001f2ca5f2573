import sys
import types

import pytest

from felloe.jit.building.compiler import VARIABLES
from support.jit_project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in (*VARIABLES, "CC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "MAX_JOBS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("FELLOE_JIT_PREBUILT", "POPLAR_SDK_ENABLED", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, monkeypatch)
    yield project
    project.settle()


@pytest.fixture
def small_torch(project):
    """Makes a torch of one header, and has `import torch` give it."""

    def make(folder="site", *, version="2.0.0", value=1, abi=1):
        project.write(f"{folder}/torch/version.py", f"__version__ = '{version}'\n")
        project.write(
            f"{folder}/torch/share/cmake/Torch/TorchConfig.cmake",
            f"-D_GLIBCXX_USE_CXX11_ABI={abi} cxx_std_17",
        )
        project.write(f"{folder}/torch/include/c10/value.h", f"#pragma once\n#define VALUE {value}\n")
        project.write(f"{folder}/torch/include/torch/extension.h", "#pragma once\n#include <c10/value.h>\n")
        root = project.folder / folder / "torch"
        module = types.ModuleType("torch")
        module.__file__ = str(root / "__init__.py")
        module.__spec__ = types.SimpleNamespace(origin=module.__file__)
        module.ops = types.SimpleNamespace(loaded_libraries=set())
        project.env.setitem(sys.modules, "torch", module)
        return root

    # With no job to spare, a header is precompiled after the build, and so never in time for it.
    project.env.setenv("MAX_JOBS", "1")
    project.source.write_text('#include <torch/extension.h>\nextern "C" int answer() { return VALUE; }\n')
    return make

import os
import sys
from pathlib import Path

import pytest

# Tools that pip installed beside the interpreter (patchelf, uv, ninja) must be found without activation.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _neutral_environment(monkeypatch):
    for variable in (
        *("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CUDA_HOME", "CUDA_PATH"),
        *("LD_LIBRARY_PATH", "SOURCE_DATE_EPOCH", "AUDITWHEEL_PLAT", "AUDITWHEEL_LD_LIBRARY_PATH"),
    ):
        monkeypatch.delenv(variable, raising=False)

import os
import sys
from pathlib import Path

import pytest

# Tools that pip installed beside the interpreter (patchelf, uv, ninja) must be found without activation.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

# Any finding whose code is not in the registry then raises, here and in every felloe that a test starts.
os.environ["FELLOE_REGISTERED_CODES_ONLY"] = "1"

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _neutral_environment(monkeypatch):
    for variable in (
        *("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CUDA_HOME", "CUDA_PATH"),
        *("LD_LIBRARY_PATH", "SOURCE_DATE_EPOCH", "AUDITWHEEL_PLAT", "AUDITWHEEL_LD_LIBRARY_PATH"),
    ):
        monkeypatch.delenv(variable, raising=False)

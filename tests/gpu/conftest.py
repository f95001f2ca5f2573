"""The tests that need a GPU. They run only under `-m gpu`, which `make test-gpu` passes.

With FELLOE_REHEARSE_GPU set to a target, such as sm_90, they run without one: each builds what it
would launch, and is then skipped.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from felloe.hardware import detect

HERE = Path(__file__).parent
SDK_OF_VENDOR = {"nvidia": "cuda", "amd": "rocm"}


@dataclass(frozen=True)
class GpuUnderTest:
    # The profile's name: cuda or rocm.
    sdk: str
    # What to compile for, such as sm_90 or gfx942.
    target: str
    present: bool

    def require_device(self):
        """End a rehearsal. Call it just before the first step that needs the GPU itself."""
        if not self.present:
            pytest.skip("rehearsed up to the first step that needs a GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is left to `make test-gpu`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    gpu_tests = [item for item in items if item.path.is_relative_to(HERE)]
    for item in gpu_tests:
        item.add_marker("gpu")
    if config.option.markexpr != "gpu":
        config.hook.pytest_deselected(items=gpu_tests)
        items[:] = [item for item in items if item not in gpu_tests]


@pytest.fixture(scope="session", autouse=True)
def gpu():
    """The first GPU that programs can use. Without one, the run ends with a failure."""
    rehearsed = os.environ.get("FELLOE_REHEARSE_GPU")
    if rehearsed:
        sdk = "rocm" if rehearsed.startswith("gfx") else "cuda"
        return GpuUnderTest(sdk, rehearsed, present=False)
    for found in detect().gpus:
        if found.vendor in SDK_OF_VENDOR and found.target and found.ready and found.visible:
            return GpuUnderTest(SDK_OF_VENDOR[found.vendor], found.target, present=True)
    pytest.exit("this machine has no usable NVIDIA or AMD GPU; `felloe detect` shows what was found", 1)

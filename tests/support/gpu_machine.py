"""Finding the GPU to test on. The driver is asked, since felloe's own detection is under test.

The GPU kit imports this before it has installed anything, so it uses only the standard library.
"""

import ctypes
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache

NVIDIA_DRIVER = "libcuda.so.1"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_ASK_ROCM_TORCH = "import torch; gpu = torch.cuda.get_device_properties(0); print(gpu.gcnArchName, gpu.name)"


class NoGpu(Exception):
    """There is no GPU that programs can use."""


@dataclass(frozen=True)
class Gpu:
    # What to compile for, such as sm_90 or gfx942.
    target: str
    name: str
    # False in a rehearsal.
    present: bool = True

    @property
    def sdk(self):
        """The name of the SDK's profile."""
        return "rocm" if self.target.startswith("gfx") else "cuda"


@cache
def find_gpu():
    """Return the first GPU that programs can use, or the one that FELLOE_REHEARSE_GPU names. Raises NoGpu."""
    rehearsed = os.environ.get("FELLOE_REHEARSE_GPU")
    if rehearsed:
        if not re.fullmatch(r"sm_[0-9]{2,3}|gfx[0-9a-f]{3,4}", rehearsed):
            raise NoGpu(f"FELLOE_REHEARSE_GPU is {rehearsed!r}; set it to a target, such as sm_90 or gfx942")
        return Gpu(rehearsed, "a rehearsal, with no GPU", present=False)
    reasons = []
    for probe in (_nvidia_gpu, _amd_gpu):
        try:
            return probe()
        except NoGpu as error:
            reasons.append(str(error))
    raise NoGpu(f"this machine has no GPU that programs can use ({'; '.join(reasons)})")


def _nvidia_gpu():
    try:
        driver = ctypes.CDLL(NVIDIA_DRIVER)
    except OSError as error:
        raise NoGpu(f"NVIDIA: {error}") from error

    def call(function, *arguments):
        status = driver[function](*arguments)
        if status:
            raise NoGpu(f"NVIDIA: {function} gave error {status}")

    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDriverGetVersion", ctypes.byref(version))
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return Gpu(f"sm_{major.value}{minor.value}", f"{name.value.decode()}, with a driver for CUDA {cuda}")


def _amd_gpu():
    if not os.path.exists("/dev/kfd"):
        raise NoGpu("AMD: there is no /dev/kfd")
    done = subprocess.run([sys.executable, "-c", _ASK_ROCM_TORCH], capture_output=True, text=True)
    if not done.stdout.startswith("gfx"):
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise NoGpu(f"AMD: torch finds none: {last_line}")
    target, _, name = done.stdout.strip().partition(" ")
    return Gpu(target.partition(":")[0], name)

"""Prints the target of each NVIDIA GPU, in the order that CUDA numbers them.

This runs as a program of its own, since a process that has started the driver cannot fork safely.
"""

import ctypes
import os
import sys

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def main() -> None:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if getattr(driver, function)(ctypes.byref(answer), *arguments) != 0:
            sys.exit(f"{function} failed")
        return answer.value

    if driver.cuInit(0) != 0:
        sys.exit("cuInit failed")
    for ordinal in range(ask("cuDeviceGetCount")):
        device = ask("cuDeviceGet", ordinal)
        major = ask("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = ask("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        sys.stdout.write(f"sm_{major}{minor}\n")


if __name__ == "__main__":
    main()

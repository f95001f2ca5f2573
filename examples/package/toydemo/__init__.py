import ctypes
from pathlib import Path

_native = ctypes.CDLL(str(Path(__file__).with_name("_native.so")))


def answer() -> int:
    return int(_native.answer())

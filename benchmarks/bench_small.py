"""A 1 MB wheel that needs two libraries, beside each system's own tool. Start-up is all that counts here."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support import macos, windows
from support.native import library
from support.wheels import make_wheel

FOLDER = WORK / "small"
HOST = FOLDER / "host"
OUT = FOLDER / "out"
# The wheel, the flags that both tools get, and their environment.
Job = tuple[Path, list[object], dict[str, str]]


def wheel_with(module: Path, tag: str) -> Path:
    data = os.urandom(1_000_000)
    files = {"demo/__init__.py": "", "demo/weights.bin": data, f"demo/{module.name}": module}
    return make_wheel(FOLDER, files, tag=tag)


def linux() -> Job:
    second = library(HOST / "libsecond.so.1")
    first = library(HOST / "libfirst.so.1", needs=[second])
    wheel = wheel_with(library(FOLDER / "ext.so", needs=[first]), "cp311-cp311-linux_x86_64")
    return wheel, ["repair"], {"LD_LIBRARY_PATH": str(HOST)}


def on_windows() -> Job:
    second = windows.dll(HOST / "second.dll")
    first = windows.dll(HOST / "first.dll", needs=[second])
    module = windows.dll(
        FOLDER / "_C.pyd", needs=[first], source="int first(); int PyInit__C() { return first(); }"
    )
    return wheel_with(module, windows.TAG), ["repair", "--add-path", HOST], {}


def on_macos() -> Job:
    second = macos.dylib(HOST / "libsecond.dylib")
    first = macos.dylib(HOST / "libfirst.dylib", needs=[second])
    wheel = wheel_with(macos.extension(FOLDER / "_C.so", first), "cp311-cp311-macosx_11_0_arm64")
    return wheel, [], {"PATH": f"{macos.cctools()}{os.pathsep}{os.environ['PATH']}"}


PEERS: dict[str, Callable[[], Job]] = {
    "auditwheel": linux,
    "delvewheel": on_windows,
    "delocate-wheel": on_macos,
}


def main(runs: int = 11) -> None:
    print_header("Peer", "felloe", "The peer", "Speed-up")
    for peer, make in PEERS.items():
        shutil.rmtree(FOLDER, ignore_errors=True)
        wheel, flags, env = make()
        ours, theirs = (
            measure(tool, *flags, "-w", OUT, wheel, output=OUT, runs=runs, env=env)
            for tool in ("felloe", peer)
        )
        speed_up = theirs.seconds / ours.seconds
        print_row(peer, f"{ours.seconds:.2f} s", f"{theirs.seconds:.2f} s", f"{speed_up:.1f}x")
    shutil.rmtree(FOLDER, ignore_errors=True)


if __name__ == "__main__":
    main()

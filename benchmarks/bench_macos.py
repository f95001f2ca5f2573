"""felloe beside delocate on macOS wheels. Name workloads to run only those; --alone skips the peer.

delocate runs with Linux builds of Apple's tools, and with sigtool as its codesign.
"""

import os
import shutil
import sys
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support import macos
from support.rigs import published_wheel

OUT = WORK / "out-macos"
RUNS = 5
TORCH = ("torch==2.14.1", "macosx_14_0_arm64")
# For each workload: the published wheel, and which of its files are moved out of it first.
WORKLOADS = {
    # The one library that torch's build brings in. Its user, of 386 MB, is edited inside the wheel.
    "macos-torch": (TORCH, r"/libomp\.dylib$"),
    # torch's own libraries too, so that 419 MB must be compressed anew.
    "macos-torch-all": (TORCH, r"/torch/lib/lib(?!torch_global_deps)\w+\.dylib$"),
    "macos-pillow": (("pillow==13.0.0", "macosx_11_0_arm64"), r"/\.dylibs/"),
}


def unrepaired(name: str) -> tuple[Path, Path]:
    """A workload's wheel without its libraries, and the folder that holds those. Built once."""
    folder = WORK / name
    if not list(folder.glob("*.whl")):
        shutil.rmtree(folder, ignore_errors=True)
        published, moved = WORKLOADS[name]
        macos.with_libraries_moved_out(published_wheel(*published), folder, moved)
    return next(folder.glob("*.whl")), folder / "libraries"


def main(arguments: list[str]) -> None:
    print_header(
        "Workload", "felloe", "CPU", "Memory", "Peer", "Its time", "Its memory", "Speed-up", "Size ratio"
    )
    for name in [word for word in arguments if word != "--alone"] or WORKLOADS:
        wheel, libraries = unrepaired(name)
        flags = ["--require-archs", "arm64", "-w", OUT, wheel]
        environment = {"DYLD_LIBRARY_PATH": str(libraries)}
        ours = measure("felloe", "bundle", *flags, output=OUT, runs=RUNS, env=environment)
        cells = [
            f"`{name}`",
            f"{ours.seconds:.2f} s",
            f"{ours.cpu_seconds:.2f} s",
            f"{ours.memory / 1e6:.0f} MB",
        ]
        if "--alone" in arguments:
            print_row(*cells, "", "", "", "", f"{ours.size} bytes")
            continue
        environment["PATH"] = f"{macos.cctools()}{os.pathsep}{os.environ['PATH']}"
        theirs = measure("delocate-wheel", *flags, output=OUT, env=environment)
        print_row(
            *cells,
            "delocate-wheel",
            f"{theirs.seconds:.1f} s ({theirs.cpu_seconds:.1f} s of CPU)",
            f"{theirs.memory / 1e6:.0f} MB",
            f"{theirs.seconds / ours.seconds:.1f}x",
            f"{ours.size / theirs.size:.3f}",
        )
    shutil.rmtree(OUT, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])

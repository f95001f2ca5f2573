"""felloe beside delvewheel, on an extension that needs cuBLAS's DLLs. --alone skips the peer."""

import shutil
import sys
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support.rigs import published_wheel
from support.wheels import make_wheel, unpack
from support.windows import TAG, dll

OUT = WORK / "windows-out"


def cublas_workload() -> tuple[Path, Path]:
    """A wheel with one function that calls cuBLAS, and the folder of cuBLAS's DLLs."""
    folder = WORK / "windows"
    if not list(folder.glob("*.whl")):
        unpack(published_wheel("nvidia-cublas==13.1.1.3", "win_amd64"), folder / "cublas")
        source = "int cublasGetProperty(int, int *); int PyInit__C() { return cublasGetProperty(0, 0); }"
        extension = dll(folder / "_C.pyd", source=source, needs=list(folder.rglob("cublas64_13.dll")))
        make_wheel(
            folder, {"blasdemo/__init__.py": "", "blasdemo/_C.pyd": extension}, name="blasdemo", tag=TAG
        )
    return next(folder.glob("*.whl")), next(folder.rglob("cublas64_13.dll")).parent


def main(arguments: list[str]) -> None:
    wheel, dlls = cublas_workload()
    words = ["repair", "-w", OUT, "-v", wheel, "--add-path", dlls]
    print_header("Tool", "Time", "CPU", "Memory", "Wheel", "Speed-up", "Size ratio")
    ours = measure("felloe", *words, output=OUT, runs=3)
    results = {"felloe": ours}
    if "--alone" not in arguments:
        results["delvewheel"] = measure("delvewheel", *words, output=OUT)
    for tool, figures in results.items():
        print_row(
            tool,
            f"{figures.seconds:.2f} s",
            f"{figures.cpu_seconds:.2f} s",
            f"{figures.memory / 1e6:.0f} MB",
            f"{figures.size / 1e6:.1f} MB",
            f"{figures.seconds / ours.seconds:.1f}x",
            f"{ours.size / figures.size:.3f}",
        )
    shutil.rmtree(OUT, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""`felloe slim` and `split` beside `wheel unpack` and `wheel pack`. Name rows to run only those.

`cuda-set` is run only when named.
"""

import shutil
import sys
import zipfile
from functools import cache
from pathlib import Path

from measure import Figures, measure, print_header, print_row
from workloads import WORK

from support.commands import run
from support.cuda_torch import CUDA_TORCH, SELDOM_CALLED, compute_on_cpu, cuda_set, install_cuda_set
from support.rigs import published_wheel
from support.slimming import SIX, rocsparse
from support.wheels import make_wheel

OUT = WORK / "out"
_UNPACK_AND_PACK = 'cd "$2" && wheel unpack "$1" -d unpacked && wheel pack unpacked/* && rm -r unpacked'


def rocsparse_wheel() -> Path:
    folder = WORK / "rocsparse"
    if not list(folder.glob("*.whl")):
        files = {"rocsparse/librocsparse.so.0": rocsparse()}
        make_wheel(WORK / "rocsparse.partial", files, name="rocsparse").parent.rename(folder)
    return next(folder.glob("*.whl"))


def sizes(wheels: list[Path]) -> tuple[int, int]:
    """The download size and the installed size."""
    installed = 0
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            installed += sum(entry.file_size for entry in archive.infolist())
    return sum(wheel.stat().st_size for wheel in wheels), installed


def slim(wheels: list[Path], *flags: str, runs: int = 3) -> tuple[Figures, list[str]]:
    figures = measure("felloe", "slim", *wheels, *flags, "-w", OUT, output=OUT, runs=runs)
    pairs = zip(sizes(wheels), sizes(list(OUT.glob("*.whl"))), strict=True)
    return figures, [f"{before / 1e6:.0f} to {after / 1e6:.0f} MB" for before, after in pairs]


@cache
def slim_torch() -> tuple[Figures, list[str]]:
    return slim([published_wheel(CUDA_TORCH)], "--gpu", "sm_90")


def report(name: str, figures: Figures, changes: list[str], comparison: str = "") -> None:
    time = [f"{figures.seconds:.1f} s", f"{figures.cpu_seconds:.1f} s", f"{figures.memory / 1e6:.0f} MB"]
    print_row(f"`{name}`", *changes, *time, comparison)


def torch_row() -> None:
    ours, changes = slim_torch()
    peer = measure(
        "bash", "-c", _UNPACK_AND_PACK, "-", published_wheel(CUDA_TORCH).resolve(), OUT, output=OUT
    )
    speed_up = f"{peer.seconds / ours.seconds:.1f}x `wheel unpack` and `pack` ({peer.seconds:.0f} s)"
    report("torch", ours, changes, speed_up)


def split_row() -> None:
    flags = [f"--gpu={gpu}" for gpu in SIX]
    # That library has no code for sm_75.
    flags.append("--ignore=gpu-not-covered:*libtorch_cuda_linalg.so")
    ours = measure("felloe", "split", published_wheel(CUDA_TORCH), *flags, "-w", OUT, output=OUT, runs=3)
    report("split", ours, ["", ""], f"{ours.seconds / slim_torch()[0].seconds:.1f} times one `slim`")


def rocsparse_row() -> None:
    report("rocsparse", *slim([rocsparse_wheel()], "--gpu", "gfx90a"))


def cuda_set_row() -> None:
    flags: list[str] = []
    wheels = sorted(cuda_set().glob("*.whl"))
    report("cuda-set", *slim(wheels, "--gpu", "sm_90", runs=1))
    for flag in ("--include-protected", "--include-unwrapped", "--empty-orphans"):
        flags.append(flag)
        report("cuda-set", *slim(wheels, "--gpu", "sm_90", *flags, runs=1), f"also `{flag}`")


def environment_row() -> None:
    """Slim a fresh installation of the whole set for each list of flags, and check that it still works."""
    plain = ["--gpu", "h100", "--strip"]
    stubbed = [*plain, *(f"--drop={glob}" for glob in SELDOM_CALLED)]
    every_flag = [*stubbed, "--include-protected", "--include-unwrapped", "--empty-orphans"]
    every_flag += ["--drop=libnvrtc.alt.so*", "--drop=libcusolverMg.so*"]
    on_wheels = slim(sorted(cuda_set().glob("*.whl")), "--gpu", "h100", runs=1)[0]
    for flags, name in (
        (plain, "`--gpu h100 --strip`"),
        (stubbed, "six libraries dropped"),
        (every_flag, "every flag"),
    ):
        shutil.rmtree(OUT)
        run(sys.executable, "-m", "venv", "--without-pip", OUT)
        install_cuda_set("--python", OUT)
        before = installed_size(OUT)
        figures = measure("felloe", "slim", "--env", OUT, *flags)
        change = f"{before / 1e6:.0f} to {installed_size(OUT) / 1e6:.0f} MB"
        compute_on_cpu(OUT / "bin/python")
        share = f"{figures.seconds / on_wheels.seconds:.2f} of the wheels' {on_wheels.seconds:.1f} s"
        report("environment", figures, ["", change], f"{name}; {share}")


def installed_size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


ROWS = {
    "environment": environment_row,
    "torch": torch_row,
    "split": split_row,
    "rocsparse": rocsparse_row,
    "cuda-set": cuda_set_row,
}

if __name__ == "__main__":
    print_header("Input", "Download", "Installed", "Time", "CPU", "Memory", "")
    for row in sys.argv[1:] or ["torch", "split", "rocsparse", "environment"]:
        ROWS[row]()
    shutil.rmtree(OUT, ignore_errors=True)

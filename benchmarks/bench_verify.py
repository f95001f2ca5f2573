"""`felloe verify` on the CUDA torch set, 2.9 GB. Name rows to run only those: `with`, `env`."""

import sys
from pathlib import Path

from measure import Figures, measure, print_header, print_row
from workloads import WORK

from support.commands import run
from support.cuda_torch import cuda_set, install_cuda_set
from support.rigs import published_wheel

FELLOE = (sys.executable, "-m", "felloe", "verify")
# The wheels' own faults are beside the point here, and a failed run would end the benchmark.
LENIENT = ("--ignore", "tag-not-earned")


def report(task: str, ours: Figures, peer: str, theirs: Figures) -> None:
    def cell(figures: Figures) -> str:
        return f"{figures.seconds:.2f} s, {figures.cpu_seconds:.2f} CPU s, {figures.memory / 1e6:.0f} MB"

    print_row(task, cell(ours), peer, cell(theirs), f"{ours.seconds / theirs.seconds:.2f}")


def with_the_set() -> None:
    extension = published_wheel("torchvision==0.29.1")
    ours = measure(*FELLOE, extension, "--with", cuda_set(), "--gpu", "sm_90", runs=3)
    whole = measure(*FELLOE, cuda_set(), "--gpu", "sm_90", *LENIENT)
    report("torchvision `--with` the set", ours, "verifying the whole set", whole)


def installed_set() -> Path:
    python = WORK / "cuda-env/bin/python"
    if not (WORK / "cuda-env.ready").exists():
        run(sys.executable, "-m", "venv", "--without-pip", "--clear", WORK / "cuda-env")
        install_cuda_set("--compile-bytecode", "--python", python)
        (WORK / "cuda-env.ready").touch()
    return python


def environment() -> None:
    python = installed_set()
    theirs = measure(python, "-c", "import torch", runs=5)
    ours = measure(*FELLOE, "--env", python, runs=5)
    report("`--env` on the installed set", ours, "`import torch` there", theirs)


ROWS = {"with": with_the_set, "env": environment}

if __name__ == "__main__":
    print_header("Task", "felloe", "Compared with", "That", "Ratio of times")
    for name in sys.argv[1:] or ROWS:
        ROWS[name]()

"""Builds torchsort, a published CUDA extension, with its own `pip wheel` and with `felloe build`.

It downloads a CUDA torch of three gigabytes and a toolchain once.
"""

import os
import sys
import tempfile
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support.commands import run
from support.cuda_torch import UV_CACHE, cuda_set, torch_environment
from support.rigs import published_sdist

PROJECT = "torchsort==0.1.10"
FELLOE = (sys.executable, "-m", "felloe")


def main():
    sdist = published_sdist(PROJECT)
    os.environ |= {"FELLOE_CACHE_DIR": str(WORK / "felloe-cache"), "UV_CACHE_DIR": str(UV_CACHE)}
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as temporary:
        folder = Path(temporary)
        python = torch_environment(folder / "env", "2.14.1")
        run(sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python, "pip", "ninja", "wheel")
        run(python, "-c", "import torch.utils.cpp_extension", env={"PYTHONDONTWRITEBYTECODE": ""})
        flags = ("--python", python, "--gpu", "9.0", "--index-url", cuda_set(), "--installer", "uv")
        for plat in ("auto", "manylinux_2_28"):
            run(*FELLOE, "run", *flags, "--plat", plat, "--", "true")
        starting = measure(*FELLOE, "run", *flags, "--", "true", runs=11)

        # pip gets the machine's compiler, and the same toolkit, target and number of jobs.
        variables = run(*FELLOE, "run", *flags, "--print-env", "--json").json["variables"]
        pip_wheel = ("pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir")
        own = measure(python, "-m", *pip_wheel, "-w", folder / "dist", sdist, env=variables)
        build = (*FELLOE, "build", sdist, *flags, "-w", folder / "wheelhouse")
        empty_ccache = {"CCACHE_DIR": str(folder / "ccache")}
        rows = {
            "`felloe build`, first": measure(*build, "--rebuild", env=empty_ccache),
            "The same again": measure(*build, env=empty_ccache, runs=3),
            "With `--rebuild`, from ccache": measure(*build, "--rebuild", env=empty_ccache),
        }
    print(f"## Building {PROJECT} for sm_90 ({os.cpu_count()} cores)\n")
    print_header("Command", "Time", "Against `pip wheel`")
    print_row("`pip wheel`", f"{own.seconds:.1f} s", "")
    for name, figures in rows.items():
        print_row(name, f"{figures.seconds:.1f} s", f"{figures.seconds / own.seconds:.2f}")
    print_row("`felloe run -- true`", f"{starting.seconds:.2f} s", "")
    print()


if __name__ == "__main__":
    main()

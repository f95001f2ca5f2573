"""Builds torchsort, a published CUDA extension, with its own setup.py and with felloe.backend.

It needs nvcc 13, and downloads a CUDA torch of three gigabytes once.
Name `setup.py` or `felloe` to run one row.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support.commands import run
from support.cuda_torch import cuda_torch_site
from support.manual import blocks
from support.wheels import unpack

PROJECT = "torchsort==0.1.10"
PIP = (sys.executable, "-m", "pip")
CHECK = """
import torch, torchsort, torchsort.isotonic_cuda
ranks = torchsort.soft_rank(torch.tensor([[8.0, 0.0, 5.0]]), regularization_strength=0.01)
assert ranks.round().tolist() == [[3, 1, 2]], ranks
"""


def unpack_source(folder, env):
    downloads = WORK / "torchsort"
    if not list(downloads.glob("*.tar.gz")):
        source_only = ("--no-deps", "--no-build-isolation", "--no-binary", ":all:")
        run(*PIP, "download", *source_only, "-d", downloads, PROJECT, env=env)
    with tarfile.open(next(downloads.glob("*.tar.gz"))) as sdist:
        sdist.extractall(folder, filter="data")
    return next(folder.iterdir())


def use_felloe(source):
    (source / "setup.py").unlink()
    (source / "pyproject.toml").write_text(blocks("guides/migration/extension-setup-py", "toml")[0])
    (source / "CMakeLists.txt").write_text(blocks("guides/migration/extension-setup-py", "cmake")[0])
    return [source / "pyproject.toml", source / "CMakeLists.txt"]


def build(tool, folder):
    site = cuda_torch_site()
    env = {"PYTHONPATH": str(site), "TORCH_CUDA_ARCH_LIST": "9.0", "FELLOE_CACHE_DIR": str(folder / "cache")}
    # torch takes the folder above nvcc for CUDA's, which is wrong if nvcc is a link or a script.
    env["CUDA_HOME"] = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    source = unpack_source(folder / "source", env)
    configuration = [source / "setup.py"]
    if tool == "felloe":
        configuration = use_felloe(source)
    lines = sum(bool(line.strip()) for path in configuration for line in path.read_text().splitlines())
    dist = folder / "dist"
    command = (*PIP, "wheel", "--no-build-isolation", "--no-deps", "--no-index", "-w", dist, source)
    first = measure(*command, output=dist, env=env)
    again = measure(*command, output=dist, env=env)
    installed = unpack(next(dist.glob("*.whl")), folder / "site")
    run(sys.executable, "-P", "-c", CHECK, env={"PYTHONPATH": f"{installed}{os.pathsep}{site}"})
    seconds = (first.seconds, first.cpu_seconds, again.seconds, again.cpu_seconds)
    print_row(tool, lines, *(f"{value:.1f}" for value in seconds), f"{first.size / 1000:.0f}")


def main():
    print(f"## Building {PROJECT} for sm_90 ({os.cpu_count()} cores)\n")
    print_header("Build", "Lines", "Seconds", "CPU seconds", "Again, seconds", "CPU seconds", "Wheel, kB")
    for tool in sys.argv[1:] or ("setup.py", "felloe"):
        with tempfile.TemporaryDirectory() as folder:
            build(tool, Path(folder))
    print()


if __name__ == "__main__":
    main()

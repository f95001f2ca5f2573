"""A real CUDA torch with all that it requires: three gigabytes, downloaded once and unpacked once."""

import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from support.commands import run
from support.rigs import CACHE

CUDA_TORCH = "torch==2.14.1"
# uv unpacks each wheel here, and an environment on the same file system then takes only hard links.
UV_CACHE = CACHE / "uv"
# The large libraries that torch loads as it is imported, and that many workloads never call.
SELDOM_CALLED = (
    *("libcufft.so*", "libnccl.so*", "libcusparseLt.so*"),
    *("libcusparse.so*", "libcurand.so*", "libnvshmem_host.so*"),
)
_COMPUTE_ON_CPU = """
import torch, triton, triton.language as tl
image = torch.ones(1, 1, 8, 8, requires_grad=True)
torch.nn.functional.conv2d(image, torch.ones(1, 1, 3, 3)).sum().backward()
assert image.grad.sum() == 324

@triton.jit
def add(x):
    tl.store(x, tl.load(x) + 1)

target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
assert triton.compile(triton.compiler.ASTSource(add, {"x": "*fp32"}), target=target).asm["cubin"]
"""


def compute_on_cpu(python):
    """Check that an environment's torch computes a gradient, and that its triton compiles a kernel."""
    with tempfile.TemporaryDirectory() as folder:
        # triton reads a kernel's source from its file.
        Path(folder, "compute.py").write_text(_COMPUTE_ON_CPU)
        run(python, "compute.py", cwd=folder, env={"TRITON_CACHE_DIR": folder})


def cuda_set():
    """The folder of the wheels."""
    folder = CACHE / "sets" / CUDA_TORCH.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            run(sys.executable, "-m", "pip", "download", "-q", "-d", partial, CUDA_TORCH)
            partial.rename(folder)
    return folder.resolve()


def install_cuda_set(*flags):
    """Install the wheels where uv's `flags` say."""
    source = ("--cache-dir", UV_CACHE, "--offline", "--no-index", "--find-links", cuda_set())
    run(sys.executable, "-m", "uv", "pip", "install", "-q", *source, *flags, CUDA_TORCH)


def cuda_torch_site():
    """A folder in which the wheels are installed."""
    folder = Path(f"{cuda_set()}-installed")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            install_cuda_set("--python", sys.executable, "--target", partial)
            partial.rename(folder)
    return folder


def torch_environment(folder, version):
    """Make an environment with one release of CUDA torch, NumPy and pytest, and return its Python."""
    uv = (sys.executable, "-m", "uv", "--quiet", "--cache-dir", UV_CACHE)
    run(*uv, "venv", "--python", sys.executable, folder)
    run(*uv, "pip", "install", "--python", folder, f"torch=={version}", "numpy", "pytest")
    return Path(folder, "bin/python")

"""The machine's own torch, slimmed for its GPU, gives the CPU's values."""

import importlib.util
import os
import shutil
import sys
import zipfile
from pathlib import Path

from packaging.markers import default_environment

import felloe
from felloe.environment import read_installed_packages
from felloe.requirements import MarkerEnvironment, PackageMetadata, walk_requirements
from support.commands import run
from support.environments import Venv
from support.wheels import make_wheel, unpack

COMPUTE = """
import sys, torch
assert sys.argv[1] in open("/proc/self/maps").read()
x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
def work(x):
    image = torch.nn.functional.conv2d(x[None, None], x[None, None, :3, :3]).sum()
    return (x @ x).softmax(1).cumsum(0).sort(1).values + image + torch.linalg.inv(x).abs().max()
torch.testing.assert_close(work(x.to(sys.argv[2])).cpu(), work(x))
# These kinds of attention are in torch's own library. By default it may take cuDNN's.
from torch.nn.attention import SDPBackend, sdpa_kernel
attend = torch.nn.functional.scaled_dot_product_attention
heads = x[None, None].half()
with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
    attended = attend(*[heads.to(sys.argv[2])] * 3).cpu().double()
torch.testing.assert_close(attended, attend(*[heads.double()] * 3), atol=0.02, rtol=0.02)
"""


def mirror(source, copy, *opened):
    """Link everything of `source` into `copy`, except that the folders along `opened` are real."""
    copy.mkdir()
    for path in source.iterdir():
        if opened and path.name == opened[0]:
            mirror(path, copy / path.name, *opened[1:])
        else:
            (copy / path.name).symlink_to(path)


def test_slimmed_torch_computes(tmp_path, gpu, require_device):
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    libraries = [*site.glob("torch/lib/libtorch_cuda*.so"), *site.glob("torch/lib/libtorch_hip*.so")]
    files = {str(path.relative_to(site)): path for path in libraries}
    assert files, f"the torch in {site} is not a build for a GPU"
    whole = make_wheel(tmp_path / "dist", files, method=zipfile.ZIP_STORED)
    # As published, that library has no code for sm_75.
    gap = "gpu-not-covered:*libtorch_cuda_linalg.so"
    result = felloe.slim_wheel(
        whole, felloe.SlimOptions(gpu=gpu.target, wheel_dir=tmp_path / "out", ignore=gap)
    )
    assert result.installed.after < result.installed.before
    slimmed = unpack(result.path, tmp_path / "slimmed")
    mirror(site, tmp_path / "site", "torch", "lib")
    for name in files:
        (slimmed / name).replace(tmp_path / "site" / name)

    command = [sys.executable, "-c", COMPUTE, tmp_path / "site" / result.files[0].path]
    run(*command, "cpu", env={"PYTHONPATH": tmp_path / "site"})
    require_device()
    run(*command, "cuda", env={"PYTHONPATH": tmp_path / "site"})


def copy_of_torch(folder):
    """Make an environment with the machine's torch and all that it requires, and return its Python."""
    installed = read_installed_packages(sys.path)
    markers = MarkerEnvironment(default_environment())
    needs = walk_requirements(
        packages=["torch"],
        find=lambda dependency: dependency.project if dependency.project in installed else None,
        dependencies=lambda name, extra: markers.dependencies(
            PackageMetadata(requires=installed[name].requires), extra
        ),
    )
    env = Venv(folder, with_pip=False)
    for name in {"torch", *(dependency.project for _, dependency in needs)}.intersection(installed):
        site = installed[name].dist_info.parent
        for row in installed[name].record():
            original, copy = site / row.path, env.site / row.path
            if original.is_file() and not row.path.startswith("..") and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                # slim replaces a link, and never writes through it.
                (os.symlink if original.stat().st_size > 1 << 20 else shutil.copy2)(original, copy)
    return env


def test_a_slimmed_and_stubbed_environment_computes(tmp_path, gpu, require_device):
    env = copy_of_torch(tmp_path / "env")
    flags = {"gpu": gpu.target, "strip": True, "ignore": "gpu-not-covered:*libtorch_cuda_linalg.so"}
    drop = "libnccl.so*" if gpu.sdk == "cuda" else "librccl.so*"
    size = felloe.slim_environment(env.path, felloe.SlimOptions(**flags, drop=drop)).size
    assert size.after < size.before
    run(env.python, "-c", COMPUTE, env.site / "torch/lib", "cpu")

    require_device()
    code = f"import sys; sys.argv[1:] = 'torch/lib', 'cuda'\n{COMPUTE}"
    found = felloe.find_unused(env.path, felloe.SlimOptions(find_unused=code))
    print(found.recipe)
    felloe.slim_environment(
        env.path, felloe.SlimOptions(**flags, drop=[library.path for library in found.unused])
    )
    run(env.python, "-c", code)

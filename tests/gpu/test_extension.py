"""The extension that `felloe new` writes launches its kernel, and gives the CPU's values."""

import re
import sys

from support.backends import Built, python
from support.commands import felloe, run

COMPARE = """
import torch, myops
for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
    # More elements than one pass of the grid covers.
    x, y = torch.randn(2, 17_000_001).to(dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu = myops.scale_add(x.cuda(), y.cuda(), 2.5).cpu()
    torch.testing.assert_close(on_gpu, myops.scale_add(x, y, 2.5))
"""


def passed_tests(project, site, selection):
    """Run some of the project's own tests, and return how many passed."""
    outcome = python(f"import pytest; sys.exit(pytest.main(['-q', '-k', {selection!r}]))", site, cwd=project)
    assert "skipped" not in outcome.stdout, outcome.stdout
    return int(re.search(r"(\d+) passed", outcome.stdout)[1])


def test_the_kernel_gives_the_cpus_values(gpu, tmp_path, require_device):
    project = tmp_path / "project"
    felloe("new", project, "--extension", "myops", "--sdk", gpu.sdk)
    settings = project / "pyproject.toml"
    settings.write_text(settings.read_text().replace("# gpu = ", f'gpu = ["{gpu.target}"]\n# '))
    pip_wheel = (sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index")
    run(*pip_wheel, "-w", tmp_path / "dist", project, env={"USE_GPU": 1, "FELLOE_CACHE_DIR": tmp_path})
    built = Built(next(tmp_path.glob("dist/*.whl")))
    felloe("verify", built.path, "--gpu", gpu.target)
    site = built.unpack()
    has_kernel = "torch._C._dispatch_has_kernel_for_dispatch_key('myops::scale_add', 'CUDA')"
    assert python(f"import torch, myops; print({has_kernel})", site).stdout == "True\n"
    on_cpu = passed_tests(project, site, "not cuda")

    require_device()
    python(COMPARE, site)
    assert passed_tests(project, site, "cuda") == on_cpu


def test_felloe_build_makes_a_kernel_with_the_machines_own_toolkit(gpu, tmp_path, require_device):
    felloe("new", tmp_path / "project", "--extension", "myops", "--sdk", gpu.sdk)
    (tmp_path / "no-packages").mkdir()
    flags = ["--python", sys.executable, "--gpu", gpu.target, "--plat", "auto", "--index-url", "no-packages"]
    offline = {"FELLOE_CACHE_DIR": tmp_path / "cache", "CONDA_OFFLINE": 1, "PIP_RETRIES": 0}
    (cell,) = felloe("build", "project", *flags, "--json", env=offline, cwd=tmp_path).json["cells"]
    site = Built(tmp_path / cell["wheel"]).unpack()

    require_device()
    python(COMPARE, site)

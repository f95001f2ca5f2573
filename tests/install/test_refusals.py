"""Flags and names that cannot take effect, and what is said about them."""

import pytest

from support.sysroots import put
from support.torch_builds import NATIVE, rocm_set, trio


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--channel", "nightly"], "no effect with --index-url"),
        (["--require-gpu"], "--require-gpu has no effect with --dry-run"),
        (["--check"], "--index-url has no effect with --check"),
        (["--devel", "--sdk", "cuda"], "--devel has no effect"),
        (["--sdk", "cuda", "--rocm-version", "7"], "does not go with --sdk cuda"),
        (["--sdk-version", "7", "--rocm-version", "7"], "--sdk-version has no effect beside"),
        (["--sdk", "cuda", "--gpu", "gfx942"], "cannot serve the GPU gfx942"),
        (["--gpu", "gfx942", "--gpu", "sm_90"], "cannot serve the GPU sm_90"),
        (["--gpu", "gfx942", "--amdgpu-family", "gfx110X-all"], "is not of the family"),
        (["--gpu", "gfx 942"], "is not a GPU target"),
        (["--amdgpu-family", "../x"], "is not the name of a GPU family"),
        (["--rocm-version", "latest"], "is not a version of an SDK"),
        (["--rocm-version", ""], "is not a version of an SDK"),
        (["--torch-version", "2.9 --no-deps"], "cannot be the version of torch"),
        (["--torch-version", "2.9; os_name == 'x'"], "cannot be the version of torch"),
        (["--torch-version", "2.8", "--torch-version-prefix", "2.9"], "the index has no torch==2.8,==2.9.*"),
        (["--pair", "torch==2.9"], "has no colon"),
        (["--timeout", "nan"], "is not a number of seconds"),
        (["torch @ http://127.0.0.1/torch.whl"], "is not a project's name"),
        (["torch[optre]"], "has no extra optre"),
        (["torch", "torchvison"], "did you mean 'torchvision'"),
        (["--gpu", "ms_89"], "did you mean 'sm_89'"),
        (["--sdk", "rcom"], "did you mean 'rocm'"),
        (["--amdgpu-family", "gfx110-all"], "did you mean 'gfx110X-all'"),
        (["toch"], "did you mean 'torch'"),
        (["--python", "no-such-python"], "is neither a Python nor an environment"),
        (["--python", "true"], "cannot examine"),
    ],
)
def test_what_cannot_take_effect_is_refused(plan, house, words, message):
    trio(house, "cu128")
    assert message in plan(*words, status=2)


def test_a_mistyped_gpu_or_extra_suggests_the_right_one(plan, install, house):
    rocm_set(house, "7.12.0")
    error = plan("rocm[devl]", status=2)
    assert "has no extra devl" in error
    assert "did you mean 'devel'" in error
    assert "did you mean 'gfx1100'" in install("--gpu", "gxf1100", "--dry-run", status=2).stderr


@pytest.mark.parametrize("flag", ["--no-devel", "--timeout=5", "--no-break-system-packages"])
def test_a_check_refuses_the_flags_of_an_install(install, flag):
    assert f"{flag.partition('=')[0]} has no effect with --check" in install("--check", flag, status=2).stderr


def test_saved_flags_do_not_stand_in_the_way_of_a_check(install, house, tmp_path):
    trio(house, "cpu")
    saved = '[tool.felloe.install]\nindex-url = "house"\ninstaller = "uv"\nrequire-gpu = true\n'
    put(tmp_path, "pyproject.toml", saved)
    assert "torch==2.9.1+cpu" in install("--dry-run").stdout
    assert "--require-gpu has no effect" in install("--skip-verify", status=2).stderr
    assert "one is required" in install(status=1).stdout
    assert "one is required" in install("--check", status=1).stdout


@pytest.mark.parametrize("project", ["torch-2.9.1", "torchvision-0.24.1"])
@pytest.mark.parametrize(("old", "new"), [("+", "%2B"), (".whl", " (1).whl")])
@pytest.mark.parametrize("is_served", [False, True])
def test_a_wheel_that_a_browser_renamed_is_named(install, serve, house, project, old, new, is_served):
    trio(house, "cpu")
    proper = f"{project}+cpu-{NATIVE}.whl"
    (house / proper).rename(house / proper.replace(old, new))
    location = serve().publish(house, layout="flat") if is_served else house
    error = install("--index-url", location, "--dry-run", status=2).stderr
    assert (
        f"{proper.replace(old, new)} is skipped, as installers refuse that name; rename it {proper}" in error
    )

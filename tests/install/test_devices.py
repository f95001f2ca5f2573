"""Device extras, which installers only warn about."""

import pytest

from support.torch_builds import remove, rocm_set, torch, wheel


def test_device_extras_are_added_wherever_they_are_declared(plan, house):
    rocm_set(house, "10.0.0", gpus=["gfx942", "gfx1100", "gfx1201"], as_sdist=True)
    chosen = plan("--gpu", "gfx1100")
    assert {
        "torch[device-gfx1100]",
        "torchvision[device-gfx1100]",
        "torchaudio",
        "rocm[device-gfx1100,libraries]",
        "amd-torchvision-device-gfx1100",
    } <= chosen.keys()
    assert "gfx942" not in str(chosen)
    assert "torchvision[device-gfx1100,device-gfx942]" in plan("--gpu", "gfx1100,gfx942")
    assert "torchvision[device-gfx942]" in plan("torch[device-gfx942]", "torchvision")
    assert {"torch[device-all]", "rocm-sdk-device-gfx1201"} <= plan("--gpu", "all").keys()


@pytest.mark.parametrize("words", [[], ["--gpu", "gfx9999"], ["torch[device-gfx9999]"]])
def test_a_gpu_that_is_unknown_or_unserved_is_refused_with_the_list(plan, house, words):
    rocm_set(house, "7.13.0")
    rocm_set(house, "10.0.0", gpus=["gfx942", "gfx1100"])
    assert "it has device-gfx942, device-gfx1100" in plan(*words, status=2)


def test_an_older_build_that_serves_the_gpu_is_taken(plan, house):
    rocm_set(house, "10.0.0", gpus=["gfx906", "gfx942"])
    rocm_set(house, "10.1.0", gpus=["gfx942"])
    assert plan("--gpu", "gfx906")["torch[device-gfx906]"] == "2.9.1+rocm10.0.0"
    remove(house, "amd_torch_device_gfx942*10.1.0*")
    assert plan("--gpu", "gfx942")["torch[device-gfx942]"] == "2.9.1+rocm10.0.0"


def test_an_extra_for_another_system_does_not_fit(plan, house):
    requires = ['amd-torch-device-gfx942; sys_platform == "win32" and extra == "device-gfx942"']
    torch(house, "2.9.1+rocm10.0.0", extras=["device-gfx942"], requires=requires)
    assert "it has none for this system" in plan("torch", "--gpu", "gfx942", status=2)


def test_a_mistyped_target_suggests_one_that_the_index_serves(plan, house):
    rocm_set(house, "10.0.0", gpus=["gfx942", "gfx1201"])
    assert "as in --gpu gfx1201" in plan("--gpu", "gfx121", status=2)


def test_a_backend_for_an_unknown_gpu_may_stand_on_the_cpu_build(plan, house):
    torch(house, "2.13.0+cpu")
    wheel(house, "acme-backend", "1.0", extras=["device-z100"], requires=["torch"])
    assert "acme-backend[device-z100]" in plan("torch", "acme-backend", "--gpu", "z100")

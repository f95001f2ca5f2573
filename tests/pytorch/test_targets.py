"""Choosing the GPU targets of a build, which the JIT and the backend share."""

import pytest

from felloe.errors import SettingsError
from felloe.pytorch import choose_targets
from felloe.sdk import load_profile
from support.torch_layouts import gpu_torch

CUDA = load_profile("cuda")
# Each of these outranks those after it.
SOURCES = [
    ({"asked": ["sm_70"]}, ["sm_70"]),
    ({"flags": ["-arch=sm_72"]}, []),
    ({"variable": {"TORCH_CUDA_ARCH_LIST": "7.5+PTX"}.get}, ["sm_75", "compute_75"]),
    ({"listed": ["gfx942", "sm_86"]}, ["sm_86"]),
    ({"gpus": lambda: ["gfx90a", "sm_89"]}, ["sm_89"]),
    ({}, ["sm_80", "sm_90"]),
]


@pytest.mark.parametrize("first", range(len(SOURCES)))
def test_the_first_source_that_names_targets_decides(tmp_path, first):
    given = {"variable": {}.get}
    for source, _ in SOURCES[first:]:
        given |= source
    choice = choose_targets(CUDA, gpu_torch(tmp_path, cuda="13.0"), **given)
    assert choice.targets == SOURCES[first][1]
    assert choice.is_default == (first == len(SOURCES) - 1)


def test_native_is_left_to_the_compiler_where_no_gpus_are_looked_for():
    native = {"TORCH_CUDA_ARCH_LIST": "native"}.get
    assert choose_targets(CUDA, None, variable=native).targets == ["native"]
    assert choose_targets(CUDA, None, variable=native, gpus=lambda: ["sm_86"]).targets == ["sm_86"]


def test_another_vendors_torch_gives_no_targets(tmp_path):
    torch = gpu_torch(tmp_path, cuda="13.0")
    with pytest.raises(SettingsError, match="no GPU target was asked for"):
        choose_targets(load_profile("rocm"), torch, variable={}.get, gpus=list)

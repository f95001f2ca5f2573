"""Reading GPU targets, and which code runs on which GPU. Torch's own tables are the reference for NVIDIA."""

import itertools
import re

import pytest

from felloe import Error
from felloe.sdk import load_profile
from felloe.sdk.targets import GpuRules, GpuTarget

RULES = GpuRules(map(load_profile, ["cuda", "rocm", "xpu"]))


def names(targets):
    return " ".join(map(str, targets))


def vendor_rules(tmp_path, gpu_table):
    (tmp_path / "acme.toml").write_text(f'name = "acme"\n[gpu]\n{gpu_table}')
    return GpuRules([load_profile(tmp_path / "acme.toml"), load_profile("cuda")])


@pytest.mark.parametrize(
    ("text", "code", "gpus"),
    [
        ("8.6, sm86;SM_86 86 sm_8.6 86-real 8.6(8.0)", "sm_86", "sm_86"),
        ('"7.5 9.0a+PTX;"', "sm_75 sm_90a compute_90a", "sm_75 sm_90a"),
        ("10.0f;12.0 +PTX", "sm_100f sm_120 compute_120", "sm_100f sm_120"),
        ("120-virtual", "compute_120", "compute_120"),
        ("ampere;Rubin", "sm_80 sm_86 compute_86 sm_107 compute_107", "sm_80 sm_86 sm_107"),
        ("gfx90a-xnack+;GFX90A:xnack+", "gfx90a:xnack+", "gfx90a:xnack+"),
        ("amdgcn-amd-amdhsa--gfx942:xnack-:sramecc+", *["gfx942:sramecc+:xnack-"] * 2),
        ("gfx1100 gfx12-5-generic amdgcnspirv", *["gfx1100 gfx12-5-generic amdgcnspirv"] * 2),
        ("BMG,mtl-h", "bmg mtl-h", "bmg mtl-h"),
    ],
)
def test_spellings(text, code, gpus):
    assert names(RULES.parse_code([text])) == code
    assert names(RULES.parse_flags([text])) == gpus


@pytest.mark.parametrize(
    "text",
    ["sm_8x", "sm_90b", "8,6", "8.10", "x9090", "gfx90a:xnack", "gfx90a:xnack+:xnack-", "gfx90a+PTX"],
)
def test_a_malformed_target_is_refused(text):
    with pytest.raises(Error, match="no profile knows the GPU target"):
        RULES.parse_flags([text])


def test_native_is_this_machines_gpus_where_the_command_can_ask():
    assert names(RULES.parse_code(["native;7.5"], lambda: ["sm_89"])) == "sm_89 sm_75"
    with pytest.raises(Error, match="name each GPU"):
        RULES.parse_flags(["native"])


def test_lists_mean_what_they_mean_to_torch(monkeypatch):
    from torch.utils.cpp_extension import _get_cuda_arch_flags

    generations = "Kepler Maxwell Pascal Volta Turing Ampere Ada Hopper Blackwell Kepler+Tesla"
    jetsons = "Maxwell+Tegra Volta+Tegra Ampere+Tegra Blackwell+Tegra"
    for text in [*generations.split(), *jetsons.split(), "7.5 8.0;9.0a+PTX", "Turing;12.1a"]:
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", text)
        expected = re.findall(r",code=(\w+)", " ".join(_get_cuda_arch_flags()))
        assert sorted(map(str, RULES.parse_code([text]))) == sorted(expected), text


def test_machine_code_runs_where_torch_says_it_does():
    import torch.cuda

    tables = {"12.8": torch.cuda.DEVICE_REQUIREMENT}
    if hasattr(torch.cuda, "DEVICE_REQUIREMENT_POST_JETSON_SBSA_UNIFICATION"):
        tables["13.2"] = torch.cuda.DEVICE_REQUIREMENT_POST_JETSON_SBSA_UNIFICATION
    for version, table in tables.items():
        for built, chip in itertools.product(table, repeat=2):
            # Torch knows only from 2.14 on that these are one GPU in both directions.
            expected = chip in table[built] or {built, chip} == {101, 110}
            code, gpu = GpuTarget(f"sm_{built}"), GpuTarget(f"sm_{chip}")
            assert RULES.runs_on(code, gpu, sdk_version=version) == expected, (version, built, chip)


@pytest.mark.parametrize(
    ("code", "gpu", "runs", "kept"),
    [
        ("sm_80", "sm_86", True, True),
        ("sm_86", "sm_80", False, False),
        ("sm_80", "sm_87", False, True),
        ("sm_90a", "sm_90", True, True),
        ("sm_100a", "sm_103", False, False),
        ("compute_90a", "sm_100", False, False),
        ("sm_100f", "sm_103", True, True),
        ("compute_100f", "sm_120", False, False),
        ("sm_101a", "sm_110", True, True),
        ("compute_75", "sm_87", True, True),
        ("compute_90", "sm_89", False, False),
        ("lto_75", "sm_120", True, True),
        ("lto_90", "sm_86", False, False),
        ("gfx90a", "sm_90", False, False),
        ("sm_90", "gfx90a", False, False),
        ("gfx90a:xnack-", "gfx90a", True, True),
        ("gfx90a:xnack-", "gfx90a:xnack+", False, True),
        ("gfx9-generic", "gfx90a", False, False),
        ("gfx9-4-generic:sramecc+", "gfx950", True, True),
        ("gfx11-generic", "gfx1151", True, True),
        ("gfx11-generic", "gfx1170", False, False),
        ("gfx11-7-generic", "gfx1170", True, True),
        ("gfx12-generic", "gfx1250", False, False),
        ("gfx12-5-generic", "gfx1251", True, True),
        ("gfx13-generic", "gfx1310", True, True),
        ("gfx14-2-generic", "gfx1421", True, True),
        # No profile lists its members, and a guess from its name is no reason to drop code.
        ("gfx14-2-generic", "gfx1400", False, True),
        ("gfx110X", "gfx1103", True, True),
        ("gfx1103", "gfx110X", False, True),
        ("gfx1151", "gfx110X", False, False),
        ("amdgcnspirv", "gfx1201", True, True),
        ("unheard-of", "gfx1201", False, True),
    ],
)
def test_which_code_runs_and_which_must_be_kept(code, gpu, runs, kept):
    code, gpu = GpuTarget.parse(code), GpuTarget.parse(gpu)
    assert (RULES.runs_on(code, gpu), RULES.must_keep(code, gpu)) == (runs, kept)


def test_jetson_runs_desktop_code_from_cuda_13_2():
    desktop, orin = GpuTarget("sm_80"), GpuTarget("sm_87")
    verdicts = [RULES.runs_on(desktop, orin, sdk_version=version) for version in ("13.1.2", "13.2", "13.10")]
    assert verdicts == [False, True, True]


@pytest.mark.parametrize(("scheme", "later_runs_it"), [("ordered", True), ("exact", False)])
def test_a_profile_selects_its_scheme(tmp_path, scheme, later_runs_it):
    rules = vendor_rules(tmp_path, f'scheme = "{scheme}"\ntargets = ["npu*"]')
    old, new, other = rules.parse_flags(["npu9,npu10,npu10-lite"])
    assert rules.runs_on(old, old) and not rules.runs_on(new, old) and not rules.runs_on(old, other)
    assert rules.runs_on(old, new) == later_runs_it


def test_another_vendors_names_are_not_taken_for_nvidias(tmp_path):
    rules = vendor_rules(tmp_path, 'targets = ["910", "ada", "Ascend*"]')
    assert names(rules.parse_code(["910 ada Ascend910B 8.6"])) == "910 ada Ascend910B sm_86"

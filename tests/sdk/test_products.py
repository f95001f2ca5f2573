"""GPUs by the names that they are sold under."""

import pytest

from felloe import Error
from felloe.sdk import built_in_profiles, load_profile
from felloe.sdk.targets import GpuRules, GpuTarget

RULES = GpuRules(built_in_profiles())


def targets(text, rules=RULES):
    return " ".join(map(str, rules.parse_flags([text])))


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("sm_61", "GTX 1080 Ti|NVIDIA TITAN X (Pascal)|Tesla P40"),
        ("sm_70", "Tesla V100-SXM2-16GB|v100|Tesla V100S-PCIE-32GB"),
        ("sm_75", "Tesla T4|nvidia-tesla-t4|Quadro RTX 6000|GeForce RTX 2070 SUPER with Max-Q Design"),
        (
            "sm_80",
            "A100-SXM4-80GB|NVIDIA A100 80GB PCIe|a100 80 GB|A100_80G|NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        ),
        ("sm_86", "A10G|a10 24GB|NVIDIA RTX A6000|A6000|3090ti|NVIDIA GeForce RTX 3050 6GB Laptop GPU"),
        ("sm_87", "Jetson Orin|Orin (nvgpu)|Jetson AGX Orin 64GB|jetson orin nano super|Orin NX"),
        ("sm_89", "RTX 4090|rtx4090|4090|NVIDIA GeForce RTX™ 4090 D|'RTX 4090'|RTX\u00a04090|L40S"),
        ("sm_89", "NVIDIA RTX 6000 Ada Generation|01:00.0 NVIDIA Corporation AD102 [GeForce RTX 4090]"),
        ("sm_90", "H100|h100|NVIDIA H100 80GB HBM3|NVIDIA H100 NVL|NVIDIA GH200 144G HBM3e|H100/H200"),
        ("sm_110", "NVIDIA Thor|Jetson AGX Thor"),
        ("sm_120", "RTX 5090|RTX 6000 PRO|NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"),
        ("gfx803", "RX 580"),
        ("gfx90a", "AMD Instinct MI250X/MI250|AMD INSTINCT MI250 OAM"),
        ("gfx942", "MI300X|mi300x|AMD Instinct MI300X VF|Aqua Vanjaram [Instinct MI300X]"),
        (
            "gfx1100",
            "Radeon RX 7900 XTX|7900xtx|RX7900XT|Navi 31 [Radeon RX 7900 XT/7900 XTX/7900 GRE/7900M]",
        ),
        ("gfx1102", "AMD Radeon™ RX 7700S"),
        ("gfx1151", "AMD Radeon(TM) 8060S Graphics|Ryzen AI Max+ 395|Strix Halo"),
        ("dg2", "Intel(R) Arc(TM) A770 Graphics"),
    ],
)
def test_a_product_is_read_as_people_and_tools_write_it(target, names):
    for name in names.split("|"):
        assert targets(name) == target, name


def test_each_product_of_a_profile_is_found_by_its_own_name():
    for profile in built_in_profiles():
        for target, names in profile.gpu.products.items():
            assert RULES.vendor(GpuTarget(target)) is profile
            for name in names:
                assert targets(name) == targets(name.upper()) == targets(name.lower()) == target, name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A100 H100", "sm_80 sm_90"),
        ("RTX 3090 RTX 4090 gfx942", "sm_86 sm_89 gfx942"),
        ("7.5, RTX 4090;MI300X", "sm_75 sm_89 gfx942"),
        ("T4 Ada", "sm_75 sm_89"),
        ("NVIDIA L4\r\nNVIDIA A30\r\n", "sm_89 sm_80"),
    ],
)
def test_products_and_targets_mix_in_a_list(text, expected):
    assert targets(text) == expected


def test_a_name_that_several_gpus_share_is_refused_with_them_all():
    with pytest.raises(Error, match=r"Quadro RTX 6000 \(sm_75\), RTX 6000 Ada \(sm_89\), .* \(sm_120\)"):
        targets("RTX 6000")


@pytest.mark.parametrize(
    "name", ["RTX 9090", "GTX 960M", "RX 560", "AMD H100", "H1000", "AMD Radeon Graphics"]
)
def test_an_unknown_product_is_refused_and_never_read_as_a_near_one(name):
    with pytest.raises(Error, match="no profile knows the GPU") as raised:
        targets(name)
    assert "felloe detect" in raised.value.hint


def test_a_profile_names_its_own_products_and_its_targets_outrank_others_names(tmp_path):
    path = tmp_path / "acme.toml"
    path.write_text('name = "acme"\n[gpu]\ntargets = ["t?"]\nproducts = { t2 = ["Acme Rocket 200"] }\n')
    rules = GpuRules([load_profile(path), *built_in_profiles()])
    assert targets("acme rocket-200, t4, Tesla T4", rules) == "t2 t4 sm_75"

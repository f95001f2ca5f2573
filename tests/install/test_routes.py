"""Which index a machine is sent to. Profiles' addresses are moved to loopback, or only looked at."""

import re

import pytest

from felloe import Error
from felloe.hardware import detect
from felloe.install import Request, recommend
from felloe.install.choosing.indexes import profile_indexes
from felloe.install.target import InstallTarget
from felloe.sdk import built_in_profiles
from support.sysroots import amd_machine, nvidia, pci_device, put
from support.torch_builds import NATIVE, rocm_set, trio, wheel


def addresses(machine, system="linux", **fields):
    return [
        route.address
        for route in profile_indexes(InstallTarget(Request(sysroot=machine, **fields)), system)[0]
    ]


@pytest.mark.parametrize(
    ("driver", "device", "build"),
    [
        ("580.65.06", 0x2684, "cu130"),
        ("580.65.06", 0x1B80, "cu126"),
        ("580.65.06", 0x1DB4, "cu126"),
        ("550.144.03", 0x2684, "cu126"),
        ("570.86.16", 0x2B85, "cu128"),
        ("470.82.01", 0x20B0, "cu118"),
        ("580.65.06", 0xFFFF, "cu130"),
    ],
)
def test_driver_and_compute_capability_both_count(machine, driver, device, build):
    nvidia(machine, driver, device)
    advice = recommend(detect(machine))
    assert advice.index_url.endswith(f"/whl/{build}/")
    assert (build == "cu130") != any("CUDA 13.0 is passed over" in reason for reason in advice.reasons)
    assert [each.code for each in advice.findings] == (["gpu-unknown"] if device == 0xFFFF else [])


def test_a_driver_that_is_too_old_is_named(machine, install):
    nvidia(machine, "418.67", 0x1DB4)
    assert "needs driver 450.80.02, and this one is 418.67" in install(status=2).stderr


def test_a_named_gpu_is_not_held_to_this_machines_driver(machine):
    nvidia(machine, "470.82.01", 0x1DB4)
    assert addresses(machine, gpus=["sm_120"])[0].endswith("/cu130/")
    assert addresses(machine, sdk="cuda", sdk_version="13.2") == ["https://download.pytorch.org/whl/cu132/"]


@pytest.mark.parametrize(
    ("device", "address", "sdk"),
    [(0x56A0, "0000:03:00.0", "xpu"), (0x64A0, "0000:00:02.0", "xpu"), (0x4680, "0000:00:02.0", None)],
)
def test_only_some_intel_gpus_have_a_build(machine, device, address, sdk):
    pci_device(machine, address, 0x8086, device)
    assert recommend(detect(machine)).sdk == sdk


def test_an_amd_card_without_tools_beats_intel_graphics(machine):
    pci_device(amd_machine(machine, 120001), "0000:00:02.0", 0x8086, 0x7D55)
    assert recommend(detect(machine)).gpus == ("gfx1201",)


def test_two_vendors_draw_a_warning_and_an_explicit_choice_wins(machine):
    nvidia(amd_machine(machine, 110000), "580.65.06", 0x2684)
    automatic, explicit = recommend(detect(machine)), recommend(detect(machine), sdk="rocm")
    assert (automatic.sdk, automatic.findings[0].hint) == ("cuda", "to install for it, pass --sdk rocm")
    assert (explicit.sdk, explicit.gpus, explicit.findings) == ("rocm", ("gfx1100",), ())


def test_a_visible_gpu_is_preferred(machine, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert recommend(detect(amd_machine(machine, 110501, 110000))).gpus == ("gfx1151",)


def test_flat_pages_differ_by_system(machine):
    fields = {"sdk": "rocm", "channel": "radeon", "sdk_version": "7.2.0"}
    assert addresses(machine, **fields) == ["https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2/"]
    assert addresses(machine, "windows", **fields | {"sdk_version": "7.2.1"})[0].endswith(
        "/windows/rocm-rel-7.2.1/"
    )
    with pytest.raises(Error, match="--sdk-version"):
        addresses(machine, sdk="rocm", channel="radeon")


def test_every_built_in_channel_leads_somewhere(machine):
    for profile in built_in_profiles():
        for index in profile.install.indexes:
            version = index.versions[0] if index.versions else "7.2"
            fields = {"sdk": profile, "channel": index.channel, "sdk_version": version}
            family = {"family": "gfx942"} if "{family}" in index.url else {}
            found = addresses(machine, (index.systems or ["linux"])[0], **fields, **family)
            assert any(re.fullmatch(re.sub(r"\{\w+\}", ".+", index.url), each) for each in found)


def test_plain_install_takes_the_current_index_for_the_detected_gpu(vendors, install, machine, tmp_path, env):
    rocm_set(tmp_path / "new", "10.0.0", gpus=["gfx1100", "gfx1103"])
    rocm_set(tmp_path / "old", "7.13.0", family="gfx110X-all")
    vendors.publish(tmp_path / "new", "/stable.repo.amd.com/rocm/whl-next")
    vendors.publish(tmp_path / "old", "/repo.amd.com/rocm/whl/gfx110X-all", layout="legacy")
    amd_machine(machine, 110003, 110000)
    install()
    assert env.versions()["amd-torch-device-gfx1100"] == "2.9.1+rocm10.0.0"
    assert "amd-torch-device-gfx1103" not in env.versions()

    older = install("--rocm-version", "7.13", "--dry-run", "--json").json
    assert older["index_url"].endswith("/gfx110X-all/")
    assert any(
        "whl-next/ is passed over: the index has no torch for ROCm 7.13" in each for each in older["reasons"]
    )


def test_the_nightly_channel_shows_its_builds_age(vendors, install, house):
    rocm_set(house, "10.1.0a20260811", gpus=["gfx942"])
    rocm_set(house, "10.0.0", gpus=["gfx942"])
    vendors.publish(house, "/nightly.repo.amd.com/rocm/whl-next")
    for words in (("--channel", "nightly"), ("--rocm-version", "10.1.0a20260811")):
        text = install("--gpu", "gfx942", "--dry-run", *words).stdout
        assert "ROCm 10.1.0a20260811 for gfx942" in text
        assert "it dates from 2026-08-11" in text
    assert "did you mean 'nightly'" in install("--gpu", "gfx942", "--channel", "nightlies", status=2).stderr


@pytest.mark.parametrize(
    ("words", "label"),
    [
        (("--gpu", "sm_89"), "cu130"),
        (("--gpu", "cpu"), "cpu"),
        (("--sdk", "xpu"), "xpu"),
        (("--gpu", "gfx942", "--channel", "pytorch"), "rocm7.2"),
    ],
)
def test_pytorchs_indexes(vendors, serve, install, house, words, label):
    trio(house, label)
    vendors.publish(
        house, f"/download.pytorch.org/whl/{label}", layout="pytorch", sidecars=True, files_on=serve()
    )
    outcome = install(*words, "--dry-run", "--json")
    assert outcome.json["requirements"][0] == f"torch==2.9.1+{label}"
    assert outcome.stderr == ""


def test_there_is_no_silent_fall_back_to_cpu(vendors, install, machine):
    assert "--sdk cpu" in install(status=2).stderr
    pci_device(machine, "0000:00:02.0", 0x8086, 0x4680)
    assert "only: intel GPU" in install(status=2).stderr
    assert vendors.hits == []


def test_the_variable_names_a_gpu_and_a_flag_outranks_it(plan, house, monkeypatch):
    rocm_set(house, "10.0.0", gpus=["gfx942", "gfx1100"])
    trio(house, "cpu")
    monkeypatch.setenv("FELLOE_GPU", "gfx942")
    assert "torch[device-gfx942]" in plan()
    assert "torch[device-gfx1100]" in plan("--gpu", "GFX1100:xnack-")
    assert plan("--sdk", "cpu")["torch"] == "2.9.1+cpu"


@pytest.mark.parametrize("typed", ["gfx110X-all", "gfx110X-dgpu", "gfx110x-all", "gfx1101"])
@pytest.mark.parametrize("published", ["gfx110X-all", "gfx110X-dgpu"])
def test_a_family_is_appended_under_any_of_its_names(serve, install, house, typed, published):
    rocm_set(house, "7.12.0", family=published)
    server = serve()
    server.publish(house, f"/v2/{published}", layout="legacy")
    result = install("--index-url", f"{server.url}/v2", "--amdgpu-family", typed, "--dry-run", "--json").json
    assert result["index_url"] == f"{server.url}/v2/{published}/"
    assert "rocm[devel,libraries]==7.12.0" in result["requirements"]


def test_a_family_on_a_multi_arch_index_names_the_addresses_tried(serve, install, house):
    rocm_set(house, "10.0.0", gpus=["gfx1100"])
    url = serve().publish(house)
    error = install("--index-url", url, "--amdgpu-family", "gfx110X-all", status=2).stderr
    assert f"{url}gfx110X-all/torch/ answered 403" in error
    assert f"{url}gfx110X-dgpu/torch/ answered 403" in error
    assert "--gpu" in error


def test_the_gpu_finds_its_family_below_the_address(serve, install, house):
    rocm_set(house, "7.12.0", family="gfx94X-dcgpu")
    server = serve()
    server.publish(house, "/v2/gfx94X-dcgpu")
    result = install("--index-url", f"{server.url}/v2/", "--gpu", "gfx942", "--dry-run", "--json").json
    assert result["index_url"].endswith("/gfx94X-dcgpu/")
    assert "rocm[libraries]==7.12.0" in result["requirements"]


def test_a_users_profile_describes_a_vendor(serve, install, command, house, machine, tmp_path, env):
    for sdk in ("2.9.0", "2.10.0"):
        fields = {
            "extras": ["chip-a100"],
            "requires": ["acme-runtime", f'acme-kernels-a100=={sdk}; extra == "chip-a100"'],
        }
        wheel(house, "acme-backend", f"1.0+acme{sdk}", tag=NATIVE, **fields)
        wheel(house, "acme-kernels-a100", sdk)
    for sdk in ("2.9.0", "2.10.0", "2.11.0"):
        wheel(house, "acme-runtime", sdk)
    profile = f"""\ufeff
        name = "acme"
        title = "Acme SDK"
        [install]
        vendor = "0x1ed5"
        packages = ["acme-backend"]
        sdk-package = "acme-runtime"
        members = ["acme-kernels-*"]
        device-extra = "chip-{{target}}"
        indexes = [{{ url = "{serve().publish(house)}" }}]
    """
    path = put(tmp_path, "my profile.toml", profile.replace("\n", "\r\n"))
    outcome = install("--sdk", path, "--gpu", "a100")
    assert env.versions() == {
        "acme-backend": "1.0+acme2.10.0",
        "acme-runtime": "2.10.0",
        "acme-kernels-a100": "2.10.0",
    }
    assert "built for Acme SDK 2.10.0" in outcome.stdout
    pci_device(machine, "0000:01:00.0", 0x1ED5, 1)
    assert "the 0x1ed5 GPU" in command("detect", "--sysroot", machine, "--sdk", path).stdout


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("indexs = []", "did you mean 'indexes'"),
        ('indexes = [{ url = "http://127.0.0.1/{gpu}/" }]', "holds {gpu}"),
        ('indexes = [{ url = "x", oldest-driver = { linux = "new" } }]', "oldest-driver"),
        ('pairs = { "torch 2" = [] }', "is not a requirement"),
        ("", "names no index"),
    ],
)
def test_a_faulty_profile_is_explained(install, tmp_path, table, message):
    path = put(tmp_path, "acme.toml", f'name = "acme"\n[install]\n{table}\n')
    assert message in install("--sdk", path, status=2).stderr

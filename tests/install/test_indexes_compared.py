"""Choosing among a vendor's indexes by what they list, and among the folders of a split site."""

import socket

import pytest
from msgspec.structs import replace

import felloe
from felloe.index import check, publish
from felloe.install import Request, choose
from felloe.sdk import load_profile
from felloe.sdk.install_table import SdkIndex
from support.commands import run
from support.containers import fatbin
from support.slimming import images
from support.sysroots import nvidia
from support.torch_builds import NATIVE, trio, wheel

WHL = "/download.pytorch.org/whl"
SETS = {
    "2.11.0": ("2.11.0", "0.26.0", "2.11.0"),
    "2.14.1": ("2.14.1", "0.29.1", "2.11.0"),
    "2.16.0": ("2.16.0", "0.29.2", "2.11.1"),
    "2.18.0": ("2.18.0", "0.29.2", "2.11.1"),
}


@pytest.fixture
def pytorch(vendors, tmp_path):
    """Publishes one set in each named index, with a root page that lists them."""

    def put(**newest):
        for label, version in newest.items():
            trio(tmp_path / label, label, SETS.get(version, version))
            vendors.publish(tmp_path / label, f"{WHL}/{label}")
        names = ("cpu", "torch", "cu100", *newest)
        vendors.routes[f"{WHL}/"] = "".join(f'<a href="{name}/">{name}</a>' for name in names).encode()

    return put


@pytest.mark.parametrize(
    ("driver", "device", "expected"),
    [
        ("580.65.06", 0x2684, "2.16.0+cu136"),
        ("610.10", 0x2684, "2.18.0+cu140"),
        ("580.65.06", 0x1B80, "2.14.1+cu126"),
        ("570.86.16", 0x2684, "2.14.1+cu126"),
        ("570.86.16", 0x2B85, "2.11.0+cu128"),
    ],
)
def test_the_newest_set_that_the_machine_runs_wins(pytorch, install, machine, driver, device, expected):
    pytorch(cu126="2.14.1", cu128="2.11.0", cu130="2.14.1", cu136="2.16.0", cu140="2.18.0")
    nvidia(machine, driver, device)
    result = install("--dry-run", "--json").json
    assert result["requirements"][0] == f"torch=={expected}"
    is_new = expected.endswith(("136", "140"))
    assert any("newer than felloe's table" in line for line in result["assumptions"]) == is_new


def test_a_newer_index_with_an_incomplete_set_loses(pytorch, install):
    pytorch(cu130="2.14.1", cu132=("2.16.0", "0.29.2", None))
    text = install("--gpu", "sm_90", "--dry-run").stdout
    assert "torch==2.14.1+cu130" in text
    assert "torchaudio is not on the index" in text
    text = install("torch", "--gpu", "9.0", "--dry-run").stdout
    assert "cu130/ is passed over: it stops at torch 2.14.1+cu130" in text


def test_a_major_version_finds_its_minor_ones(pytorch, install):
    pytorch(cu126="2.14.1", cu129="2.16.0", cu130="2.18.0")
    assert "torch==2.16.0+cu129" in install("--sdk", "cuda", "--sdk-version", "12", "--dry-run").stdout


@pytest.mark.parametrize("body", [b"", b'<html><body><a href="torch-2.16.0'])
def test_a_damaged_page_never_leads_to_an_older_index(pytorch, vendors, install, body):
    pytorch(cu130="2.14.1", cu132="2.16.0")
    vendors.routes[f"{WHL}/cu132/torch/"] = body
    assert f"{WHL}/cu132/torch/ is" in install("--gpu", "sm_90", "--dry-run", status=2).stderr


def test_an_index_that_is_gone_is_a_warning_once_another_has_a_set(serve, house, env, machine):
    trio(house, "cu128")
    cuda = load_profile("cuda")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        gone = f"http://127.0.0.1:{unused.getsockname()[1]}/"
        indexes = (SdkIndex(url=serve().publish(house)), SdkIndex(url=gone))
        profile = replace(cuda, install=replace(cuda.install, indexes=indexes))
        choice = choose(Request(sdk=profile, python=env.python, sysroot=machine, retries=0))
    assert [finding.code for finding in choice.findings] == ["index-unreachable"]


@pytest.fixture
def split(tmp_path):
    """Splits a wheel with code for `built` into folders for `gpus`, and returns the published site."""

    def make(built, gpus, version="1.0"):
        files = {"ops/__init__.py": "", "ops/kernels.fatbin": fatbin(images(*built, size=8))}
        whole = wheel(tmp_path / "dist", "ops", version, tag=NATIVE, files=files)
        out = tmp_path / f"out-{version}"
        felloe.split_wheels([whole], felloe.SplitOptions(gpu=gpus, wheel_dir=out))
        assert publish(out, tmp_path / "site", per_family=True).findings == ()
        return tmp_path / "site"

    return make


@pytest.fixture
def folder(install, serve):
    def call(site, *words):
        result = install("ops", "--index-url", serve(site).url, "--dry-run", "--json", *words).json
        return result["index_url"].split("/")[-2]

    return call


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        (["sm_80"], "sm_80"),
        (["8.6"], "sm_80"),
        (["sm_90"], "sm_90"),
        (["sm_80", "sm_90"], "sm_80-sm_90"),
        (["sm_120"], "all"),
        (["all"], "all"),
        ([], "all"),
    ],
)
def test_the_smallest_folder_that_serves_every_gpu(split, folder, gpus, expected):
    site = split(["sm_75", "sm_80", "sm_90", "compute_90"], ["sm_80", "sm_90", "sm_80,sm_90"])
    assert folder(site, *(f"--gpu={gpu}" for gpu in gpus)) == expected


def test_a_folder_that_lost_code_for_the_gpu_or_stopped_early_loses(split, folder, machine, monkeypatch):
    site = split(["sm_80", "sm_86", "sm_90"], ["sm_80", "sm_90"])
    assert check(site) == []
    assert folder(site, "--gpu", "sm_86") == "all"
    nvidia(machine, "580.65.06", 0x20B0)
    nvidia(machine, "580.65.06", 0x2330, "0000:02:00.0")
    assert folder(site) == "all"
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert folder(site) == "sm_90"
    assert folder(split(["sm_80", "sm_90"], ["sm_80"], "2.0")) == "all"


def test_a_slimmed_wheel_is_refused_for_another_gpu(split, serve, install, tmp_path):
    site = split(["sm_80", "sm_90"], ["sm_80"])
    for where in (f"{serve(site).url}/sm_80/", tmp_path / "out-1.0/sm_80"):
        words = ["ops", "--index-url", where, "--dry-run"]
        assert (
            "was slimmed for sm_80, and lacks code for sm_90"
            in install(*words, "--gpu", "sm_90", status=2).stderr
        )
        assert "warning[slimmed-unchecked]" in install(*words).stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_changing_gpu_replaces_the_wheel_of_the_same_version(split, serve, install, env, installer):
    url = serve(split(["sm_80", "sm_90"], ["sm_80", "sm_90"])).url
    program = {"pip": [env.python, "-m", "pip"], "uv": ["uv", "pip"]}[installer]
    run(*program, "install", "ops", "--index-url", f"{url}/sm_80/", env={"VIRTUAL_ENV": env.path})
    assert "lacks code for sm_90" in install("ops", "--check", "--gpu", "sm_90", status=1).stdout
    text = install(
        "ops", "--index-url", url, "--gpu", "sm_90", "--installer", installer, "--skip-verify"
    ).stdout
    assert "ops 1.0 with 1.0: it was slimmed for sm_80, and lacks code for sm_90" in text
    assert '"sm_90"' in (env.site / "ops-1.0.dist-info/felloe-gpus.json").read_text().partition("machine")[0]


def test_a_warning_about_every_folder_is_given_once(tmp_path):
    files = {"ops/kernels.fatbin": fatbin(images("sm_80", "sm_90", size=8))}
    whole = wheel(tmp_path / "dist", "ops", "1.0", tag=NATIVE, files=files, requires=["torch", "einops"])
    felloe.split_wheels([whole], felloe.SplitOptions(wheel_dir=tmp_path / "out"))
    findings = publish(tmp_path / "out", tmp_path / "site", per_family=True).findings
    assert [finding.code for finding in findings] == ["dependency-missing"]


def test_folders_without_records_are_taken_by_their_exact_name(folder, tmp_path):
    for name in ("sm_80", "all"):
        wheel(tmp_path / "out" / name, "ops", "1.0", files={"ops.py": name})
    site = publish(tmp_path / "out", tmp_path / "site", per_family=True).site
    assert (folder(site, "--gpu", "sm_80"), folder(site, "--gpu", "sm_86")) == ("sm_80", "all")

"""A folder for each torch and SDK, and pages that link to files kept elsewhere."""

import json
import re
import shutil
import sys

import pytest

from felloe.index import check, publish
from support.commands import run
from support.environments import Venv
from support.index_servers import listed, stored
from support.torch_builds import ANY_PYTHON, extension, sdist, torch, wheel

TORCHES = ("2.11.0", "2.13.0", "2.14.1")


@pytest.fixture
def matrix(house):
    for version in TORCHES:
        for cuda in ("cu126", "cu130"):
            extension(house, "ops", f"1.0+{cuda}torch{version}", requires=[f"torch=={version}"])
    extension(house, "ops", "1.0+torch2.13.0", requires=["torch==2.13.0"])
    for cuda in ("cu126", "cu130"):
        extension(house, "stable", f"2.0+{cuda}torch2.12andhigher", tag=ANY_PYTHON, requires=["torch>=2.12"])
    wheel(house, "helpers", "1.0")
    sdist(house, "ops", "1.0")
    sdist(house, "ops", "1.1")
    return house


def versions(folder, project):
    return sorted(name.split("-")[1].removesuffix(".tar.gz") for name in listed(folder, project))


def user_with(tmp_path, version):
    env = Venv(tmp_path / "user")
    cuda = re.fullmatch(r".*\+cu(\d\d)(\d)", version)
    env.put(torch(tmp_path / "torches", version, cuda=cuda and ".".join(cuda.groups())))
    return env


def test_each_folder_holds_what_fits_it_and_nothing_else(matrix, site):
    result = publish(matrix, site, per_torch=True)
    assert result.findings == () and check(site) == []
    assert len(result.torch_folders) == 9 and not (site / "ops").exists()
    assert versions(site / "cu126torch2.13.0", "ops") == ["1.0", "1.0+cu126torch2.13.0"]
    assert versions(site / "torch2.13.0", "ops") == ["1.0", "1.0+torch2.13.0"]
    assert versions(site / "cu130torch2.14.1", "stable") == ["2.0+cu130torch2.12andhigher"]
    assert versions(site / "cu130torch2.12andhigher", "ops") == ["1.0", "1.1"]
    assert not (site / "cu130torch2.11.0/stable").exists() and not (site / "torch2.13.0/stable").exists()
    assert all((site / folder / "helpers").is_dir() for folder in result.torch_folders)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_landing_pages_line_keeps_the_users_torch(matrix, site, serve, tmp_path, installer):
    server = serve(site)
    publish(matrix, site, per_torch=True, url=server.url)
    lines = re.findall(
        r'<code>pip install "(ops)==[^"]*cu126torch2.13.0" (.*?)</code>', (site / "index.html").read_text()
    )
    ((project, index),) = lines
    env = user_with(tmp_path, "2.13.0+cu126")
    tool = [env.python, "-m", "pip", "--isolated", "install"]
    if installer == "uv":
        tool = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--no-config",
            "--no-cache",
            "--python",
            env.python,
        ]
    run(*tool, project, "stable", *index.split())
    assert env.versions() == {
        "torch": "2.13.0+cu126",
        "ops": "1.0+cu126torch2.13.0",
        "stable": "2.0+cu126torch2.12andhigher",
    }


@pytest.mark.parametrize("by_gpu", [False, True])
@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        ("2.13.0+cu128", "1.0+cu126torch2.13.0"),
        ("2.14.1+cu132", "1.0+cu130torch2.14.1"),
        ("2.13.0+cpu", "1.0+torch2.13.0"),
        ("2.14.1+cu118", "the nearest set by their labels: 'torch==2.14.1.*' ops --sdk-version 12.6"),
    ],
)
def test_install_works_from_the_root(matrix, site, serve, command, tmp_path, installed, expected, by_gpu):
    if by_gpu:
        for family in ("sm_80", "all"):
            shutil.copytree(matrix, tmp_path / "families" / family)
    publish(tmp_path / "families" if by_gpu else matrix, site, per_torch=True, per_family=by_gpu)
    assert check(site) == []
    env = user_with(tmp_path, installed)
    (tmp_path / "machine").mkdir()
    words = ["install", "ops", "--python", env.python, "--sysroot", tmp_path / "machine"]
    words += ["--index-url", serve(site).url, *([] if "cpu" in installed else ["--gpu", "sm_80"])]
    if "nearest" in expected:
        assert expected in command(*words, status=2).stderr
    else:
        command(*words)
        assert env.versions() == {"torch": installed, "ops": expected}


def test_one_index_for_several_torches_draws_a_warning_until_it_is_split(matrix, site):
    found = [(each.code, each.path) for each in publish(matrix, site).findings]
    assert found == [("builds-mixed", "ops"), ("builds-mixed", "stable")]
    assert publish(None, site, per_torch=True).findings == ()
    assert not (site / "ops").exists()
    assert json.loads((site / "felloe-index.json").read_text())["format"] == 2


def test_a_folder_goes_with_its_last_wheel(house, site):
    extension(house, "ops", "1.0+cu130torch2.11.0", requires=["torch==2.11.0"])
    extension(house, "ops", "2.0+cu130torch2.14.1", requires=["torch>=2.14.0,<=2.14.1"])
    assert len(publish(house, site, per_torch=True).torch_folders) == 3
    assert publish(None, site, keep=1).torch_folders == ("cu130torch2.14.0", "cu130torch2.14.1")
    assert not (site / "cu130torch2.11.0").exists()


def test_wheels_that_name_no_torch_cannot_be_split(house, site, command):
    extension(house, "ops", "1.0")
    assert "bundle --for-torch" in command("index", house, "-o", site, "--per-torch", status=2).stderr
    assert not site.exists()


@pytest.mark.parametrize(
    ("tag", "python", "cell"),
    [
        ("cp39-abi3", None, "3.9 or later"),
        ("cp313-abi3", None, "3.13 or later"),
        ("py3-none", None, "any"),
        ("py3-none", ">=3.10", "3.10 or later"),
    ],
)
def test_the_landing_page_names_every_python_of_a_wheel(house, site, tag, python, cell):
    extension(house, "ops", "1.0+cu130torch2.14.1", tag=f"{tag}-manylinux_2_28_x86_64", python=python)
    publish(house, site)
    assert f"<td>{cell}</td>" in (site / "index.html").read_text()


@pytest.mark.parametrize("sidecars", [False, True])
def test_files_that_are_kept_elsewhere(house, site, serve, command, tmp_path, sidecars):
    extension(house, "ops", "1.0+cu130torch2.14.1", requires=["torch==2.14.1"], python=">=3.9")
    assets, pages = serve(house), serve(site)
    publish(house, site, files_url=assets.url, sidecars=sidecars, per_torch=True)
    assert [name for name in stored(site) if not name.endswith(".metadata")] == []
    assert len(list(house.iterdir())) == 1 + sidecars
    page = (site / "cu130torch2.14.1/ops/index.html").read_text()
    assert (
        f'href="{assets.url}/ops-1.0%2Bcu130' in page
        and "#sha256=" in page
        and "data-requires-python" in page
    )
    assert ("data-core-metadata" in page) == sidecars
    assert check(pages.url) == []

    env = user_with(tmp_path, "2.14.1+cu130")
    assets.hits.clear()
    command("install", "ops", "--python", env.python, "--index-url", pages.url, "--gpu", "sm_80", "--dry-run")
    assert [hit.path for hit in assets.hits if hit.path.endswith(".whl")] == []
    run(
        env.python,
        "-m",
        "pip",
        "--isolated",
        "install",
        "ops",
        "--index-url",
        f"{pages.url}/cu130torch2.14.1/",
    )
    assert env.versions()["ops"] == "1.0+cu130torch2.14.1"


def test_each_release_keeps_its_own_address(house, site, tmp_path):
    wheel(house, "ops", "1.0")
    publish(house, site)
    for version in ("1.1", "1.2"):
        wheel(tmp_path / version, "ops", version)
        wheel(tmp_path / version, "ops", "1.0")
        publish(tmp_path / version, site, files_url=f"https://user:secret@files.invalid/v{version}")
    links = re.findall(r'href="([^"]*)/ops-', (site / "ops/index.html").read_text())
    assert links[0].startswith("../files/")
    assert links[1:] == ["https://files.invalid/v1.1", "https://files.invalid/v1.2"]


@pytest.mark.parametrize(
    "words", [["--files-url", "files/"], ["--files-url", "https://a.invalid/?x=1"], ["--sidecars"]]
)
def test_a_bad_address_is_refused(house, site, command, words):
    wheel(house, "ops", "1.0")
    assert "--files-url" in command("index", house, "-o", site, *words, status=2).stderr
    assert not site.exists()


def test_a_gpu_folder_holds_the_projects_that_have_no_gpu_code(house, site):
    for label in ("cu130torch2.10andhigher", "torch2.10andhigher"):
        extension(house, "kernels", f"1.0+{label}", tag=ANY_PYTHON, requires=["torch>=2.10"])
    extension(house, "plain", "1.0+torch2.13.0", requires=["torch==2.13.0"])
    publish(house, site, per_torch=True)
    assert versions(site / "cu130torch2.13.0", "kernels") == ["1.0+cu130torch2.10andhigher"]
    assert versions(site / "cu130torch2.13.0", "plain") == ["1.0+torch2.13.0"]


def test_a_stable_wheel_with_an_upper_bound_is_in_no_open_folder(house, site):
    extension(house, "ops", "1.0+torch2.12andhigher", tag=ANY_PYTHON, requires=["torch>=2.12,<2.15"])
    assert list(publish(house, site, per_torch=True).torch_folders) == ["torch2.12", "torch2.13", "torch2.14"]


@pytest.mark.parametrize("per_torch", [True, False])
def test_the_cpu_build_of_a_gpu_project_is_not_taken_beside_a_gpu_torch(house, site, tmp_path, per_torch):
    for label in ("cu130torch2.10andhigher", "torch2.10andhigher"):
        extension(house, "kernels", f"1.0+{label}", tag=ANY_PYTHON, requires=["torch>=2.10"])
    extension(house, "plain", "1.0+torch2.11.0", requires=["torch==2.11.0"])
    publish(house, site, per_torch=per_torch)
    flags = ["--index-url", site, "--python", user_with(tmp_path, "2.11.0+cu128").python, "--dry-run"]
    refused = run(sys.executable, "-m", "felloe", "install", "kernels", *flags, status=2)
    assert "CUDA 12.8" in refused.stderr
    assert "plain==1.0+torch2.11.0" in run(sys.executable, "-m", "felloe", "install", "plain", *flags).stdout

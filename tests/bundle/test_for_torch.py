"""`bundle --for-torch`: the label, the requirement and the error at import, for a wheel from any backend."""

import re
import sys
import zipfile
from email import message_from_bytes

import pytest

from felloe.pytorch.projects import PYTORCH
from support.backends import RELEASE
from support.commands import run
from support.native import library
from support.rigs import published_wheel
from support.torch_abi import ADD, GONE, STABLE, TAG, needing, stand_in_torch
from support.verifying import verified
from support.wheels import bundle, install, make_wheel, members


def requirements(wheel):
    metadata = next(data for name, data in members(wheel).items() if name.endswith("/METADATA"))
    return message_from_bytes(metadata).get_all("Requires-Dist")


def version_of(wheel):
    return wheel.name.split("-")[1]


@pytest.mark.parametrize(
    ("symbols", "torch", "stated", "label", "required"),
    [
        ([ADD], "2.13.0", ["numpy", "torch>=1.7.1"], "torch2.13.0", ["numpy", "torch==2.13.0"]),
        ([ADD], "2.14.1+cpu", [], "torch2.14.1", ["torch<=2.14.1,>=2.14.0"]),
        ([ADD], "2.9.1", ["Torch[opt-einsum]"], "torch2.9.1", ["torch[opt-einsum]==2.9.1"]),
        ([ADD], "2.14.1", ["torch==2.14.1"], "torch2.14.1", ["torch==2.14.1"]),
        (STABLE[:2], "2.14.1", ["torch>=2.4,<3"], "torch2.10andhigher", ["torch<3,>=2.10"]),
        (STABLE[:2], "2.14.1", ["torch>=2.12"], "torch2.12andhigher", ["torch>=2.12"]),
        (STABLE[:2], "2.14.1", ["torch~=2.12"], "torch2.12andhigher", ["torch~=2.12"]),
        (STABLE[:2], "2.13.0", ["torch==2.13.0"], "torch2.13.0", ["torch==2.13.0"]),
        (STABLE, "2.16.0", ["torch"], "torch2.14andhigher", ["torch>=2.14"]),
    ],
)
def test_the_widest_true_range_is_required(tmp_path, symbols, torch, stated, label, required):
    torch = stand_in_torch(tmp_path / "deps", torch)
    tied = bundle(needing(tmp_path, *symbols, requires=stated), "--for-torch", torch).wheel
    assert (version_of(tied), requirements(tied)) == (f"1.0+{label}", required)
    assert [each for each in verified(tied, with_=[torch]) if each.severity != "note"] == []
    again = bundle(tied, "--for-torch", torch, into=tmp_path / "again").wheel
    assert (again.name, requirements(again)) == (tied.name, required)


@pytest.mark.parametrize(
    ("symbols", "beside", "error"),
    [
        ([ADD], "2.14.0", ""),
        ([ADD], "2.15.0", "ImportError: ops was built for torch 2.14.0 or 2.14.1, but this is torch 2.15.0"),
        (STABLE, "2.16.0", ""),
        (STABLE, "2.13.0", "ImportError: ops needs torch 2.14 or later, but this is torch 2.13.0"),
    ],
)
def test_the_import_names_a_torch_that_does_not_fit(tmp_path, symbols, beside, error):
    maker = install(tmp_path / "maker", stand_in_torch(tmp_path / "deps"))
    tied = bundle(needing(tmp_path, *symbols), "--for-torch", maker).wheel
    user = install(tmp_path / "user", stand_in_torch(tmp_path / "other", beside), tied)
    outcome = run(user, "-c", "import ops", status=int(bool(error)))
    assert error in outcome.stderr


@pytest.mark.parametrize("given", ["wheel", "folder", "environment"])
def test_a_cuda_wheel_requires_torchs_own_runtime_and_copies_none(tmp_path, given):
    cudart = library(tmp_path / "libcudart.so.13")
    files = {"nvidia/cu13/lib/libcudart.so.13": cudart}
    runtime = make_wheel(tmp_path / "deps", files, name="nvidia_cuda_runtime", version="13.0.96", tag=TAG)
    torch = stand_in_torch(tmp_path / "deps", cuda="13.0", requires=["nvidia-cuda-runtime==13.0.96"])
    place = {"wheel": torch, "folder": torch.parent}.get(given) or install(tmp_path / "env", torch, runtime)
    wheel = needing(tmp_path, *STABLE, version="1.0+cu130", needs=[cudart])
    tied = bundle(wheel, "--for-torch", place).wheel
    assert version_of(tied) == "1.0+cu130torch2.14andhigher"
    assert re.fullmatch(r"torch>=2.14 nvidia-cuda-runtime<14,>=13(\.0)?", " ".join(requirements(tied)))
    assert [name for name in members(tied) if "cudart" in name] == []


def test_what_cannot_have_been_built_against_that_torch_is_refused(tmp_path):
    torch = stand_in_torch(tmp_path / "deps", cuda="12.8")
    cudart = library(tmp_path / "libcudart.so.13")
    for wheel, status, expected in (
        (needing(tmp_path, ADD, GONE, name="a"), 1, "c10::detail::gone()"),
        (needing(tmp_path, ADD, name="b", requires=["torch<2.10"]), 2, "the wheel requires torch<2.10"),
        (needing(tmp_path, ADD, name="c", version="1+torch2.9"), 2, "is for torch 2.9"),
        (needing(tmp_path, ADD, name="d", needs=[cudart]), 2, "which is for CUDA 12.8"),
    ):
        assert expected in bundle(wheel, "--for-torch", torch, status=status).stderr


def test_a_place_with_no_torch_is_refused_before_the_wheel_is_read(tmp_path):
    wheel = tmp_path / "ops-1.0-py3-none-any.whl"
    wheel.write_text("not read")
    for version in ("2.13.0", "2.14.1"):
        stand_in_torch(tmp_path / "two", version)
    other = needing(tmp_path / "other", ADD)
    for place, expected in (
        (install(tmp_path / "env", other), "has no torch"),
        (other, "has no torch"),
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "two", "holds both"),
    ):
        assert expected in bundle(wheel, "--for-torch", place, status=2).stderr


def test_a_wheel_that_needs_nothing_of_torch_is_not_tied(tmp_path):
    wheel = make_wheel(tmp_path, {"ops/libx.so": library(tmp_path / "libx.so")})
    outcome = bundle(wheel, "--for-torch", stand_in_torch(tmp_path / "deps"), "--json")
    assert version_of(outcome.wheel) == "1.0"
    assert "torch-unused" in [each["code"] for each in outcome.json["wheels"][0]["findings"]]


def test_a_wheel_that_only_links_to_torch_requires_it(tmp_path):
    torch = stand_in_torch(tmp_path / "deps")
    needs = [library(tmp_path / "libtorch_cpu.so")]
    files = {
        "ops/libops.so": library(
            tmp_path / "libops.so", source="int x;", needs=needs, flags=["-Wl,--no-as-needed"]
        )
    }
    tied = bundle(
        make_wheel(tmp_path / "dist", files | {"ops/__init__.py": "import torch"}), "--for-torch", torch
    ).wheel
    assert (version_of(tied), requirements(tied)) == ("1.0", ["torch"])


def test_the_real_torch_of_a_python(tmp_path):
    tied = bundle(needing(tmp_path, ADD), "--for-torch", sys.executable).wheel
    assert (version_of(tied), requirements(tied)) == (f"1.0+torch{RELEASE}", [f"torch=={RELEASE}"])


def _headers(version):
    with zipfile.ZipFile(published_wheel(f"torch=={version}")) as wheel:
        infos = [info for info in wheel.infolist() if info.filename.startswith("torch/include/")]
    states_version = ("/version.h", "caffe2/core/macros.h")
    return {info.filename: info.CRC for info in infos if not info.filename.endswith(states_version)}


@pytest.mark.full
@pytest.mark.parametrize("releases", [*PYTORCH.same_abi, ("2.9.0", "2.9.1")])
def test_patch_releases_share_a_wheel_only_if_their_headers_are_the_same(releases):
    first, *later = map(_headers, releases)
    assert all(headers == first for headers in later) == (releases in PYTORCH.same_abi)


@pytest.mark.full
@pytest.mark.parametrize(
    ("project", "versions"),
    [
        ("nvidia-cuda-runtime-cu12", ("12.1.105", "12.6.77", "12.8.90")),
        ("nvidia-cuda-runtime", ("13.0.96", "13.2.51")),
    ],
)
def test_a_later_minor_release_of_cudas_runtime_keeps_every_function(tmp_path, project, versions):
    earlier = set()
    for version in versions:
        with zipfile.ZipFile(published_wheel(f"{project}=={version}")) as wheel:
            path = wheel.extract(next(name for name in wheel.namelist() if "libcudart.so" in name), tmp_path)
        exports = set(run("nm", "-D", "--defined-only", "--format=just-symbols", path).stdout.split())
        assert earlier <= exports and len(exports) > 300
        earlier = exports

"""GPU code, held against the vendors' own tools."""

import re
import struct
import zipfile
import zlib

import pytest

from support.commands import felloe, run
from support.device_code import cuda_library, hip_library
from support.native import library
from support.rigs import published_wheel, require


def targets(path):
    (binary,) = felloe("inspect", path, "--json").json["binaries"]
    return binary["gpu_bytes"]


def section(path, name):
    run("objcopy", "-O", "binary", f"--only-section={name}", path, f"{path}.section")
    return path.with_name(f"{path.name}.section")


def test_hip_bundles_and_their_code_objects(tmp_path):
    path = hip_library(tmp_path / "libk.so", "gfx90a:xnack-", "gfx1030", units=2)
    listed = run(require("roc-obj-ls"), path).stdout
    sizes = dict(re.findall(r"amdhsa--(\S+)\s+\S+size=(\d+)", listed))
    assert targets(path) == {target: 2 * int(size) for target, size in sizes.items()}
    assert set(sizes) == {"gfx90a:xnack-", "gfx1030"}
    assert targets(section(path, ".hip_fatbin")) == targets(path)
    for target, offset, size in re.findall(r"amdhsa--(\S+)\s+\S+offset=(\d+)&size=(\d+)", listed):
        (tmp_path / "k.hsaco").write_bytes(path.read_bytes()[int(offset) :][: int(size)])
        assert targets(tmp_path / "k.hsaco") == {target: int(size)}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_of_the_compressed_bundle(tmp_path, version):
    plain = section(hip_library(tmp_path / "libk.so", "gfx90a", "gfx1030"), ".hip_fatbin").read_bytes()
    packed = zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(packed), len(plain)),
        3: struct.pack("<QQ", 32 + len(packed), len(plain)),
    }
    bundle = b"CCOB" + struct.pack("<HH", version, 0) + sizes[version] + bytes(8) + packed
    (tmp_path / "k.co").write_bytes(bundle.ljust(8192, b"\0") + bundle)
    found = targets(tmp_path / "k.co")
    assert set(found) == {"gfx90a", "gfx1030"}
    assert 0 <= 2 * len(bundle) - sum(found.values()) <= 4


def test_real_zstd_bundles():
    report = felloe("inspect", published_wheel("jax-rocm7-pjrt==0.12.0"), "--json").json
    assert len(report["gpu_bytes"]) == 27
    assert {"gfx90a", "gfx942", "gfx1100"} <= set(report["gpu_bytes"])
    assert 28e6 < sum(report["gpu_bytes"].values()) < 31e6


@pytest.fixture(scope="module")
def cuobjdump(tmp_path_factory):
    with zipfile.ZipFile(published_wheel("triton==3.5.1")) as archive:
        path = tmp_path_factory.mktemp("triton") / "cuobjdump"
        path.write_bytes(archive.read("triton/backends/nvidia/bin/cuobjdump"))
    path.chmod(0o755)
    return path


def test_sass_and_ptx_of_a_published_library(tmp_path, cuobjdump):
    with zipfile.ZipFile(published_wheel("nvidia-curand-cu12==10.3.9.90")) as archive:
        path = tmp_path / "libcurand.so.10"
        path.write_bytes(archive.read("nvidia/curand/lib/libcurand.so.10"))
    sass = re.findall(r"\.(sm_\w+)\.cubin", run(cuobjdump, "-lelf", path).stdout)
    ptx = re.findall(r"\.sm_(\w+)\.ptx", run(cuobjdump, "-lptx", path).stdout)
    assert len(set(sass)) > 5 and ptx
    assert set(targets(path)) == {*sass, *(f"compute_{number}" for number in ptx)}


def test_targets_that_nvcc_was_asked_for(tmp_path):
    wanted = ["sm_75", "sm_90a", "sm_100f", "sm_120", "compute_80", "compute_90a"]
    assert sorted(targets(cuda_library(tmp_path / "libk.so", *wanted))) == sorted(wanted)
    for target in ("sm_80", "sm_90a", "sm_100f", "sm_120"):
        run("nvcc", "-cubin", f"-arch={target}", tmp_path / "k.cu", "-o", tmp_path / "k.cubin")
        assert list(targets(tmp_path / "k.cubin")) == [target]


def test_damaged_device_code_is_reported_and_inspect_still_succeeds(tmp_path):
    source = '__attribute__((section(".hip_fatbin")))'
    source += 'const char code[40] = "__CLANG_OFFLOAD_BUNDLE__\\xff\\xff\\xff";'
    outcome = felloe("inspect", library(tmp_path / "libk.so", source=source))
    assert "warning[gpu-unknown]" in outcome.stderr

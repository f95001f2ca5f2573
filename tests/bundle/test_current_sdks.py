"""Vendors' real wheels, given only as `--add-path`. What they open by name must come along, and then run."""

import zipfile
from pathlib import PurePosixPath

import pytest

from support import windows
from support.commands import felloe
from support.native import library
from support.rigs import published_wheel, require
from support.wheels import bundle, make_wheel, names, unpack

pytestmark = pytest.mark.full

CUDNN = "nvidia-cudnn-cu13==9.24.0.43"
CUBLAS = "nvidia-cublas==13.1.1.3"
NVRTC = "nvidia-cuda-nvrtc==13.0.88"
CALL = "import ctypes\ncall = ctypes.CDLL(__path__[0] + '/ext.so').ext\n"


def file_names(wheel, suffix):
    return {PurePosixPath(name).name for name in names(wheel) if suffix in name}


def extract(wheel, name, folder):
    with zipfile.ZipFile(wheel) as archive:
        (member,) = [each for each in archive.namelist() if PurePosixPath(each).name == name]
        return folder / archive.extract(member, folder)


def bundled(tmp_path, source, linked, *places):
    """Bundle a wheel whose `call()` runs `source`, which is linked to the library at `linked`."""
    extension = library(tmp_path / "ext.so", source=source, soname=False, needs=[linked])
    wheel = make_wheel(tmp_path, {"demo/__init__.py": CALL, "demo/ext.so": extension})
    return bundle(wheel, *(word for place in places for word in ("--add-path", place))).wheel


def assert_returns(wheel, expected):
    require("bwrap")
    felloe("verify", wheel, "--import", "demo", "--run", f"assert demo.call() == {expected}")


def test_cudnn_is_bundled_whole(tmp_path):
    vendors = [published_wheel(each) for each in (CUDNN, CUBLAS, NVRTC)]
    source = "long cudnnGetVersion(void); int ext(void) { return cudnnGetVersion(); }"
    result = bundled(tmp_path, source, extract(vendors[0], "libcudnn.so.9", tmp_path), *vendors)
    assert file_names(vendors[0], ".so") <= file_names(result, ".so")
    assert_returns(result, 92400)


def test_cudnn_is_bundled_whole_for_windows(tmp_path):
    vendors = [published_wheel(each, "win_amd64") for each in (CUDNN, CUBLAS, NVRTC)]
    source = "long long cudnnGetVersion(void); int PyInit__C(void) { return cudnnGetVersion(); }"
    linked = extract(vendors[0], "cudnn64_9.dll", tmp_path)
    module = windows.dll(tmp_path / "_C.pyd", source=source, needs=[linked])
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/_C.pyd": module}, tag=windows.TAG)
    result = bundle(wheel, *(word for vendor in vendors for word in ("--add-path", vendor))).wheel
    assert file_names(vendors[0], ".dll") <= file_names(result, ".dll")


def test_nvshmem_finds_its_bootstrap_plug_in(tmp_path):
    vendor = published_wheel("nvidia-nvshmem-cu13==3.4.5")
    # The first field is the structure's version and size.
    source = """int nvshmemx_get_uniqueid(void *);
    int ext(void) { int id[32] = {(1 << 16) + 128}; return nvshmemx_get_uniqueid(id); }"""
    assert_returns(bundled(tmp_path, source, extract(vendor, "libnvshmem_host.so.3", tmp_path), vendor), 0)


def test_openvino_which_has_no_profile_finds_its_cpu_plug_in_and_its_readers(tmp_path):
    site = unpack(published_wheel("openvino==2026.5.0"), tmp_path / "site")
    linked = next(site.rglob("libopenvino_c.so*"))
    source = """int ov_core_create(void **);
    int ov_core_get_property(void *, const char *, const char *, char **);
    int ext(void) {
        void *core; char *name;
        return ov_core_create(&core) || ov_core_get_property(core, "CPU", "FULL_DEVICE_NAME", &name);
    }"""
    result = bundled(tmp_path, source, linked, linked.parent)
    assert {path.name for path in site.rglob("libopenvino_*_frontend.so*")} <= file_names(result, ".so")
    assert_returns(result, 0)

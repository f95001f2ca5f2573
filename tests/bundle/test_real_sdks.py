"""Real hiprtc and NVRTC compile a kernel where there is no SDK; auditwheel's results do not."""

import sys

import pytest

from felloe.pytorch import find_torch
from support.commands import felloe, run
from support.gpu_wheels import NVRTC, hip_wheel, nvrtc_wheel
from support.native import call, dynamic, library
from support.rigs import published_wheel, require
from support.sdks import wheel_needing
from support.wheels import bundle, findings, install, make_wheel, members, names, unpack


def trial(name, *wheels_and_flags, status=0):
    require("bwrap")
    code = ["--import", name, "--run", f"assert {name}.compile() > 0"]
    return felloe("verify", "--json", *wheels_and_flags, *code, status=status).json


def errors(report):
    return {(f["code"], f["message"]) for f in report["findings"] if f["severity"] == "error"}


def repaired(wheel, folder, **options):
    run("auditwheel", "repair", "-z1", "-w", folder, wheel, **options)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def nvdemo(tmp_path_factory):
    require("bwrap")
    return nvrtc_wheel(tmp_path_factory.mktemp("nvdemo"))


def test_hiprtc_with_no_flags(tmp_path):
    outcome = bundle(hip_wheel(tmp_path))
    assert {"hipdemo.libs/libamdhip64.so.5", "hipdemo.libs/libamd_comgr.so.2"} <= set(names(outcome.wheel))
    report = trial("hipdemo", outcome.wheel)
    assert report["trial"]["isolation"] == "bubblewrap"
    assert [load["origin"] for load in report["trial"]["loads"] if "comgr" in load["name"]] == ["wheel"]


def test_auditwheels_hiprtc_wheel_fails_naming_comgr(tmp_path):
    wheel = repaired(hip_wheel(tmp_path), tmp_path / "repaired")
    static = [(code, text) for severity, code, _, text in findings(wheel, status=1) if severity == "error"]
    assert static == [
        ("companion-missing", "it opens libamd_comgr.so.2 at run time, and the wheel does not hold it")
    ]
    sandboxed = errors(trial("hipdemo", wheel, status=1))
    assert ("run-crashed", "the process was ended by SIGSEGV") in sandboxed
    assert ("dlopen-failed", "it tried to open libamd_comgr.so.2, which was not found") in sandboxed
    # Here the host's copy lets the code pass, and only the load report shows the leak.
    open_room = errors(trial("hipdemo", wheel, "--no-sandbox", status=1))
    assert any(code == "loaded-from-host" and "libamd_comgr" in text for code, text in open_room)
    assert not any(code.startswith("run-") for code, _ in open_room)


def test_nvrtc_with_add_path(tmp_path, nvdemo):
    wheel, libraries = nvdemo
    result = bundle(wheel, "--add-path", libraries, into=tmp_path).wheel
    assert [name for name in names(result) if ".libs" in name] == [
        "nvdemo.libs/libnvrtc-builtins.so.13.0",
        "nvdemo.libs/libnvrtc.so.13",
    ]
    trial("nvdemo", result)
    assert felloe("inspect", result, "--json").json["oldest_driver"] == {"cuda": "580.65.06"}


def test_nvrtc_from_its_wheel(tmp_path, nvdemo):
    result = bundle(nvdemo[0], "--sdk", f"cuda={published_wheel(NVRTC)}", into=tmp_path).wheel
    content = members(result)
    assert any(name.startswith("nvdemo-1.0.dist-info/licenses/cuda/") for name in content)
    assert b'"version": "13.0.88"' in content["nvdemo-1.0.dist-info/sboms/felloe.cdx.json"]
    trial("nvdemo", result)


def test_auditwheels_nvrtc_wheel_fails_naming_the_builtins(tmp_path, nvdemo):
    wheel = repaired(nvdemo[0], tmp_path, env={"LD_LIBRARY_PATH": nvdemo[1]})
    found = errors(trial("nvdemo", wheel, status=1))
    assert {code for code, text in found if "libnvrtc-builtins" in text} >= {
        "companion-missing",
        "dlopen-failed",
    }


def requirements(wheel):
    metadata = next(data for name, data in members(wheel).items() if name.endswith("/METADATA")).decode()
    return [line.removeprefix("Requires-Dist: ") for line in metadata.splitlines() if "Requires-Dist" in line]


def test_nvrtc_provided_by_its_wheel(tmp_path, nvdemo):
    provider = published_wheel(NVRTC)
    result = bundle(nvdemo[0], "--provided-by", provider, into=tmp_path / "out").wheel
    assert not any(".libs" in name for name in names(result))
    assert requirements(result) == [NVRTC]
    trial("nvdemo", result, provider)
    assert [code for _, code, _, _ in findings(result, status=0)] == ["library-from-requirement"]
    roots = f"{unpack(result, tmp_path / 'one')}:{nvdemo[1].parents[2]}"
    code = "import nvdemo; nvdemo.compile(); print(open('/proc/self/maps').read())"
    maps = run(sys.executable, "-S", "-c", code, env={"PYTHONPATH": roots}).stdout
    assert {line.split()[-1] for line in maps.splitlines() if "libnvrtc" in line} == {
        f"{nvdemo[1]}/libnvrtc.so.13",
        f"{nvdemo[1]}/libnvrtc-builtins.so.13.0",
    }


def test_nvrtc_with_require_sdk(tmp_path, nvdemo):
    wheel, provider = nvdemo[0], published_wheel(NVRTC)
    expected = "nvidia-cuda-nvrtc<14,>=13.0"
    result = bundle(wheel, "--require-sdk", "--add-path", nvdemo[1], into=tmp_path / "out").wheel
    assert result.stat().st_size < 100_000
    assert requirements(result) == [expected]
    trial("nvdemo", result, provider)
    assert [code for _, code, _, _ in findings(result, status=0)] == ["library-from-requirement"]
    roots = f"{unpack(result, tmp_path / 'one')}:{nvdemo[1].parents[2]}"
    run(sys.executable, "-S", "-c", "import nvdemo; assert nvdemo.compile() > 0", env={"PYTHONPATH": roots})


def test_a_providers_range(tmp_path):
    x = library(tmp_path / "libx.so.1", value=4)
    provider = make_wheel(tmp_path, {"sdk/lib/libx.so.1": x}, name="some_sdk", version="2.1")
    wheel = wheel_needing(tmp_path, x, requires=["numpy"])
    result = bundle(wheel, "--provided-by", f"{provider}>=2,<3").wheel
    assert requirements(result) == ["numpy", "some-sdk<3,>=2"]
    env = install(tmp_path / "env", result, provider).parents[1]
    assert call(next(env.glob("lib/*/site-packages/demo/ext.so"))) == 5
    again = bundle(result, "--provided-by", provider, into=tmp_path / "again").wheel
    assert members(again) == members(result)
    assert "outside the range" in bundle(wheel, "--provided-by", f"{provider}>=3", status=2).stderr
    unused = make_wheel(tmp_path, {"a.py": ""}, name="unused")
    outcome = bundle(wheel, "--provided-by", unused, "--add-path", tmp_path)
    assert "holds no library that is needed" in outcome.stderr and requirements(outcome.wheel) == ["numpy"]


def test_torch_as_the_provider(tmp_path):
    torch = find_torch()
    extension = library(tmp_path / "ext.so", flags=[f"-L{torch.library_dir}", "-lc10", "-lgomp"])
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/ext.so": extension})
    result = bundle(wheel, "--provided-by", published_wheel("torch==2.13.0")).wheel
    assert not any(".libs" in name for name in names(result))
    assert requirements(result) == [f"torch=={torch.version}"]
    site = unpack(result, tmp_path / "site")
    assert dynamic(site / "demo/ext.so")["RPATH"] == ["$ORIGIN/../torch/lib"]
    code = f"import ctypes, demo; print(ctypes.CDLL('{site}/demo/ext.so').ext())"
    assert run(sys.executable, "-c", code, env={"PYTHONPATH": site}).stdout == "1\n"


def test_one_providers_library_needs_anothers(tmp_path):
    b = library(tmp_path / "libb.so.1", value=10)
    a = library(tmp_path / "liba.so.1", needs=[b], runpath="$ORIGIN")
    providers = [
        make_wheel(tmp_path, {f"{name}/{path.name}": path}, name=name) for name, path in (("a", a), ("b", b))
    ]
    result = bundle(wheel_needing(tmp_path, a), *(f"--provided-by={path}" for path in providers)).wheel
    code = "import ctypes, demo; print(ctypes.CDLL(demo.__path__[0] + '/ext.so').ext())"
    for layout in ("xxx", "xyx", "xxy", "xyz"):
        roots = [
            str(unpack(wheel, tmp_path / layout / root))
            for wheel, root in zip([result, *providers], layout, strict=True)
        ]
        assert run(sys.executable, "-S", "-c", code, env={"PYTHONPATH": ":".join(roots)}).stdout == "12\n"


def test_a_provider_that_cannot_be_preloaded_or_contradicts_a_marked_requirement(tmp_path):
    x = library(tmp_path / "libx.so.1.2.3", soname="libx.so.1")
    provider = make_wheel(tmp_path, {f"sdk/{x.name}": x}, name="sdk")
    assert "warning[no-preloader]" in bundle(wheel_needing(tmp_path, x), "--provided-by", provider).stderr
    wheel = wheel_needing(tmp_path, x, requires=['sdk==0.9; sys_platform == "linux"'])
    assert "outside the range" in bundle(wheel, "--provided-by", provider, status=2).stderr

"""Windows wheels, made on this machine and run by real Windows CPython under Wine."""

import sys
import tomllib

import pefile
import pytest

from felloe.binary import read_binary
from felloe.blob import FileBlob
from support import sdks
from support.commands import felloe, run
from support.gpu_wheels import NVRTC, extension_source
from support.native import compile_c, library
from support.rigs import CACHE, ROOT, published_wheel, require
from support.wheels import assert_valid, bundle, findings, make_wheel, members, names, unpack
from support.windows import (
    MINGW,
    PYTHON,
    TAG,
    delay_library,
    dll,
    extension,
    opener_source,
    wine_python,
    with_linker_version,
)

INIT = "from ._C import *\n"
ADDS_BIN = "import os\nos.add_dll_directory(os.path.join(os.path.dirname(__file__), 'bin'))\n"


def package(folder, *link, files=None, **options):
    module = extension(folder / "_C.pyd", *link, **options)
    return make_wheel(folder, {"demo/__init__.py": INIT, "demo/_C.pyd": module, **(files or {})}, tag=TAG)


def result_of(wheel, code="import demo; print(demo.call())", **options):
    return wine_python("-c", code, path=[unpack(wheel, wheel.with_name("site"))], **options).stdout.strip()


def rocm_tree(root):
    dll(root / "bin/amd_comgr0701.dll", value=70)
    dll(root / "bin/amdhip64_7.dll", source=opener_source("amdhip64_7", "amd_comgr0701.dll"))
    for path in (
        "bin/hipcc.exe",
        "bin/hipInfo.exe",
        "bin/tools/kept.exe",
        "lib/llvm/bin/clang.txt",
        "lib/amdhip64.lib",
    ):
        sdks.write(root / path)
    for path in ("lib/rocm_sysdeps/lib/z.lib", "lib/host-math/lib/blas.lib", "include/hip/hip.h"):
        sdks.write(root / path)
    sdks.write(root / ".info/version", "7.1.0\r\n")
    return root


def test_dlls_are_found_without_case_stay_identical_and_load(tmp_path):
    deep = dll(tmp_path / "two/DEEP.DLL", value=40)
    first = dll(tmp_path / "one/first.dll", needs=[deep])
    deep = deep.rename(deep.with_name("deep.dll"))
    first.write_bytes(first.read_bytes() + b"an overlay, as a signature is")
    wheel = package(tmp_path, first)
    assert [code for _, code, _, _ in findings(wheel, status=1)] == ["library-missing"]
    result = bundle(wheel, "--add-path", f"{first.parent};{deep.parent}", "--no-mangle-all").wheel
    assert result.name == wheel.name
    assert {name: data for name, data in members(result).items() if ".libs/" in name} == {
        f"demo.libs/{path.name}": path.read_bytes() for path in (first, deep)
    }
    assert result_of(result) == "41"
    assert findings(result, status=0) == []
    assert felloe("inspect", result, "--why", "deep.dll").stdout.endswith("-> demo.libs/deep.dll\n")
    assert bundle(result, into=tmp_path / "again").wheel.read_bytes() == result.read_bytes()


def test_exclude_and_include_take_lists_and_a_plug_in_is_a_root(tmp_path):
    host = tmp_path / "host"
    dll(host / "plug.dll", needs=[dll(host / "shared.dll", value=8)])
    opener = dll(host / "opener.dll", source=opener_source("opener", "plug.dll"))
    wheel = package(tmp_path, opener)
    assert result_of(bundle(wheel, "--add-path", host).wheel) == "9"
    assert result_of(bundle(wheel, "--add-path", host, "--exclude", "plug.dll").wheel) == "-1"
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (host / "plug.dll").rename(elsewhere / "plug.dll")
    host = f"{host};{elsewhere}"
    assert result_of(bundle(wheel, "--add-path", host).wheel) == "-1"
    assert result_of(bundle(wheel, "--add-path", host, "--include", "PLUG.dll").wheel) == "9"
    assert names(bundle(wheel, "--add-path", host, "--exclude", "a.dll;OPENER.*").wheel) == names(wheel)
    assert result_of(bundle(wheel, "--add-path", host, "--include", "plug.dll", "--mangle", "*").wheel) == "9"


def test_a_delay_loaded_dll_is_preloaded(tmp_path):
    late = dll(tmp_path / "host/late.dll", value=6)
    source = "int late(void); int early(void) { return late(); }"
    link = [
        "--target=x86_64-w64-mingw32",
        "-fuse-ld=lld",
        "-shared",
        "-Wl,-delayload,late.dll",
        delay_library(late),
    ]
    link.append("-L" + run(MINGW, "-print-libgcc-file-name").stdout.rpartition("/")[0])
    early = late.with_name("early.dll")
    run(require("clang"), sdks.write(tmp_path / "early.c", source), *link, "-o", early)
    assert read_binary(FileBlob(early)).delayed == ("late.dll",)
    assert [entry.dll for entry in pefile.PE(early).DIRECTORY_ENTRY_DELAY_IMPORT] == [b"late.dll"]
    assert result_of(bundle(package(tmp_path, early), "--add-path", late.parent).wheel) == "6"


def test_the_reader_agrees_with_pefile_on_pythons_own_files(tmp_path):
    extension(tmp_path / "_C.pyd", function="rand")
    for path in [*PYTHON.glob("*.dll"), *PYTHON.glob("*.exe"), *PYTHON.glob("DLLs/*.pyd")]:
        oracle = pefile.PE(path, fast_load=True)
        oracle.parse_data_directories(directories=[1, 13])
        tables = (getattr(oracle, f"DIRECTORY_ENTRY_{name}", []) for name in ("IMPORT", "DELAY_IMPORT"))
        assert set(read_binary(FileBlob(path)).needed) == {
            entry.dll.decode() for table in tables for entry in table
        }


def test_system_and_driver_dlls_stay_out_and_path_is_not_searched(tmp_path):
    host = tmp_path / "host"
    x = dll(host / "x.dll", needs=[dll(host / "nvcuda.dll")])
    dll(host / "kernel32.dll")
    wheel = package(tmp_path, x)
    assert "x.dll   needed by demo/_C.pyd" in bundle(wheel, env={"PATH": host}, status=2).stderr
    result = bundle(wheel, "--add-path", host, "--no-mangle-all").wheel
    assert [name for name in names(result) if ".libs" in name] == ["demo.libs/x.dll"]


def test_the_msvc_runtime_is_bundled_if_given_and_else_a_warning(tmp_path):
    runtime = with_linker_version(dll(tmp_path / "old/msvcp140.dll"), 14, 16)
    x = with_linker_version(dll(tmp_path / "host/x.dll", needs=[runtime]), 14, 44)
    wheel = package(tmp_path, x)
    assert "warning[msvc-runtime-missing]" in bundle(wheel, "--add-path", x.parent).stderr
    outcome = bundle(wheel, "--add-path", x.parent, "--add-path", runtime.parent)
    assert "demo.libs/msvcp140.dll" in names(outcome.wheel)
    assert "toolset 14.44, and the bundled msvcp140.dll is from 14.16" in outcome.stderr


def test_load_flags_that_hide_the_wheels_dlls_are_reported(tmp_path):
    extension(tmp_path / "_C.pyd", function="rand")
    image = pefile.PE(PYTHON / "DLLs/_ctypes.pyd")
    image.DIRECTORY_ENTRY_LOAD_CONFIG.struct.DependentLoadFlags = 0x800
    ffi = next(entry.dll.decode() for entry in image.DIRECTORY_ENTRY_IMPORT if b"ffi" in entry.dll)
    files = {"demo/_ctypes.pyd": bytes(image.write()), f"demo/{ffi}": next(PYTHON.rglob(ffi))}
    (found,) = findings(make_wheel(tmp_path, files, tag=TAG))
    assert found[1] == "load-flags" and "0x800" in found[3]


def test_namespace_packages_and_loose_modules(tmp_path):
    x = dll(tmp_path / "host/x.dll", value=3)
    module = extension(tmp_path / "_C.pyd", x)
    shared = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    for files, flags, code in (
        ({"ns/demo/__init__.py": INIT, "ns/demo/_C.pyd": module}, [], "from ns import demo"),
        (
            {"ns/__init__.py": shared, "ns/demo/__init__.py": INIT, "ns/demo/_C.pyd": module},
            ["--namespace-pkg", "ns"],
            "from ns import demo",
        ),
        ({"ns/_C.pyd": module}, [], "import ns._C as demo"),
        ({"_C.pyd": module}, [], "import _C as demo"),
    ):
        result = bundle(make_wheel(tmp_path, files, tag=TAG), "--add-path", x.parent, *flags).wheel
        assert result_of(result, f"{code}; print(demo.call())") == "3"
        assert members(result).get("ns/__init__.py", shared.encode()) == shared.encode()


def test_a_tree_leaves_out_what_the_profile_says_and_beats_the_drivers_copy(tmp_path):
    sdk = rocm_tree(tmp_path / "rocm")
    wheel = package(tmp_path, sdk / "bin/amdhip64_7.dll")
    result = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree", "--include", "bin/hipInfo.exe").wheel
    assert result.name == f"demo-1.0+rocm-{TAG}.whl"
    assert [name.removeprefix("demo/lib/rocm/") for name in names(result) if "/rocm/" in name] == [
        *(".info/version", "bin/amd_comgr0701.dll", "bin/amdhip64_7.dll", "bin/hipInfo.exe"),
        *("bin/tools/kept.exe", "include/hip/hip.h", "lib/amdhip64.lib"),
    ]
    driver = dll(CACHE / "wine/drive_c/windows/system32/amdhip64_7.dll", value=-7)
    try:
        assert result_of(result) == "70"
    finally:
        driver.unlink()
    again = bundle(
        result, "--sdk", f"rocm={sdk}", "--tree", "--include", "bin/hipInfo.exe", into=tmp_path / "again"
    )
    assert members(again.wheel) == members(result)


def test_a_provider_under_another_root(tmp_path):
    x = dll(tmp_path / "host/x.dll", value=5)
    provider = make_wheel(tmp_path, {"sdk/bin/x.dll": x}, name="sdk", tag=TAG)
    result = bundle(package(tmp_path, x), "--provided-by", provider).wheel
    roots = [unpack(result, tmp_path / "one"), unpack(provider, tmp_path / "two")]
    assert wine_python("-c", "import demo; print(demo.call())", path=roots).stdout.strip() == "5"


def test_real_nvrtc_compiles_a_kernel_and_delvewheels_result_does_not(tmp_path):
    folder = next(
        unpack(published_wheel(NVRTC, "win_amd64"), tmp_path / "nvrtc").rglob("nvrtc64_130_0.dll")
    ).parent
    source = extension_source("nvrtc", "PTX", "compute_90")
    wheel = package(tmp_path, folder / "nvrtc64_130_0.dll", source=source)
    code = "import demo; print(demo.compile() > 0)"
    assert result_of(bundle(wheel, "--add-path", folder).wheel, code) == "True"
    run(sys.executable, "-m", "delvewheel", "repair", "--add-path", folder, "-w", tmp_path / "peer", wheel)
    theirs = next((tmp_path / "peer").glob("*.whl"))
    assert result_of(theirs, code, status=1) == ""
    assert any("nvrtc-builtins64_130.dll" in text for _, _, _, text in findings(theirs, status=1))


def test_real_torch_with_a_tree(tmp_path):
    sdk = rocm_tree(tmp_path / "rocm")
    result = bundle(
        published_wheel("torch==2.14.1", "win_amd64"), "--sdk", f"rocm={sdk}", "--tree", into=tmp_path / "out"
    ).wheel
    assert result.name == f"torch-2.14.1+rocm-{TAG}.whl"
    assert {code for _, code, _, _ in findings(result, status=0)} == {"msvc-runtime-missing"}
    site = unpack(result, tmp_path / "site")
    unpack(published_wheel("typing-extensions==4.15.0"), site)
    for runtime in PYTHON.glob("msvc/*.dll"):
        (site / "torch/lib" / runtime.name).write_bytes(runtime.read_bytes())
    code = "import torch, ctypes; hip = ctypes.CDLL('amdhip64_7.dll'); "
    code += "print(hip.amdhip64_7(), (torch.ones(2, 2) @ torch.ones(2)).tolist())"
    assert wine_python("-c", code, path=[site]).stdout.strip() == "70 [2.0, 2.0]"


def test_felloe_itself_on_windows_writes_the_same_bytes(tmp_path):
    site = CACHE / "windows-site"
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    target = ["--target", site, "--platform", "win_amd64", "--python-version", "3.11", "--only-binary=:all:"]
    run(sys.executable, "-m", "pip", "install", "-q", "--no-compile", *target, *wanted)
    sdk = rocm_tree(tmp_path / "ro cm é")
    windows = package(tmp_path, sdk / "bin/amdhip64_7.dll")
    linux = sdks.wheel_needing(tmp_path, library(tmp_path / "host/libx.so.1"))

    def on_windows(*words):
        return wine_python(
            "-m", "felloe", *words, path=[ROOT / "src", site], cwd=tmp_path, env={"LANG": "C.UTF-8"}
        )

    for wheel, flags in ((windows, ["--sdk", f"rocm={sdk.name}", "--tree"]), (linux, ["--add-path", "host"])):
        expected = bundle(wheel, *flags, cwd=tmp_path).wheel
        on_windows("bundle", wheel.name, *flags)
        result = tmp_path / "wheelhouse" / expected.name
        assert_valid(result)
        assert members(result) == members(expected)
        assert "passed" in on_windows("verify", f"wheelhouse/{result.name}").stdout
        assert on_windows("inspect", f"wheelhouse/{result.name}", "--json").json["binaries"]
    assert on_windows("detect", "--json").json["gpus"] == []


@pytest.mark.parametrize(
    ("files", "is_sound"),
    [
        ({"demo/unused.py": "import ctypes\nctypes.WinDLL('kernel32')"}, False),
        ({"demo/unused.py": ADDS_BIN}, False),
        ({"demo/__init__.py": ADDS_BIN.replace("bin", ".") + INIT}, False),
        ({"demo/__init__.py": "from . import paths\n" + INIT, "demo/paths.py": ADDS_BIN}, True),
    ],
)
def test_a_wheels_own_code_counts_only_if_it_adds_the_folder(tmp_path, files, is_sound):
    x = dll(tmp_path / "x.dll", value=4)
    wheel = package(tmp_path, x, files={"demo/bin/x.dll": x} | files)
    assert [code for _, code, _, _ in findings(wheel)] == ([] if is_sound else ["library-off-path"])
    result = bundle(wheel).wheel
    assert (names(result) == names(wheel)) == is_sound
    assert result_of(result) == "4"


def test_a_program_gets_its_dlls_beside_it(tmp_path):
    x = dll(tmp_path / "host/x.dll", value=4)
    tool = compile_c(tmp_path / "tool.exe", "int x(void); int main(void) { return x(); }", x, cc=MINGW)
    result = bundle(package(tmp_path, x, files={"demo/bin/tool.exe": tool}), "--add-path", x.parent).wheel
    code = "import demo, subprocess; print(demo.call(), subprocess.call(demo.__path__[0] + '/bin/tool.exe'))"
    assert result_of(result, code) == "4 4"


def test_a_tree_with_names_that_windows_confuses_is_refused(tmp_path):
    for name in ("A.txt", "a.txt"):
        sdks.write(tmp_path / "rocm/bin" / name)
    wheel = make_wheel(tmp_path, {"demo/__init__.py": ""}, tag=TAG)
    assert "[name-collision]" in bundle(wheel, "--sdk", f"rocm={tmp_path}/rocm", "--tree", status=1).stderr

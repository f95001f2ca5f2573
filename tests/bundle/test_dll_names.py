"""Renaming DLLs. Real Windows CPython under Wine shows which DLL a module gets."""

import re
import struct

import pefile
import pytest

from felloe import BundleOptions, bundle_wheel
from support import sdks
from support.native import compile_c
from support.wheels import bundle, findings, make_wheel, members, names, unpack
from support.windows import MINGW, PYTHON, TAG, dll, extension, opener_source, wine_python

INIT = "from ._C import *\n"


def package(folder, *link, name="demo", files=None, **options):
    files = {
        f"{name}/__init__.py": INIT,
        f"{name}/_C.pyd": extension(folder / "_C.pyd", *link, **options),
    } | (files or {})
    return make_wheel(folder, files, name=name, tag=TAG)


def output_of(code, *wheels):
    sites = [unpack(wheel, wheel.with_suffix(".site")) for wheel in wheels]
    return wine_python("-c", code, path=sites).stdout.strip()


def call(wheel):
    return output_of("import demo; print(demo.call())", wheel)


def dlls(wheel):
    """The bundled DLLs' names, with # for a hash."""
    found = [name.rpartition("/")[2] for name in names(wheel) if name.lower().endswith(".dll")]
    return sorted(re.sub(r"-[0-9a-f]{8}\.", "-#.", name) for name in found)


def repaired(wheel, folder, **options):
    return bundle_wheel(wheel, BundleOptions(add_path=folder, wheel_dir=wheel.parent / "out", **options))


def signed(path):
    """Give a file a certificate table, which is all that felloe reads of a signature."""
    image = pefile.PE(data=path.read_bytes(), fast_load=True)
    table = image.OPTIONAL_HEADER.DATA_DIRECTORY[4]
    table.VirtualAddress, table.Size = path.stat().st_size, 16
    path.write_bytes(bytes(image.write()) + struct.pack("<IHH8x", 16, 0x200, 2))
    return path


def test_two_wheels_with_different_builds_of_one_dll_work_in_one_process(tmp_path):
    wheels = {}
    for name, value in (("one", 10), ("two", 20)):
        folder = tmp_path / name
        # Only the inner DLL differs, so the outer one's name must depend on what it loads.
        outer = dll(
            folder / "outer.dll",
            needs=[dll(folder / "inner.dll", value=value)],
            flags=["-Wl,--no-insert-timestamp,--image-base=0x10000000"],
        )
        wheels[package(folder, outer, name=name)] = folder
    code = "import one, two; print(one.call(), two.call())"
    kept = [repaired(wheel, folder, no_mangle_all=True).path for wheel, folder in wheels.items()]
    assert output_of(code, *kept) == "11 11"
    renamed = [
        bundle(wheel, "--add-path", folder, into=folder / "renamed").wheel for wheel, folder in wheels.items()
    ]
    assert dlls(renamed[0]) == ["inner-#.dll", "outer-#.dll"]
    assert output_of(code, *renamed) == "11 21"
    assert findings(*renamed, "--strict", status=0) == []
    assert bundle(renamed[0], into=tmp_path / "again").wheel.read_bytes() == renamed[0].read_bytes()


def test_the_flags_choose_which_are_renamed(tmp_path):
    host = tmp_path / "host"
    wheel = package(tmp_path, dll(host / "outer.dll", needs=[dll(host / "inner.dll")]))
    assert dlls(repaired(wheel, host, no_mangle="x.dll:INNER.dll").path) == ["inner.dll", "outer-#.dll"]
    assert dlls(repaired(wheel, host, no_mangle_all=True, mangle="in*").path) == ["inner-#.dll", "outer.dll"]
    plain = set(names(repaired(wheel, host).path))
    assert len(plain - set(names(repaired(wheel, host, salt="x").path))) == 2


@pytest.mark.parametrize(
    "opening", ['LoadLibraryA("INNER.dll")', 'GetModuleHandleW(L"inner.dll")', 'LoadLibraryW(L"inner")']
)
def test_a_dll_that_a_binary_opens_by_name_keeps_it(tmp_path, opening):
    host = tmp_path / "host"
    inner = dll(host / "inner.dll", value=5)
    source = opener_source("opener", "inner.dll").replace('LoadLibraryA("inner.dll")', opening)
    outer = dll(host / "outer.dll", needs=[inner, dll(host / "opener.dll", source=source)])
    result = repaired(package(tmp_path, outer), host).path
    assert dlls(result) == ["inner.dll", "opener-#.dll", "outer-#.dll"]
    assert call(result) == "11"


def test_a_dll_that_its_importer_or_python_also_opens_keeps_its_name(tmp_path):
    host = tmp_path / "host"
    inner, other = dll(host / "inner.dll"), dll(host / "other.dll")
    source = (
        opener_source("opens", "inner.dll")
        + "int inner(), other(); int outer() { return inner() + other(); }"
    )
    outer = dll(host / "outer.dll", source=source, needs=[inner, other])
    wheel = package(tmp_path, outer, files={"demo/raw.py": "import ctypes\nctypes.WinDLL('Outer')"})
    assert dlls(repaired(wheel, host).path) == ["inner.dll", "other-#.dll", "outer.dll"]


def test_a_forwarders_target_is_bundled_under_its_own_name(tmp_path):
    host = tmp_path / "host"
    dll(host / "real.dll", value=9)
    definition = sdks.write(host / "front.def", "EXPORTS\nfront = real.real\n")
    front = dll(host / "front.dll", source="int unused;", flags=[definition])
    wheel = package(tmp_path, front)
    result = repaired(wheel, host).path
    assert dlls(result) == ["front-#.dll", "real.dll"] and call(result) == "9"

    forced = bundle(wheel, "--add-path", host, "--mangle", "*")
    assert "warning[bundled-twice]: demo.libs/real.dll" in forced.stderr and call(forced.wheel) == "9"

    loose = make_wheel(tmp_path, {"_C.pyd": tmp_path / "_C.pyd"}, name="loose", tag=TAG)
    assert output_of("import _C; print(_C.call())", repaired(loose, host).path) == "9"


def test_microsofts_runtime_and_an_sdks_signed_files_stay_as_they_are(tmp_path):
    host = tmp_path / "host"
    runtime = dll(host / "mfcm140.dll", needs=[dll(host / "mfc140.dll")])
    vendors = signed(dll(host / "cublas64_13.dll", needs=[dll(host / "helper.dll")]))
    ordinary = signed(dll(host / "ordinary.dll", needs=[runtime, vendors, dll(host / "plain.dll")]))
    wheel = package(tmp_path, ordinary)
    result = repaired(wheel, host, ignore="companion-missing")
    assert [name for name in dlls(result.path) if "#" in name] == ["ordinary-#.dll", "plain-#.dll"]
    assert all(path.read_bytes() in members(result.path).values() for path in (runtime, vendors))
    assert [each.path[:18] for each in result.findings if each.code == "signature-dropped"] == [
        "demo.libs/ordinary"
    ]

    forced = repaired(wheel, host, mangle="mfc*", ignore="companion-missing").path
    assert runtime.read_bytes() in members(forced).values() and call(forced) == "6"


def test_load_flags_are_cleared_for_a_module_outside_any_package(tmp_path):
    extension(tmp_path / "_C.pyd", function="rand")
    image = pefile.PE(PYTHON / "DLLs/_ctypes.pyd")
    image.DIRECTORY_ENTRY_LOAD_CONFIG.struct.DependentLoadFlags = 0x800
    wheel = make_wheel(tmp_path, {"_ctypes.pyd": bytes(image.write())}, tag=TAG)
    result = repaired(wheel, PYTHON / "Library/bin", no_mangle_all=True).path
    edited = pefile.PE(data=members(result)["_ctypes.pyd"])
    assert edited.DIRECTORY_ENTRY_LOAD_CONFIG.struct.DependentLoadFlags == 0
    assert findings(result, "--strict", status=0) == []


def test_windows_rarer_dlls_stay_out_unless_the_project_has_its_own(tmp_path):
    system, host = tmp_path / "System32", tmp_path / "host"
    needs = [dll(system / name) for name in ("QUARTZ.dll", "xaudio2_9.dll", "win32u.dll")]
    outer = dll(host / "outer.dll", needs=[*needs, dll(host / "security.dll")])
    result = repaired(package(tmp_path, outer), [host, system]).path
    assert dlls(result) == ["outer-#.dll", "security-#.dll"]


def test_a_module_that_is_installed_as_data_is_left_alone(tmp_path):
    module = extension(tmp_path / "_C.pyd", dll(tmp_path / "absent.dll"))
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo-1.0.data/data/_C.pyd": module}, tag=TAG)
    assert names(bundle(wheel).wheel) == names(wheel)


def test_a_program_imports_the_new_name(tmp_path):
    x = dll(tmp_path / "host/x.dll")
    tool = compile_c(tmp_path / "tool.exe", "int x(void); int main(void) { return x(); }", x, cc=MINGW)
    result = members(repaired(make_wheel(tmp_path, {"demo/tool.exe": tool}, tag=TAG), x.parent).path)
    imported = [
        entry.dll.decode() for entry in pefile.PE(data=result["demo/tool.exe"]).DIRECTORY_ENTRY_IMPORT
    ]
    assert [name for name in imported if f"demo/{name}" in result and name.startswith("x-")]


@pytest.mark.parametrize(
    ("python", "is_supplied"), [("cp39-abi3", True), ("cp38-cp38", False), ("pp311-none", False)]
)
def test_each_interpreters_own_dlls_stay_out(tmp_path, python, is_supplied):
    source = "int {0}(void) {{ return 1; }}"
    supplied = ["PYTHON313T.DLL", "libpypy3.11-c.dll", "python-native.dll", "VCRUNTIME140_1.dll"]
    needs = [dll(tmp_path / name, source=source.format(f"f{number}")) for number, name in enumerate(supplied)]
    calls = "int f0(), f1(), f2(), f3(); int PyInit__C(void) { return f0() + f1() + f2() + f3(); }"
    module = dll(tmp_path / "_C.pyd", source=calls, needs=needs)
    result = repaired(make_wheel(tmp_path, {"demo/_C.pyd": module}, tag=f"{python}-win_amd64"), tmp_path)
    assert dlls(result.path) == []
    assert ("msvc-runtime-missing" not in [each.code for each in result.findings]) == is_supplied

"""What a library opens by name comes along, with no profile."""

import sys

import pytest

import felloe
from felloe.binary.strings import strings_containing
from felloe.blob import CHUNK, FileBlob
from support import sdks, windows
from support.bundling import added, bundled, install_as_conda, install_as_wheel, opening, reported, warnings
from support.commands import felloe as command
from support.commands import run
from support.native import call, library, program
from support.sdks import wheel_needing
from support.slimming import packed_library
from support.wheels import make_wheel


def plugin(path, **options):
    return library(path, source="int plugin(void) { return 41; }", **options)


def acme(lib, name_code, **options):
    options.setdefault("rpath", "$ORIGIN")
    return library(lib / "libacme.so.1", source=opening("acme", name_code), **options)


@pytest.mark.parametrize(
    ("file", "name_code"),
    [
        ("libacme_cpu.so.2", 'strcpy(name, (char *volatile){"libacme_cpu.so.2"})'),
        ("backend_uid.so.3", 'sprintf(name, "backend_uid.so.%d", atoi("3"))'),
        ("libacme_cpu.so.2", 'sprintf(name, "libacme_%s.so.%d", getenv("X") ?: "cpu", 2)'),
        ("libother.so.9", 'sprintf(name, "%s.%d", (char *volatile){"libother.so"}, 9)'),
        ("libother.so.9", 'sprintf(name, "%s%s", (char *volatile){"libother"}, (char *volatile){".so.9"})'),
        ("libacme_cpu.so", 'sprintf(name, "lib%s.so", (char *volatile){"acme_cpu"})'),
        (
            "libacme_gfx90a.so",
            'sprintf(name, "%s%s.so", (char *volatile){"libacme_"}, getenv("X") ?: "gfx90a")',
        ),
        ("plugins/libx.so", 'sprintf(name, "%s/plugins/libx.so", here)'),
        ("plugins/libx.so", 'sprintf(name, "%s/plugins/lib%s.so", here, getenv("X") ?: "x")'),
        ("../libexec/acme/x.so", 'sprintf(name, "%s/../libexec/acme/%s", here, (char *volatile){"x.so"})'),
    ],
)
def test_each_way_of_spelling_a_name(tmp_path, file, name_code):
    lib = tmp_path / "sdk/lib"
    plugin(lib / file, needs=[library(lib / "libdep.so.1")], rpath=lib)
    library(lib / "libunrelated.so.1")
    wheel = wheel_needing(tmp_path, acme(lib, name_code), rpath=lib)
    assert call(tmp_path / "ext.so") == 42
    result, site = bundled(wheel, remove=[tmp_path / "sdk"])
    assert call(site / "demo/ext.so") == 42
    assert len(added(result)) == 3 and warnings(result) == []


def test_a_plugin_on_the_search_path_in_another_folder(tmp_path):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "engines/libx.so.1.0", soname="libx.so.1")
    (lib / "engines/libx.so").symlink_to("libx.so.1.0")
    opener = acme(lib, 'strcpy(name, (char *volatile){"libx.so"})', rpath=lib / "engines")
    _, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[tmp_path / "sdk"])
    assert call(site / "demo/ext.so") == 42


def test_a_family_of_plugins_that_is_found_by_listing_the_folder(tmp_path):
    lib = tmp_path / "sdk/lib"
    opener = acme(lib, 'strcpy(name, getenv("X"))')
    for part in ("ir_frontend", "onnx_frontend", "jax_frontend", "fortran"):
        plugin(lib / f"libacme_{part}.so.1", needs=[opener], rpath="$ORIGIN")
    result, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[lib])
    assert call(site / "demo/ext.so", env={"X": "libacme_onnx_frontend.so.1"}) == 42
    assert len(added(result)) == 4 and any("libacme_fortran.so.1" in text for text in result.assumptions)


def test_a_name_deep_in_a_large_library_and_across_two_reads(tmp_path):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "libplugin.so")
    filler = f"const char filler[{20 * CHUNK}] = {{1}};"
    source = filler + opening("acme", 'strcpy(name, (char *volatile){"libplugin.so"})')
    opener = library(lib / "libacme.so.1", source=source, rpath="$ORIGIN")
    result, _ = bundled(wheel_needing(tmp_path, opener, rpath=lib))
    assert "demo.libs/libplugin.so" in added(result)
    for offset in range(CHUNK - 14, CHUNK + 2):
        (tmp_path / "raw").write_bytes(bytes(offset) + b"libplugin.so\0")
        assert strings_containing(FileBlob(tmp_path / "raw"), [".so"]) == {"libplugin.so"}


@pytest.mark.parametrize("record", [install_as_wheel, install_as_conda])
def test_only_the_librarys_own_package_counts(tmp_path, record):
    root = tmp_path / "prefix"
    code = 'strcpy(name, getenv("X") ? "libforeign.so.1" : "libown.so.1")'
    record(root, "acme", "2.0", [acme(root / "lib", code), plugin(root / "lib/libown.so.1")])
    record(root, "foreign", "1.0", [plugin(root / "lib/libforeign.so.1")])
    wheel = wheel_needing(tmp_path, root / "lib/libacme.so.1")
    result, _ = bundled(wheel, add_path=[root / "lib"])
    assert "demo.libs/libown.so.1" in added(result) and len(added(result)) == 2
    (note,) = reported(result, "opens-unbundled")
    assert note.hint == "if it does, pass --include libforeign.so.1"
    assert any("libforeign.so.1" in assumption for assumption in result.assumptions)
    result, site = bundled(wheel, add_path=[root / "lib"], include=["libforeign.so.1"], remove=[root])
    assert call(site / "demo/ext.so", env={"X": "1"}) == 42 and reported(result, "opens-unbundled") == []


def test_the_summary_says_why_and_from_where(tmp_path):
    lib = tmp_path / "sdk"
    code = 'strcpy(name, getenv("X") ? "libEGL.so" : getenv("Y") ? "libcuda.so.1" : "libown.so.1")'
    files = {"acme/libacme.so.1": acme(lib, code), "acme/libown.so.1": plugin(lib / "libown.so.1")}
    files["acme_sdk-2.0.dist-info/LICENSE"] = "terms"
    vendor = make_wheel(tmp_path, files, name="acme_sdk", version="2.0")
    flags = ["bundle", wheel_needing(tmp_path, lib / "libacme.so.1"), "--add-path", vendor, "--dry-run"]
    outcome = command(*flags)
    assert "opened at run time by libacme.so.1, from acme-sdk 2.0" in outcome.stdout
    assert outcome.stderr == ""
    (change,) = (
        each for each in command(*flags, "--json").json["wheels"][0]["changes"] if "libown" in each["path"]
    )
    assert (change["source"], change["package"]) == (f"{vendor}/acme/libown.so.1", "acme-sdk 2.0")


def test_a_plugin_whose_needs_cannot_be_met_is_left_out_and_exclude_removes_any(tmp_path):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "acme_boot_uid.so")
    plugin(lib / "acme_boot_slow.so")
    plugin(lib / "acme_boot_far.so", needs=[library(tmp_path / "absent/libfar.so.1")])
    plugin(lib / "acme_boot_mpi.so", needs=[library(tmp_path / "mpi/libmpi.so.40")], rpath=tmp_path / "mpi")
    opener = acme(lib, 'sprintf(name, "acme_boot_%s.so", getenv("X") ?: "uid")')
    result, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), exclude=["*slow*"], remove=[lib])
    assert call(site / "demo/ext.so") == 42 and len(added(result)) == 2 and warnings(result) == []
    (note,) = reported(result, "plugin-left-out")
    assert "acme_boot_far.so (needs libfar.so.1), acme_boot_mpi.so (needs libmpi.so.40)" in note.message


def test_a_path_that_is_built_in_draws_a_warning_and_nothing_is_copied_for_it(tmp_path):
    lib = tmp_path / "sdk/lib"
    opener = acme(lib, f'strcpy(name, (char *volatile){{"{plugin(lib / "modules/libx.so")}"}})')
    result, _ = bundled(wheel_needing(tmp_path, opener, rpath=lib))
    assert len(added(result)) == 1
    assert [code for code, _ in warnings(result)] == ["embedded-path"]


def test_data_that_a_library_names_comes_along(tmp_path):
    lib = tmp_path / "sdk/lib"
    sdks.write(lib / "../share/acme/tuning.db", "41")
    sdks.write(lib / "../share/acme/other.db")
    source = sdks.READS_DATA.replace("FUNCTION", "acme").replace("DATA", "../share/acme/tuning.db")
    wheel = wheel_needing(tmp_path, library(lib / "libacme.so.1", source=source), rpath=lib)
    result, site = bundled(wheel, remove=[tmp_path / "sdk"])
    assert call(site / "demo/ext.so") == 42 and len(added(result)) == 2


def test_what_the_extension_itself_opens_through_its_search_path(tmp_path):
    plugin(tmp_path / "sdk/libx.so.1")
    source = opening("ext", 'strcpy(name, (char *volatile){"libx.so.1"})')
    extension = library(tmp_path / "ext.so", source=source, soname=False, rpath=tmp_path / "sdk")
    _, site = bundled(make_wheel(tmp_path, {"demo/ext.so": extension}), remove=[tmp_path / "sdk"])
    assert call(site / "demo/ext.so") == 41


@pytest.mark.parametrize("opener", ["extension", "itself", "python"])
def test_a_library_that_is_also_opened_by_name_keeps_its_name(tmp_path, opener):
    opens = opening("{}", 'strcpy(name, (char *volatile){"libx.so.1"})')
    source = "int plugin(void) { return 41; }"
    source += opens.replace("{}", "x") if opener == "itself" else "int x(void) { return 41; }"
    x = library(tmp_path / "sdk/libx.so.1", source=source)
    own = (
        opens.replace("{}", "ext") if opener == "extension" else "int x(void); int ext(void) { return x(); }"
    )
    init = 'import ctypes\nctypes.CDLL("libx.so.1")\n' if opener == "python" else ""
    files = {"demo/ext.so": library(tmp_path / "ext.so", source=own, needs=[x]), "demo/__init__.py": init}
    _, site = bundled(make_wheel(tmp_path, files), add_path=[x.parent], remove=[x.parent])
    assert call(site / "demo/ext.so") == 41
    run(sys.executable, "-S", "-c", "import demo", cwd=site)


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("demo/m.py", 'ctypes.CDLL("libx.so")'),
        ("demo/m.py", 'ctypes.cdll["libx.so.1"]'),
        ("demo/m.py", "ctypes.CDLL(__import__('demo.names').names.NAME)"),
        ("demo/m.py", 'ctypes.CDLL("lib%s.so.1" % "x")'),
        ("m.py", 'ctypes.CDLL("libx.so.1")'),
        ("space/part/m.py", 'ctypes.CDLL("libx.so.1")'),
    ],
)
def test_python_code_finds_an_included_library(tmp_path, module, code):
    x = sdks.versioned(tmp_path / "sdk", "libx.so.1", value=42)
    files = {"demo/__init__.py": "", module: f'"""Text."""\nimport ctypes\nprint({code}.x())\n'}
    if "names" in code:
        files["demo/names.py"] = 'NAME = "libx.so.1"'
    _, site = bundled(
        make_wheel(tmp_path, files), add_path=[x.parent], include=["libx.so*"], remove=[x.parent]
    )
    assert (
        run(sys.executable, "-S", "-c", f"import {module[:-3].replace('/', '.')}", cwd=site).stdout == "42\n"
    )


@pytest.mark.parametrize(
    "call_code", ['LoadLibraryA("Acme_Ops64_9.DLL")', 'LoadLibraryW(L"acme_ops64_9.dll")']
)
def test_a_dll_that_is_named_in_any_case_or_width(tmp_path, call_code):
    windows.dll(tmp_path / "bin/acme_ops64_9.dll")
    windows.dll(tmp_path / "bin/unrelated.dll")
    source = f"#include <windows.h>\n__declspec(dllexport) int acme64_9(void) {{ return !{call_code}; }}"
    opener = windows.dll(tmp_path / "bin/acme64_9.dll", source=source)
    files = {"demo/__init__.py": "", "demo/ext.pyd": windows.dll(tmp_path / "ext.pyd", needs=[opener])}
    result, site = bundled(make_wheel(tmp_path, files, tag="py3-none-win_amd64"), add_path=[tmp_path / "bin"])
    assert "demo.libs/acme_ops64_9.dll" in added(result)
    assert not any("unrelated" in path for path in added(result))
    assert "acme_ops64_9.dll" in (site / "demo/_felloe_init.py").read_text()


def rocrand(root):
    return packed_library(
        root / "lib/librocrand.so.1",
        "lib/librocrand.so.1",
        "../.kpack/rand_@GFXARCH@.kpack",
        flags=["-Wl,-soname,librocrand.so.1"],
    )


def test_each_library_gets_its_own_kernel_packs_for_the_chosen_gpus(tmp_path):
    root = tmp_path / "rocm"
    for name in ("rand_gfx90a", "rand_gfx1100", "blas_gfx90a"):
        sdks.write(root / f".kpack/{name}.kpack", name)
    extension = library(tmp_path / "ext.so", source="", needs=[rocrand(root)])
    wheel = make_wheel(tmp_path, {"demo/ext.so": extension})
    result, site = bundled(wheel, sdk=[f"rocm={root}"])
    (copy,) = site.rglob("librocrand.so.1")
    assert sorted(path.name for path in (copy.parent / "../.kpack").iterdir()) == [
        "rand_gfx1100.kpack",
        "rand_gfx90a.kpack",
    ]
    result, _ = bundled(wheel, sdk=[f"rocm={root}"], gpu=["gfx90a"], ignore=["gpu-not-covered"])
    assert [path for path in added(result) if "kpack" in path] == ["demo.libs/.kpack/rand_gfx90a.kpack"]


def test_packs_are_taken_from_a_device_wheel_and_their_absence_stops_the_run(tmp_path):
    libraries = make_wheel(tmp_path, {"_sdk/lib/librocrand.so.1": rocrand(tmp_path)}, name="libraries")
    device = make_wheel(tmp_path, {"_sdk/.kpack/rand_gfx90a.kpack": "pack"}, name="device")
    extension = library(tmp_path / "ext.so", source="", needs=[tmp_path / "lib/librocrand.so.1"])
    wheel = make_wheel(tmp_path, {"demo/ext.so": extension})
    assert "demo.libs/.kpack/rand_gfx90a.kpack" in added(bundled(wheel, add_path=[libraries, device])[0])
    with pytest.raises(felloe.Error, match=r"reads \.\./\.kpack/rand_\*\.kpack"):
        bundled(wheel, add_path=[libraries])


def test_miopens_libraries_for_other_gpus_stay_out(tmp_path):
    lib = tmp_path / "rocm/lib"
    for gpu in ("gfx90a", "gfx942", "gfx1100"):
        plugin(lib / f"libMIOpenCKGroupedConv_{gpu}.so")
    miopen = library(lib / "libMIOpen.so.1")
    wheel = wheel_needing(tmp_path, miopen, rpath=lib)
    assert len(added(bundled(wheel)[0])) == 4
    result, _ = bundled(wheel, gpu=["gfx90a", "gfx942"])
    assert [path[-9:-3] for path in added(result) if "CK" in path] == ["gfx90a", "gfx942"]


def test_rocffts_helper_and_cache(tmp_path):
    lib = tmp_path / "rocm/lib"
    sdks.write(lib / "rocfft_kernel_cache.db")
    program(
        lib / "rocfft/1.0/rocfft_rtc_helper",
        needs=[library(lib / "libx.so.1", value=7)],
        flags=[f"-Wl,-rpath,{lib}"],
    )
    result, site = bundled(wheel_needing(tmp_path, library(lib / "librocfft.so.0"), rpath=lib), remove=[lib])
    assert "demo.libs/rocfft_kernel_cache.db" in added(result)
    assert run(site / "demo.libs/rocfft/1.0/rocfft_rtc_helper").stdout == "7\n"


def test_the_core_layout_is_one_sdk_with_its_own_version(tmp_path):
    root = tmp_path / "rocm"
    sdks.rocm(root / "core-7.9", version="7.9.0")
    sdks.rocm(root / "core-7.12", version="7.12.0")
    (root / "core-7").symlink_to("core-7.9")
    for name in ("lib", "share"):
        (root / name).symlink_to(f"core-7/{name}")
    assert felloe.find_sdk("rocm", root).version() == "7.9.0"
    result, _ = bundled(wheel_needing(tmp_path, root / "lib/librocblas.so"), sdk=[f"rocm={root}"], tree=True)
    assert len([path for path in added(result) if path.endswith("TensileManifest.txt")]) == 1

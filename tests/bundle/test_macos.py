"""Bundling macOS wheels. With no dyld to run, the tests follow the names that llvm-objdump shows."""

import os

import pytest

from felloe.binary.macho import read_macho
from felloe.blob import FileBlob
from support import macos
from support.commands import felloe, run
from support.macos import SYSTEM, TAG, UNIVERSAL, assert_loadable, commands, dylib, extension
from support.manual import follow
from support.rigs import published_wheel
from support.wheels import bundle, findings, make_wheel, members, names, unpack

TORCH = ("torch==2.14.1", "macosx_14_0_arm64")


@pytest.fixture(autouse=True)
def _no_deployment_target(monkeypatch):
    monkeypatch.delenv("MACOSX_DEPLOYMENT_TARGET", raising=False)


def package(folder, module, files=None, tag=TAG, **options):
    return make_wheel(
        folder, {"demo/__init__.py": "", "demo/_C.so": module, **(files or {})}, tag=tag, **options
    )


def installed(outcome):
    site = unpack(outcome.wheel, outcome.wheel.parent.with_name("site"))
    assert_loadable(site)
    return site


@pytest.fixture(scope="module")
def simple(tmp_path_factory):
    """A wheel whose module needs liba by its absolute path, which needs libb through an rpath."""
    folder = tmp_path_factory.mktemp("simple")
    inner = dylib(folder / "deep/libb.1.2.dylib", install_name="@rpath/libb.1.dylib", minimum="12.0")
    (folder / "deep/libb.1.dylib").symlink_to(inner.name)
    outer = dylib(folder / "host/liba.dylib", needs=[inner], rpaths=["@loader_path/../deep"])
    return package(folder, extension(folder / "_C.so", outer, rpaths=["/build/lib", "@loader_path"]))


def test_libraries_are_copied_and_named_by_their_paths(simple):
    assert [code for _, code, _, _ in findings(simple, status=1)] == ["library-missing", "search-path-leak"]
    outcome = bundle(simple)
    assert outcome.wheel.name == "demo-1.0-cp311-cp311-macosx_12_0_arm64.whl"
    site = installed(outcome)
    assert commands(site / "demo/_C.so") == {
        "id": [],
        "needed": ["@loader_path/.dylibs/liba.dylib", SYSTEM],
        "rpaths": ["@loader_path"],
    }
    assert commands(site / "demo/.dylibs/liba.dylib") == {
        "id": ["/DLC/demo/.dylibs/liba.dylib"],
        "needed": ["@loader_path/libb.1.dylib", SYSTEM],
        "rpaths": [],
    }
    assert findings(outcome.wheel) == []
    again = bundle(outcome.wheel, into=simple.parent / "again")
    assert members(again.wheel) == members(outcome.wheel)


def test_cibuildwheels_command_needs_only_the_name_changed(simple, tmp_path):
    felloe("--require-archs", "arm64", "-w", tmp_path, "-v", simple, "-k")
    assert [path.name for path in tmp_path.iterdir()] == ["demo-1.0-cp311-cp311-macosx_12_0_arm64.whl"]
    refusal = bundle(simple, "--require-archs", "x86_64, arm64", status=1).stderr
    assert "demo/.dylibs/liba.dylib: it has no code for x86_64" in refusal
    assert "not an architecture" in bundle(simple, "--require-archs", "aarch64", status=2).stderr


def test_the_deployment_target_raises_the_tag_and_refuses_newer_files(simple):
    assert "macosx_13_0_arm64" in bundle(simple, env={"MACOSX_DEPLOYMENT_TARGET": "13.5"}).wheel.name
    assert "macosx_14_0_arm64" in bundle(simple, "--require-target-macos-version", "14").wheel.name
    refusal = bundle(simple, env={"MACOSX_DEPLOYMENT_TARGET": "10.15"}, status=1).stderr
    assert "libb.1.dylib: it needs macOS 12.0 on arm64" in refusal
    assert "set MACOSX_DEPLOYMENT_TARGET to 12.0" in refusal
    assert "not a macOS version" in bundle(simple, env={"MACOSX_DEPLOYMENT_TARGET": "x"}, status=2).stderr
    assert "has not earned" in bundle(simple, "--plat", "macosx_11_0_arm64", status=2).stderr


def test_delocates_flags(simple, tmp_path):
    outcome = bundle(simple, "-e", "/deep/", "-L", "libs")
    assert "it needs @rpath/libb.1.dylib and has no rpath" in outcome.stderr
    assert names(outcome.wheel) == [
        "demo/_C.so",
        "demo/__init__.py",
        "demo/libs/liba.dylib",
    ]
    site = installed(bundle(simple, "--no-sanitize-rpaths"))
    assert commands(site / "demo/_C.so")["rpaths"] == ["/build/lib", "@loader_path"]
    assert "edit ELF files" in bundle(simple, "--strip", status=2).stderr


def test_flags_for_macos_are_accepted_for_other_wheels_with_a_note(simple, tmp_path):
    flags = ["--require-archs", "arm64", "--no-sanitize-rpaths", "--json"]
    pure = make_wheel(tmp_path, {"a.py": ""}, tag="py3-none-any")
    assert [each["message"] for each in bundle(pure, *flags).json["wheels"][0]["findings"]] == [
        "--require-archs is for macOS wheels, and had no effect on this one",
        "--no-sanitize-rpaths is for macOS wheels, and had no effect on this one",
    ]
    assert "flag-unused" not in bundle(simple, *flags).stdout


def test_missing_libraries(tmp_path):
    gone, weak = (dylib(tmp_path / f"lib{name}.dylib") for name in ("gone", "weak"))
    source = "int weak(void) __attribute__((weak_import)); int call(void) { return weak(); }"
    module = extension(tmp_path / "_C.so", source=source, flags=["-weak_library", weak])
    wheel = package(tmp_path, module, {"demo/tool": macos.program(tmp_path / "tool", gone)})
    gone.unlink()
    weak.unlink()
    refusal = bundle(wheel, status=2).stderr
    assert "1 library needed" in refusal and f"{gone}   needed by demo/tool" in refusal
    assert "libgone.dylib, which was not found" in bundle(wheel, "--ignore-missing-dependencies").stderr
    assert "libweak.dylib" in bundle(wheel, "-d").stderr
    assert "library-excluded" in bundle(wheel, "-e", "gone").stderr


def test_the_host_is_searched_as_dyld_does(tmp_path):
    for folder, minimum in (("first", "12.0"), ("named", "13.0"), ("last", "14.0")):
        dylib(tmp_path / folder / "liba.dylib", install_name=tmp_path / "named/liba.dylib", minimum=minimum)
    wheel = package(tmp_path, extension(tmp_path / "_C.so", tmp_path / "named/liba.dylib"))
    fallback = {"DYLD_FALLBACK_LIBRARY_PATH": tmp_path / "last"}
    assert "_12_0_" in bundle(wheel, env=fallback | {"DYLD_LIBRARY_PATH": tmp_path / "first"}).wheel.name
    assert "_12_0_" in bundle(wheel, "--ldpaths", tmp_path / "first").wheel.name
    assert "_13_0_" in bundle(wheel, env=fallback).wheel.name
    (tmp_path / "named/liba.dylib").unlink()
    assert "_14_0_" in bundle(wheel, env=fallback).wheel.name


def test_inherited_rpaths_executable_path_and_frameworks(tmp_path):
    inner = dylib(tmp_path / "lib/libinner.dylib", install_name="@rpath/libinner.dylib")
    binary = "Kit.framework/Versions/A/Kit"
    kit = dylib(tmp_path / "lib" / binary, install_name=f"@rpath/{binary}", needs=[inner])
    beside = dylib(tmp_path / "app/libbeside.dylib", install_name="@executable_path/libbeside.dylib")
    wheel = package(tmp_path, extension(tmp_path / "_C.so", kit, beside, rpaths=[tmp_path / "lib"]))
    assert "@executable_path/libbeside.dylib" in bundle(wheel, status=2).stderr
    site = installed(bundle(wheel, "--executable-path", tmp_path / "app"))
    assert sorted(os.listdir(site / "demo/.dylibs")) == ["Kit", "libbeside.dylib", "libinner.dylib"]


def test_two_aliases_of_one_library_and_a_repeated_rpath_are_not_written_twice(tmp_path):
    real = dylib(tmp_path / "libz.1.dylib")
    (tmp_path / "libz.dylib").symlink_to(real.name)
    alias = macos.stub(tmp_path / "alias.tbd", tmp_path / "libz.dylib", "other")
    module = extension(tmp_path / "_C.so", real, flags=[alias], rpaths=["@loader_path", "@loader_path"])
    wheel = package(tmp_path, module)
    assert ("error", "duplicate-load-command") in [found[:2] for found in findings(wheel, status=1)]
    shown = commands(installed(bundle(wheel)) / "demo/_C.so")
    assert shown["needed"][:2] == ["@loader_path/.dylibs/libz.1.dylib", "@loader_path/.dylibs/./libz.1.dylib"]
    assert shown["rpaths"] == ["@loader_path"]


def test_a_full_header_is_spared_in_each_way_before_the_linker_flag_is_asked_for(tmp_path):
    libraries = [
        dylib(tmp_path / f"libx{number}.dylib", install_name=f"@rpath/libx{number}.dylib", room=0)
        for number in range(6)
    ]
    deep = "demo/a/b/c/d/e/f/_C.so"

    def wheel(*rpaths):
        module = extension(tmp_path / "_C.so", *libraries, rpaths=rpaths, room=0)
        return make_wheel(tmp_path, {"demo/__init__.py": "", deep: module}, tag=TAG)

    site = installed(bundle(wheel("@loader_path/" + "unused" * 9), "--add-path", tmp_path))
    shown = commands(site / deep)
    assert shown["needed"][0] == "@rpath/./libx0.dylib"
    assert shown["rpaths"] == ["@loader_path/../../../../../../.dylibs"]
    refusal = bundle(wheel(), "--add-path", tmp_path, "-L", "x" * 60, status=2).stderr
    assert f"cannot edit {deep}: its header has no room" in refusal
    assert "-Wl,-headerpad_max_install_names" in refusal


def test_a_universal_wheel_takes_each_slices_own_library(tmp_path):
    slices = []
    for architecture, minimum in (("x86_64", "10.13"), ("arm64", "11.0")):
        options = {"architectures": [architecture], "minimum": minimum}
        library = dylib(tmp_path / architecture / "liba.dylib", **options)
        slices.append(extension(tmp_path / f"{architecture}.so", library, **options))
    run(macos.llvm("llvm-lipo"), "-create", *slices, "-output", tmp_path / "_C.so")
    wheel = package(tmp_path, tmp_path / "_C.so", tag="cp311-cp311-macosx_10_9_universal2")
    outcome = bundle(wheel)
    assert outcome.wheel.name.endswith("macosx_10_13_universal2.whl")
    assert len(os.listdir(installed(outcome) / "demo/.dylibs")) == 2
    assert (
        "liba.dylib, which has no code for arm64" in bundle(wheel, "-k", into=tmp_path / "k", status=1).stderr
    )
    assert findings(outcome.wheel) == []


def test_a_thin_library_under_a_universal_module_is_refused(tmp_path):
    library = dylib(tmp_path / "liba.dylib", architectures=UNIVERSAL)
    module = extension(tmp_path / "_C.so", library, architectures=UNIVERSAL)
    dylib(library)
    wheel = package(tmp_path, module, tag="cp311-cp311-macosx_11_0_universal2")
    assert "its x86_64 code needs demo/.dylibs/liba.dylib, which has none" in bundle(wheel, status=1).stderr
    assert bundle(wheel, "--plat", "macosx_11_0_arm64").wheel.name.endswith("_arm64.whl")


def test_signatures_are_mended_in_files_that_need_no_other_edit(tmp_path):
    stale = bytearray(extension(tmp_path / "_C.so").read_bytes())
    stale[0x3000] ^= 1
    unsigned = dylib(tmp_path / "libu.dylib", flags=["-no_adhoc_codesign"])
    wheel = package(tmp_path, bytes(stale), {"demo/libu.dylib": unsigned})
    assert [found[:3] for found in findings(wheel, status=1)] == [
        ("error", "signature-invalid", "demo/_C.so"),
        ("error", "signature-missing", "demo/libu.dylib"),
    ]
    outcome = bundle(wheel)
    assert "stale signature renewed" in outcome.stdout and "signed ad hoc" in outcome.stdout
    installed(outcome)


def test_commands_and_modules_in_the_data_folder(tmp_path):
    library = dylib(tmp_path / "host/liba.dylib")
    files = {
        "demo-1.0.data/platlib/solo.so": extension(tmp_path / "_C.so", library),
        "demo-1.0.data/scripts/tool": macos.program(tmp_path / "tool", library),
    }
    outcome = bundle(make_wheel(tmp_path, files, tag=TAG))
    site = unpack(outcome.wheel, tmp_path / "site")
    assert (
        commands(site / "demo-1.0.data/platlib/solo.so")["needed"][0] == "@loader_path/demo.dylibs/liba.dylib"
    )
    assert commands(site / "demo.scripts/tool")["needed"][0] == "@loader_path/../demo.dylibs/liba.dylib"
    assert (site / "demo-1.0.data/scripts/tool").read_text().startswith("#!python")


def test_a_profile_brings_what_its_library_opens_and_reads(tmp_path):
    source = 'const char *plug(void) { return "libplug.2.dylib"; } int acme(void) { return 1; }'
    core = dylib(tmp_path / "sdk/lib/libacme.dylib", source=source, install_name="@rpath/libacme.dylib")
    dylib(tmp_path / "sdk/lib/libplug.2.dylib", install_name="@rpath/libplug.2.0.1.dylib")
    (tmp_path / "sdk/lib/acme.metallib").write_text("kernels")
    (tmp_path / "acme.toml").write_text(
        'name = "acme"\n[macos]\nlibraries = ["libacme*.dylib"]\n'
        '[[macos.companions]]\nlibrary = "libacme.dylib"\nopens = ["libplug*.dylib"]\ndata = ["*.metallib"]\n'
    )
    wheel = package(tmp_path, extension(tmp_path / "_C.so", core))
    outcome = bundle(wheel, "--sdk", f"{tmp_path}/acme.toml={tmp_path}/sdk")
    folder = installed(outcome) / "demo/.dylibs"
    assert sorted(os.listdir(folder)) == ["acme.metallib", "libacme.dylib", "libplug.2.dylib"]
    assert commands(folder / "libacme.dylib")["id"] == ["@rpath/libacme.dylib"]
    assert commands(folder / "libacme.dylib")["rpaths"] == ["@loader_path"]
    assert findings(outcome.wheel, "--sdk", tmp_path / "acme.toml") == []


def test_a_library_that_is_opened_by_name_is_found_with_no_profile(tmp_path):
    system = macos.stub(tmp_path / "dl.tbd", "/usr/lib/libdl.dylib", "dlopen")
    source = (
        'void *dlopen(const char *, int); int core(void) { return !dlopen("@rpath/libcore_cpu.dylib", 2); }'
    )
    core = dylib(
        tmp_path / "lib/libcore.dylib", source=source, flags=[system], rpaths=["@loader_path/../lib"]
    )
    dylib(tmp_path / "lib/libcore_cpu.dylib", install_name="@rpath/libcore_cpu.dylib")
    dylib(tmp_path / "lib/libcore_unused.dylib")
    module = extension(tmp_path / "_C.so", core)
    assert [read_macho(FileBlob(path)).opens_libraries for path in (core, module)] == [True, False]
    folder = installed(bundle(package(tmp_path, module))) / "demo/.dylibs"
    assert sorted(os.listdir(folder)) == ["libcore.dylib", "libcore_cpu.dylib"]
    assert commands(folder / "libcore.dylib")["rpaths"] == ["@loader_path"]


def test_python_code_that_names_an_included_library_draws_a_warning(tmp_path):
    dylib(tmp_path / "lib/libextra.dylib")
    files = {"demo/__init__.py": "import ctypes\nctypes.CDLL('libextra.dylib')\n"}
    wheel = package(tmp_path, extension(tmp_path / "_C.so"), files)
    outcome = bundle(wheel, "--include", "libextra*", "--add-path", tmp_path / "lib")
    assert "[opened-from-python]: demo/__init__.py: it names libextra.dylib" in outcome.stderr
    assert "demo/.dylibs/libextra.dylib" in names(outcome.wheel)


def test_a_whole_tree_is_embedded_and_connected(tmp_path):
    sdk = tmp_path / "sdk"
    inner = dylib(sdk / "lib/libinner.1.dylib", install_name=sdk / "lib/libinner.1.dylib")
    (sdk / "lib/libinner.dylib").symlink_to(inner.name)
    macos.program(sdk / "bin/acmec", inner)
    (tmp_path / "acme.toml").write_text('name = "acme"\n')
    wheel = package(tmp_path, extension(tmp_path / "_C.so", inner))
    tree = installed(bundle(wheel, "--sdk", f"{tmp_path}/acme.toml={sdk}", "--tree")) / "demo/lib/acme"
    assert commands(tree / "bin/acmec")["needed"][0] == "@loader_path/../lib/libinner.1.dylib"
    assert commands(tree / "lib/libinner.1.dylib")["id"] == ["@rpath/libinner.1.dylib"]


@pytest.fixture(scope="module")
def small_torch(tmp_path_factory):
    """A wheel with torch's layout and install names."""
    folder = tmp_path_factory.mktemp("torch")
    openmp = dylib(folder / "lib/libomp.dylib", install_name="/opt/llvm-openmp/lib/libomp.dylib")
    c10 = dylib(folder / "lib/libc10.dylib", install_name="@rpath/libc10.dylib")
    files = {"torch/__init__.py": "", "torch/lib/libomp.dylib": openmp, "torch/lib/libc10.dylib": c10}
    return make_wheel(folder, files, name="torch", version="2.14.1", tag=TAG)


def test_a_torch_extension_bundles_with_no_flags(small_torch, tmp_path):
    folder = small_torch.parent / "lib"
    module = extension(tmp_path / "_C.so", folder / "libc10.dylib", folder / "libomp.dylib", rpaths=[folder])
    outcome = bundle(package(tmp_path, module, requires=["torch"]))
    assert names(outcome.wheel) == ["demo/_C.so", "demo/__init__.py"]
    assert commands(unpack(outcome.wheel, tmp_path / "site") / "demo/_C.so") == commands(module) | {
        "rpaths": []
    }
    assert [found[:2] for found in findings(outcome.wheel)] == [("note", "library-from-requirement")]
    assert findings(outcome.wheel, small_torch) == []


def test_torchs_own_wheel_gets_its_libraries_with_the_install_names_that_extensions_use(
    small_torch, tmp_path
):
    folder = small_torch.parent / "lib"
    module = extension(tmp_path / "_C.so", folder / "libc10.dylib", rpaths=[folder])
    wheel = make_wheel(tmp_path, {"torch/__init__.py": "", "torch/_C.so": module}, name="torch", tag=TAG)
    assert commands(installed(bundle(wheel)) / "torch/.dylibs/libc10.dylib")["id"] == ["@rpath/libc10.dylib"]


def test_a_second_openmp_is_refused_and_can_be_shared(small_torch, tmp_path):
    openmp = dylib(tmp_path / "brew/libomp.dylib")
    module = extension(tmp_path / "_C.so", small_torch.parent / "lib/libc10.dylib", openmp)
    wheel = package(tmp_path, module, requires=["torch"])
    assert "torch loads its own OpenMP runtime" in bundle(wheel, status=1).stderr
    outcome = bundle(wheel, "--ignore", "duplicate-runtime")
    assert ("error", "duplicate-runtime") in [
        each[:2] for each in findings(outcome.wheel, small_torch, status=1)
    ]

    outcome = bundle(wheel, "--provided-by", small_torch)
    unpack(small_torch, tmp_path / "site")
    assert commands(installed(outcome) / "demo/_C.so") == {
        "id": [],
        "needed": ["@rpath/libc10.dylib", "@loader_path/../torch/lib/libomp.dylib", SYSTEM],
        "rpaths": ["@loader_path/../torch/lib"],
    }
    assert findings(outcome.wheel, small_torch) == []


def test_a_vendors_certificate_is_replaced_with_a_warning(tmp_path):
    vendor = unpack(published_wheel("tbb==2021.10.0", "macosx_11_0_x86_64"), tmp_path / "tbb")
    (library,) = vendor.rglob("libtbbmalloc.2.dylib")
    link = macos.stub(tmp_path / "tbb.tbd", "@rpath/libtbbmalloc.2.dylib", "scalable_malloc")
    source = "void *scalable_malloc(int); void *call(void) { return scalable_malloc(1); }"
    module = extension(
        tmp_path / "_C.so", source=source, flags=[link], rpaths=[library.parent], architectures=["x86_64"]
    )
    outcome = bundle(package(tmp_path, module, tag="cp311-cp311-macosx_11_0_x86_64"))
    assert "signature-replaced" in outcome.stderr
    installed(outcome)


@pytest.mark.parametrize(
    "published",
    [
        ("pillow==13.0.0", "macosx_11_0_arm64"),
        pytest.param(("pillow==13.0.0", "macosx_10_10_x86_64"), marks=pytest.mark.full),
        pytest.param(("scipy==1.17.1", "macosx_14_0_arm64"), marks=pytest.mark.full),
    ],
)
def test_a_published_wheel_with_its_libraries_moved_out_is_restored(published, tmp_path):
    original = published_wheel(*published)
    wheel, libraries = macos.with_libraries_moved_out(original, tmp_path)
    outcome = bundle(wheel, "--add-path", libraries)
    assert outcome.wheel.name == original.name
    assert names(outcome.wheel) == [name for name in names(original) if not name.endswith("/")]
    installed(outcome)
    assert [found for found in findings(outcome.wheel) if found[0] == "error"] == []


@pytest.mark.full
def test_torchvision_is_bundled_and_verified_with_real_torch(tmp_path):
    original = published_wheel("torchvision==0.29.2", "macosx_14_0_arm64")
    wheel, libraries = macos.with_libraries_moved_out(original, tmp_path)
    outcome = bundle(wheel, "--add-path", libraries)
    assert len(names(outcome.wheel)) == len([name for name in names(original) if not name.endswith("/")])
    assert [found for found in findings(outcome.wheel, published_wheel(*TORCH)) if found[0] == "error"] == []


def test_the_manuals_page(tmp_path):
    for architecture, minimum in (("arm64", "11.0"), ("x86_64", "10.13")):
        options = {"architectures": [architecture], "minimum": minimum}
        folder = tmp_path / architecture
        zlib = dylib(folder / "libz.1.dylib", install_name="@rpath/libz.1.dylib", **options)
        png = dylib(folder / "libpng16.16.dylib", needs=[zlib], rpaths=["@loader_path"], **options)
        package(
            tmp_path / "dist",
            extension(folder / "_C.so", png, **options),
            tag=f"cp311-cp311-macosx_14_0_{architecture}",
        )
    follow("guides/macos", tmp_path, places={tmp_path / "arm64": "/opt/local/lib"})
    output = follow("guides/merge", tmp_path)
    assert "macosx_10_13_universal2.whl passed: no findings" in output

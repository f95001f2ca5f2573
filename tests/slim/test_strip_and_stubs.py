"""Stripping and stubs, against the real loader and linker."""

import shutil
import sys

import pytest

import felloe
from felloe.binary.elf.strip import strip_elf
from felloe.blob import FileBlob
from support.commands import run
from support.native import call, compile_c, dynamic, library, program
from support.rigs import published_wheel, require
from support.wheels import assert_valid, install, make_wheel, unpack

# Its debug data is longer than the largest page.
WORDY = "".join(
    f"int function_with_a_long_name_{number}(void) {{ return {number}; }}\n" for number in range(1000)
)


def stripped(path):
    copy = path.with_name(f"stripped-{path.name}")
    copy.write_bytes(b"".join(strip_elf(FileBlob(path)).chunks()))
    copy.chmod(0o755)
    return copy


@pytest.mark.parametrize("flags", [[], ["-gz"], ["-Wl,--emit-relocs"], ["-Wl,-z,max-page-size=65536"]])
@pytest.mark.parametrize("is_patched", [False, True])
def test_a_stripped_library_loads_and_links(tmp_path, flags, is_patched):
    path = library(tmp_path / "libw.so", source=WORDY + "int w(void) { return 5; }", flags=["-g3", *flags])
    if is_patched:
        # The new segment follows the debug data, and GNU strip breaks some such files.
        run("patchelf", "--set-rpath", "$ORIGIN/" + "x" * 5000, path)
    copy = stripped(path)
    sections = run("readelf", "-SW", copy).stdout
    assert ".debug_" not in sections and ".symtab" not in sections and dynamic(copy) == dynamic(path)
    assert copy.stat().st_size < path.stat().st_size and call(copy, "w") == call(path, "w")
    assert stripped(copy).read_bytes() == copy.read_bytes()
    shutil.copy(copy, path)
    assert (
        run(program(tmp_path / "main", needs=[path]), env={"LD_LIBRARY_PATH": tmp_path}).stdout.strip() == "5"
    )


@pytest.mark.parametrize("flags", [["-pie", "-fPIE"], ["-no-pie"], ["-static"]])
def test_a_stripped_program_runs_and_a_payload_stays(tmp_path, flags):
    path = compile_c(tmp_path / "main", WORDY + "int main(void) { return 9; }", "-g", *flags)
    copy = stripped(path)
    assert copy.stat().st_size < path.stat().st_size - 20_000
    run(copy, status=9)
    path.write_bytes(path.read_bytes() + b"a payload")
    assert stripped(path).read_bytes() == path.read_bytes()


def slim(tmp_path, files, **options):
    wheel = make_wheel(tmp_path / "dist", files, **options.pop("fields", {}))
    result = felloe.slim_wheel(wheel, felloe.SlimOptions(wheel_dir=tmp_path / "out", **options))
    assert_valid(result.path)
    return result


def test_a_licence_keeps_a_library_from_being_stripped(tmp_path):
    files = {
        f"demo/{name}": library(tmp_path / name, source=WORDY, flags=["-g"])
        for name in ("libcublas.so.13", "libown.so")
    }
    result = slim(tmp_path, files, strip=True)
    assert [(file.path, file.action) for file in result.files] == [("demo/libown.so", "stripped")]
    assert [(left.path, left.flags) for left in result.left_alone] == [
        ("demo/libcublas.so.13", ("--include-protected",))
    ]
    assert len(slim(tmp_path, files, strip=True, include_protected=True).files) == 2


def test_a_published_wheel_that_patchelf_has_edited_works_when_stripped(tmp_path):
    result = felloe.slim_wheel(
        published_wheel("numpy==2.4.6"), felloe.SlimOptions(wheel_dir=tmp_path, strip=True)
    )
    assert any("openblas" in file.path for file in result.files)
    code = "import numpy; print(round(numpy.linalg.det(numpy.diag([2.0, 3.0]))))"
    assert run(install(tmp_path / "env", result.path), "-c", code).stdout == "6\n"


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_a_stub_has_the_versions_the_weak_functions_and_the_needs(tmp_path, processor):
    cc, emulator = "gcc", []
    if processor == "aarch64":
        require("aarch64-linux-gnu-g++")
        cc, emulator = "aarch64-linux-gnu-gcc", [require("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    (tmp_path / "versions").write_text("V1 { global: big; }; V2 { global: weak; } V1; V3 { local: *; } V2;")
    below = library(tmp_path / "libbelow.so", value=3, cc=cc)
    source = "int big(void) { return 1; }\n__attribute__((weak)) int weak(void) { return 2; }"
    flags = [f"-Wl,--version-script={tmp_path / 'versions'}", "-Wl,--no-as-needed"]
    big = library(
        tmp_path / "libbig.so.1", source=source, needs=[below], runpath="$ORIGIN", flags=flags, cc=cc
    )
    main = """#include <dlfcn.h>
    int big(void), weak(void);
    int main(int count, char **words) {
        return count == 1 ? !dlsym(RTLD_DEFAULT, "below") : count == 2 ? big() : weak();
    }"""
    user = compile_c(
        tmp_path / "main",
        "#define _GNU_SOURCE\n" + main,
        big,
        "-Wl,-z,now,-rpath,$ORIGIN,-rpath-link," + str(tmp_path),
        cc=cc,
    )
    files = {f"demo/{path.name}": path for path in (below, big, user)}
    result = slim(tmp_path, files, drop="libbig.so*", fields={"tag": f"py3-none-linux_{processor}"})
    user = unpack(result.path, tmp_path / "site") / "demo/main"
    user.chmod(0o755)
    run(*emulator, user)
    for words, name in ((["a"], "big"), (["a", "b"], "weak")):
        message = run(*emulator, user, *words, status=127).stderr
        assert message.startswith(f"felloe: the function {name} was called in libbig.so.1, which")
        assert message.endswith("install the whole wheel of demo\n")


@pytest.mark.parametrize("declaration", ["int", "__thread int", "__attribute__((weak)) int"])
def test_a_library_whose_data_is_used_is_refused(tmp_path, declaration):
    big = library(tmp_path / "libbig.so", source=f"{declaration} table = 4;")
    middle = library(
        tmp_path / "libmiddle.so", source="int middle;", needs=[big], flags=["-Wl,--no-as-needed"]
    )
    source = f"extern {declaration} table;\nint user(void) {{ return table; }}"
    user = library(tmp_path / "libuser.so", source=source, needs=[middle], flags=["-Wl,--no-as-needed"])
    files = {f"demo/{path.name}": path for path in (big, middle, user)}
    with pytest.raises(felloe.Error, match=r"demo/libuser\.so reads table"):
        slim(tmp_path, files, drop="libbig.so")
    assert len(slim(tmp_path, files, drop=["libbig.so", "libuser.so"]).files) == 2


def test_a_stub_does_not_displace_another_librarys_own_templates(tmp_path):
    template = "template <class T> __attribute__((noinline)) T twice(T x) { return 2 * x; }\n"

    def cxx(name, source, *flags):
        (tmp_path / "x.cpp").write_text(template + source)
        run(
            "g++",
            "-shared",
            "-fPIC",
            tmp_path / "x.cpp",
            "-o",
            tmp_path / name,
            f"-Wl,-soname,{name}",
            *flags,
        )
        return tmp_path / name

    files = {"demo/libbig.so": cxx("libbig.so", "int big() { return twice(1); }")}
    files["demo/libuser.so"] = cxx("libuser.so", 'extern "C" int user() { return twice(4); }')
    site = unpack(slim(tmp_path, files, drop="libbig.so").path, tmp_path / "site")
    code = (
        "import ctypes; ctypes.CDLL('./libbig.so', ctypes.RTLD_GLOBAL); "
        "print(ctypes.CDLL('./libuser.so').user())"
    )
    assert run(sys.executable, "-c", code, cwd=site / "demo").stdout == "8\n"

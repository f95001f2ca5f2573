"""Each address that the loader calls must hold code. The real loader settles it where there is one."""

import struct

import pytest

from support import macos, windows
from support.commands import run
from support.native import compile_c, library
from support.rigs import require
from support.verifying import load_error, verified
from support.wheels import make_wheel

SOURCE = """
static char data[64] = {1};
static void code(void) {}
__attribute__((used, section("%s"))) static void *slot = %s;
int main(void) { return data[1] + (code == 0); }
"""


def crashes(tmp_path, file, platform="linux_x86_64"):
    wheel = make_wheel(tmp_path, {f"demo/{file.name}": file}, tag=f"py3-none-{platform}")
    found = verified(wheel)
    assert "not-checked" not in {each.code for each in found}
    return [each.message for each in found if each.code == "load-refused" and each.severity == "error"]


@pytest.mark.parametrize(
    "flags",
    [[], ["-Wl,-z,noseparate-code"], ["-Wl,-z,pack-relative-relocs"], ["-fuse-ld=lld"], ["-fuse-ld=gold"]],
    ids=str,
)
@pytest.mark.parametrize("section", [".init_array", ".fini_array"])
def test_an_array_that_points_to_data(tmp_path, section, flags):
    good = library(tmp_path / "libgood.so", source=SOURCE % (section, "code"), flags=flags)
    assert not load_error(good) and not crashes(tmp_path, good)
    bad = library(tmp_path / "libbad.so", source=SOURCE % (section, "data"), flags=flags)
    (message,) = crashes(tmp_path, bad)
    assert load_error(bad) and ("at exit" in message) == (section == ".fini_array")


@pytest.mark.parametrize("option", ["init", "fini"])
@pytest.mark.parametrize("layout", ["separate-code", "noseparate-code"])
def test_a_function_that_is_a_constant(tmp_path, option, layout):
    source = "const unsigned char undefined_instruction[] = {0x0f, 0x0b};"
    flags = [f"-Wl,-{option},undefined_instruction,-z,{layout}"]
    bad = library(tmp_path / "libbad.so", source=source, flags=flags)
    assert load_error(bad) and f"DT_{option.upper()} is at" in crashes(tmp_path, bad)[0]


def test_a_file_without_sections_and_an_address_in_its_headers(tmp_path):
    path = library(tmp_path / "libx.so", flags=["-Wl,-z,noseparate-code"])
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, 40, 0)
    struct.pack_into("<HH", data, 60, 0, 0)
    path.write_bytes(data)
    assert not load_error(path) and not crashes(tmp_path, path)
    dynamic = data.index(struct.pack("<Q", 13), data.index(struct.pack("<QQ", 27, 8)) - 64)
    assert struct.unpack_from("<Q", data, dynamic - 16) == (12,)
    struct.pack_into("<Q", data, dynamic - 8, 0x40)
    path.write_bytes(data)
    assert load_error(path) and "DT_INIT is at 0x40" in crashes(tmp_path, path)[0]


def test_a_constructor_that_another_library_defines(tmp_path):
    other = library(tmp_path / "libother.so")
    source = "int other(void);" + SOURCE % (".init_array", "other")
    path = library(tmp_path / "libx.so", source=source, needs=[other], runpath="$ORIGIN")
    assert not load_error(path) and not crashes(tmp_path, path)


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_program(tmp_path, kind):
    good = compile_c(tmp_path / "good", SOURCE % (".preinit_array", "code"), kind)
    assert run(good).status == 0 and not crashes(tmp_path, good)
    for source, flags in ((SOURCE % (".preinit_array", "data"), []), ("int x = 1, main = 1;", ["-Wl,-e,x"])):
        bad = compile_c(tmp_path / "bad", source, kind, *flags)
        assert run(bad, status=None).status < 0 and crashes(tmp_path, bad)


@pytest.mark.parametrize(
    ("target", "architecture", "flags"),
    [
        ("arm-linux-gnueabihf", "armv7l", ["-mthumb"]),
        ("i686-linux-gnu", "i686", []),
        ("aarch64-linux-gnu", "aarch64", []),
        ("s390x-linux-gnu", "s390x", []),
    ],
)
def test_other_processors(tmp_path, target, architecture, flags):
    emulator = require(f"qemu-{target.partition('-')[0].replace('i686', 'i386')}")
    for pointer in ("code", "data"):
        path = compile_c(tmp_path / pointer, SOURCE % (".init_array", pointer), *flags, cc=f"{target}-gcc")
        has_crashed = run(emulator, "-L", f"/usr/{target}", path, status=None, cwd=tmp_path).status != 0
        assert bool(crashes(tmp_path, path, f"linux_{architecture}")) == has_crashed == (pointer == "data")


@pytest.mark.parametrize(
    "source",
    [
        'char data[64] = {1}; __attribute__((section(".CRT$XLB"), used)) void *callback = data;',
        "char DllMainCRTStartup[64] = {1};",
    ],
    ids=["TLS callback", "entry point"],
)
def test_a_dll(tmp_path, source):
    def loads(path):
        code = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        return windows.wine_python("-c", code, path, status=None).status == 0

    good = windows.dll(tmp_path / "good.dll")
    assert loads(good) and not crashes(tmp_path, good, "win_amd64")
    is_callback = "callback" in source
    bad = windows.dll(tmp_path / "bad.dll", source=source, flags=[] if is_callback else ["-nostartfiles"])
    (message,) = crashes(tmp_path, bad, "win_amd64")
    assert ("TLS callback" if is_callback else "entry point") in message
    # Wine forgives a callback that crashes.
    assert is_callback or not loads(bad)


@pytest.mark.parametrize("architectures", [("arm64",), macos.UNIVERSAL])
def test_a_mach_o_initialiser(tmp_path, architectures):
    for pointer in ("code", "data"):
        source = SOURCE % ("__DATA,__mod_init_func,mod_init_funcs", pointer)
        path = macos.dylib(tmp_path / f"lib{pointer}.dylib", source=source, architectures=architectures)
        assert len(crashes(tmp_path, path, "macosx_11_0_arm64")) == (pointer == "data")


@pytest.mark.parametrize("minimum", ["11.0", "13.0"])
def test_what_apples_linker_writes(tmp_path, minimum):
    options = {"linker": macos.cctools() / "ld", "minimum": minimum}
    source = "int n; __attribute__((constructor)) static void start(void) { n = 1; } int main() { return n; }"
    for path in (
        macos.dylib(tmp_path / "libx.dylib", source=source, **options),
        macos.link(tmp_path / "tool", source, **options),
    ):
        assert not crashes(tmp_path, path, "macosx_13_0_arm64")


def test_a_mach_o_entry_point(tmp_path):
    path = macos.program(tmp_path / "tool")
    assert not crashes(tmp_path, path, "macosx_11_0_arm64")
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, data.index(struct.pack("<II", 0x80000028, 24)) + 8, 0x40)
    path.write_bytes(data)
    assert "entry point is at 0x40" in crashes(tmp_path, path, "macosx_11_0_arm64")[0]

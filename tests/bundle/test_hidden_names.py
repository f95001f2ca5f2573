"""Names that a compiler has split, or a linker has merged, are found. Their look-alikes are not."""

import pytest

from felloe.binary.split_strings import split_names, tail_names
from felloe.blob import FileBlob
from support import windows
from support.bundling import added, bundled, opening, reported
from support.native import call, compile_c, library
from support.sdks import wheel_needing
from support.wheels import findings, make_wheel, members

ARM = "aarch64-linux-gnu-gcc"
# Every length from one constant to three blocks, with each kind of end.
NAMES = [
    f"lib{letter}{'abcdefghijklmnopqrstuvwxyz0123456789'[:length]}{suffix}"
    for length, letter in zip(range(36), "QWERTYUIOPASDFGHJKLZXCVBNM" * 2, strict=False)
    for suffix in [(".so", ".so.1", ".so.12", ".so.3")[length % 4]]
]


def plugin(path, **options):
    return library(path, source="int plugin(void) { return 41; }", **options)


def stores(name, target="name", encoding="ascii"):
    """C that writes a string eight bytes at a time, which leaves any compiler no literal to keep."""
    data = f"{name}\0".encode(encoding)
    words = [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]
    return "".join(
        f"((volatile unsigned long long *){target})[{n}] = {word}ULL;" for n, word in enumerate(words)
    )


def assert_split(path, name):
    assert name.encode() not in path.read_bytes(), "this compiler keeps the name whole"


@pytest.mark.parametrize(
    ("cc", "flags", "architecture", "statement"),
    [
        ("gcc", "-O0", "x86_64", 'char name[] = "{name}";'),
        ("gcc", "-O2", "x86_64", 'char name[64]; __builtin_strcpy(name, "{name}");'),
        ("gcc", "-O2 -march=haswell", "x86_64", 'char name[] = "../lib/{name}";'),
        ("clang", "-O2", "x86_64", "long name[8]; {stores}"),
        ("i686-linux-gnu-gcc", "-O2", "i686", 'char name[] = "{name}";'),
        (ARM, "-O2", "aarch64", "long name[8]; {stores}"),
    ],
)
def test_names_of_every_length(tmp_path, cc, flags, architecture, statement):
    source = "void use(void *);\n"
    for number, name in enumerate(NAMES):
        source += (
            f"void f{number}(void) {{ {statement.format(name=name, stores=stores(name))} use(name); }}\n"
        )
    built = compile_c(tmp_path / "x.so", source, "-shared", "-fPIC", *flags.split(), cc=cc)
    split = {name for name in NAMES if name.encode() not in built.read_bytes()}
    look_alikes = [f"{name[:3]}_{name[4:]}" for name in NAMES] + [f"{name[:4]}_{name[5:]}" for name in NAMES]
    found = split_names(FileBlob(built), architecture, NAMES + look_alikes, ".so")
    assert len(split) > len(NAMES) / 2 and split <= found <= set(NAMES)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("libjit.so.9", "libjit.so.9"),
        ("engine_cpu.so", "engine_cpu.so"),
        ("libacme_compiler_backend.so.2", "libacme_compiler_backend.so.2"),
        ("libacme_backend.so.2", "libacme_backend.so.2"),
    ],
)
def test_a_split_name_is_bundled_and_its_look_alikes_are_not(tmp_path, file, name):
    lib = tmp_path / "sdk/lib"
    for each in (file, file.replace(".so", "2.so"), file[1:], "libacme_compiler_other.so.2"):
        plugin(lib / each)
    source = opening("acme", f'strcpy(name, "{name}")')
    opener = library(lib / "libacme.so.1", source=source, rpath="$ORIGIN", flags=["-O2"])
    assert_split(opener, name)
    result, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[lib])
    assert call(site / "demo/ext.so") == 42 and len(added(result)) == 2
    assert [text for text in result.assumptions if "may open" in text] == []


def test_the_start_of_a_name_in_a_cxx_string(tmp_path):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "libengine_cpu.so")
    plugin(lib / "libenginex.so")
    source = """#include <dlfcn.h>
    #include <cstdlib>
    #include <string>
    __attribute__((noinline)) void *load(const std::string &start) {
        return dlopen((start + getenv("KIND") + ".so").c_str(), RTLD_NOW);
    }
    extern "C" int acme() { return ((int (*)())dlsym(load("libengine_"), "plugin"))(); }"""
    opener = library(lib / "libacme.so.1", source=source, rpath="$ORIGIN", flags=["-O2", "-s"], cc="g++")
    assert_split(opener, "libengine_")
    result, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[lib])
    assert call(site / "demo/ext.so", env={"KIND": "cpu"}) == 42 and len(added(result)) == 2


def test_the_first_piece_of_an_absent_library_is_no_start(tmp_path):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "libacme-preview.so")
    opener = library(lib / "libx.so.1", source=opening("x", 'strcpy(name, "libacme-jit.so")'), flags=["-O2"])
    assert len(added(bundled(wheel_needing(tmp_path, opener, rpath=lib))[0])) == 1


def test_the_extensions_own_split_name(tmp_path):
    plugin(tmp_path / "sdk/libhelper.so.1")
    source = opening("ext", stores("libhelper.so.1"))
    extension = library(tmp_path / "ext.so", source=source, soname=False, rpath=tmp_path / "sdk")
    _, site = bundled(make_wheel(tmp_path, {"demo/ext.so": extension}), remove=[tmp_path / "sdk"])
    assert call(site / "demo/ext.so") == 41


@pytest.mark.parametrize("name", ["libnccl.so.2", "libcublasLt.so.13", "libcusparseLt.so.0"])
def test_an_sdks_library_is_named_and_can_be_required(tmp_path, name):
    source = opening("ext", f'strcpy(name, "{name}")')
    extension = library(tmp_path / "ext.so", source=source, soname=False, flags=["-O2"])
    assert_split(extension, name)
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/ext.so": extension})
    assert [text.split()[3] for _, code, _, text in findings(wheel) if code == "opens-unbundled"] == [name]
    (note,) = reported(bundled(wheel, require_sdk=True)[0], "opens-unbundled")
    assert note.hint == f"if it does, pass --include {name}, which requires the wheel that holds it"


def test_the_release_of_an_included_library_follows_from_a_bundled_one(tmp_path):
    runtime = library(tmp_path / "cuda/libcudart.so.13")
    opener = library(tmp_path / "sdk/libacme.so.1", needs=[runtime])
    wheel = wheel_needing(tmp_path, opener, rpath=opener.parent)
    result, _ = bundled(wheel, require_sdk=True, include=["libcudnn.so.9"])
    assert b"nvidia-cudnn-cu13" in members(result.path)["demo-1.0.dist-info/METADATA"]


@pytest.mark.parametrize("longer", ["old_backend.so", "/usr/lib/backend.so"])
def test_a_name_that_is_only_the_tail_of_another(tmp_path, longer):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "backend.so")
    plugin(lib / "end.so")
    code = f'strcpy(name, (char *volatile){{getenv("X") ? "{longer}" : "backend.so"}})'
    opener = library(lib / "libacme.so.1", source=opening("acme", code), rpath="$ORIGIN", flags=["-O2"])
    assert opener.read_bytes().count(b"backend.so") == 1
    result, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[lib])
    assert call(site / "demo/ext.so") == 42 and len(added(result)) == 2


@pytest.mark.parametrize(("cc", "architecture"), [("gcc", "x86_64"), ("clang", "x86_64"), (ARM, "aarch64")])
def test_a_tail_counts_only_if_code_or_a_pointer_uses_it(tmp_path, cc, architecture):
    source = """const char *table[] = {"a_in_table.so", "in_table.so", "an_unused.so"};
    const char *f(int n) { return n ? "an_in_code.so" : "in_code.so"; }"""
    built = compile_c(tmp_path / "x.so", source, "-shared", "-fPIC", "-O1", cc=cc)
    names = ["in_table.so", "in_code.so", "unused.so", "code.so"]
    assert tail_names(FileBlob(built), architecture, names) == {"in_table.so", "in_code.so"}


def windows_wheel(tmp_path, body, needs=()):
    source = f"#include <windows.h>\nint acme(void) {{ {body} }}"
    opener = windows.dll(tmp_path / "bin/acme.dll", source=source, needs=needs, flags=["-O2"])
    files = {"demo/__init__.py": "", "demo/ext.pyd": windows.dll(tmp_path / "ext.pyd", needs=[opener])}
    return make_wheel(tmp_path, files, tag="py3-none-win_amd64")


@pytest.mark.parametrize(
    "body",
    [
        'char name[] = "Engine_Ops.DLL"; return !LoadLibraryA(name);',
        'wchar_t name[] = L"engine_ops.dll"; return !LoadLibraryW(name);',
        'char name[] = "..\\\\bin\\\\engine_ops.dll"; return !LoadLibraryA(name);',
    ],
)
def test_a_dlls_split_name(tmp_path, body):
    windows.dll(tmp_path / "bin/engine_ops.dll")
    windows.dll(tmp_path / "bin/engine_opt.dll")
    result, _ = bundled(windows_wheel(tmp_path, body), add_path=[tmp_path / "bin"])
    assert [path for path in added(result) if "engine" in path] == ["demo.libs/engine_ops.dll"]


@pytest.mark.parametrize(
    ("code", "keeps_name"),
    [
        ('return !LoadLibraryW(L"HELPER_LIB")', True),
        ('return !GetModuleHandleA("helper_lib")', True),
        ('return !LoadLibraryExA("bin\\\\Helper_Lib", 0, 0)', True),
        ('char name[] = "helper_lib"; return !LoadLibraryA(name)', True),
        ('return !LoadLibraryA("my_helper_lib")', False),
        ("return !LoadLibraryA(GetCommandLineA())", False),
    ],
)
def test_an_imported_dll_keeps_its_name_if_it_is_opened_without_the_suffix(tmp_path, code, keeps_name):
    # Its function has its name too, which is no reason to keep that.
    helper = windows.dll(tmp_path / "other/helper_lib.dll")
    wheel = windows_wheel(tmp_path, f"int helper_lib(void); helper_lib(); {code};", needs=[helper])
    result, _ = bundled(wheel, add_path=[tmp_path / "bin", helper.parent])
    assert ("demo.libs/helper_lib.dll" in members(result.path)) == keeps_name

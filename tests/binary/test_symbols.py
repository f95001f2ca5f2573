"""The readers of symbols, against pyelftools, pefile and the real linkers."""

import contextlib
import random

import pefile
import pytest
from elftools.elf.elffile import ELFFile

from felloe.binary.elf.symbols import ElfExports, gnu_hash, relocated_names
from felloe.binary.pe.symbols import Forwarder, PeExports, read_imports
from felloe.blob import BytesBlob, FileBlob
from felloe.errors import FormatError
from support.commands import run
from support.native import library
from support.rigs import require
from support.windows import dll

LONG = "x" * 5000
SOURCE = f"""
int needed(void); __attribute__((weak)) int maybe(void);
int plain(void) {{ return needed() + maybe(); }}
int {LONG}(void) {{ return 1; }}
__attribute__((weak)) int feeble(void) {{ return 1; }}
__attribute__((visibility("hidden"))) int unseen(void) {{ return 1; }}
__thread int per_thread;
int old_both(void) {{ return 1; }} int new_both(void) {{ return 2; }}
__asm__(".symver old_both, both@V1"); __asm__(".symver new_both, both@@V2");
""" + "".join(f"int many{number};" for number in range(300))


def versioned_library(folder, style, cc="gcc"):
    (folder / "map").write_text("V1 { global: feeble; }; V2 { global: plain; } V1;")
    flags = [f"-Wl,--hash-style={style}", f"-Wl,--version-script={folder}/map"]
    return library(folder / "libx.so", source=SOURCE, flags=flags, cc=cc)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
@pytest.mark.parametrize("cc", ["gcc", "i686-linux-gnu-gcc", "s390x-linux-gnu-gcc"])
def test_elf_exports_are_found_through_either_hash_table(tmp_path, style, cc):
    path = versioned_library(tmp_path, style, cc)
    with path.open("rb") as file:
        symbols = list(ELFFile(file).get_section_by_name(".dynsym").iter_symbols())
    defined = {
        s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF" and s["st_info"]["bind"] != "STB_LOCAL"
    }
    exports = ElfExports(FileBlob(path))

    assert set(exports.names()) == defined >= {"plain", LONG, "per_thread", "many299"}
    assert all(name in exports for name in defined)
    assert not any(name in exports for name in ("unseen", "needed", "maybe", "plai", "many300", ""))
    assert sorted(exports.definitions("both")) == [("V1", 2, False, False), ("V2", 3, True, False)]
    assert exports.definitions("feeble") == [("V1", 2, True, True)]
    assert exports.definitions("many0") == [("", 1, True, False)]
    assert sorted(exports.names_containing("many29")) == ["many29", *(f"many29{n}" for n in range(10))]
    assert relocated_names(FileBlob(path)) >= {"needed", "maybe"}
    assert "many0" not in relocated_names(FileBlob(path))


def test_the_gnu_hash_of_any_bytes():
    name = bytes(range(1, 256)) * 5
    expected = 5381
    for byte in name:
        expected = (expected * 33 + byte) % 2**32
    assert gnu_hash(name) == expected


def dll_pair(folder):
    (folder / "x.def").write_text(
        "LIBRARY x.dll\nEXPORTS\nby_name @3\nby_number @7 NONAME\nonward = other.target @9\n"
    )
    source = "int by_name(void) { return 1; } int by_number(void) { return 2; }"
    provider = dll(
        folder / "x.dll", source=source, flags=[folder / "x.def", f"-Wl,--out-implib={folder}/x.a"]
    )
    calls = "int by_name(void), by_number(void); int user(void) { return by_name() + by_number(); }"
    return provider, dll(folder / "user.dll", source=calls, flags=[folder / "x.a"])


def test_pe_imports_and_exports(tmp_path):
    provider, user = dll_pair(tmp_path)
    expected = [
        (entry.dll.decode(), tuple(s.name.decode() if s.name else s.ordinal for s in entry.imports), False)
        for entry in pefile.PE(user).DIRECTORY_ENTRY_IMPORT
    ]
    assert read_imports(FileBlob(user)) == expected
    assert set(dict(each[:2] for each in expected)["x.dll"]) == {"by_name", 7}

    exports = PeExports(FileBlob(provider))
    assert list(exports.names()) == ["by_name", "onward"]
    assert [symbol for symbol in ("by_name", "by_number", "a", "z", 2, 3, 4, 7, 10) if symbol in exports] == [
        *("by_name", 3, 7)
    ]
    assert exports.forwarder("by_name") is None
    assert exports.forwarders() == [exports.forwarder("onward")] == [Forwarder("other.dll", "target")]


def test_delay_loaded_imports(tmp_path):
    (tmp_path / "x.def").write_text("LIBRARY x.dll\nEXPORTS\nx\n")
    run(require("llvm-dlltool"), "-m", "i386:x86-64", "-d", tmp_path / "x.def", "-l", tmp_path / "x.lib")
    (tmp_path / "u.c").write_text("int x(void); int u(void) { return x(); } void __delayLoadHelper2() {}")
    run(require("clang"), "--target=x86_64-pc-windows-msvc", "-c", "u.c", "-o", "u.obj", cwd=tmp_path)
    link = ["/dll", "/noentry", "/export:u", "/delayload:x.dll", "u.obj", "x.lib", "/out:u.dll"]
    run(require("lld-link"), *link, cwd=tmp_path)
    assert read_imports(FileBlob(tmp_path / "u.dll")) == [("x.dll", ("x",), True)]


def mutations(data, first, last):
    generator = random.Random(0)
    for _ in range(400):
        changed = bytearray(data)
        for _ in range(4):
            changed[generator.randrange(first, last)] = generator.choice([0, 1, 0x80, 0xFF])
        yield BytesBlob(bytes(changed))


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_damaged_elf_tables_raise_only_format_errors(tmp_path, style):
    refused = 0
    for blob in mutations(versioned_library(tmp_path, style).read_bytes(), 64, 4000):
        try:
            exports = ElfExports(blob)
            [exports.definitions(name) for name in ("plain", "both", "many7", "absent")]
            relocated_names(blob)
        except FormatError:
            refused += 1
    assert 0 < refused < 400


def test_damaged_pe_tables_raise_only_format_errors(tmp_path):
    data = dll_pair(tmp_path)[0].read_bytes()
    start = data.index(b"x.dll") - 100
    read = 0
    for blob in mutations(data, start, start + 1200):
        with contextlib.suppress(FormatError):
            exports = PeExports(blob)
            read += "by_name" in exports and len(exports.forwarders()) == 1 and bool(read_imports(blob))
    assert 0 < read < 400

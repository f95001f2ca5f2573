"""Edited files must load, read cleanly in readelf, and obey rules that only older systems enforce."""

import ctypes
import shutil
import struct
from itertools import pairwise

import pytest
from elftools.elf.elffile import ELFFile

from felloe import Error
from felloe.binary import read_binary
from felloe.binary.elf.alias import alias_library
from felloe.binary.elf.editor import ElfEdit, edit_elf
from felloe.blob import FileBlob, PatchedBlob
from support.commands import run
from support.native import call, compile_c, dynamic, library, program
from support.rigs import published_wheel, require
from support.wheels import unpack

LONG = "/nowhere/" + "x" * 300
MANY = (
    "libm.so.6",
    "libdl.so.2",
    "librt.so.1",
    "libanl.so.1",
    "libutil.so.1",
    "libresolv.so.2",
    "libpthread.so.0",
)
MOVABLE = (".interp", ".note", ".gnu.hash", ".hash", ".dynsym", ".dynstr", ".dynamic", ".gnu.version")


def apply(path, **changes):
    blob = FileBlob(path)
    patch, facts = edit_elf(blob, read_binary(blob), ElfEdit(**changes))
    before = sections(path)
    data = b"".join(PatchedBlob(blob, patch).chunks())
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(data)
    path.chmod(mode)
    after = sections(path)
    for name in (name for name in before if not name.startswith(MOVABLE)):
        assert after[name] == before[name], name
    if before:
        assert after[".dynstr"][1].startswith(before[".dynstr"][1])
    assert_layout(path)
    return facts


def sections(path):
    """Each loaded section's address and bytes. One that is all zeros, such as .bss, gives its size."""
    found = {}
    with path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & 2:
                content = section["sh_size"] if section["sh_type"] == "SHT_NOBITS" else section.data()
                found[section.name] = (section["sh_addr"], content)
    return found


def segments(path, kind):
    with path.open("rb") as file:
        return [segment.header for segment in ELFFile(file).iter_segments(kind)]


def assert_layout(path):
    loads = segments(path, "PT_LOAD")
    for load in loads:
        assert (load.p_vaddr - load.p_offset) % load.p_align == 0
    for low, high in pairwise(loads):
        assert low.p_vaddr + low.p_memsz <= high.p_vaddr
    (table,) = segments(path, "PT_DYNAMIC")
    assert any(load.p_flags & 2 and 0 <= table.p_vaddr - load.p_vaddr < load.p_memsz for load in loads)
    if segments(path, "PT_INTERP"):
        # Where kernels before 5.18 tell the loader that the program headers are.
        (headers,) = segments(path, "PT_PHDR")
        with path.open("rb") as file:
            assert headers.p_vaddr == loads[0].p_vaddr - loads[0].p_offset + ELFFile(file)["e_phoff"]


def assert_new_segment_suits_large_pages(path):
    *others, new = segments(path, "PT_LOAD")
    assert (new.p_vaddr - new.p_offset) % 65536 == 0
    assert new.p_vaddr // 65536 > (others[-1].p_vaddr + others[-1].p_memsz - 1) // 65536
    assert new.p_align == max(load.p_align for load in others)


def build(tmp_path, kind, *flags, cc="gcc"):
    """A file that needs libdep.so.1, which is then moved to where only an edit finds it."""
    dep = library(tmp_path / "libdep.so.1", value=41, cc=cc)
    if kind == "library":
        path = library(tmp_path / "libtop.so", needs=[dep], value=0, flags=flags, cc=cc)
    else:
        path = program(
            tmp_path / "top",
            needs=[dep],
            flags=[*flags, *{"pie": ["-fPIE", "-pie"], "fixed": ["-no-pie"]}[kind]],
            cc=cc,
        )
    (tmp_path / "deps").mkdir()
    dep.rename(tmp_path / "deps/libdep-renamed.so.1")
    return path


def relink(path):
    apply(path, search_path=(LONG, "$ORIGIN/deps"), rename_needed={"libdep.so.1": "libdep-renamed.so.1"})


def result(path):
    return call(path) if path.suffix == ".so" else int(run(path).stdout)


@pytest.mark.parametrize("extra", [[], ["-Wl,--build-id=none"], ["-Wl,-z,max-page-size=0x200000"]], ids=str)
@pytest.mark.parametrize("kind", ["library", "pie", "fixed"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_every_linkers_layout_loads_before_and_after_strip(tmp_path, linker, kind, extra):
    require(f"ld.{linker}")
    path = build(tmp_path, kind, f"-fuse-ld={linker}", *extra)
    lowest = segments(path, "PT_LOAD")[0].p_vaddr
    relink(path)
    assert dynamic(path)["RPATH"] == [f"{LONG}:$ORIGIN/deps"]
    assert segments(path, "PT_LOAD")[0].p_vaddr == lowest
    assert_new_segment_suits_large_pages(path)
    assert result(path) == 41
    for tool in ("strip", "llvm-strip", "eu-strip"):
        copy = shutil.copy(path, tmp_path / tool)
        run(require(tool), copy)
        assert (call(copy, "top") if kind == "library" else int(run(copy).stdout)) == 41, tool


@pytest.mark.parametrize("kind", ["library", "pie", "fixed"])
@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_files_that_patchelf_has_rewritten(tmp_path, kind, linker):
    path = build(tmp_path, kind, f"-fuse-ld={linker}")
    run(require("patchelf"), "--set-rpath", "/patchelf" * 20, path)
    relink(path)
    assert dynamic(path)["RUNPATH"] == []
    assert result(path) == 41


def with_abandoned_segments(tmp_path, *flags):
    """patchelf moves the tables that it grows, and leaves their earlier segments behind."""
    path = build(tmp_path, "library", *flags)
    for length in (100, 3000, 6000, 12000, 24000):
        run(require("patchelf"), "--set-rpath", "/p" * length + ":$ORIGIN/deps", path)
        run("patchelf", "--add-needed", "libm.so.6", path)
    return path


@pytest.mark.parametrize(
    "search_path", [(LONG, "$ORIGIN/deps"), ("$ORIGIN/deps",)], ids=["grown", "in place"]
)
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_an_edit_mends_a_file_that_strip_would_have_broken(tmp_path, linker, search_path):
    path = with_abandoned_segments(tmp_path, f"-fuse-ld={linker}")
    (tmp_path / "deps/libdep-renamed.so.1").rename(tmp_path / "deps/libdep.so.1")
    run("strip", "-o", tmp_path / "unedited.so", path)
    assert read_binary(FileBlob(tmp_path / "unedited.so")).layout_faults
    apply(path, search_path=search_path)
    run("strip", path)
    assert result(path) == 41


def test_a_segment_with_data_but_no_section_is_kept(tmp_path):
    path = with_abandoned_segments(tmp_path)
    with path.open("rb") as file:
        parsed = ELFFile(file)
        blank, *_, used = [
            load.header
            for load in parsed.iter_segments("PT_LOAD")
            if not any(map(load.section_in_segment, list(parsed.iter_sections())[1:]))
        ]
    with path.open("r+b") as file:
        file.seek(used.p_offset + used.p_filesz - 7)
        file.write(b"payload")
    relink(path)
    assert used in segments(path, "PT_LOAD") and blank not in segments(path, "PT_LOAD")


def test_a_name_past_the_limit_is_refused_as_such(tmp_path):
    path = library(tmp_path / "libtop.so", rpath="/p" * 40000)
    with pytest.raises(Error, match="over 64 KiB long"):
        read_binary(FileBlob(path))


@pytest.mark.parametrize("kind", ["library", "pie"])
def test_aarch64_under_qemu(tmp_path, kind):
    cc, qemu = "aarch64-linux-gnu-gcc", [require("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    path = build(tmp_path, kind, cc=cc)
    relink(path)
    assert_new_segment_suits_large_pages(path)
    runner = (
        path
        if kind == "pie"
        else program(tmp_path / "main", needs=[path], flags=["-Wl,-rpath,$ORIGIN"], cc=cc)
    )
    assert run(*qemu, runner).stdout == "41\n"
    run("aarch64-linux-gnu-strip", path)
    assert run(*qemu, "-p", "65536", runner).stdout == "41\n"


def test_musl(tmp_path):
    path = build(tmp_path, "pie", cc="musl-gcc")
    relink(path)
    assert result(path) == 41


def drop_section_headers(path):
    data = bytearray(path.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    path.write_bytes(data)


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"], ["-fuse-ld=lld"]], ids=str)
@pytest.mark.parametrize("kind", ["library", "pie", "fixed"])
def test_files_without_section_headers(tmp_path, kind, flags):
    path = build(tmp_path, kind, *flags)
    drop_section_headers(path)
    relink(path)
    assert result(path) == 41


def retype_notes(path):
    """Leave no program header that could be spared."""
    data = bytearray(path.read_bytes())
    for at in range(64, 64 + 56 * struct.unpack_from("<H", data, 56)[0], 56):
        if data[at : at + 4] == b"\4\0\0\0":
            data[at : at + 4] = struct.pack("<I", 0x60000123)
    path.write_bytes(data)


@pytest.mark.parametrize("kind", ["pie", "fixed"])
def test_a_programs_table_that_must_move_goes_where_old_kernels_look(tmp_path, kind):
    path = build(tmp_path, kind)
    drop_section_headers(path)
    retype_notes(path)
    relink(path)
    assert struct.unpack_from("<Q", path.read_bytes(), 32)[0] > 70000
    assert result(path) == 41


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]], ids=str)
def test_a_header_table_that_is_already_in_a_trailing_segment(tmp_path, flags):
    path = build(tmp_path, "library", *flags)
    data = bytearray(path.read_bytes())
    count = struct.unpack_from("<H", data, 56)[0]
    at, size, loads = -(-len(data) // 4096) * 4096, (count + 1) * 56, len(segments(path, "PT_LOAD"))
    new = struct.pack("<II6Q", 1, 4, at, 0x100000, 0x100000, size, size, 4096)
    table = data[64 : 64 + loads * 56] + new + data[64 + loads * 56 : 64 + count * 56]
    struct.pack_into("<Q", data, 32, at)
    struct.pack_into("<H", data, 56, count + 1)
    path.write_bytes(data.ljust(at, b"\0") + table)
    relink(path)
    assert dynamic(path)["RPATH"]
    assert result(path) == 41


def placing_first(folder, section, kind):
    """The linker's own script, with one more section right behind the headers."""
    script = run("ld", kind, "--verbose").stdout.split("=" * 50)[1]
    (folder / "first.ld").write_text(script.replace("SIZEOF_HEADERS;", f"SIZEOF_HEADERS; {section}"))
    return folder / "first.ld"


def test_section_headers_right_behind_the_program_headers_are_not_overwritten(tmp_path):
    script = placing_first(tmp_path, ".gap : { LONG(1); . += 4000; }", "-pie")
    path = build(tmp_path, "pie", f"-Wl,-T,{script}")
    data = bytearray(path.read_bytes())
    (old,), (count, _, sections_count) = (
        struct.unpack_from("<Q", data, 40),
        struct.unpack_from("<3H", data, 56),
    )
    new, table = 64 + 56 * count, bytearray(data[old : old + 64 * sections_count])
    table[64:128] = bytes(64)
    data[new : new + len(table)] = table
    struct.pack_into("<Q", data, 40, new)
    path.write_bytes(data)
    relink(path)
    assert dynamic(path)["RPATH"]
    assert result(path) == 41


def test_device_code_right_behind_the_headers_stays_put(tmp_path):
    script = placing_first(tmp_path, ".nv_fatbin : { *(.nv_fatbin) }", "-shared")
    source = """__attribute__((section(".nv_fatbin")))
    static const volatile char code[100] = {1, 2, 3, [99] = 4};
    int fat(void) { int sum = 0; for (int i = 0; i < 100; i++) sum += code[i]; return sum; }"""
    path = library(tmp_path / "libfat.so", source=source, flags=[f"-Wl,-T,{script}"])
    assert sections(path)[".nv_fatbin"][0] < 1024
    apply(path, search_path=(LONG,))
    assert call(path) == 10
    run("strip", path)
    assert call(path) == 10


def versioned(folder, name, node, cc="gcc"):
    (folder / f"{name}.map").write_text(f"{node} {{ global: *; }};")
    return library(folder / name, flags=[f"-Wl,--version-script={folder / name}.map"], cc=cc)


def test_every_version_need_follows_a_rename_in_one_pass(tmp_path):
    needs = [versioned(tmp_path, f"libv{n}.so.1", f"V{n}") for n in range(4)]
    top = library(tmp_path / "libtop.so", needs=needs)
    renames = {need.name: need.name.replace(".so", "-new.so") for need in (needs[0], needs[3])}
    for old, new in renames.items():
        apply((tmp_path / old).rename(tmp_path / new), soname=new)
    apply(top, rename_needed=renames, soname="libtop-new.so", search_path=("$ORIGIN",))
    facts = dynamic(top)
    assert facts["NEEDED"][:4] == ["libv0-new.so.1", "libv1.so.1", "libv2.so.1", "libv3-new.so.1"]
    assert (facts["SONAME"], facts["RPATH"]) == (["libtop-new.so"], ["$ORIGIN"])
    assert call(top) == 5


def test_a_version_named_like_the_soname_keeps_its_name(tmp_path):
    need = versioned(tmp_path, "libcrypto.so.10", "libcrypto.so.10")
    top = library(tmp_path / "libtop.so", needs=[need])
    apply(need.rename(tmp_path / "libcrypto-1.so.10"), soname="libcrypto-1.so.10")
    apply(top, rename_needed={"libcrypto.so.10": "libcrypto-1.so.10"}, search_path=("$ORIGIN",))
    assert call(top) == 2


def test_removing_a_need_that_supplies_versions_is_refused(tmp_path):
    top = library(tmp_path / "libtop.so", needs=[versioned(tmp_path, "libv.so.1", "V")])
    with pytest.raises(Error, match=r"versioned symbols from libv\.so\.1"):
        apply(top, remove_needed=frozenset({"libv.so.1"}))


def test_a_symbol_stored_as_the_tail_of_the_search_path_survives(tmp_path):
    need = library(tmp_path / "liblib.so")
    top = library(tmp_path / "libtop.so", needs=[need], rpath="/a/long/way/to/lib")
    assert b"\0lib\0" not in sections(top)[".dynstr"][1]
    apply(top, search_path=("$ORIGIN",))
    assert call(top) == 2


@pytest.mark.parametrize("kind", ["rpath", "runpath"])
def test_dropping_the_last_entries_of_a_search_path_changes_one_byte(tmp_path, kind):
    need = library(tmp_path / "libneed.so")
    top = library(tmp_path / "libtop.so", needs=[need], **{kind: "$ORIGIN:/build/lib:/opt/lib"})
    blob, before = FileBlob(top), top.read_bytes()
    patch, _ = edit_elf(blob, read_binary(blob), ElfEdit(search_path=("$ORIGIN",), runpath=kind == "runpath"))
    after = b"".join(PatchedBlob(blob, patch).chunks())
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1
    top.write_bytes(after)
    assert dynamic(top)[kind.upper()] == ["$ORIGIN"]
    assert call(top) == 2


def test_a_search_path_that_another_entry_shares_is_not_cut(tmp_path):
    shared = "$ORIGIN:/build/lib"
    top = library(tmp_path / "libtop.so", rpath=shared, flags=[f"-Wl,--auxiliary,{shared}"])
    apply(top, search_path=("$ORIGIN",))
    assert dynamic(top)["RPATH"] == ["$ORIGIN"]
    assert shared in run("readelf", "-d", top).stdout


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_repeated_edits_reuse_one_segment(tmp_path, linker):
    path = build(tmp_path, "library", f"-fuse-ld={linker}")
    relink(path)
    size, loads = path.stat().st_size, len(segments(path, "PT_LOAD"))
    paths = [(f"/{'y' * n}", "$ORIGIN/deps") for n in range(1, 21)]
    for search_path in paths:
        apply(path, search_path=search_path)
    assert len(segments(path, "PT_LOAD")) == loads
    assert path.stat().st_size == size + sum(len(":".join(entries)) + 1 for entries in paths)
    blob = FileBlob(path)
    assert edit_elf(blob, read_binary(blob), ElfEdit(search_path=paths[-1])) is None
    apply(
        path,
        add_needed=(
            "libm.so.6",
            "libdl.so.2",
            "librt.so.1",
            "libz.so.1",
            "libanl.so.1",
            "libutil.so.1",
            "libresolv.so.2",
        ),
    )
    run("strip", path)
    assert result(path) == 41


def test_the_dynamic_symbol_follows_its_section(tmp_path):
    source = "extern char _DYNAMIC[]; long top(void) { return (long)_DYNAMIC; }"
    path = library(tmp_path / "libtop.so", source=source, flags=["-fuse-ld=lld"])
    apply(path, search_path=("$ORIGIN",))
    with path.open("rb") as file:
        (found,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("_DYNAMIC")
    assert found["st_value"] == segments(path, "PT_DYNAMIC")[0].p_vaddr


@pytest.mark.parametrize("has_header", [True, False])
def test_an_executable_stack_is_seen_and_cleared(tmp_path, has_header):
    if has_header:
        path = library(tmp_path / "libtop.so", flags=["-Wl,-z,execstack"])
    else:
        path = library(tmp_path / "libtop.so", flags=["-fuse-ld=lld", "-Wl,-z,nognustack"])
    assert read_binary(FileBlob(path)).executable_stack
    apply(path, clear_executable_stack=True)
    assert [stack.p_flags for stack in segments(path, "PT_GNU_STACK")] == [6]
    assert call(path) == 1


def test_a_huge_bss_needs_no_padding(tmp_path):
    path = library(
        tmp_path / "libtop.so", source="int top(void) { static char b[1900000000]; return ++b[1000]; }"
    )
    apply(path, search_path=(LONG,))
    assert path.stat().st_size < 50_000
    assert call(path) == 1


def test_offsets_past_4_gib(tmp_path):
    path = build(tmp_path, "library")
    data = bytearray(path.read_bytes())
    (old,), far = struct.unpack_from("<Q", data, 40), 4_400_000_000
    struct.pack_into("<Q", data, 40, far)
    with path.open("wb") as file:
        file.write(data)
        file.seek(far)
        file.write(data[old:])
    blob = FileBlob(path)
    edit = ElfEdit(search_path=("$ORIGIN/deps",), rename_needed={"libdep.so.1": "libdep-renamed.so.1"})
    patch, _ = edit_elf(blob, read_binary(blob), edit)
    with path.open("r+b") as file:
        for at, new in (*patch.overwrites, (blob.size + patch.padding, patch.tail)):
            file.seek(at)
            file.write(new)
    assert segments(path, "PT_LOAD")[-1].p_offset > far
    assert result(path) == 41


@pytest.mark.parametrize(
    ("target", "architecture"),
    [("powerpc", "ppc"), ("powerpc64", "ppc64"), ("powerpc64le", "ppc64le"), ("riscv64", "riscv64")],
)
def test_machines_that_no_test_runs_read_cleanly_after_an_edit(tmp_path, target, architecture):
    flags = [f"--target={target}-linux-gnu", "-nostdlib", "-fuse-ld=lld", "-mno-relax"]
    need = library(tmp_path / "libdep.so.1", flags=flags, cc="clang")
    path = library(tmp_path / "libtop.so", needs=[need], runpath="$ORIGIN:/x", flags=flags, cc="clang")
    facts = read_binary(FileBlob(path))
    assert (facts.architecture, facts.soname, facts.needed) == (architecture, "libtop.so", ("libdep.so.1",))
    assert (facts.runpath, set(facts.imports)) == (("$ORIGIN", "/x"), {"dep"})
    apply(path, search_path=(LONG,), soname="libnew.so", add_needed=MANY)
    expected = {"NEEDED": ["libdep.so.1", *MANY], "SONAME": ["libnew.so"], "RPATH": [LONG], "RUNPATH": []}
    assert dynamic(path) == expected


# The compiler's prefix, and the emulator.
OTHER_MACHINES = {
    "i686-linux-gnu": "qemu-i386",
    "arm-linux-gnueabihf": "qemu-arm",
    "s390x-linux-gnu": "qemu-s390x",
}


def run_on(machine, program):
    """Run a program under the machine's own loader, which must not read this machine's cache of libraries."""
    root = f"/usr/{machine}"
    return run(OTHER_MACHINES[machine], "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib", program).stdout


@pytest.mark.parametrize("kind", ["library", "pie", "fixed"])
@pytest.mark.parametrize("machine", OTHER_MACHINES)
def test_32_bit_and_big_endian_files_under_qemu(tmp_path, machine, kind):
    cc = f"{machine}-gcc"
    path = build(tmp_path, kind, cc=cc)
    relink(path)
    # More names than the dynamic section has room for.
    apply(path, add_needed=MANY)
    assert dynamic(path)["RPATH"] == [f"{LONG}:$ORIGIN/deps"]
    runner = path
    if kind == "library":
        runner = program(tmp_path / "main", needs=[path], flags=["-Wl,-rpath,$ORIGIN"], cc=cc)
    assert run_on(machine, runner) == "41\n"
    run(f"{machine}-strip", path)
    assert run_on(machine, runner) == "41\n"


@pytest.mark.parametrize("machine", OTHER_MACHINES)
def test_versioned_needs_and_aliases_under_qemu(tmp_path, machine):
    cc = f"{machine}-gcc"
    need = versioned(tmp_path, "libv.so.1", "V", cc=cc)
    top = library(tmp_path / "libtop.so.1", needs=[need], cc=cc)
    apply(need.rename(tmp_path / "libv-new.so.1"), soname="libv-new.so.1")
    apply(top, rename_needed={"libv.so.1": "libv-new.so.1"}, search_path=("$ORIGIN",))
    alias = tmp_path / "libtop.so"
    alias.write_bytes(alias_library(FileBlob(top), top.name, "$ORIGIN", "libtop.so", linkable=True))
    assert dynamic(alias)["NEEDED"] == [top.name]
    runner = program(tmp_path / "main", needs=[alias], flags=["-Wl,-rpath,$ORIGIN"], cc=cc)
    assert run_on(machine, runner) == "2\n"


READS_DYNAMIC = """#include <link.h>
#include <string.h>
int dep(void);
int top(void) {
    const char *strings = 0;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
        if (entry->d_tag == DT_STRTAB) strings = (const char *)entry->d_un.d_ptr;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
        if (entry->d_tag == DT_RPATH && strstr(strings + entry->d_un.d_val, "deps")) return dep();
    return -1;
}"""


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_code_that_reads_its_own_dynamic_section_sees_the_edit(tmp_path, optimisation):
    dep = library(tmp_path / "deps/libdep.so.1", value=41)
    flags = ["-fuse-ld=lld", "-s", optimisation]
    path = library(tmp_path / "libtop.so", needs=[dep], source=READS_DYNAMIC, flags=flags)
    assert apply(path, search_path=("$ORIGIN/deps",)).edit_risks == ()
    assert call(path) == 41
    (risk,) = apply(path, add_needed=MANY).edit_risks
    assert "reads its own dynamic section" in risk


def test_a_full_dynamic_section_that_no_code_reads_moves_without_remark(tmp_path):
    path = build(tmp_path, "library", "-fuse-ld=lld")
    assert apply(path, add_needed=MANY).edit_risks == ()


def test_a_note_that_the_code_reads_is_not_overwritten(tmp_path):
    source = """__attribute__((section(".note.mine"), aligned(4)))
    static const volatile int note[] = {4, 4, 1, 0x656e69, 41};
    int top(void) { return note[4]; }"""
    path = library(tmp_path / "libtop.so", source=source, flags=["-Wl,--build-id=none"])
    apply(path, search_path=(LONG,))
    assert call(path) == 41


def test_an_appended_payload_stays_at_the_end_and_behind_the_section_headers(tmp_path):
    source = """#include <elf.h>
    #include <stdio.h>
    int main(void) {
        char last[8] = "", first[8] = "";
        Elf64_Ehdr header;
        FILE *self = fopen("/proc/self/exe", "r");
        fread(&header, sizeof header, 1, self);
        fseek(self, header.e_shoff + header.e_shnum * header.e_shentsize, SEEK_SET);
        fread(first, 1, 5, self);
        fseek(self, -4, SEEK_END);
        fread(last, 1, 4, self);
        printf("%s %s", first, last);
    }"""
    path = compile_c(tmp_path / "tool", source)
    path.write_bytes(path.read_bytes() + b"FIRST" + bytes(999) + b"LAST")
    for search_path in (LONG, LONG + "er"):
        (risk,) = apply(path, search_path=(search_path,)).edit_risks
        assert "appended" in risk
        assert run(path).stdout == "FIRST LAST"


def test_an_alias_reaches_the_one_real_library(tmp_path):
    real = compile_c(
        tmp_path / "libcount.so.1", "int count(void) { static int n; return ++n; }", "-shared", "-fPIC"
    )
    alias = tmp_path / "libcount.so"
    alias.write_bytes(alias_library(FileBlob(real), "libcount.so.1", "$ORIGIN", linkable=True))
    assert dynamic(alias)["NEEDED"] == ["libcount.so.1"]
    assert read_binary(FileBlob(alias)).is_alias and not read_binary(FileBlob(real)).is_alias
    run("strip", alias)
    assert [ctypes.CDLL(path).count() for path in (alias, real, alias)] == [1, 2, 3]


@pytest.mark.parametrize(
    "requirement",
    [
        "pillow==11.3.0",
        *(pytest.param(r, marks=pytest.mark.full) for r in ("numpy==2.3.3", "av==15.1.0", "lxml==6.0.2")),
    ],
)
def test_published_libraries_survive_an_edit_and_a_strip(tmp_path, requirement):
    root = unpack(published_wheel(requirement), tmp_path)
    paths = [path for path in root.rglob("*.so*") if path.read_bytes()[:4] == b"\x7fELF"]
    libs = [f"{folder}" for folder in root.glob("*.libs")]
    assert len(paths) > 5
    for path in paths:
        apply(path, search_path=(LONG, *libs))
    load = ["python", "-c", "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]", *paths]
    run(*load)
    run("strip", *paths)
    run(*load)

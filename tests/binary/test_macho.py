"""The Mach-O reader and editor, against LLVM's tools, cctools, sigtool and published files."""

import os
import re
import shutil
import struct
import zipfile

import pytest

import felloe
from felloe.binary.macho import (
    HeaderFullError,
    MachOEdit,
    SignatureChange,
    edit_macho,
    is_macho,
    join_slices,
    read_exports,
    read_imports,
    read_macho,
    read_signature,
    split_slices,
    stale_pages,
)
from felloe.binary.macho.layout import MachOLayout
from felloe.binary.macho.signature import AdHocSigner
from felloe.binary.macho.symbols import FLAT_LOOKUP, ExportTrie
from felloe.blob import BytesBlob
from felloe.errors import FormatError
from support import macos
from support.commands import run
from support.rigs import published_wheel

PILLOW_ARM = ("pillow==13.0.0", "macosx_11_0_arm64")
# Built for 10.10, so its signatures have both SHA-1 and SHA-256 hashes.
PILLOW_INTEL = ("pillow==13.0.0", "macosx_10_10_x86_64")
# Built for 14.0, so its imports are chained fixups.
TORCHVISION = ("torchvision==0.29.2", "macosx_14_0_arm64")
# Signed with Intel's certificate.
TBB = ("tbb==2021.10.0", "macosx_11_0_x86_64")


def published_binaries(wheel):
    with zipfile.ZipFile(published_wheel(*wheel)) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    return {name: data for name, data in contents.items() if is_macho(data[:8])}


def facts(path):
    return read_macho(BytesBlob(path.read_bytes()))


def edited(data, **changes):
    blob = BytesBlob(data)
    result = edit_macho(blob, read_macho(blob), MachOEdit(**changes), "libx.dylib")
    return result.blob.reader().read(0, result.blob.size), result.signature_changes


def edit_file(path, **changes):
    data, signature_changes = edited(path.read_bytes(), **changes)
    path.write_bytes(data)
    return signature_changes


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("macho")
    options = {"architectures": macos.UNIVERSAL, "minimum": {"x86_64": "10.13", "arm64": "12.3"}}
    first = macos.dylib(folder / "libfirst.dylib", install_name="@rpath/libfirst.dylib", **options)
    weak = macos.dylib(folder / "libweak.dylib", install_name="/opt/libweak.dylib", **options)
    source = (
        "int first(void), weak(void) __attribute__((weak_import)); int x(void) { return first() + weak(); }"
    )
    options |= {"needs": [first], "source": source, "install_name": "/build/libx.dylib"}
    options |= {"rpaths": ["/build/lib", "@loader_path"], "flags": ["-weak_library", weak]}
    macos.dylib(folder / "fat.dylib", **options)
    macos.dylib(folder / "thin.dylib", **options | {"architectures": ["arm64"]})
    options["flags"].append("-no_adhoc_codesign")
    macos.dylib(folder / "unsigned-fat.dylib", **options)
    macos.dylib(folder / "unsigned.dylib", **options | {"architectures": ["arm64"]})
    return folder


@pytest.fixture
def copy(built, tmp_path):
    return lambda name, to=None: tmp_path / shutil.copy(built / name, tmp_path / (to or name))


def test_reads_each_slice_of_a_fat_file(built):
    binary = facts(built / "fat.dylib")
    assert (binary.target.architectures, binary.role, binary.is_fat) == (("arm64", "x86_64"), "library", True)
    assert binary.soname == "/build/libx.dylib"
    assert binary.needed == ("@rpath/libfirst.dylib", "/opt/libweak.dylib", macos.SYSTEM)
    assert binary.search_path == ("/build/lib", "@loader_path")
    arm, intel = binary.slice_for("arm64"), binary.slice_for("x86_64")
    assert [dependency.weak for dependency in arm.dependencies] == [False, True, False]
    assert (arm.minimum_version, arm.sdk_version, arm.signed) == ((12, 3, 0), (14, 0, 0), True)
    assert (intel.minimum_version, intel.platforms, intel.signed) == ((10, 13, 0), ("macOS",), False)
    assert 512 <= arm.spare_room < 544


def test_roles(tmp_path):
    assert facts(macos.program(tmp_path / "tool")).role == "program"
    module = facts(macos.extension(tmp_path / "_C.so"))
    assert (module.role, module.soname) == ("library", "")
    (tmp_path / "a.c").write_text("int a;")
    for architecture in macos.UNIVERSAL:
        run("clang", "-target", f"{architecture}-apple-macos11", "-c", "a.c", "-o", "a.o", cwd=tmp_path)
        run(macos.llvm("llvm-libtool-darwin"), "-static", "a.o", "-o", f"{architecture}.a", cwd=tmp_path)
    run(macos.llvm("llvm-lipo"), "-create", "x86_64.a", "arm64.a", "-output", "fat.a", cwd=tmp_path)
    assert facts(tmp_path / "a.o").role == facts(tmp_path / "fat.a").role == "object"


def test_a_java_class_is_not_a_fat_file():
    assert not is_macho(b"\xca\xfe\xba\xbe\0\0\0\x34")


def test_a_truncated_file_is_refused(built):
    for name in ("fat.dylib", "thin.dylib"):
        with pytest.raises(FormatError, match="cut short"):
            read_macho(BytesBlob((built / name).read_bytes()[:-1]))


def test_commands_that_ran_into_the_code_are_refused(tmp_path):
    path = macos.dylib(tmp_path / "libx.dylib", install_name="x", room=0)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 20, struct.unpack_from("<I", data, 20)[0] + 64)
    with pytest.raises(FormatError, match="into its first section"):
        read_macho(BytesBlob(bytes(data)))


def test_imports_have_ordinals_and_exports_are_looked_up(built, tmp_path):
    blob = BytesBlob((built / "fat.dylib").read_bytes())
    for found in read_macho(blob).slices:
        imports = {(each.name, each.ordinal, each.weak) for each in read_imports(found.open(blob))}
        assert imports == {("_first", 1, False), ("_weak", 2, True), ("dyld_stub_binder", 3, False)}
        exports = read_exports(found.open(blob))
        assert list(exports.names()) == ["_x"]
        assert [name in exports for name in ("_x", "_", "_xx", "")] == [True, False, False, False]
    module = BytesBlob(macos.extension(tmp_path / "_C.so").read_bytes())
    assert {each.name: each.ordinal for each in read_imports(module)}["_PyModuleDef_Init"] == FLAT_LOOKUP


def test_a_name_behind_an_edge_with_no_label_is_found():
    # As Apple's linker wrote _omp_init_lock beside _omp_init_lock_ in LLVM's OpenMP runtime.
    leaf = b"\x02\0\0\0"
    exports = ExportTrie(b"\0\x01a\0\x05" + b"\0\x02b\0\x0c\0\x10" + leaf + leaf)
    assert [name in exports for name in ("a", "ab", "ac")] == [True, True, False]
    assert sorted(exports.names()) == ["a", "ab"]
    with pytest.raises(FormatError, match="loop"):
        assert "a" in ExportTrie(b"\0\x01\0\0")


def test_a_loop_in_the_export_trie_is_refused():
    with pytest.raises(FormatError, match="loop"):
        list(ExportTrie(b"\0\x01a\0\0").names())


@pytest.mark.parametrize("wheel", [PILLOW_INTEL, TORCHVISION])
def test_published_files_read_as_llvm_reads_them(wheel, tmp_path):
    path = tmp_path / "file"
    binaries = sorted(published_binaries(wheel).values(), key=len)
    for data in binaries[::3]:
        path.write_bytes(data)
        blob = BytesBlob(data)
        binary = read_macho(blob)
        shown = macos.commands(path)
        assert (list(binary.needed), list(binary.search_path)) == (shown["needed"], shown["rpaths"])
        assert [binary.soname] == (shown["id"] or [""])
        defined = run(macos.llvm("llvm-nm"), "--extern-only", "--defined-only", "-j", path).stdout
        exports = read_exports(blob)
        assert set(exports.names()) == set(defined.split())
        assert all(name in exports for name in defined.split())
        table = run(macos.llvm("llvm-nm"), "-m", "-u", path).stdout
        imports = {each.name: each.ordinal for each in read_imports(blob)}
        for name, library in re.findall(r"external (\S+) \(from (\S+)\)", table):
            # A symbol that no code uses stays in the symbol table and is never bound.
            if imports.get(name, 0) > 0:
                assert os.path.basename(binary.needed[imports[name] - 1]).startswith(library)
        bound = {name for name, ordinal in imports.items() if ordinal > 0}
        assert bound <= set(table.split())
        assert len(imports) >= 0.8 * len(table.splitlines())


@pytest.mark.parametrize("name", ["thin.dylib", "fat.dylib"])
def test_an_edit_writes_the_commands_that_install_name_tool_does(copy, name):
    ours, theirs = copy(name), copy(name, "theirs.dylib")
    changes = edit_file(
        ours,
        install_name="@rpath/libx.dylib",
        rename_needed={"@rpath/libfirst.dylib": "@loader_path/.dylibs/libfirst.dylib"},
        rpaths=("@loader_path", "@loader_path/../a", "@loader_path/../b"),
    )
    tools = macos.cctools()
    flags = ["-id", "@rpath/libx.dylib", "-rpath", "@loader_path", "@loader_path/../a"]
    flags += ["-change", "@rpath/libfirst.dylib", "@loader_path/.dylibs/libfirst.dylib"]
    flags += ["-add_rpath", "@loader_path/../b"]
    environment = {"PATH": f"{tools}:{os.environ['PATH']}"}
    run(tools / "install_name_tool", *flags, theirs, env=environment)
    run(tools / "install_name_tool", "-rpath", "/build/lib", "@loader_path", theirs, env=environment)
    assert macos.commands(ours) == macos.commands(theirs)
    assert (
        "(compatibility version 0.0.0, current version 0.0.0, weak)"
        in run(tools / "otool", "-L", ours).stdout
    )
    assert changes == set()
    assert macos.signature_states(ours.read_bytes())[-1] == "valid"


def test_an_edit_and_its_reverse_restore_published_files():
    for wheel in (PILLOW_ARM, PILLOW_INTEL):
        for original in published_binaries(wheel).values():
            before = read_macho(BytesBlob(original))
            renames = {name: f"/x/{os.path.basename(name)}" for name in before.needed if name[0] == "@"}
            changed, _ = edited(original, rename_needed=renames, rpaths=(*before.search_path, "/y"))
            assert changed != original
            assert macos.signature_states(changed) == macos.signature_states(original)
            reverse = {new: old for old, new in renames.items()}
            restored, _ = edited(changed, rename_needed=reverse, rpaths=before.search_path)
            assert restored == original


def test_nothing_to_change_gives_the_same_blob(built):
    blob = BytesBlob((built / "fat.dylib").read_bytes())
    binary = read_macho(blob)
    edit = MachOEdit(install_name=binary.soname, rpaths=binary.search_path, rename_needed={"absent": "x"})
    assert edit_macho(blob, binary, edit, "x").blob is blob


def test_no_name_or_rpath_is_written_twice(copy):
    path = copy("thin.dylib")
    renames = dict.fromkeys(["@rpath/libfirst.dylib", "/opt/libweak.dylib"], "@loader_path/liba.dylib")
    edit_file(path, rename_needed=renames, rpaths=("/a", "/b", "/a"))
    shown = macos.commands(path)
    assert shown["needed"] == ["@loader_path/liba.dylib", "@loader_path/./liba.dylib", macos.SYSTEM]
    assert shown["rpaths"] == ["/a", "/b"]


def test_the_newer_form_of_a_load_command_keeps_its_flags(copy):
    path = copy("unsigned.dylib")
    data = bytearray(path.read_bytes())
    name = b"/opt/libweak.dylib\0"
    start = data.index(name) - 24
    data[start : start + 48] = struct.pack("<7I", 0xC, 48, 28, 0x1A741800, 0, 0, 1) + name.ljust(20, b"\0")
    changed, _ = edited(bytes(data), rename_needed={"/opt/libweak.dylib": "@loader_path/libweak.dylib"})
    dependency = read_macho(BytesBlob(changed)).slices[0].dependencies[1]
    assert (dependency.name, dependency.weak) == ("@loader_path/libweak.dylib", True)


def test_the_header_fills_to_its_last_byte_and_no_further(tmp_path):
    path = macos.dylib(tmp_path / "libx.dylib", install_name="1234567", room=0)
    room = facts(path).slices[0].spare_room // 8 * 8
    with pytest.raises(HeaderFullError, match=r"(?s)need [48] more bytes.*-headerpad_max_install_names"):
        edit_file(path, install_name="x" * (room + 8))
    code = run(macos.llvm("llvm-objdump"), "-d", path).stdout
    edit_file(path, install_name="x" * (room + 7))
    assert run(macos.llvm("llvm-objdump"), "-d", path).stdout == code
    assert macos.signature_states(path.read_bytes()) == ["valid"]


def test_a_stale_hash_is_found_and_does_not_survive_an_edit(built):
    data = bytearray((built / "thin.dylib").read_bytes())
    data[0x3000] ^= 1
    blob = BytesBlob(bytes(data))
    assert stale_pages(blob, read_signature(blob)) == [0x3000]
    for changes in ({}, {"rpaths": ()}):
        changed, signature_changes = edited(blob.data, **changes)
        assert signature_changes == {SignatureChange.REPAIRED}
        assert macos.signature_states(changed) == ["valid"]


def test_a_malformed_signature_is_replaced(built):
    data = (built / "thin.dylib").read_bytes().replace(b"\xfa\xde\x0c\xc0", b"junk")
    changed, signature_changes = edited(data)
    assert signature_changes == {SignatureChange.REPAIRED}
    assert macos.signature_states(changed) == ["valid"]


def test_a_new_signature_is_the_one_that_sigtool_writes(copy):
    path = copy("unsigned.dylib")
    assert edit_file(path) == {SignatureChange.ADDED}
    data = path.read_bytes()
    assert macos.signature_states(data) == ["valid"]
    sigtool = macos.cctools().parent / "bin/sigtool"
    # It hashes the file as it stands and writes the signature into the room that is there.
    run(sigtool, "--file", path, "--identifier", "libx", "inject")
    ours, theirs = (read_signature(BytesBlob(content)) for content in (data, path.read_bytes()))
    assert ours.parts.keys() == theirs.parts.keys()
    for field in ("identifier", "flags", "code_limit", "page_hashes", "special_hashes"):
        assert getattr(ours.directories[0], field) == getattr(theirs.directories[0], field)
    # Apple's tools refuse a file whose __LINKEDIT is not laid out as they expect.
    run(macos.cctools() / "codesign_allocate", "-i", path, "-a", "arm64", "4096", "-o", f"{path}.out")


@pytest.mark.parametrize("arm_first", [False, True])
def test_an_unsigned_slice_grows_inside_a_fat_file(copy, arm_first):
    path = copy("unsigned-fat.dylib")
    if arm_first:
        intel, arm = macos.thin_slices(path.read_bytes())
        second = 0x4000 + -(-len(arm) // 4096) * 4096
        header = b"\xca\xfe\xba\xbe" + struct.pack(">6I", 2, 0x100000C, 0, 0x4000, len(arm), 14)
        header += struct.pack(">5I", 0x1000007, 3, second, len(intel), 12)
        path.write_bytes((header.ljust(0x4000, b"\0") + arm).ljust(second, b"\0") + intel)
    edit_file(path, rpaths=())
    assert sorted(macos.signature_states(path.read_bytes())) == ["unsigned", "valid"]
    assert macos.commands(path)["id"] == ["/build/libx.dylib"] * 2


def test_appended_data_is_not_overwritten_by_a_signature(built):
    with pytest.raises(felloe.Error, match="other data follows"):
        edited((built / "unsigned.dylib").read_bytes() + b"payload")


@pytest.mark.parametrize("wheel", [PILLOW_ARM, PILLOW_INTEL])
def test_the_signer_reproduces_what_codesign_wrote(wheel):
    compared = 0
    for data in published_binaries(wheel).values():
        blob = BytesBlob(data)
        signature = read_signature(blob)
        # The linker writes a shorter form, with no other part than the hashes.
        if signature is None or len(signature.parts) == 1:
            continue
        text = MachOLayout(blob).segment(b"__TEXT")
        signer = AdHocSigner(
            identifier=signature.directories[0].identifier,
            code_limit=signature.offset,
            text_offset=text.offset,
            text_size=text.file_size,
            page_size=signature.directories[0].page_size,
            hash_types=tuple(directory.hash_type for directory in signature.directories),
        )
        assert signer.sign(blob) == data[signature.offset :][: signer.size]
        compared += 1
    assert compared > 15


def test_a_certificate_gives_way_to_an_ad_hoc_signature_only_on_an_edit():
    original = min(published_binaries(TBB).values(), key=len)
    assert not read_signature(BytesBlob(original)).is_ad_hoc
    assert edited(original) == (original, set())
    changed, signature_changes = edited(original, install_name="@rpath/x")
    assert signature_changes == {SignatureChange.CERTIFICATE_DROPPED}
    assert read_signature(BytesBlob(changed)).is_ad_hoc
    assert macos.signature_states(changed) == ["valid"]
    assert len(changed) == len(original)


def test_a_program_keeps_its_entitlements_when_it_loses_its_certificate(tmp_path):
    path = macos.program(tmp_path / "tool")
    (tmp_path / "rights.plist").write_text("<plist><dict><key>allow-jit</key><true/></dict></plist>")
    tools = {"PATH": f"{macos.cctools()}:{os.environ['PATH']}"}
    run(
        macos.cctools() / "codesign",
        "-f",
        "-s",
        "-",
        "--entitlements",
        tmp_path / "rights.plist",
        path,
        env=tools,
    )
    data = bytearray(path.read_bytes())
    # Only Apple's tools sign with a certificate, so the flags are set as they would be: hardened, not ad hoc.
    struct.pack_into(">I", data, data.index(b"\xfa\xde\x0c\x02") + 12, 0x10000)
    changed, signature_changes = edited(bytes(data), rpaths=("@loader_path",))
    assert signature_changes == {SignatureChange.CERTIFICATE_DROPPED}
    signature = read_signature(BytesBlob(changed))
    assert b"allow-jit" in signature.entitlements[5]
    assert [directory.flags for directory in signature.directories] == [2]
    assert macos.signature_states(changed) == ["valid"]


def test_joining_slices_gives_the_bytes_that_lipo_does(built, tmp_path):
    fat = (built / "fat.dylib").read_bytes()
    thin = split_slices(BytesBlob(fat))
    for architecture, blob in thin.items():
        (tmp_path / architecture).write_bytes(blob.reader().read(0, blob.size))
    run(macos.cctools() / "lipo", "-create", "arm64", "x86_64", "-output", "fat", cwd=tmp_path)
    joined = join_slices([thin["arm64"], thin["x86_64"]])
    assert joined.reader().read(0, joined.size) == (tmp_path / "fat").read_bytes()
    with pytest.raises(felloe.Error, match="more than one of the files to join has code for arm64"):
        join_slices([BytesBlob(fat), thin["arm64"]])


def test_a_32_bit_slice_is_edited(tmp_path):
    (tmp_path / "x.c").write_text("int x(void) { return 1; }")
    run("clang", "-target", "i386-apple-macos10.6", "-c", "x.c", cwd=tmp_path)
    flags = [
        "-arch",
        "i386",
        "-macosx_version_min",
        "10.6",
        "-dylib",
        "-install_name",
        "/a",
        "-headerpad",
        "100",
    ]
    system = macos.stub(tmp_path / "libSystem.tbd", macos.SYSTEM)
    system.write_text(system.read_text().replace("x86_64", "i386"))
    run(macos.cctools() / "ld", *flags, system, "x.o", "-o", "libx.dylib", cwd=tmp_path)
    path = tmp_path / "libx.dylib"
    edit_file(path, install_name="@rpath/libx.dylib", rpaths=("@loader_path",))
    assert facts(path).target.architectures == ("i386",)
    assert macos.commands(path) == {
        "id": ["@rpath/libx.dylib"],
        "needed": [macos.SYSTEM],
        "rpaths": ["@loader_path"],
    }

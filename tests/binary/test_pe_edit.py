"""The PE editor, against pefile and Wine's loader."""

import shutil
import struct
from importlib.metadata import distribution

import pefile
import pytest

import felloe
from felloe.binary.pe.editor import NoRoomForNamesError, PeEdit, edit_pe
from felloe.binary.pe.reader import read_pe
from felloe.blob import BytesBlob, PatchedBlob
from support import windows
from support.commands import run
from support.rigs import require

WAYS = ("slack", "new section", "longer last section")


def edited(data, **changes):
    blob = BytesBlob(data)
    patch, _ = edit_pe(blob, read_pe(blob), PeEdit(**changes))
    result = PatchedBlob(blob, patch)
    return result.reader().read(0, result.size)


def leaving_only(way, data):
    """The same file, with the room that the earlier ways would use taken up."""
    if way == "slack":
        return data
    file = pefile.PE(data=data, fast_load=True)
    for section in file.sections:
        section.Misc_VirtualSize = max(section.Misc_VirtualSize, section.SizeOfRawData)
    changed = bytearray(file.write())
    if way == "longer last section":
        changed[file.sections[-1].get_file_offset() + 40] = 1
    checksum = pefile.PE(data=bytes(changed), fast_load=True).generate_checksum()
    struct.pack_into("<I", changed, file.OPTIONAL_HEADER.get_file_offset() + 64, checksum)
    return bytes(changed)


def parsed(data):
    file = pefile.PE(data=data, fast_load=True)
    file.parse_data_directories(directories=[1, 10, 13])
    return file


def imports(file):
    tables = (getattr(file, f"DIRECTORY_ENTRY_{name}", []) for name in ("IMPORT", "DELAY_IMPORT"))
    return {entry.dll.decode(): [each.name for each in entry.imports] for table in tables for entry in table}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pe")
    dependency = windows.dll(folder / "dep.dll", value=10)
    windows.dll(folder / "other/dep.dll", value=20)
    windows.dll(folder / "user.dll", needs=[dependency])
    (folder / "late.c").write_text(
        "int dep(void); __declspec(dllexport) int late(void) { return dep() + 2; }"
    )
    runtime = run(windows.MINGW, "-print-libgcc-file-name").stdout.rpartition("/")[0]
    flags = [
        "--target=x86_64-w64-mingw32",
        "-fuse-ld=lld",
        "-shared",
        "-s",
        "-Wl,-delayload,dep.dll",
        f"-L{runtime}",
    ]
    run(require("clang"), "late.c", *flags, windows.delay_library(dependency), "-o", "late.dll", cwd=folder)
    return folder


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["user.dll", "late.dll"])
def test_pefile_sees_the_new_name_and_a_right_checksum(built, name, way):
    original = leaving_only(way, (built / name).read_bytes())
    data = edited(original, rename_needed={"DEP.dll": "dep-0123456789abcdef.dll"})
    before, after = parsed(original), parsed(data)
    expected = imports(before)
    expected["dep-0123456789abcdef.dll"] = expected.pop("dep.dll")
    assert imports(after) == expected
    assert after.get_warnings() == before.get_warnings()
    assert after.verify_checksum() or before.OPTIONAL_HEADER.CheckSum == after.OPTIONAL_HEADER.CheckSum == 0
    assert (len(data) == len(original)) == (way == "slack")
    assert len(after.sections) == len(before.sections) + (way == "new section")
    last = after.sections[-1]
    assert last.VirtualAddress + last.Misc_VirtualSize <= after.OPTIONAL_HEADER.SizeOfImage


def test_two_builds_of_one_dll_work_in_one_process(built, tmp_path):
    shutil.copy(built / "dep.dll", tmp_path / "dep-a.dll")
    shutil.copy(built / "other/dep.dll", tmp_path / "dep-b.dll")
    calls = []
    for number, way in enumerate(WAYS):
        for function in ("user", "late"):
            original = leaving_only(way, (built / f"{function}.dll").read_bytes())
            for build in "ab":
                path = tmp_path / f"{function}{number}{build}.dll"
                path.write_bytes(edited(original, rename_needed={"dep.dll": f"dep-{build}.dll"}))
                calls.append(f"CDLL('./{path.name}').{function}()")
    code = f"from ctypes import CDLL; print({', '.join(calls)})"
    assert windows.wine_python("-c", code, cwd=tmp_path).stdout.split() == ["11", "21", "12", "22"] * 3


def test_a_signed_dll_loses_its_certificate_and_still_loads(tmp_path):
    windows.windows_python()
    shutil.copy(windows.PYTHON / "msvc/msvcp140.dll", tmp_path / "msvcp140-1.dll")
    signed = (windows.PYTHON / "msvc/msvcp140_1.dll").read_bytes()
    assert read_pe(BytesBlob(signed)).signed
    for number, way in enumerate(WAYS):
        data = edited(leaving_only(way, signed), rename_needed={"msvcp140.dll": "msvcp140-1.dll"})
        assert not read_pe(BytesBlob(data)).signed
        assert parsed(data).verify_checksum()
        (tmp_path / f"{number}.dll").write_bytes(data)
    code = "from ctypes import CDLL; print(len({CDLL(f'./{n}.dll')._handle for n in range(3)}))"
    assert windows.wine_python("-c", code, cwd=tmp_path).stdout.strip() == "3"


def test_dependent_load_flags_are_cleared_on_request():
    windows.windows_python()
    file = parsed((windows.PYTHON / "msvc/msvcp140_1.dll").read_bytes())
    data = bytearray(file.__data__)
    struct.pack_into("<H", data, file.DIRECTORY_ENTRY_LOAD_CONFIG.struct.get_file_offset() + 78, 0x800)
    blob = BytesBlob(bytes(data))
    assert read_pe(blob).load_flags == 0x800
    assert read_pe(BytesBlob(edited(blob.data, rename_needed={"msvcp140.dll": "a.dll"}))).load_flags == 0x800
    assert read_pe(BytesBlob(edited(blob.data, clear_load_flags=True))).load_flags == 0


def test_a_32_bit_file_is_edited():
    original = distribution("pip").locate_file("pip/_vendor/distlib/t32.exe").read_bytes()
    for way in WAYS:
        after = parsed(edited(leaving_only(way, original), rename_needed={"shlwapi.dll": "x.dll"}))
        assert imports(after)["x.dll"] == imports(parsed(original))["SHLWAPI.dll"]
        assert after.verify_checksum()


def test_nothing_to_change_gives_no_patch(built):
    blob = BytesBlob((built / "user.dll").read_bytes())
    edit = PeEdit(rename_needed={"absent.dll": "x.dll", "dep.dll": "dep.dll"}, clear_load_flags=True)
    assert edit_pe(blob, read_pe(blob), edit) is None


def test_appended_data_stays_at_the_end(built):
    original = (built / "user.dll").read_bytes()
    assert edited(original + b"payload", rename_needed={"dep.dll": "x.dll"}).endswith(b"payload")
    with pytest.raises(NoRoomForNamesError, match=r"(?s)ends with data.*--no-mangle"):
        edited(leaving_only("new section", original) + b"payload", rename_needed={"dep.dll": "x.dll"})


@pytest.mark.parametrize("name", ["", "a\0.dll", "ж.dll", "x" * 300])
def test_an_impossible_name_is_refused(built, name):
    with pytest.raises(felloe.Error, match="cannot be the name"):
        edited((built / "user.dll").read_bytes(), rename_needed={"dep.dll": name})


def test_the_reader_gives_the_targets_of_forwarders(built, tmp_path):
    (tmp_path / "x.def").write_text("EXPORTS\nx\none = dep.dep\ntwo = dep.other\nsleep = KERNEL32.Sleep\n")
    data = windows.dll(tmp_path / "x.dll", flags=[tmp_path / "x.def"]).read_bytes()
    oracle = {each.forwarder for each in pefile.PE(data=data).DIRECTORY_ENTRY_EXPORT.symbols}
    assert oracle == {None, b"dep.dep", b"dep.other", b"KERNEL32.Sleep"}
    assert sorted(read_pe(BytesBlob(data)).forwarded) == ["KERNEL32.dll", "dep.dll"]
    assert read_pe(BytesBlob((built / "user.dll").read_bytes())).forwarded == ()

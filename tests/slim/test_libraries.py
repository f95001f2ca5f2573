"""Slimmed libraries, programs and DLLs under the real loaders, and after other tools have edited them."""

import shutil
import struct

import pefile
import pytest
from elftools.elf.elffile import ELFFile

import felloe
from felloe.binary.elf import holes
from felloe.blob import Patch, PatchedBlob
from felloe.slim import editing
from support.commands import run
from support.containers import bundle, digests, fatbin, images_in
from support.native import call, compile_c, dynamic, library, program
from support.rigs import require
from support.slimming import LIBRARY, SIX, gpu_library, gpu_source, images, offered, slim_files, walk
from support.wheels import make_wheel, unpack


def units(count=8, targets=SIX):
    return [fatbin(images(*targets, seed=unit)) for unit in range(count)]


def checksum(containers):
    """What the library's own `k()` returns, having read every byte where the containers were."""
    return sum(map(sum, containers))


def relocations(path):
    with path.open("rb") as file:
        return [section.data() for section in ELFFile(file).iter_sections("SHT_RELA")]


@pytest.mark.parametrize("flag", ["-O0", "-Wl,-z,noseparate-code,-z,max-page-size=0x200000"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_holes_load_before_and_after_strip_and_patchelf(tmp_path, linker, flag):
    flags = [f"-fuse-ld={linker}", "-O0" if linker == "gold" else flag]
    path = gpu_library(tmp_path / "libk.so", units(), flags=flags)
    result, site = slim_files(tmp_path, {LIBRARY: path}, "sm_90")
    slimmed = site / LIBRARY
    assert result.files[0].action == "holes"
    assert path.stat().st_size - slimmed.stat().st_size > 8 * 90_000
    assert dynamic(slimmed) == dynamic(path)
    assert relocations(slimmed) == relocations(path)
    assert offered(walk(slimmed), "sm_90") == offered(walk(path), "sm_90")
    expected = checksum(units(targets=["sm_90"]))
    assert call(slimmed) == expected
    for command in (["strip"], ["strip", "-g"], ["llvm-strip"], ["patchelf", "--set-rpath", "/p" * 300]):
        copy = shutil.copy(slimmed, tmp_path / "copy.so")
        assert run(*command, copy).stderr == ""
        assert call(copy, "k") == expected, command
        assert copy.stat().st_size < slimmed.stat().st_size + 40_000, command


def test_relocation_tables_make_way_when_that_pays(tmp_path):
    path = gpu_library(tmp_path / "libk.so", units(60))
    _, site = slim_files(tmp_path, {LIBRARY: path}, "sm_90")
    with (site / LIBRARY).open("rb") as file:
        assert len(list(ELFFile(file).iter_segments("PT_LOAD"))) > 60
    assert relocations(site / LIBRARY) == relocations(path)
    run("strip", site / LIBRARY)
    assert call(site / LIBRARY) == checksum(units(60, ["sm_90"]))


def test_a_library_that_patchelf_has_rewritten_gets_holes(tmp_path):
    path = gpu_library(tmp_path / "libk.so", units())
    run("patchelf", "--set-rpath", "/p" * 300, path)
    result, site = slim_files(tmp_path, {LIBRARY: path}, "sm_90")
    assert result.files[0].action == "holes"
    run("strip", site / LIBRARY)
    assert call(site / LIBRARY) == checksum(units(targets=["sm_90"]))


def test_program_headers_in_a_trailing_segment_come_back_to_the_front(tmp_path):
    path = gpu_library(tmp_path / "libk.so", units())
    data = bytearray(path.read_bytes())
    (count,) = struct.unpack_from("<H", data, 56)
    loads = sum(data[64 + 56 * index] == 1 for index in range(count))
    at, size = -(-len(data) // 4096) * 4096, (count + 1) * 56
    new = struct.pack("<II6Q", 1, 4, at, 0x1000000, 0x1000000, size, size, 4096)
    table = data[64 : 64 + loads * 56] + new + data[64 + loads * 56 : 64 + count * 56]
    struct.pack_into("<Q", data, 32, at)
    struct.pack_into("<H", data, 56, count + 1)
    result, site = slim_files(tmp_path, {LIBRARY: bytes(data.ljust(at, b"\0") + table)}, "sm_90")
    assert result.files[0].action == "holes"
    run("strip", site / LIBRARY)
    assert call(site / LIBRARY) == checksum(units(targets=["sm_90"]))


def test_a_slimmed_wheel_is_slimmed_bundled_and_relocated_again(tmp_path):
    dep = library(tmp_path / "sdk/libdep.so.1")
    flags = ["-Wl,--no-as-needed", dep, f"-Wl,-rpath,{dep.parent}"]
    path = gpu_library(tmp_path / "libk.so", units(), flags=flags)
    first, _ = slim_files(tmp_path, {LIBRARY: path}, "sm_86", "sm_90")
    bundled = felloe.bundle_wheel(first.path, felloe.BundleOptions(wheel_dir=tmp_path / "bundled"))
    second = felloe.slim_wheel(bundled.path, felloe.SlimOptions(gpu="sm_86", wheel_dir=tmp_path / "second"))
    assert second.files[0].installed.after < second.files[0].installed.before - 8 * 8000
    rule = f"{LIBRARY}=$ORIGIN/../demo.libs:/{'x' * 200}"
    options = felloe.RelocateOptions(set_rpath=rule, wheel_dir=tmp_path / "relocated")
    relocated = felloe.relocate_wheel(second.path, options)
    assert felloe.verify_wheels([relocated.path], felloe.VerifyOptions(gpu="sm_86")).passed
    dep.unlink()
    final = unpack(relocated.path, tmp_path / "final") / LIBRARY
    run("strip", final)
    assert call(final) == checksum(units(targets=["sm_80", "sm_86"]))
    with pytest.raises(felloe.Error, match="slimmed for sm_86, and has lost the code for sm_90"):
        felloe.slim_wheel(relocated.path, felloe.SlimOptions(gpu="sm_90", wheel_dir=tmp_path / "third"))


def test_holes_on_aarch64_suit_64_kib_pages(tmp_path):
    cc = "aarch64-linux-gnu-gcc"
    large = [fatbin(images(*SIX, size=80_000, seed=unit)) for unit in range(3)]
    path = gpu_library(tmp_path / "libk.so", large, flags=["-Wl,-soname,libk.so"], cc=cc)
    result, site = slim_files(tmp_path, {LIBRARY: path}, "sm_90", tag="py3-none-linux_aarch64")
    assert result.files[0].action == "holes"
    runner = program(site / "demo/main", needs=[path], flags=["-Wl,-rpath,$ORIGIN"], cc=cc)
    expected = checksum(fatbin(images("sm_90", size=80_000, seed=unit)) for unit in range(3))
    run("aarch64-linux-gnu-strip", site / LIBRARY)
    for page in ("4096", "65536"):
        assert int(run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-p", page, runner).stdout) == expected


def assert_only_zeroed(result):
    (file,) = result.files
    assert (file.action, file.installed.after) == ("zeroed", file.installed.before)
    assert file.download.after < file.download.before / 4


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_a_program_is_only_zeroed(tmp_path, flag):
    source = gpu_source(tmp_path, units()) + 'int printf(); int main(void) { printf("%d", k()); }'
    result, site = slim_files(
        tmp_path, {"demo/tool": compile_c(tmp_path / "tool", source, "-w", flag)}, "sm_90"
    )
    assert_only_zeroed(result)
    assert int(run(site / "demo/tool").stdout) == checksum(units(targets=["sm_90"]))


def test_a_musl_library_is_only_zeroed_whatever_the_tag(tmp_path):
    require("x86_64-linux-gnu-gcc")
    path = gpu_library(tmp_path / "libk.so", units(), flags=["-Wl,-soname,libk.so"], cc="musl-gcc")
    result, site = slim_files(tmp_path, {LIBRARY: path}, "sm_90")
    assert_only_zeroed(result)
    runner = program(site / "demo/main", needs=[path], flags=["-Wl,-rpath,$ORIGIN"], cc="musl-gcc")
    assert int(run(runner).stdout) == checksum(units(targets=["sm_90"]))


def test_a_library_with_an_appended_payload_is_only_zeroed(tmp_path):
    data = gpu_library(tmp_path / "libk.so", units()).read_bytes() + b"payload"
    result, site = slim_files(tmp_path, {LIBRARY: data}, "sm_90")
    assert_only_zeroed(result)
    assert (site / LIBRARY).read_bytes().endswith(b"payload")


def test_a_dll_is_only_zeroed(tmp_path):
    amd = images("gfx906", "gfx90a", "gfx1100")
    source = gpu_source(tmp_path, [*units(), bundle(amd)], windows=True)
    path = compile_c(tmp_path / "k.dll", source, "-w", "-s", "-shared", cc="x86_64-w64-mingw32-gcc")
    result, site = slim_files(tmp_path, {"demo/k.dll": path}, "sm_90", "gfx90a", tag="py3-none-win_amd64")
    assert_only_zeroed(result)
    dll = pefile.PE(data=(site / "demo/k.dll").read_bytes())
    found = []
    for table in dll.sections:
        if table.Name in (b".nvFatBi", b".hipFatB"):
            for magic, _, pointer, _ in struct.iter_unpack("<IIQQ", table.get_data()[:504]):
                if magic:
                    offset = dll.get_offset_from_rva(pointer - dll.OPTIONAL_HEADER.ImageBase)
                    found.append(digests(images_in(dll.__data__, offset)))
    expected = [digests(images("sm_90", seed=unit)) for unit in range(8)] + [digests(amd[1:2])]
    assert sorted(found) == sorted(expected)


def flip(blob, offset):
    return PatchedBlob(blob, Patch(((offset, bytes([blob.reader().read(offset, 1)[0] ^ 1])),)))


REBUILD, CUT = editing.rebuild_container, holes.cut_holes
FAULTS = {
    "an image is lost": (
        "rebuild_container",
        lambda reader, container, kept: REBUILD(reader, container, kept[1:]),
    ),
    "two are swapped": (
        "rebuild_container",
        lambda reader, container, kept: REBUILD(reader, container, kept[::-1]),
    ),
    "a bit of an image": ("cut_holes", lambda blob, runs: flip(CUT(blob, runs), 0x4000)),
    "a bit of host code": ("cut_holes", lambda blob, runs: flip(CUT(blob, runs), 0x1010)),
    "a hole takes code": (
        "cut_holes",
        lambda blob, runs: CUT(blob, [range(runs[0].start - 9000, runs[0].stop)]),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_catches_a_faulty_edit_and_nothing_is_written(tmp_path, monkeypatch, fault):
    wheel = make_wheel(tmp_path, {LIBRARY: gpu_library(tmp_path / "libk.so", units(2))})
    monkeypatch.setattr(editing, *FAULTS[fault])
    with pytest.raises(felloe.Error, match="failed its check, so nothing was written"):
        felloe.slim_wheel(wheel, felloe.SlimOptions(gpu="sm_86", wheel_dir=tmp_path / "out"))
    assert not (tmp_path / "out").exists()

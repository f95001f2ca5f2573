"""Finding containers anywhere in a file, and telling them from other data."""

import random

import pytest

from felloe.binary.gpu import read_device_code, read_pack_reference, wrapped_offsets
from felloe.blob import CHUNK, BytesBlob, FileBlob
from support.containers import BUNDLE, FATBIN, bundle, compressed, fatbin, kernel_pack
from support.native import compile_c
from support.slimming import gpu_library, images, packed_library


def found(path):
    code = read_device_code(FileBlob(path))
    assert code.unreadable == ()
    return {
        (c.section, c.format): [image.target for image in c.images if image.target] for c in code.containers
    }


def test_containers_are_found_in_ordinary_data_and_look_alikes_are_not(tmp_path):
    real = [
        fatbin(images("sm_90a", "lto_75", size=8)),
        bundle(images("gfx90a")),
        compressed(images("gfx942")),
    ]
    look_alikes = [
        FATBIN + b"\1\0\x10\0" + b"\x30" + bytes(99),
        BUNDLE + b"\0 is a string in LLVM",
        b"CCOB\2\0\1\0",
    ]
    path = gpu_library(tmp_path / "libk.so", [], look_alikes + real)
    assert found(path) == {
        (".rodata", "fatbin"): ["sm_90a", "lto_75"],
        (".rodata", "bundle"): ["gfx90a"],
        (".rodata", "compressed-bundle"): ["gfx942"],
    }
    assert wrapped_offsets(FileBlob(path)) == frozenset()


def test_a_container_is_found_at_any_distance_from_the_last():
    first, second = fatbin(images("sm_80", size=8)), bundle(images("gfx90a", size=8), alignment=1)
    edges = [256, 256 + 2048, 149_760, 149_760 + CHUNK]
    for gap in {*range(40), *(edge + step for edge in edges for step in range(-26, 3))}:
        code = read_device_code(BytesBlob(first + bytes(gap) + second + bytes(gap) + first))
        offsets = [container.offset for container in code.containers]
        assert offsets == [0, len(first) + gap, len(first) + len(second) + 2 * gap]


@pytest.mark.parametrize("flag", ["-fuse-ld=bfd", "-fuse-ld=lld", "-Wl,-z,pack-relative-relocs"])
def test_wrappers_lead_to_their_containers(tmp_path, flag):
    wrapped = [fatbin(images("sm_80")), bundle(images("gfx90a"))]
    path = gpu_library(tmp_path / "libk.so", wrapped, [fatbin(images("sm_90"))], flags=[flag])
    assert wrapped_offsets(FileBlob(path)) == {path.read_bytes().index(data) for data in wrapped}


def test_a_wrapper_may_point_through_an_exported_symbol(tmp_path):
    data = fatbin(images("sm_80", size=8))
    source = f"""__attribute__((section(".nv_fatbin"))) const char code[] = {{{", ".join(map(str, data))}}};
    __attribute__((section(".nvFatBinSegment")))
    struct {{ int magic, version; const void *code, *other; }} wrapper = {{0x466243B1, 1, code}};"""
    path = compile_c(tmp_path / "libk.so", source, "-w", "-shared", "-fPIC")
    assert wrapped_offsets(FileBlob(path)) == {path.read_bytes().index(data)}


def test_a_file_without_section_headers_is_searched_by_segment(tmp_path):
    path = gpu_library(tmp_path / "libk.so", [fatbin(images("sm_80"))])
    data = bytearray(path.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    path.write_bytes(data)
    assert found(path) == {("segment", "fatbin"): ["sm_80"]}


def test_a_library_names_its_kernel_packs_and_knows_its_images_in_them(tmp_path):
    path = packed_library(tmp_path / "libk.so", "lib/libk.so", "../.kpack/k_@GFXARCH@.kpack", "all.kpack")
    code = read_device_code(FileBlob(path))
    assert (code.was_moved_out, code.containers, code.unreadable) == (True, (), ())
    assert code.pack_reference == read_pack_reference(FileBlob(path))
    assert code.pack_reference.paths_for("gfx942") == ["../.kpack/k_gfx942.kpack", "all.kpack"]
    pack = kernel_pack({"lib/libk.so#0": images("gfx942"), "lib/libk.so.2#0": images("gfx90a")})
    (container,) = read_device_code(BytesBlob(pack)).containers
    assert [image.target for image in container.images if code.pack_reference.owns(image)] == ["gfx942"]


def test_text_that_starts_like_a_container_is_no_gpu_code():
    for text in (b"CCOB is a format", b"KPAK files", b"MZ", random.Random(0).randbytes(99)):
        assert not read_device_code(BytesBlob(text))

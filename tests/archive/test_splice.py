"""Reusing compressed ranges, held against the standard zlib."""

import random
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import deflate
import pytest
from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe import Error
from felloe.archive import Checking
from felloe.archive import splice as splicing
from felloe.archive.deflate import END_OF_STREAM, deflate_chunk, deflate_whole
from felloe.archive.reader import Archive
from felloe.archive.seams import Seam, block_before, lead_in, lead_out, seam_after
from felloe.archive.splice import splice
from felloe.archive.writer import ZipHeader, ZipOutput
from felloe.blob import CHUNK, EditedBlob, Patch, PatchedBlob, Zeros

MACHINE_CODE = Path(zlib_ng.__file__).read_bytes() + Path(sys.executable).resolve().read_bytes()[: 2 << 20]


def content(rng, size):
    """Stretches of machine code, noise, zeros, and deflate data that could be taken for blocks."""
    parts = []
    while sum(map(len, parts)) < size:
        length = rng.randrange(10_000, 400_000)
        start = rng.randrange(max(1, len(MACHINE_CODE) - length))
        code = MACHINE_CODE[start : start + length]
        parts.append(
            rng.choice([code, code, code, rng.randbytes(length), bytes(length), zlib.compress(code)])
        )
    return b"".join(parts)[:size]


def with_zlib(module, level, memory=8, strategy=0):
    def compress(data):
        encoder = module.compressobj(level, 8, -15, memory, strategy)
        return encoder.compress(data) + encoder.flush()

    return compress


def with_felloe(data):
    return b"".join(
        deflate_chunk(
            data[at : at + CHUNK], data[max(0, at - 32768) : at], None, last=at + CHUNK >= len(data)
        )
        for at in range(0, len(data), CHUNK)
    )


def with_gzip(data):
    return subprocess.run(["gzip", "-n", "-6"], input=data, capture_output=True, check=True).stdout[10:-8]


COMPRESSORS = {
    "zlib-0": with_zlib(zlib, 0),
    "zlib-1": with_zlib(zlib, 1),
    "zlib-6": with_zlib(zlib, 6),
    "zlib-6-small-blocks": with_zlib(zlib, 6, memory=1),
    "zlib-fixed": with_zlib(zlib, 6, strategy=zlib.Z_FIXED),
    "zlib-ng-1": with_zlib(zlib_ng, 1),
    "zlib-ng-9": with_zlib(zlib_ng, 9, memory=9),
    "isal-0": with_zlib(isal_zlib, 0),
    "isal-2": with_zlib(isal_zlib, 2),
    "gzip": with_gzip,
    "felloe": with_felloe,
    "libdeflate": deflate_whole,
}


@pytest.fixture
def member_of(tmp_path):
    archives = []

    def make(data, packed, *, copied=True):
        path = tmp_path / f"{len(archives)}.zip"
        with path.open("wb") as file:
            container = ZipOutput(file)
            container.add(
                ZipHeader("m", 0o100644, 0x210000, 8, len(data), zlib.crc32(data), len(packed)), [packed]
            )
            container.finish()
        archives.append(Archive(path))
        archives[-1].members[0].check(Checking(is_read_again=lambda head: copied))
        return archives[-1].members[0]

    yield make
    for archive in archives:
        archive.close()


def random_patch(rng, size):
    places = sorted(
        {rng.choice([0, size - 300, rng.randrange(size - 300)]) // 300 * 300 for _ in range(rng.randrange(4))}
    )
    overwrites = tuple((at, rng.randbytes(rng.randrange(1, 300))) for at in places)
    tail = rng.choice([b"", rng.randbytes(rng.randrange(1, 5000))])
    return Patch(overwrites, tail, rng.choice([0, 7]) if tail else 0)


def applied(data, patch):
    result = bytearray(data)
    for at, new in patch.overwrites:
        result[at : at + len(new)] = new
    return bytes(result) + bytes(patch.padding) + patch.tail


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 8))])
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_a_spliced_stream_inflates_to_the_edited_bytes(member_of, compressor, seed):
    rng = random.Random(f"{compressor}{seed}")
    data = content(rng, 6_000_000)
    compressed = COMPRESSORS[compressor](data)
    members = [member_of(data, compressed), member_of(data, compressed, copied=False)]
    reused = 0
    for member in members * 4:
        patch = random_patch(rng, len(data))
        expected = applied(data, patch)
        blob = PatchedBlob(member, patch)
        at = rng.randrange(len(expected))
        assert blob.reader().read(at, 3_000_000) == expected[at : at + 3_000_000]
        if result := splice(blob):
            decoder = zlib.decompressobj(-15)
            assert decoder.decompress(b"".join(result.stream.chunks())) == expected
            assert decoder.eof
            assert decoder.unused_data == b""
            reused += result.reused_size
            packed = b"".join(result.stream.chunks())
            assert deflate.deflate_decompress(packed, len(expected)) == expected
    if compressor in ("zlib-0", "zlib-1", "zlib-6", "gzip", "felloe"):
        assert reused > 2 * member.packed_size


def repeating_stretches():
    """Every stretch repeats the one 30 kB before it, and a seam follows each."""
    stretch = random.Random(1).randbytes(30_000)
    encoder = zlib.compressobj(9, 8, -15)
    packed = b"".join(encoder.compress(stretch) + encoder.flush(zlib.Z_SYNC_FLUSH) for _ in range(200))
    return stretch * 200, packed + encoder.flush()


def test_a_match_that_reaches_back_into_an_edit_is_not_reused(member_of):
    data, packed = repeating_stretches()
    patch = Patch(((29_990, b"edited"), (3_000_000 - 2, b"too")))
    result = splice(PatchedBlob(member_of(data, packed), patch))
    assert zlib.decompress(b"".join(result.stream.chunks()), -15) == applied(data, patch)


def test_streams_are_cut_and_joined_at_every_bit(member_of):
    code = Path(zlib_ng.__file__).read_bytes()
    data = b"".join(code[start:] for start in range(0, 30_000, 1000))
    member = member_of(data, COMPRESSORS["zlib-6"](data))
    seams = {}
    for offset in range(40_000, len(data), 30_000):
        if seam := seam_after(member, offset, member.size):
            seams.setdefault(seam.bit, seam)
    assert sorted(seams) == list(range(8))
    packed = member.read_packed(0, member.packed_size)
    for offset, at, bit in seams.values():
        head = packed[:at] + lead_out(packed[at], bit)
        assert zlib.decompress(head + END_OF_STREAM, -15) == data[:offset]
        joined = head + lead_in(packed[at], bit) + packed[at + 1 :]
        assert zlib.decompress(joined, -15) == isal_zlib.decompress(joined, -15) == data
        assert deflate.deflate_decompress(joined, len(data)) == data
        gzipped = b"\x1f\x8b\x08" + bytes(7) + joined + struct.pack("<II", zlib.crc32(data), len(data))
        assert subprocess.run(["gzip", "-d"], input=gzipped, capture_output=True, check=True).stdout == data


def test_deflate_data_inside_a_stored_block_is_no_seam(member_of):
    encoder = zlib.compressobj(6, 8, -15)
    inner = b"".join(
        encoder.compress(MACHINE_CODE[at : at + 9000]) + encoder.flush(zlib.Z_FULL_FLUSH)
        for at in range(0, 90000, 9000)
    )
    block = inner[:60000].ljust(60000, b"\1")
    header = b"\0" + (60000).to_bytes(2, "little") + (60000 ^ 0xFFFF).to_bytes(2, "little")
    member = member_of(block * 80, (header + block) * 80 + b"\3\0")
    assert seam_after(member, 10, member.size) == (60000, 60005, 0)


def shifted(seam, by):
    return seam and seam._replace(offset=seam.offset + by)


FAULTS = {
    "a first seam that is a byte off": ("seam_after", lambda *given: shifted(seam_after(*given), 1)),
    "a last seam that is a byte off": (
        "block_before",
        lambda *given: (block_before(*given)[0], shifted(block_before(*given)[1], -1)),
    ),
    "both last seams a byte off": (
        "block_before",
        lambda *given: tuple(shifted(seam, -1) for seam in block_before(*given)),
    ),
    "a first seam in mid-block": ("seam_after", lambda *given: Seam(*seam_after(*given)[:1], 900_001, 3)),
    "a lost lead-in": ("lead_in", lambda byte, bit: bytes([byte])),
    "a lost lead-out": ("lead_out", lambda byte, bit: bytes([byte])),
    "fresh bytes that are wrong": ("deflate_chunk", lambda data, *rest: deflate_chunk(data[::-1], *rest)),
    "no end": ("END_OF_STREAM", b""),
    "bytes after the end": ("END_OF_STREAM", END_OF_STREAM + b"\0"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_splice_stops_the_run(member_of, monkeypatch, fault):
    rng = random.Random(2)
    words = [rng.randbytes(rng.randrange(2, 9)) for _ in range(3000)]
    data = b"".join(rng.choices(words, k=1_600_000))
    member = member_of(data, COMPRESSORS["zlib-1"](data))
    edits = tuple((at, b"new") for at in range(10, len(data), 1_000_000))
    blob = PatchedBlob(member, Patch(edits, b"tail"))
    assert splice(blob).reused_size > member.packed_size // 2
    monkeypatch.setattr(splicing, *FAULTS[fault])
    with pytest.raises(Error, match="did not read back"):
        splice(blob)


def test_a_stretch_whose_window_was_edited_stops_the_run(member_of, monkeypatch):
    data, packed = repeating_stretches()
    blob = PatchedBlob(member_of(data, packed), Patch(((29_990, b"edited"),)))
    monkeypatch.setattr(splicing, "seam_after", lambda member, _, stop: seam_after(member, 29_996, stop))
    with pytest.raises(Error, match="did not read back"):
        splice(blob)


@pytest.mark.parametrize("period", [1, 2, 3, 258])
@pytest.mark.parametrize("strategy", [zlib.Z_DEFAULT_STRATEGY, zlib.Z_HUFFMAN_ONLY])
def test_content_that_repeats_is_never_joined_at_the_wrong_place(member_of, period, strategy):
    rng = random.Random(period)
    run = rng.randbytes(period) * (5_000_000 // period)
    data = content(rng, 2_500_000) + run + content(rng, 1_500_000)
    member = member_of(data, with_zlib(zlib, 1, strategy=strategy)(data))
    for at in (2_400_000, 3_000_000, 5_000_001, 7_400_000):
        patch = Patch(((at, b"edit"),))
        assert_spliced(PatchedBlob(member, patch), applied(data, patch))


@pytest.mark.parametrize("compressor", ["zlib-0", "zlib-6", "zlib-ng-9", "gzip", "felloe"])
def test_seams_are_found_far_into_a_stream_with_no_checkpoint(member_of, compressor):
    data = (MACHINE_CODE * (1 + 9_000_000 // len(MACHINE_CODE)))[:9_000_000]
    packed = COMPRESSORS[compressor](data)
    member = member_of(data, packed)
    for wanted in range(2_500_000, 8_000_000, 700_000):
        _, (offset, at, bit) = block_before(member, wanted, 0)
        assert wanted - 1_200_000 < offset <= wanted <= seam_after(member, wanted, len(data)).offset
        head = packed[:at] + (lead_out(packed[at], bit) if bit else b"")
        assert zlib.decompress(head + END_OF_STREAM, -15) == data[:offset]


def test_a_moved_string_table_is_copied_and_not_compressed_again(member_of):
    data = content(random.Random(5), 6_000_000)
    member = member_of(data, with_felloe(data))
    tail = b"headers" + data[:4_000_000] + b"added"
    plain = Patch(((5_900_000, b"edit"),), tail)
    noted = Patch(plain.overwrites, tail, repeated=range(4_000_000), repeated_at=7)
    sizes = [
        assert_spliced(PatchedBlob(member, patch), applied(data, plain)).reused_size
        for patch in (plain, noted)
    ]
    assert sizes[1] > 1.4 * sizes[0]


def assert_spliced(blob, expected):
    result = splice(blob)
    assert zlib.decompress(b"".join(result.stream.chunks()), -15) == expected
    return result


def test_three_edits_of_one_file_reuse_as_much_as_one(member_of):
    data = content(random.Random(3), 9_000_000)
    member = member_of(data, with_felloe(data))
    blob, expected = member, data
    for patch in (Patch(((10, b"one"),), b"tail"), Patch(((12, b"two"),)), Patch(((99, b"3"),), b"more", 5)):
        blob, expected = PatchedBlob(blob, patch), applied(expected, patch)
    once = PatchedBlob(member, Patch(((10, expected[10:100]),), expected[len(data) :]))
    assert assert_spliced(blob, expected).reused_size == splice(once).reused_size > member.packed_size // 2


def test_ranges_are_reused_after_they_move_and_from_two_members(member_of):
    rng = random.Random(4)
    first, second = content(rng, 9_000_000), content(rng, 4_000_000)
    one, other = member_of(first, with_felloe(first)), member_of(second, with_felloe(second))
    blob = EditedBlob(one, [b"head", other, Zeros(70_000), range(5_000_000, 9_000_000), range(100)])
    expected = b"head" + second + bytes(70_000) + first[5_000_000:] + first[:100]
    assert assert_spliced(blob, expected).reused_size > other.packed_size

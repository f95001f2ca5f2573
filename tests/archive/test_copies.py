"""Inflated copies: each byte is inflated once, and where there is no room the result is the same."""

import errno
import hashlib
import os
import random
import shutil
import struct
import tempfile
import threading
import zipfile
import zlib
from pathlib import Path

import pytest

from felloe import Error, RelocateOptions, RetagOptions, relocate_wheel, retag_wheel
from felloe.archive import Archive, Checking, files, inflate, unpacked
from felloe.archive.writer import ZipHeader, ZipOutput
from felloe.wheel import Wheel
from felloe.wheel.scan import scan, scan_members
from support.commands import run
from support.native import library
from support.wheels import assert_valid, make_wheel, members

COPYING = Checking(is_read_again=lambda head: True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel whose one library takes 30 MB, and compresses as code does."""
    folder = tmp_path_factory.mktemp("copies")
    rng = random.Random(1)
    words = [rng.randbytes(rng.randrange(8, 40)) for _ in range(800)]
    (folder / "table").write_bytes(b"".join(rng.choices(words, k=1_300_000)))
    source = f'__asm__(".section .rodata; .incbin \\"{folder}/table\\"; .text"); int f(void) {{ return 1; }}'
    return make_wheel(folder, {"demo/libbig.so": library(folder / "libbig.so", source=source)}, level=1)


def edited(wheel, folder):
    options = RelocateOptions(set_runpath=("*.so=$ORIGIN/a/long/way/off",), wheel_dir=str(folder))
    return relocate_wheel(wheel, options).path


def temporary_files():
    """Return where the open files that have no name lie."""
    targets = []
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.is_symlink() and os.readlink(descriptor).endswith(" (deleted)"):
            targets.append(os.readlink(descriptor))
    return sorted(targets)


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(files, "is_in_memory", lambda _: False)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_editing_a_library_inflates_it_once(wheel, tmp_path, monkeypatch, on_disk):
    inflated = []
    for inflater in (inflate.Inflater, inflate.QuickInflater):

        def counted(self, *limit, original=inflater.next):
            piece = original(self, *limit)
            inflated.append(len(piece))
            return piece

        monkeypatch.setattr(inflater, "next", counted)
    result = edited(wheel, tmp_path / "out")
    content = members(result)["demo/libbig.so"]
    assert b"$ORIGIN/a/long/way/off" in content
    assert len(content) * 0.99 < sum(inflated) < len(content) * 1.3
    assert_valid(result)


def test_the_copy_has_no_name_and_goes_when_the_wheel_is_closed(wheel, on_disk):
    before, threads = temporary_files(), threading.active_count()
    with Wheel(wheel) as opened:
        scan_members(opened, None, None)
        (new,) = set(temporary_files()) - set(before)
        assert new.startswith(f"{on_disk}/")
        assert list(on_disk.iterdir()) == []
    assert (temporary_files(), threading.active_count()) == (before, threads)


def fill_disk_after(monkeypatch, room):
    def pwrite(descriptor, data, offset, original=os.pwrite):
        if offset >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(descriptor, data[: room - offset], offset)

    monkeypatch.setattr(os, "pwrite", pwrite)


LACKS = {
    "little free": lambda patch: patch.setattr(
        unpacked, "LEFT_FREE", shutil.disk_usage(tempfile.tempdir).free
    ),
    "full at once": lambda patch: fill_disk_after(patch, 0),
    "full midway": lambda patch: fill_disk_after(patch, 9_000_001),
    "over the limit": lambda patch: patch.setattr(unpacked, "MOST_COPIED_TO_DISK", 1 << 20),
    "no such folder": lambda patch: patch.setattr(tempfile, "tempdir", "/no/such/folder"),
    "only memory": lambda patch: patch.setattr(files, "is_in_memory", lambda _: True),
}


@pytest.mark.parametrize("lack", LACKS)
def test_with_no_room_for_a_copy_the_same_wheel_is_written(wheel, tmp_path, monkeypatch, on_disk, lack):
    expected = edited(wheel, tmp_path / "roomy").read_bytes()
    with Wheel(wheel) as opened:
        scan(opened)
        marks = opened.members["demo/libbig.so"].marks
    LACKS[lack](monkeypatch)
    with Wheel(wheel) as opened:
        assert scan(opened).findings == ()
        # They choose the seams, so other marks would give other bytes for some wheel.
        assert opened.members["demo/libbig.so"].marks == marks
        assert isinstance(opened.members["demo/libbig.so"].reader(), inflate.InflatingReader)
    assert edited(wheel, tmp_path / "tight").read_bytes() == expected


def test_the_limit_holds_for_all_open_wheels_together(wheel, monkeypatch, on_disk):
    def is_copied(opened):
        return not isinstance(opened.members["demo/libbig.so"].check(COPYING), inflate.InflatingReader)

    monkeypatch.setattr(unpacked, "MOST_COPIED_TO_DISK", unpacked._taken_by_process["disk"] + 40_000_000)
    with Wheel(wheel) as first, Wheel(wheel) as second:
        assert [is_copied(first), is_copied(second)] == [True, False]
    with Wheel(wheel) as third:
        assert is_copied(third)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a folder in memory")
def test_a_folder_in_memory_is_not_used(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    monkeypatch.setenv("TMPDIR", "/dev/shm")
    assert files.temporary_folder_on_disk() is None
    monkeypatch.delenv("TMPDIR")
    on_disk = run("stat", "-f", "-c", "%T", "/var/tmp").stdout.strip() != "tmpfs"
    assert files.temporary_folder_on_disk() == ("/var/tmp" if on_disk else None)


def test_a_hash_that_is_made_in_the_background_is_held_against_record(wheel, tmp_path, on_disk):
    with (
        zipfile.ZipFile(wheel) as source,
        zipfile.ZipFile(tmp_path / wheel.name, "w", 8, compresslevel=1) as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name) + (b"\0" if name.endswith(".so") else b""))
    with Wheel(tmp_path / wheel.name) as opened:
        scan_members(opened, 2, None)
        content = members(opened.path)["demo/libbig.so"]
        assert opened.members["demo/libbig.so"].sha256() == hashlib.sha256(content).digest()
    result = retag_wheel(opened.path, RetagOptions(wheel_dir=str(tmp_path / "out")))
    assert "record-mended" in [finding.code for finding in result.findings]


def trailer(data):
    return struct.pack("<II", zlib.crc32(data), len(data))


DAMAGE = {
    "a byte after the end": lambda packed, data: packed + b"\0",
    "a gzip trailer after the end": lambda packed, data: packed + trailer(data),
    "a member hidden after the end": lambda packed, data: packed + trailer(data) + b"PK\3\4" + bytes(200),
    "no last byte": lambda packed, data: packed[:-1],
    "no second half": lambda packed, data: packed[: len(packed) // 2],
    "a flipped bit": lambda packed, data: packed[:99] + bytes([packed[99] ^ 4]) + packed[100:],
}


def archive_of(path, data, packed):
    with path.open("wb") as file:
        output = ZipOutput(file)
        output.add(ZipHeader("m", 0o100644, 0x210000, 8, len(data), zlib.crc32(data), len(packed)), [packed])
        output.finish()
    return Archive(path)


@pytest.mark.parametrize("checking", [Checking(), COPYING], ids=["plain", "copying"])
@pytest.mark.parametrize("size", [3000, 5_000_000])
@pytest.mark.parametrize("damage", DAMAGE)
def test_every_inflater_refuses_the_same_damage(tmp_path, on_disk, damage, size, checking):
    data = (random.Random(1).randbytes(700) * (size // 700 + 1))[:size]
    archive = archive_of(tmp_path / "a.zip", data, DAMAGE[damage](zlib.compress(data, 1, -15), data))
    with pytest.raises(Error, match="m is damaged"):
        archive.members[0].check(checking)
    archive.close()


@pytest.mark.parametrize("size", [(6 << 20) - 1, 6 << 20, (6 << 20) + 1, (6 << 20) + 300])
def test_a_stream_whose_input_ends_long_before_its_output(tmp_path, on_disk, size):
    archive = archive_of(tmp_path / "a.zip", bytes(size), zlib.compress(bytes(size), 9, -15))
    assert archive.members[0].check(COPYING).read(0, size + 1) == bytes(size)
    archive.close()

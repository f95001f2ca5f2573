import random
import stat
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from zlib_ng import zlib_ng

from felloe import RetagOptions, retag_wheel
from felloe.archive import writer
from felloe.blob import FileBlob
from felloe.wheel import Entry, Plan, Wheel, WheelName
from felloe.wheel.scan import scan
from felloe.wheel.write import write_wheel
from support.commands import run
from support.rigs import require
from support.wheels import assert_valid, findings, install, make_wheel, members, rewrite

TAG = "py3-none-any"
TEXT = b"".join(b"line %d of a compressible file\n" % number for number in range(300_000))


def packed_bytes(wheel, name):
    entry = zipfile.ZipFile(wheel).getinfo(name)
    data = wheel.read_bytes()[entry.header_offset :]
    start = 30 + sum(struct.unpack_from("<HH", data, 26))
    return data[start : start + entry.compress_size]


def test_untouched_members_are_copied_still_compressed(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/text": TEXT}, tag=TAG, level=1)
    assert packed_bytes(rewrite("retag", wheel, "--local", "x").wheel, "demo/text") == packed_bytes(
        wheel, "demo/text"
    )


def test_stored_members_are_deflated_and_z_chooses_the_level(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/text": TEXT}, tag=TAG, method=zipfile.ZIP_STORED)
    sizes = {}
    for flags in ((), ("-z", "0"), ("-z", "1"), ("-z", "9")):
        result = rewrite("retag", wheel, *flags).wheel
        assert members(result)["demo/text"] == TEXT
        sizes[flags[1:]] = result.stat().st_size
    assert sizes[("0",)] > len(TEXT) > 8 * sizes[()]
    assert sizes[("1",)] > sizes[("9",)]
    assert "from 0 to 9" in rewrite("retag", wheel, "-z", "12", status=2).stderr


def test_the_bytes_do_not_depend_on_threads_time_or_tmpdir(tmp_path):
    data = TEXT + random.Random(0).randbytes(3_000_000)
    wheel = make_wheel(tmp_path, {"demo/big": data, "demo/a": "a"}, tag=TAG, method=zipfile.ZIP_STORED)
    (tmp_path / "linked").symlink_to(tmp_path)
    settings = [
        ("1", {}),
        ("2", {"TZ": "Asia/Tokyo"}),
        ("7", {"TMPDIR": tmp_path / "linked", "PYTHONHASHSEED": 5}),
    ]
    results = {
        rewrite("retag", wheel, "--local", "x", "-j", jobs, env=env).wheel.read_bytes()
        for jobs, env in settings
    }
    assert len(results) == 1


@pytest.mark.parametrize(
    ("epoch", "date"),
    [
        ("0", (1980, 1, 1, 0, 0, 0)),
        ("1700000000", (2023, 11, 14, 22, 13, 20)),
        ("99999999999", (2107, 12, 31, 23, 59, 58)),
    ],
)
def test_source_date_epoch_is_honoured_and_clamped(tmp_path, epoch, date):
    result = rewrite(
        "retag", make_wheel(tmp_path, {"demo/a": "a"}, tag=TAG), env={"SOURCE_DATE_EPOCH": epoch}
    ).wheel
    assert {entry.date_time for entry in zipfile.ZipFile(result).infolist()} == {date}


def test_a_bad_source_date_epoch_is_named(tmp_path):
    wheel = make_wheel(tmp_path, {}, tag=TAG)
    assert (
        "SOURCE_DATE_EPOCH is 'today'"
        in rewrite("retag", wheel, env={"SOURCE_DATE_EPOCH": "today"}, status=2).stderr
    )


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_modes_survive_installation(tmp_path, installer):
    # 0o755 alone, without the type bits, is what some archivers store.
    files = {"demo/tool": ("#!/bin/sh\necho ran", 0o755), "demo/plain": ("", 0o644)}
    result = rewrite("retag", make_wheel(tmp_path, files, tag=TAG)).wheel
    modes = {entry.filename: entry.external_attr >> 16 for entry in zipfile.ZipFile(result).infolist()}
    assert (modes["demo/tool"], modes["demo/plain"]) == (stat.S_IFREG | 0o755, stat.S_IFREG | 0o644)
    install(tmp_path / "env", result, installer=installer)
    assert run(next(tmp_path.glob("env/lib/*/site-packages/demo/tool"))).stdout == "ran\n"


def assert_everyone_accepts(wheel, folder):
    assert_valid(wheel)
    assert findings(wheel, status=0) == []
    run(require("unzip"), "-tq", wheel)
    for installer in ("pip", "uv"):
        install(folder / installer, wheel, installer=installer)
    run(
        sys.executable,
        "-m",
        "installer",
        "--validate-record",
        "all",
        "--no-compile-bytecode",
        "--destdir",
        folder / "root",
        wheel,
    )


def test_zip64_headers_at_a_lowered_threshold(tmp_path, monkeypatch):
    rng = random.Random(1)
    files = {
        "demo/small": "s",
        "demo/copied": rng.randbytes(3000),
        "demo/streamed": TEXT[:3_000_000],
        "demo/z": "z",
    }
    monkeypatch.setattr(writer, "ZIP64_FROM", 2000)
    for level in (None, 1):
        options = RetagOptions(wheel_dir=tmp_path / f"out{level}", zip_compression_level=level)
        result = retag_wheel(make_wheel(tmp_path, files, tag=TAG), options).path
        assert b"PK\6\6" in result.read_bytes()
        assert_everyone_accepts(result, tmp_path / f"installed{level}")
    # A ZIP64 input gives a plain output once nothing overflows.
    plain = rewrite("retag", result).wheel
    assert {entry.extra for entry in zipfile.ZipFile(plain).infolist()} == {b""}


def test_more_than_65535_members(tmp_path):
    require("unzip")
    result = rewrite(
        "retag", make_wheel(tmp_path, {f"demo/{n // 300}/{n}": "" for n in range(66_000)}, tag=TAG)
    ).wheel
    assert len(zipfile.ZipFile(result).namelist()) == 66_003
    run(require("unzip"), "-tq", result)
    assert findings(result) == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("size", "level"), [(2_200_000_000, None), (4_400_000_000, None), (4_400_000_000, 0)]
)
def test_members_and_archives_past_2_and_4_gib(tmp_path, size, level):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(size)
    with Wheel(make_wheel(tmp_path, {"demo/last": "after the large member"}, tag=TAG)) as wheel:
        plan = scan(wheel).with_new_entries({"demo/huge": Entry(FileBlob(tmp_path / "huge"))})
        write_wheel(plan, first := tmp_path / "first" / wheel.path.name, level=level)
    assert (first.stat().st_size > 1 << 32) == (level == 0)
    assert_everyone_accepts(first, tmp_path / "installed")
    assert (
        zipfile.ZipFile(rewrite("retag", first, "--local", "again").wheel).getinfo("demo/huge").file_size
        == size
    )


def test_a_copied_library_is_no_larger_than_zipfile_makes_it(tmp_path):
    library = Path(zlib_ng.__file__)
    plan = Plan.new(WheelName.parse("demo-1.0-py3-none-any.whl"), {"lib.so": Entry(FileBlob(library))})
    write_wheel(plan, tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.read("lib.so") == library.read_bytes()
        assert archive.getinfo("lib.so").compress_size <= 1.005 * len(zlib.compress(library.read_bytes()))

import io
import random
import struct
import sys
import zipfile

import pytest

from felloe import Error, RetagOptions, retag_wheel
from felloe.archive import Checking, reader
from felloe.wheel import Wheel
from support.commands import felloe, run
from support.rigs import require
from support.wheels import findings, make_wheel, members, rewrite, unpack

FILES = {"demo/__init__.py": "x = 1\n" * 100, "demo/empty": ""}
TAG = "py3-none-any"


def patched(wheel, old, new, count=-1):
    data = wheel.read_bytes()
    assert old in data
    wheel.write_bytes(data.replace(old, new, count))
    return wheel


class Unseekable(io.RawIOBase):
    def __init__(self):
        self.data = b""

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)


def test_data_descriptors_are_read_and_never_written(tmp_path):
    stream = Unseekable()
    wheel = make_wheel(tmp_path, FILES, tag=TAG, stream=stream)
    wheel.write_bytes(stream.data)
    assert [f[:2] for f in findings(wheel)] == [("warning", "zip-descriptor")]
    result = rewrite("retag", wheel).wheel
    assert [entry.flag_bits for entry in zipfile.ZipFile(result).infolist()] == [0] * 5
    assert members(result)["demo/__init__.py"] == FILES["demo/__init__.py"].encode()


@pytest.mark.parametrize("flags", [["-fz"], ["-0"], ["-9", "-X"]])
def test_archives_from_info_zip_are_read(tmp_path, flags):
    wheel = make_wheel(tmp_path, FILES | {"demo/café.txt": "é"}, tag=TAG)
    folder = unpack(wheel, tmp_path / "files")
    before = members(wheel)
    wheel.unlink()
    run(require("zip"), "-qr", *flags, wheel, ".", cwd=folder)
    outcome = rewrite("retag", wheel)
    assert "RECORD" not in outcome.stderr
    assert {k: v for k, v in members(outcome.wheel).items() if "RECORD" not in k} == {
        k: v for k, v in before.items() if "RECORD" not in k
    }
    assert findings(outcome.wheel) == []


@pytest.mark.parametrize("size", [600, 5_000_000])
def test_a_bad_crc_stops_the_run_by_name(tmp_path, size):
    wheel = make_wheel(
        tmp_path, {"demo/data": b"needle".ljust(size, b".")}, tag=TAG, method=zipfile.ZIP_STORED
    )
    patched(wheel, b"needle", b"noodle")
    assert "demo/data" in (error := rewrite("retag", wheel, status=2).stderr) and "CRC" in error
    assert [f[:3] for f in findings(wheel, status=1)] == [("error", "member-damaged", "demo/data")]


@pytest.mark.parametrize("declared", [1000, 5_000_000])
def test_a_member_may_not_inflate_past_its_declared_size(tmp_path, declared):
    wheel = make_wheel(tmp_path, {"demo/bomb": bytes(60_000_001)}, tag=TAG, level=1)
    patched(wheel, struct.pack("<I", 60_000_001), struct.pack("<I", declared))
    assert "inflates past its declared size" in rewrite("retag", wheel, status=2).stderr


@pytest.mark.parametrize("name", ["../evil", "/etc/evil", "demo/../../evil", "C:/evil", "..\\evil"])
def test_members_that_escape_are_refused(tmp_path, name):
    wheel = make_wheel(tmp_path, {name: "x"}, tag=TAG)
    for command in ("retag", "bundle", "verify", "inspect"):
        assert "outside its folder" in felloe(command, wheel, status=2, cwd=tmp_path).stderr


def test_duplicate_members_are_refused(tmp_path):
    wheel = patched(
        make_wheel(tmp_path, {"demo/one": "1", "demo/two": "2"}, tag=TAG), b"demo/two", b"demo/one"
    )
    with pytest.raises(Error, match="holds demo/one twice"):
        Wheel(wheel)


def test_overlapping_members_are_refused(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/one": "1", "demo/two": "1"}, tag=TAG)
    offset = zipfile.ZipFile(wheel).getinfo("demo/two").header_offset
    patched(wheel, struct.pack("<I", offset) + b"demo/two", struct.pack("<I", 0) + b"demo/two")
    with pytest.raises(Error, match="overlaps"):
        Wheel(wheel)


def test_trailing_bytes_are_reported_and_dropped(tmp_path):
    wheel = make_wheel(tmp_path, FILES, tag=TAG)
    wheel.write_bytes(wheel.read_bytes() + b"0123456789")
    ((severity, code, _, message),) = findings(wheel, status=1)
    assert (severity, code) == ("error", "zip-strict") and "10 bytes follow" in message
    assert findings(rewrite("retag", wheel).wheel) == []


def test_a_local_header_that_disagrees_is_reported(tmp_path):
    wheel = patched(make_wheel(tmp_path, FILES, tag=TAG), b"demo/empty", b"demo/EMPTY", 1)
    assert findings(wheel, status=1)[0][1:3] == ("zip-strict", "demo/empty")


def test_a_stale_zip64_field_is_reported_and_not_carried_over(tmp_path):
    wheel = make_wheel(tmp_path, FILES, tag=TAG)
    content = members(wheel)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in content.items():
            entry = zipfile.ZipInfo(name)
            entry.extra = struct.pack("<HHQ", 1, 8, 2_200_000_000)
            archive.writestr(entry, data)
    assert {f[1] for f in findings(wheel, status=1)} == {"zip-strict"}
    assert findings(rewrite("retag", wheel).wheel) == []


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "no ZIP directory"),
        (lambda data: b"<html>Sign in</html>", "no ZIP directory"),
    ],
)
def test_a_file_that_is_no_archive_is_named(tmp_path, damage, words):
    wheel = make_wheel(tmp_path, FILES, tag=TAG)
    wheel.write_bytes(damage(wheel.read_bytes()))
    error = rewrite("bundle", wheel, status=2).stderr
    assert wheel.name in error and words in error and "hint:" in error and "Traceback" not in error


def test_another_compression_method_is_refused_by_name(tmp_path):
    wheel = make_wheel(tmp_path, FILES, tag=TAG, method=zipfile.ZIP_BZIP2)
    assert "method 12" in rewrite("retag", wheel, status=2).stderr


def capped(*words):
    code = "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2)\n"
    return run(
        sys.executable, "-c", code + "from felloe.cli import main; sys.exit(main())", *words, status=2
    ).stderr


def test_limits_are_enforced_under_a_memory_cap(tmp_path):
    wheel = make_wheel(tmp_path / "a", {"METADATA": "Name: demo\n" + " " * 1001}, tag=TAG)
    assert "the limit is" in capped(
        "verify", patched(wheel, struct.pack("<I", 1012), struct.pack("<I", 2_000_000_000))
    )

    wheel = make_wheel(tmp_path / "b", {f"demo/{n}": bytes(1001) for n in range(100)}, tag=TAG)
    assert "256 GiB" in capped(
        "verify", patched(wheel, struct.pack("<I", 1001), struct.pack("<I", 4_000_000_000))
    )

    assert "folders deep" in capped("verify", make_wheel(tmp_path / "c", {"d/" * 300 + "f": ""}, tag=TAG))

    wheel = make_wheel(tmp_path / "d", FILES, tag=TAG)
    body, end = wheel.read_bytes()[:-22], wheel.read_bytes()[-22:]
    end64 = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, *[reader.MOST_MEMBERS + 1] * 2, 100, 0)
    wheel.write_bytes(body + end64 + struct.pack("<4sIQI", b"PK\6\7", 0, len(body), 1) + end)
    assert "1,000,000 members" in capped("verify", wheel)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("copied", [False, True])
def test_random_access_to_a_large_member(tmp_path, copied, level):
    rng = random.Random(3)
    data = b"".join(rng.randbytes(500) * 3 for _ in range(12_000))
    with Wheel(make_wheel(tmp_path, {"demo/big": data}, tag=TAG, level=level)) as wheel:
        view = wheel.members["demo/big"].check(Checking(is_read_again=lambda head: copied))
        for _ in range(60):
            at, size = rng.randrange(len(data) + 10), rng.choice([0, 1, 5000, 2_500_000])
            assert view.read(at, size) == data[at : at + size]


def test_names_from_windows_archivers_are_mended(tmp_path):
    wheel = make_wheel(tmp_path, {"demo\\data.txt": "x"}, tag=TAG)
    assert "demo/data.txt" in members(retag_wheel(wheel, RetagOptions(wheel_dir=tmp_path / "out")).path)


@pytest.mark.parametrize("size", range(4, 22))
def test_a_file_too_short_for_the_end_record_that_it_starts(tmp_path, size):
    wheel = tmp_path / f"demo-1.0-{TAG}.whl"
    wheel.write_bytes(b"PK\5\6".ljust(size, b"\0"))
    with pytest.raises(Error, match="no ZIP directory"):
        Wheel(wheel)

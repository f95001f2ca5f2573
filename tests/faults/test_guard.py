"""The writer replaces felloe's earlier output, and nothing else."""

import os
import stat
from pathlib import Path

import pytest

from felloe.atomic import EDIT, Batch, Guard, replacing
from felloe.errors import Error, SettingsError

REPORT = Guard(is_own=lambda path: path.read_bytes().startswith(b"report"))


def write(path: Path, guard: Guard | None) -> None:
    with replacing(path, guard) as file:
        file.write(b"report 2")


@pytest.mark.parametrize("before", [None, b"", b"report 1"])
def test_an_earlier_output_or_an_empty_file_is_replaced(tmp_path, before):
    if before is not None:
        (tmp_path / "out").write_bytes(before)
    write(tmp_path / "out", REPORT)
    assert (tmp_path / "out").read_bytes() == b"report 2"


@pytest.mark.parametrize("name", ["notes", "link"])
def test_a_users_file_stays(tmp_path, name):
    (tmp_path / "notes").write_bytes(b"mine")
    (tmp_path / "link").symlink_to("notes")
    with pytest.raises(SettingsError, match="not an earlier output"):
        write(tmp_path / name, REPORT)
    assert (tmp_path / name).read_bytes() == b"mine"
    assert sorted(os.listdir(tmp_path)) == ["link", "notes"]


@pytest.mark.parametrize("spelling", ["in/x", "in/../in/x", "absent/../in/x", "alias/x", "soft", "hard"])
def test_an_input_stays_under_any_name(tmp_path, spelling):
    source = tmp_path / "in/x"
    source.parent.mkdir()
    source.write_bytes(b"report 1")
    (tmp_path / "alias").symlink_to("in")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    with pytest.raises(SettingsError, match="would replace its input"):
        write(tmp_path / spelling, REPORT._replace(inputs=[source]))
    assert source.read_bytes() == b"report 1"


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "dangling").symlink_to("nowhere")
    for name, cause in (("pipe", "not a regular"), ("folder", "a folder"), ("dangling", "does not exist")):
        with pytest.raises(SettingsError, match=cause):
            write(tmp_path / name, REPORT)
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_that_appears_meanwhile_stops_the_whole_batch(tmp_path):
    with pytest.raises(SettingsError, match="not an earlier output"), Batch() as batch:
        for name in ("one", "two"):
            with batch.writing(tmp_path / name, REPORT) as file:
                file.write(b"report")
        (tmp_path / "two").write_bytes(b"mine")
    assert os.listdir(tmp_path) == ["two"]


@pytest.mark.parametrize("guard", [REPORT, EDIT])
@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
def test_link_mode_and_owner_stay(tmp_path, guard, mode):
    real = tmp_path / "real"
    real.write_bytes(b"report 1")
    real.chmod(mode)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", guard)
    after = real.stat()
    assert (tmp_path / "link").is_symlink()
    assert real.read_bytes() == b"report 2"
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (mode, before.st_uid, before.st_gid)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a file of another user")
def test_an_edit_that_would_change_the_owner_stops(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    path = Path("pyproject.toml")
    path.write_bytes(b"theirs")
    path.chmod(0o666)
    os.seteuid(1234)
    try:
        with pytest.raises(Error, match="belongs to another user"):
            write(path, EDIT)
    finally:
        os.seteuid(0)
    assert path.read_bytes() == b"theirs"

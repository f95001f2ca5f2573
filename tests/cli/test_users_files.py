"""No command replaces one of its inputs, or a file that felloe did not make."""

import shutil
import stat
import sys

import pytest

import felloe as api
from felloe.index import publish
from felloe.wheel.write import is_written_by_felloe
from support.commands import felloe, run
from support.containers import fatbin
from support.slimming import images
from support.torch_builds import wheel as plain_wheel
from support.wheels import make_wheel, members

NAME = "demo-1.0-py3-none-any.whl"


def pure(folder, text="", **options):
    return make_wheel(folder, {"demo/__init__.py": text}, **{"tag": "py3-none-any"} | options)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ["bundle", "retag", "relocate --clear-execstack"])
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_another_tools_wheel_is_not_replaced(tmp_path, command, flags):
    source = pure(tmp_path / "dist")
    pure(tmp_path / "out", "mine = 1")
    before = snapshot(tmp_path)
    outcome = felloe(*command.split(), source, "-w", tmp_path / "out", *flags, status=2)
    assert "not an earlier output" in outcome.stderr
    assert snapshot(tmp_path) == before


def test_a_rebuilt_wheel_replaces_the_earlier_result_and_keeps_its_mode(tmp_path):
    options = api.RetagOptions(wheel_dir=tmp_path / "out")
    path = api.retag_wheel(pure(tmp_path, "old"), options).path
    path.chmod(0o640)
    api.retag_wheel(pure(tmp_path, "new"), options)
    assert members(path)["demo/__init__.py"] == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_wheel_that_is_renamed_in_place_keeps_its_mode(tmp_path):
    source = pure(tmp_path)
    source.chmod(0o600)
    felloe("relocate", source, "--local", "x", "--in-place")
    (result,) = tmp_path.iterdir()
    assert ("+x" in result.name, stat.S_IMODE(result.stat().st_mode)) == (True, 0o600)


def test_a_result_that_was_repacked_is_no_longer_felloes(tmp_path):
    path = api.retag_wheel(pure(tmp_path), api.RetagOptions(wheel_dir=tmp_path / "out")).path
    assert is_written_by_felloe(path, "demo")
    assert not is_written_by_felloe(path, "other")
    shutil.unpack_archive(path, tmp_path / "unpacked", "zip")
    run(sys.executable, "-m", "wheel", "pack", tmp_path / "unpacked", "-d", tmp_path / "out")
    assert not is_written_by_felloe(path, "demo")


def test_several_inputs_stop_before_the_first_is_written(tmp_path):
    one, twin = pure(tmp_path / "a", "1"), pure(tmp_path / "b", "2")
    assert "would both become" in felloe("retag", one, twin, "-w", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "out").exists()
    mine = pure(tmp_path / "out", "mine")
    felloe("retag", pure(tmp_path, name="first"), one, "-w", tmp_path / "out", status=2)
    assert list((tmp_path / "out").iterdir()) == [mine]


def test_split_knows_the_copies_that_it_made(tmp_path):
    def split(seed):
        data = fatbin(images("sm_80", "sm_90", size=64, seed=seed))
        source = make_wheel(tmp_path / "dist", {"demo/k.fatbin": data}, tag="py3-none-any")
        api.split_wheels([source], api.SplitOptions(wheel_dir=tmp_path / "out"))
        return source

    mine = pure(tmp_path / "out/all", "mine")
    with pytest.raises(api.Error, match="not an earlier output"):
        split(0)
    mine.unlink()
    split(0)
    split(0)
    assert split(1).read_bytes() == mine.read_bytes()


def test_a_page_replaces_only_a_page(tmp_path):
    source, page = pure(tmp_path), tmp_path / "page.html"
    for _ in range(2):
        felloe("inspect", source, "--html", page)
    page.write_text("<!DOCTYPE html>\n<p>mine")
    (tmp_path / "hard").hardlink_to(source)
    before = snapshot(tmp_path)
    assert "not an earlier output" in felloe("inspect", source, "--html", page, status=2).stderr
    assert "its input" in felloe("inspect", source, "--html", tmp_path / "hard", status=2).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["index.json", "docs/index.html", "docs/index.json"])
def test_a_site_replaces_no_page_of_the_user(tmp_path, name):
    plain_wheel(tmp_path / "house", "docs", "1.0")
    mine = tmp_path / "site" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    for dry_run in (True, False):
        with pytest.raises(api.Error, match="not an earlier output"):
            publish(tmp_path / "house", tmp_path / "site", dry_run=dry_run)
    assert [path for path in snapshot(tmp_path / "site") if path.suffix != ".lock"] == [mine]


def test_a_site_deletes_no_file_of_the_user(tmp_path):
    plain_wheel(tmp_path / "house", "demo", "1.0")
    site = tmp_path / "site"
    publish(tmp_path / "house", site)
    (stored,) = site.glob("files/*")
    (site / "files/0123456789abcdef").mkdir()
    mine = [stored / f"{NAME}.asc", site / "files/0123456789abcdef/a.pdf", site / ".draft.partial"]
    for path in mine:
        path.write_text("mine")
    publish(tmp_path / "house", site)
    assert all(path.exists() for path in mine)

"""Small text files, the words for on and off, and hints for mistyped names."""

import os

import pytest

from felloe import Error
from felloe.spelling import did_you_mean
from felloe.text import parse_switch, write_if_changed


def test_an_unchanged_file_keeps_its_date(tmp_path):
    path = tmp_path / "stamp"
    write_if_changed(path, "é")
    os.utime(path, (1, 1))
    write_if_changed(path, "é".encode())
    assert path.stat().st_mtime == 1
    write_if_changed(path, "other")
    assert path.read_text() == "other"


def test_on_and_off():
    assert [parse_switch("X", word) for word in ("ON", " yes", "1", "False", "")] == [True] * 3 + [False] * 2
    with pytest.raises(Error, match="X is 'maybe', which is neither on nor off"):
        parse_switch("X", "maybe")


def test_a_hint_guesses_or_else_lists():
    assert did_you_mean("GFX110x_ALL", ["gfx110X-all", "gfx120X-all"]) == "did you mean 'gfx110X-all'?"
    assert did_you_mean("zzz", ["b", "a"]) == "choose from: a, b"
    assert did_you_mean("zzz", ["b", "a"], "see the list") == "see the list"
    assert did_you_mean("zzz", map(str, range(100))).endswith("and 60 more")

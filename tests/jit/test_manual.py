"""The manual's examples run, and its tables match the code."""

import re
import runpy
import shutil

import pytest

from felloe import jit
from felloe.jit import request
from felloe.sdk import load_profile
from support.jit_project import python
from support.manual import blocks, follow, read_page
from support.rigs import ROOT, require

STALENESS = runpy.run_path(str(ROOT / "benchmarks/jit_staleness.py"))


@pytest.mark.parametrize("row", STALENESS["CASES"], ids=lambda row: row[1].__name__)
def test_each_row_of_the_comparison_comes_out_right(project, row):
    require("g++", "setpriv")
    title, case, *peers = row
    outcome = STALENESS["outcome"](case)
    assert outcome in ("ok", "cache hit", "recovers", "rebuilds", "1 compile, all right")
    assert f"| {' | '.join([title, outcome, *peers])} |\n" in read_page("reference/performance")


@pytest.mark.parametrize(
    "name", ["scale.cpp", "hello.cpp", pytest.param("shift.cpp", marks=pytest.mark.full)]
)
def test_the_examples_print_what_they_say(project, name):
    [source] = [text for text in blocks("guides/jit", "cpp") if name in text]
    [program] = [text for text in blocks("guides/jit", "python") if name in text]
    project.write(name, source)
    assert python(program).stdout == program.rpartition("# ")[2]
    project.settle()
    shutil.rmtree(project.cache)


@pytest.mark.full
def test_the_example_of_load_inline_prints_what_it_says(project):
    [program] = blocks("guides/migration/torch-load", "python")
    assert python(program).stdout == program.rpartition("# ")[2]
    project.settle()
    shutil.rmtree(project.cache)


def test_the_commands_run(tmp_path):
    require("g++")
    (tmp_path / "scale.cpp").write_text(blocks("guides/jit", "cpp")[0])
    env = {"FELLOE_CACHE_DIR": tmp_path / "cache"}
    assert "\nbuilt " in follow("guides/jit-cache", tmp_path, env=env, places={tmp_path: "/home/user"})


def test_the_cppimport_example(project):
    assert (
        jit.load_lib(project.write("level.cpp", blocks("guides/migration/cppimport", "cpp")[0])).level() == 2
    )


def test_the_example_profile_is_valid(project):
    sdk, toolchain, _ = blocks("guides/new-sdk", "toml")
    profile = load_profile(project.write("acme.toml", sdk + toolchain))
    assert profile.toolchain.device.target_flags == ("--arch={target}",)


def test_every_name_and_option_is_documented():
    for name in (*jit.__all__, *request.PATH_LISTS, *request.WORD_LISTS):
        assert re.search(rf"`(felloe\.jit\.)?{name}\b", read_page("reference/api")), name

"""The manual's examples run, and its tables match the code."""

import re
import runpy
import shlex
import shutil

import msgspec
import pytest

from felloe import jit
from felloe.jit import request
from felloe.sdk import load_profile
from felloe.sdk.toolchain import DeviceCompiler, Toolchain
from support.commands import felloe
from support.jit_project import python
from support.rigs import ROOT, require

STALENESS = runpy.run_path(str(ROOT / "benchmarks/jit_staleness.py"))


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.parametrize("row", STALENESS["CASES"], ids=lambda row: row[1].__name__)
def test_each_row_of_the_comparison_comes_out_right(project, row):
    require("g++", "setpriv")
    title, case, *peers = row
    outcome = STALENESS["outcome"](case)
    assert outcome in ("ok", "cache hit", "recovers", "rebuilds", "1 compile, all right")
    assert f"| {' | '.join([title, outcome, *peers])} |\n" in page("jit-cache")


@pytest.mark.parametrize(
    "name", ["scale.cpp", "hello.cpp", pytest.param("shift.cpp", marks=pytest.mark.full)]
)
def test_the_examples_print_what_they_say(project, name):
    [source] = [text for text in examples("jit", "cpp") if name in text]
    [program] = [text for text in examples("jit", "python") if name in text]
    project.write(name, source)
    assert python(program).stdout == program.rpartition("# ")[2]
    project.settle()
    shutil.rmtree(project.cache)


@pytest.mark.full
def test_the_example_of_load_inline_prints_what_it_says(project):
    [program] = examples("jit-torch", "python")
    assert python(program).stdout == program.rpartition("# ")[2]
    project.settle()
    shutil.rmtree(project.cache)


def test_the_commands_run(project):
    project.write("scale.cpp", examples("jit", "cpp")[0])
    [script] = examples("jit-cache", "sh")
    built, listed, pruned = (felloe(*shlex.split(line)[1:]).stdout for line in script.splitlines())
    assert built.startswith("built ")
    assert "scale.cpp\n    the cache has no earlier build" in listed
    assert pruned.startswith("freed 0 B")


def test_the_cppimport_example(project):
    assert jit.load_lib(project.write("level.cpp", examples("jit-cppimport", "cpp")[0])).level() == 2


def test_the_example_profile_is_valid(project):
    profile = load_profile(project.write("acme.toml", examples("jit-sdks", "toml")[0]))
    assert profile.toolchain.device.target_flags == ("--arch={target}",)


def test_every_name_option_and_key_is_documented():
    for name in (*jit.__all__, *request.PATH_LISTS, *request.WORD_LISTS):
        assert re.search(rf"`(felloe\.jit\.)?{name}\b", page("jit") + page("jit-cache")), name
    for field in (*msgspec.structs.fields(Toolchain), *msgspec.structs.fields(DeviceCompiler)):
        assert re.search(rf"[`.]{field.encode_name}[]`]", page("jit-sdks")), field.encode_name

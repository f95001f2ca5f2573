"""`felloe jit`, and the library calls behind it."""

import logging
import os
import time
from datetime import timedelta

import pytest

from felloe import Error, jit
from support.commands import felloe

DAY = 24 * 3600


def age(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def test_build_fills_the_cache_for_the_same_call_from_python(project):
    project.header.write_text('#include <far.h>\nint part();\nextern "C" int outer();\n')
    project.write("inc/far.h", "#define VALUE part() + outer() + MORE\n")
    project.write("src/part.cpp", "int part() { return 1; }\n")
    project.shared_library("lib/libouter.so", "int outer(void) { return 20; }")
    words = ["--source", "src/part.cpp", "--include-dir", "inc", "--compile-arg=-DMORE=300", "src/op.cpp"]
    words += ["--library", "outer", "--library-dir", "lib", "--link-arg=-s", "--no-pch"]
    first = felloe("jit", "build", *words)
    assert first.stdout.startswith(f"built {project.source} -> {project.cache}")
    assert "no earlier build" in first.stderr
    assert felloe("jit", "build", *words).stdout.startswith("cached ")
    [forced] = felloe("jit", "build", "--json", "--force", *words).json["builds"]
    assert forced["compiled"] == [str(project.source), str(project.folder / "src/part.cpp")]
    project.env.setenv("FELLOE_JIT_PREBUILT", "1")
    options = {"sources": ["src/part.cpp"], "include_dirs": ["inc"], "extra_compile_args": ["-DMORE=300"]}
    options |= {"libraries": ["outer"], "library_dirs": ["lib"], "extra_link_args": ["-s"]}
    assert project.answer_elsewhere(**options) == 321


def test_build_takes_folders_and_saved_flags_and_runs_no_code(project):
    crash = "// cppimport\n/*<% cfg['sauces'] = [] %>*/\nint x = (__builtin_trap(), MORE);\n"
    sources = [str(project.write(f"ops/{name}.cpp", crash)) for name in "ab"]
    project.write("pyproject.toml", '[tool.felloe.jit]\ncompile-arg = ["-DMORE=1"]\nmax-size = "1GB"\n')
    outcome = felloe("jit", "build", "ops", "--json")
    assert [build["source"] for build in outcome.json["builds"]] == sources
    assert "warning: " in outcome.stderr
    assert "did you mean 'sources'" in outcome.stderr
    assert felloe("jit", "prune", "--json").json["freed"] == 0


def test_the_user_can_ask_why(project, caplog):
    def why(**options):
        return "; ".join(jit.build(project.source, **options)[0].why)

    assert why() == "the cache has no earlier build of it"
    project.header.write_text("#define VALUE 2 + MORE\n")
    project.env.setenv("CXXFLAGS", "-DMORE")
    with caplog.at_level(logging.INFO, "felloe.jit"):
        reasons = why()
    assert reasons == f"the variable CXXFLAGS changed from nothing to -DMORE; {project.header} changed"
    assert reasons in caplog.text
    assert why(extra_compile_args=["-O0"]) == "extra_compile_args changed from [] to ['-O0']"
    listing = felloe("jit", "list", "--why", "src").stdout
    assert f"    {project.header} changed\n" in listing
    assert "holds 3 libraries" in listing
    assert felloe("jit", "list", "--json", "bin").json["builds"] == []


def test_list_and_prune_on_no_cache_create_none(project):
    assert felloe("jit", "list", "--json").json == {
        "folder": f"{project.cache}/jit-v1",
        "size": 0,
        "builds": [],
    }
    assert felloe("jit", "prune", "--max-age", "0").stdout.startswith("freed 0 B")
    assert not project.cache.exists()


@pytest.mark.parametrize("limit", ["size", "age"])
def test_prune_keeps_what_was_used_last(project, limit):
    def answer_for(value):
        project.header.write_text(f"#define VALUE {value}\n")
        return project.answer(), len(project.compiled())

    assert [answer_for(1), answer_for(2)] == [(1, 1), (2, 1)]
    age(project.cached("*/*/*"), 40 * DAY)
    assert answer_for(1) == (1, 0)
    before = jit.list_cache()
    assert before.size == sum(
        path.stat().st_size for path in project.cached("files/*") + project.cached("*/*/*")
    )
    kept = before.builds[0].size + max(path.stat().st_size for path in project.cached("loads/*/*"))
    kept += max(path.stat().st_size for path in project.cached("steps/*/*"))
    pruned = felloe(
        "jit", "prune", "--json", f"--max-size={kept}" if limit == "size" else "--max-age=30d"
    ).json
    assert pruned["size"] == before.size - pruned["freed"] <= kept
    assert [build.library for build in jit.list_cache().builds] == [before.builds[0].library]
    assert [answer_for(1), answer_for(2)] == [(1, 0), (2, 1)]


def test_a_loaded_library_outlives_its_file(project):
    library = jit.load_lib(project.source)
    felloe("jit", "prune", "--max-size", "0")
    assert project.cached("files/*") + project.cached("loads/*") + project.cached("steps/*") == []
    assert library.answer() == project.answer() == 1


def test_prune_clears_rubbish_once_it_is_old(project):
    project.answer()
    size = jit.list_cache().size
    key = "ab" * 16
    names = (
        f"files/orphan-{key[:16]}.o",
        f"steps/{key}/.{key[:12]}.partial",
        f"work/{key[:8]}-1-{key[:8]}/op.o",
        f"locks/{key}",
    )
    rubbish = [project.write(f"cache/jit-v1/{name}", "x") for name in names]
    assert jit.prune_cache() == 0
    assert all(path.exists() for path in rubbish)
    age([*rubbish, rubbish[2].parent], 2 * DAY)
    jit.prune_cache()
    assert not any(path.exists() for path in rubbish)
    assert jit.list_cache().size == size


def test_prune_leaves_what_felloe_did_not_write(project):
    project.answer()
    names = (
        "notes.txt",
        "files/libmine.so",
        "files/kept/a.o",
        "loads/mine/a",
        "work/mine/a.cpp",
        "locks/todo",
    )
    mine = [project.write(f"cache/jit-v1/{name}", "mine") for name in names]
    age([*mine, *(path.parent for path in mine)], 400 * DAY)
    felloe("jit", "prune", "--max-size", "0")
    assert [path.read_text() for path in mine] == ["mine"] * len(names)
    assert jit.list_cache().size == 0


def test_a_hint_names_the_commands_own_flags(project):
    hint = felloe("jit", "build", "src/op.cpp", "--library", "nonesuch", status=2).stderr.splitlines()[-1]
    assert "--library-dir" in hint and "library_dirs" not in hint


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["biuld"], "did you mean 'build'"),
        (["build"], "nothing to build"),
        (["build", "src/po.cpp"], "did you mean 'op.cpp'"),
        (["build", "src"], "no source under src is marked"),
        (["build", "src/op.cpp", "--inclde-dir", "x"], "did you mean '--include-dir'"),
        (["build", "src/op.cpp", "--compile-arg=-DVALUE=)", "--compile-arg=-Werror"], "redefined"),
        (["prune"], "needs a limit"),
        (["prune", "src", "--max-size=0"], "takes no path"),
        (["prune", "--max-size", "lots"], "such as 500MB"),
        (["prune", "--max-age", "30"], "such as 12h"),
    ],
)
def test_bad_use_is_explained(project, words, message):
    outcome = felloe("jit", *words, status=2)
    assert message in outcome.stderr
    assert "Traceback" not in outcome.stderr


def test_bad_limits_are_refused(project):
    for limits in ({"max_size": "5GB"}, {"max_age": 30}, {"max_age": timedelta(-1)}):
        with pytest.raises(Error, match="max_"):
            jit.prune_cache(**limits)


def test_help_has_an_example():
    assert "example:\n  felloe jit build" in felloe("jit", "--help").stdout

import codecs
import os
import pickle
import sys
from pathlib import Path

import pytest

import felloe
from felloe import jit
from felloe.jit.building.units import prerequisites
from support.jit_project import ANSWER, python

BLOCK = "// cppimport\n/*\n<%\ncfg['compiler_args'] = [\n  '-DMORE=5']\n%>\n*/\n"


def test_a_missing_file_is_both_errors_and_suggests_a_name(project):
    with pytest.raises(FileNotFoundError, match=r"does not exist\nhint: did you mean 'op\.cpp'") as caught:
        jit.load_lib("src/ops.cpp")
    assert isinstance(caught.value, felloe.Error)
    assert caught.value.filename == str(project.folder / "src/ops.cpp")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    for key in ("sources", "dependencies"):
        with pytest.raises(FileNotFoundError, match=f"listed in {key}"):
            project.answer(**{key: ["gone.cpp"]})
    with pytest.raises(FileNotFoundError, match="load_folder"):
        jit.load_lib("src")


def test_a_compile_error_has_the_command_and_the_output(project):
    project.source.write_text(BLOCK + "int fine;\nint broken = ;\n")
    with pytest.raises(jit.CompileError) as caught:
        project.answer()
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, felloe.Error)
    assert f"{project.source}:9:" in error.output
    assert error.command[0] == os.environ["CXX"]
    assert "-DMORE=5" in str(error)
    assert error.output.strip() in str(error)
    assert project.cached("work/*") + project.cached("files/*") == []


def test_what_compiled_is_kept_when_another_file_fails(project):
    project.env.setenv("MAX_JOBS", "2")
    project.source.write_text("nonsense")
    sources = [project.write("src/other.cpp", "int other;\n")]
    with pytest.raises(jit.CompileError, match="nonsense"):
        project.answer(sources=sources)
    project.runs()
    project.source.write_text(ANSWER)
    assert project.answer(sources=sources) == 1
    assert project.compiled() == ["op.cpp"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include_dir": ["x"]}, "did you mean 'include_dirs'"),
        ({"extra_cflags": ["-O3"]}, "did you mean 'extra_compile_args'"),
        ({"extra_compile_args": "-DA -DB"}, "give a list, one word an item"),
        ({"libraries": ["libm.so"]}, "name libNAME.so as NAME"),
        ({"libraries": [3]}, "libraries holds 3"),
        ({"extra_compile_args": ["a\0"]}, "extra_compile_args holds"),
        ({"timeout": -1}, "timeout is -1"),
        ({"timeout": "5"}, "timeout is '5'"),
        ({"torch": "yes"}, "True or False"),
        ({"name": "a b"}, "give a module name"),
        ({"sdk": 3}, "sdk is 3"),
        ({"sdk": "rcom"}, "did you mean 'rocm'"),
        ({"sources": ["src/value.h"]}, "cannot tell what language"),
        ({"libraries": ["nonesuch"]}, "add the library's folder to library_dirs"),
        ({"extra_compile_args": ["-include", "nonesuch.h"]}, "add the header's folder"),
    ],
)
def test_a_bad_option_is_named(project, options, message):
    with pytest.raises(felloe.Error, match=message):
        project.answer(**options)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CXX", "nonesuch++", "CXX is 'nonesuch\\+\\+', which is not a program"),
        ("CXX", "true", "neither GCC nor Clang"),
        ("CXX", "false", "needs a working GCC or Clang"),
        ("CXXFLAGS", "-DA='b", "CXXFLAGS cannot be split"),
        ("MAX_JOBS", "many", "MAX_JOBS is 'many'"),
        ("FELLOE_JIT_PREBUILT", "never", "FELLOE_JIT_PREBUILT is 'never', which is neither on nor off"),
    ],
)
def test_a_bad_variable_is_named(project, name, value, message):
    project.env.setenv(name, value)
    with pytest.raises(felloe.Error, match=message):
        project.answer()


@pytest.mark.parametrize("flag", ["-MMD", "-MP", "-Wp,-MMD,other.d"])
def test_the_users_own_dependency_flags_hide_no_header(project, flag):
    project.source.write_text(ANSWER.replace('"value.h"', "<far.h>"))
    for value in (1, 2):
        project.write("system/far.h", f"#define VALUE {value}\n")
        assert project.answer(extra_compile_args=["-isystem", "system", flag]) == value


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_other_systems_are_refused(project, platform):
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(felloe.Error, match=f"on Linux, and this is {platform}"),
    ):
        patch.setattr(sys, "platform", platform)
        project.answer()


def test_the_refusal_is_reached_without_posix(project):
    program = """
import ctypes, dataclasses, logging, os, shutil, sys, felloe.errors
del os.register_at_fork, os.geteuid, os.uname
sys.modules["fcntl"], sys.platform = None, "win32"
from felloe import jit
for call in (jit.list_cache, jit.prune_cache, lambda: jit.build("src/op.cpp")):
    try:
        call()
    except felloe.Error as error:
        print(error.message)
"""
    assert python(program).stdout.count("on Linux, and this is win32") == 3


@pytest.mark.parametrize("block", ["", BLOCK])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("latin-1"),
    ],
    ids=["bom", "crlf", "utf-16", "latin-1"],
)
def test_sources_as_editors_save_them(project, block, save):
    text = (
        f'{block}// café\n#include "value.h"\nextern "C" int answer() {{ return __LINE__ * \\\n VALUE; }}\n'
    )
    project.source.write_bytes(save(text))
    assert project.answer() == block.count("\n") + 3


@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_a_header_that_no_compiler_can_read_is_explained(project, real):
    project.compiler(real=real)
    project.header.write_bytes("#define VALUE 1\r\n".encode("utf-16"))
    with pytest.raises(jit.CompileError, match=r"(?s)value\.h.*hint: a header is in UTF-16"):
        project.answer()


@pytest.mark.parametrize("real", ["g++", "clang++"])
@pytest.mark.parametrize("name", ["my opé, v2", "a\"b' $x #1: (y)", os.fsdecode(b"caf\xe9")])
def test_awkward_paths(project, real, name):
    project.env.setenv("CXX", str(project.compiler("the compiler/c++", real=real)))
    project.env.setenv("FELLOE_CACHE_DIR", f"{name} cache")
    project.source = project.write(f"{name}/{name}.cpp", BLOCK + ANSWER)
    for value in (1, 2):
        project.write(f"{name}/value.h", f"#define VALUE {value} + MORE\n")
        assert project.answer() == value + 5
    project.runs()
    assert project.answer() == 7
    assert project.runs() == []


def test_c_is_compiled_as_c_beside_cpp(project):
    project.env.setenv("CC", str(project.compiler("bin/cc", real="clang")))
    project.env.setenv("CFLAGS", "-DOFFSET=10")
    part = project.write("src/part.c", "int part(void) { int class = sizeof 'a'; return class + OFFSET; }\n")
    assert jit.load_lib(part).part() == 14
    project.header.write_text('extern "C" int part();\n#define VALUE part()\n')
    # A single path needs no list, and the main file may be listed too.
    assert project.answer(sources=part, extra_compile_args=["-std=c++17"]) == 14
    assert project.answer(sources=Path("src").glob("*.c*")) == 14


def test_openmp_reaches_the_link(project):
    project.header.write_text("#include <omp.h>\n#define VALUE (omp_get_max_threads() > 0)\n")
    assert project.answer_elsewhere(extra_compile_args=["-fopenmp"]) == 1


def test_make_rules_are_read_as_compilers_write_them():
    rules = "a\\ b.o : x.h \\\n  sp\\ ace.h $$d\\#.h c:d.h\nx.h:\nother.o: x.h y.h\n"
    assert prerequisites(rules) == ["x.h", "sp ace.h", "$d#.h", "c:d.h", "y.h"]


def test_the_public_names_exist():
    assert all(getattr(jit, name).__doc__ for name in jit.__all__)
    assert not hasattr(jit, "load_library")

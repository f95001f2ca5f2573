"""The `build_directory` of `load` and `load_inline`."""

import ctypes
import os
import shutil
from pathlib import Path

import pytest

import felloe
from felloe import jit
from support.commands import run
from support.jit_project import python
from support.rigs import require


@pytest.fixture(autouse=True)
def torch(project, small_torch):
    project.write(
        small_torch() / "__init__.py", "import types\nops = types.SimpleNamespace(loaded_libraries=set())"
    )


def library(value, folder="build", **options):
    text = f'extern "C" int answer() {{ return {value}; }}'
    # The loader remembers relative paths for the life of the process, which other tests share.
    folder = os.path.abspath(folder)
    return jit.load_inline(
        "op", text, is_python_module=False, no_implicit_headers=True, build_directory=folder, **options
    )


def elsewhere(call):
    return python(
        f"import sys; sys.path.insert(0, 'site'); from felloe import jit; print({call})"
    ).stdout.strip()


def library_elsewhere(value):
    text = f'extern "C" int answer() {{ return {value}; }}'
    options = "is_python_module=False, no_implicit_headers=True, build_directory='build'"
    return elsewhere(f"jit.load_inline('op', {text!r}, {options})")


def test_each_build_of_a_process_has_a_path_of_its_own(project):
    paths = [library(value) for value in (1, 2, 3, 1)]
    assert [Path(path).name for path in paths] == ["op.so", "op_v1.so", "op_v2.so", "op.so"]
    assert [ctypes.CDLL(path).answer() for path in paths] == [1, 2, 3, 1]


def test_a_name_that_the_program_has_opened_itself_is_not_returned(project):
    assert library_elsewhere(1) == "build/op.so"
    assert ctypes.CDLL(os.path.abspath("build/op.so")).answer() == 1
    assert ctypes.CDLL(library(2)).answer() == 2


def test_another_process_does_not_change_what_a_returned_path_gives(project):
    path = library(1)
    assert library_elsewhere(2) == "build/op.so"
    assert ctypes.CDLL(path).answer() == 1

    source = project.write("main.cpp", "int main() { return CODE; }")
    options = {"is_python_module": False, "is_standalone": True, "build_directory": "build"}
    ours = jit.load("tool", source, ["-DCODE=3"], **options)
    theirs = elsewhere(f"jit.load('tool', 'main.cpp', ['-DCODE=4'], **{options})")
    run(Path(ours).absolute(), status=3)
    run(Path(theirs).absolute(), status=4)


def test_a_users_source_keeps_its_name_and_the_generated_one_gets_another(project):
    mine = project.write("build/main.cpp", "// mine\n")
    for value in (1, 2):
        assert ctypes.CDLL(library(value)).answer() == value
        assert f"return {value};" in Path("build/main_v1.cpp").read_text()
    edited = project.write("build/main_v1.cpp", "// now mine too\n")
    library(3)
    assert (mine.read_text(), edited.read_text()) == ("// mine\n", "// now mine too\n")


@pytest.mark.parametrize("kind", ["file", "link", "folder", "replaced result"])
def test_a_users_file_under_the_results_name_stops_the_call(project, kind):
    if kind == "replaced result":
        library_elsewhere(5)
        os.unlink("build/op.so")
    mine = project.write({"link": "build/other", "folder": "build/op.so/a"}.get(kind, "build/op.so"), "mine")
    if kind == "link":
        os.symlink("other", "build/op.so")
    with pytest.raises(felloe.Error, match=r"op\.so exists and felloe did not write it"):
        library(1)
    assert mine.read_text() == "mine"
    assert Path("build/op.so").is_symlink() == (kind == "link")


def test_a_users_file_under_a_later_name_is_passed_over(project):
    mine = project.write("build/op_v1.so", "mine")
    assert [Path(library(value)).name for value in (1, 2)] == ["op.so", "op_v2.so"]
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("lost", ["cache", "build/.felloe-jit.json"])
def test_an_earlier_result_is_known_without_the_cache_or_without_the_list(project, lost):
    library_elsewhere(1)
    (shutil.rmtree if lost == "cache" else os.unlink)(lost)
    assert library(2).endswith("/op.so")


def test_a_build_that_was_pruned_after_it_was_loaded_keeps_its_path(project):
    path = library(1)
    jit.prune_cache(max_size=0)
    assert library(1) == path
    assert os.path.exists(path)
    assert ctypes.CDLL(library(1, "other")).answer() == 1


@pytest.mark.parametrize(
    "flags",
    [
        "g.o",
        "-Wl,--whole-archive,sub/libg.a,--no-whole-archive",
        "-Lsub -lg",
        "-L sub -lg",
        "-L. -lbeside -Wl,-rpath,'$$ORIGIN'",
        "-Lsub -lbelow -Wl,-rpath='$${ORIGIN}/sub'",
    ],
)
def test_link_flags_start_from_the_build_folder(project, flags):
    code = "int g(void) { return 8; }"
    project.shared_library("a,b/libbeside.so", code)
    project.shared_library("a,b/sub/libbelow.so", code)
    run("gcc", "-fPIC", "-c", "a,b/libbeside.so.c", "-o", "a,b/g.o")
    run("ar", "rcs", "a,b/sub/libg.a", "a,b/g.o")
    project.write("g.o", "not this one")
    text = 'extern "C" int g();\nextern "C" int answer() { return g(); }'
    options = {"is_python_module": False, "no_implicit_headers": True, "extra_ldflags": [flags]}
    path = jit.load_inline("op", text, build_directory=project.folder / "a,b", **options)
    assert ctypes.CDLL(path).answer() == 8


def test_compile_flags_start_from_the_build_folder_and_then_from_the_working_one(project):
    project.write("inc/a.h", "#define A 1\n")
    project.write("only/b.h", "#define B 20\n")
    flags = ["-Iinc -I only -include a.h -include b.h -D inc"]
    assert ctypes.CDLL(library("A + B", extra_cflags=flags)).answer() == 21
    project.write("build/inc/a.h", "#define A 2\n")
    assert ctypes.CDLL(library("A + B", extra_cflags=flags)).answer() == 22


@pytest.mark.full
def test_the_folder_that_torchs_own_load_filled_is_taken_over(project):
    require("ninja")
    project.env.delenv("CXX")
    os.mkdir("build")
    program = """
import ctypes, sys
from %s import load_inline
text = 'extern "C" int answer() { return %d; }'
path = load_inline("op", text, is_python_module=False, no_implicit_headers=True, build_directory="build")
print(path, ctypes.CDLL(path).answer())
"""
    assert python(program % ("torch.utils.cpp_extension", 1)).stdout == "build/op.so 1\n"
    assert python(program % ("felloe.jit", 2)).stdout == "build/op.so 2\n"

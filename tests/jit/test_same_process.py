"""Edits within one process: the new code runs, or the load is refused."""

import ctypes
import os
import shutil
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

import felloe
from support import jit_edits
from support.commands import run
from support.jit_project import python

CALLS_G = 'extern "C" int g();\nextern "C" int answer() { return g(); }\n'
TRYING = """
import ctypes, felloe
from pathlib import Path
from felloe import jit

def show(call):
    try:
        print(call())
    except felloe.Error as error:
        print("refused:", error.message)

def load(name, text, **options):
    Path(name).write_text(text)
    return jit.load_lib(name, **options)
"""
USUAL_WAYS = ("load_lib, global", "reload", "load, library, folder")


def seeded_runs():
    for seed in (1, 2, 3):
        for way in jit_edits.WAYS:
            marks = [] if seed == 1 and way in USUAL_WAYS else [pytest.mark.full]
            yield pytest.param(way, seed, marks=marks, id=f"seed{seed}-{way}")


@pytest.mark.parametrize(("way", "seed"), list(seeded_runs()))
def test_after_any_edit_every_way_of_loading_gives_the_new_code_or_refuses(project, small_torch, way, seed):
    ops = "import types\nops = types.SimpleNamespace(loaded_libraries=set())\n"
    project.write(small_torch() / "__init__.py", ops)
    project.env.delenv("CXX")
    assert int(run(sys.executable, jit_edits.__file__, way, str(seed)).stdout) >= 9


def library(project, name, value, *flags):
    return project.shared_library(name, f"int g(void) {{ return {value}; }}", *flags)


@pytest.mark.parametrize("how", ["moved aside", "link switched", "copied over", "named by its path"])
def test_a_library_that_was_replaced_in_any_way_is_refused(project, how):
    project.source.write_text(CALLS_G)
    name = f"lib{how.replace(' ', '')}.so"
    for value in (1, 2):
        library(project, f"lib/{value}.so", value)
    options = {"extra_link_args": [f"-l:{name}"], "library_dirs": ["lib"]}
    if how == "named by its path":
        options = {"extra_link_args": [f"lib/{name}"]}
    install = "ln -sfn {0}.so" if how == "link switched" else "cp {0}.so"
    before = f"mv {name} old.so;" if how in ("moved aside", "named by its path") else ""
    program = f"""
import os
os.system("cd lib; {install.format(1)} {name}")
show(lambda: jit.load_lib("src/op.cpp", **{options}).answer())
os.system("cd lib; {before} {install.format(2)} {name}")
show(lambda: jit.load_lib("src/op.cpp", **{options}).answer())
# A library that was overwritten in place may not survive its destructors.
print(end="", flush=True)
os._exit(0)
"""
    first, second = python(TRYING + program).stdout.splitlines()
    assert first == "1"
    assert second.startswith("refused") and f"{name} has changed since this process loaded it" in second
    assert project.answer_elsewhere(**options) == 2


def test_a_library_that_the_program_loaded_itself_counts_too(project):
    project.source.write_text(CALLS_G)
    ctypes.CDLL(library(project, "one/libown.so", 1, "-Wl,-soname,libown.so"))
    library(project, "two/libown.so", 2, "-Wl,-soname,libown.so")
    with pytest.raises(felloe.Error, match=r"linked to .*two/libown\.so, but .* loaded .*one/libown\.so"):
        project.answer(libraries=["own"], library_dirs=["two"])
    ctypes.CDLL(library(project, "one/libearly.so", 1, "-Wl,-soname,libearly.so"))
    library(project, "one/libearly.so", 2, "-Wl,-soname,libearly.so")
    with pytest.raises(felloe.Error, match=r"libearly\.so has changed"):
        project.answer(libraries=["early"], library_dirs=["one"])


def test_the_same_library_again_is_no_cause_for_refusal(project):
    project.source.write_text(CALLS_G)
    path = library(project, "lib/libsame.so", 1)
    assert project.answer(libraries=["same"], library_dirs=["lib"]) == 1
    path.touch()
    assert project.answer(libraries=["same"], library_dirs=["lib"]) == 1
    shutil.copytree("lib", "copy")
    assert project.answer(libraries=["same"], library_dirs=["copy"]) == 1


def test_the_copy_that_a_wheel_brought_stands_for_the_one_that_was_linked(project):
    project.source.write_text(CALLS_G)
    ctypes.CDLL(library(project, "site-packages/libvendor.so.1", 1, "-Wl,-soname,libvendor.so.1"))
    library(project, "toolkit/libvendor.so.1", 2, "-Wl,-soname,libvendor.so.1")
    assert project.answer(libraries=[":libvendor.so.1"], library_dirs=["toolkit"]) == 1


@pytest.mark.parametrize("holder", ["torch", "the program"])
def test_with_torch_only_its_own_copy_stands_for_the_one_that_was_linked(project, small_torch, holder):
    project.write(small_torch() / "__init__.py", "")
    project.source.write_text(CALLS_G)
    held = library(project, "one/libvendor.so.1", 1, "-Wl,-soname,libvendor.so.1")
    library(project, "two/libvendor.so.1", 2, "-Wl,-soname,libvendor.so.1")
    if holder == "torch":
        flags = "-Wl,--no-as-needed,-soname,libtorch.so", held, f"-Wl,-rpath,{held.parent}"
        held = project.shared_library("libtorch.so", "int torch;", *flags)
    program = f"""
import sys
sys.path.insert(0, "site")
ctypes.CDLL({str(held)!r})
options = dict(torch=True, libraries=[":libvendor.so.1"], library_dirs=["two"])
show(lambda: jit.load_lib("src/op.cpp", **options).answer())
"""
    expected = "1" if holder == "torch" else "refused"
    assert python(TRYING + program).stdout.startswith(expected)


def test_a_source_that_would_call_a_replaced_global_build_is_refused(project):
    program = f"""
provider = 'extern "C" int g() {{ return %d; }}'
for value in (1, 2, 1):
    load("a.cpp", provider % value, mode=ctypes.RTLD_GLOBAL)
    show(lambda: load("b.cpp", {CALLS_G!r}).answer())
    show(lambda: load(f"new{{value}}.cpp", {CALLS_G!r}).answer())
"""
    lines = python(TRYING + program).stdout.splitlines()
    assert lines[:2] == lines[4:] == ["1", "1"]
    assert all("would take g from an earlier build of" in line for line in lines[2:4])


@pytest.mark.parametrize("first", ["in the source", "in another library"])
def test_a_function_that_moved_to_a_library_is_not_taken_from_where_it_was(project, first):
    library(project, "lib/libfirst.so", 1)
    library(project, "lib/libsecond.so", 2)
    text, libraries = CALLS_G, ["first"]
    if first == "in the source":
        text, libraries = CALLS_G + 'extern "C" int g() { return 1; }', []
    program = f"""
options = dict(library_dirs=["lib"], mode=ctypes.RTLD_GLOBAL)
show(lambda: load("a.cpp", {text!r}, libraries={libraries}, **options).answer())
show(lambda: load("a.cpp", {CALLS_G!r}, libraries=["second"], **options).answer())
"""
    before, after = python(TRYING + program).stdout.splitlines()
    assert before == "1"
    assert "which an earlier build made global" in after


def test_global_builds_of_two_sources_share_inline_statics_and_keep_their_own_tables(project):
    program = """
text = '''inline int& count() { static int n; return n; }
int table[] = {%d};
extern "C" int answer() { return table[0] * 10 + ++count(); }'''
for name, value in (("a.cpp", 1), ("b.cpp", 2)):
    show(load(name, text % value, mode=ctypes.RTLD_GLOBAL).answer)
"""
    assert python(TRYING + program).stdout.split() == ["11", "22"]


def test_a_library_that_calls_back_into_the_earlier_build_is_refused(project):
    project.shared_library("lib/libcaller.so", "int hook(void);\nint g(void) { return hook(); }")
    options = {"libraries": ["caller"], "library_dirs": ["lib"]}
    project.source.write_text(CALLS_G + 'extern "C" int hook() { return 1; }')
    assert project.answer(**options) == 1
    project.source.write_text(CALLS_G + 'extern "C" int hook() { return 2; }')
    with pytest.raises(felloe.Error, match=r"libcaller\.so is bound to the hook of an earlier build"):
        project.answer(**options)


def test_import_passes_over_the_binary_that_cppimport_left_beside_the_source(project):
    text = "// cppimport\nstatic int answer() { return %d; }\n" + jit_edits.AS_MODULE
    project.write("op.cpp", text % 1)
    run("g++", "-shared", "-fPIC", "op.cpp", "-o", f"op{EXTENSION_SUFFIXES[0]}")
    project.write("op.cpp", text % 2)
    assert (
        python("import felloe.jit as j; j.install_import_hook(); import op; print(op.value)").stdout == "2\n"
    )
    assert os.path.exists(f"op{EXTENSION_SUFFIXES[0]}")


KERNELS = """
import torch, warnings
warnings.simplefilter("ignore")
START = '''#include <stdint.h>
#define STOP_PRECOMPILING
#include <torch/csrc/stable/library.h>
void kernel(StableIValue* stack, uint64_t, uint64_t) { stack[0] = %d; }
'''
def inline(text):
    jit.load_inline("ops", text, is_python_module=False, no_implicit_headers=True)
"""


def test_on_the_real_torch_an_ops_first_name_leads_to_the_last_build(project):
    program = """
text = START + '''STABLE_TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) { m.def("f() -> int"); }
STABLE_TORCH_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CompositeExplicitAutograd, m) { m.impl("f", &kernel); }'''
for value in (1, 2, 1, 3, 2):
    inline(text % value)
    print(torch.ops.ops.f())
print(torch.ops.ops_v1.f(), torch.ops.ops_v2.f())
"""
    assert python(TRYING + KERNELS + program).stdout.split() == ["1", "2", "1", "3", "2", "2", "3"]


def test_on_the_real_torch_kernels_are_replaced_unless_an_old_one_would_stay(project):
    program = """
definitions = torch.library.Library("mine", "DEF")
definitions.define("first() -> int")
definitions.define("second() -> int")
text = START + "STABLE_TORCH_LIBRARY_IMPL(mine, %s, m) { %s }"
first, second = 'm.impl("first", &kernel);', 'm.impl("second", &kernel);'
explicit = "CompositeExplicitAutograd"
for edit in (
    (1, explicit, first + second),
    (2, explicit, first + second),
    (1, explicit, first + second),
    (3, explicit, second),
    (4, "CompositeImplicitAutograd", first + second),
):
    show(lambda: inline(text % edit) or torch.ops.mine.first())
"""
    lines = python(TRYING + KERNELS + program).stdout.splitlines()
    assert lines[:2] == ["1", "2"]
    assert ["torch would go on calling kernels" in line for line in lines[2:]] == [True] * 3


@pytest.mark.full
def test_kernels_of_torchs_own_cxx_interface_are_known_too(project):
    program = """
import torch
definitions = torch.library.Library("mine", "DEF")
definitions.define("f() -> int")
text = '''#include <torch/library.h>
int64_t amount();
TORCH_LIBRARY_IMPL(mine, CompositeExplicitAutograd, m) { m.impl("f", [] { return amount(); }); }'''
for value in (1, 2, 1):
    Path("amount.cpp").write_text("long amount() { return %d; }" % value)
    show(lambda: load("op.cpp", text, sources=["amount.cpp"], pch=False) and torch.ops.mine.f())
"""
    lines = python(TRYING + program).stdout.splitlines()
    assert lines[:2] == ["1", "2"] and "torch would go on calling kernels" in lines[2]

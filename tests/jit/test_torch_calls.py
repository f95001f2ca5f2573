"""`load` and `load_inline`. A torch of one header stands in where the real one would only add time."""

import ctypes
import inspect
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import felloe
from felloe import jit
from felloe.jit import load, load_inline
from support.commands import run
from support.jit_project import python
from support.torch_layouts import REAL, torchs_parameters

MODULE = """
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
extern "C" {
void* PyModule_Create2(void*, int);
int PyModule_AddIntConstant(void*, const char*, long);
}
static struct { long count; void *type, *init, *index, *copy; const char* name; void* rest[7]; } definition =
    {1, 0, 0, 0, 0, "module"};
extern "C" void* INIT(TORCH_EXTENSION_NAME)() {
    void* module = PyModule_Create2(&definition, 3);
    PyModule_AddIntConstant(module, "value", %s);
    return module;
}
"""
LIBRARY = '#include "value.h"\n#include <far.h>\nextern "C" int answer() { return VALUE + FAR; }\n'


@pytest.fixture(autouse=True)
def torch(small_torch):
    return small_torch()


@pytest.mark.parametrize("function", [load, load_inline])
def test_the_parameters_are_torchs(function):
    theirs = torchs_parameters(REAL, function.__name__)
    ours = [(name, each.default) for name, each in inspect.signature(function).parameters.items()]
    assert ours[: len(theirs)] == theirs


def test_a_module_with_flags_as_a_shell_splits_them_and_an_edit_in_the_same_process(project):
    source = project.write("src/module.c", MODULE % "A + sizeof(B) + sizeof 'c' + VALUE")
    flags = [" -DA=10 -include src/value.h", "", "-DB='\"two words\"'"]
    assert load("edited", str(source), extra_cflags=flags).value == 22
    project.header.write_text("#define VALUE 2\n")
    module = load("edited", [source], flags)
    assert module.value == 23
    assert module is load("edited", [source], flags) is sys.modules["edited"]
    assert project.compiled() == ["module.c"] * 2


def test_inline_sources_are_compiled_from_memory_and_left_in_the_build_folder(project):
    sources = ['#include "beside.h"', MODULE % "VALUE + BESIDE"]
    for folder, beside in (("one", 10), ("two", 10), ("three", 20)):
        project.write(f"{folder}/beside.h", f"#define BESIDE {beside}\n")
        assert load_inline("inline", sources, build_directory=folder).value == 1 + beside
        assert Path(folder, "main.cpp").read_text().startswith("#include <torch/extension.h>\n")
        assert Path(folder, "inline.so").is_file()
    assert len(sources) == 2
    assert project.compiled() == ["main.cpp"] * 2
    assert load_inline("bare", MODULE % 5, no_implicit_headers=True).value == 5


def test_functions_are_bound_as_torch_binds_them(project):
    functions = {"f": 'Says "hi".\nKeeps \\n.', "g": ""}
    with pytest.raises(RuntimeError):
        load_inline("bound", "", functions=functions, build_directory="a", gil_not_used=True)
    assert Path("a/main.cpp").read_text().splitlines()[1:4] == [
        "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m, pybind11::mod_gil_not_used()) {",
        r'm.def("f", torch::wrap_pybind_function(f), "Says \"hi\".\nKeeps \n.");',
        'm.def("g", torch::wrap_pybind_function(g), "");',
    ]
    with pytest.raises(RuntimeError):
        load_inline("bound", "", functions="f", build_directory="a", with_pytorch_error_handling=False)
    assert 'm.def("f", f, "f");' in Path("a/main.cpp").read_text()


def copy_of(project, folder, *, text=LIBRARY, far=10):
    project.write(f"{folder}/src/op.cpp", text)
    project.write(f"{folder}/src/value.h", "#define VALUE 1\n")
    project.write(f"{folder}/inc/far.h", f"#define FAR {far}\n")
    return project.folder / folder


def library_in(folder, **options):
    options = {"extra_include_paths": [folder / "inc"], "is_python_module": False, **options}
    return load("moving", [folder / "src/op.cpp"], **options)


def answer_in(folder, **options):
    return ctypes.CDLL(library_in(folder, **options)).answer()


def test_the_same_project_in_another_folder_is_a_hit_and_any_difference_is_not(project):
    first = copy_of(project, "first")
    assert answer_in(first) == 11
    shutil.rmtree(first)
    project.runs()
    assert answer_in(copy_of(project, "second one")) == 11
    assert project.runs() == []
    assert answer_in(copy_of(project, "third", far=20)) == 21
    project.write("fourth/src/far.h", "#define FAR 30\n")
    assert answer_in(copy_of(project, "fourth"), extra_cflags=["-Ifourth/src"]) == 11
    for folder, answer in (("fifth", 11), ("sixth", 41)):
        root = copy_of(project, folder, text=LIBRARY.replace("<far.h>", '"far.h"'))
        if folder == "sixth":
            project.write("sixth/src/far.h", "#define FAR 40\n")
        assert answer_in(root) == answer


def test_a_moved_build_names_no_old_folder(project, torch):
    project.write(torch / "include/c10/check.h", "#define WHERE __FILE__\n")
    for macro, is_true_path in (("WHERE", False), ("__FILE__", True)):
        text = f'#include <c10/check.h>\nextern "C" const char* where() {{ return {macro}; }}\n'
        for name in ("first", "second"):
            folder = copy_of(project, name, text=text)
            where = ctypes.CDLL(library_in(folder)).where
            where.restype = ctypes.c_char_p
            assert where().decode() == (f"{folder}/src/op.cpp" if is_true_path else "op.cpp")


@pytest.mark.parametrize("way", ["text", "flag", "variable", "folder above"])
def test_a_folder_that_is_reached_in_another_way_is_not_taken_to_have_moved(project, way):
    old = project.folder / "above/old"
    name = {"text": f'"{old}/src/own.h"', "folder above": "<old/src/own.h>"}.get(way, "<own.h>")
    flags = {"flag": [f"-I{old}/src"], "folder above": ["-Iabove"]}.get(way, [])
    if way == "variable":
        project.env.setenv("CPATH", f"{old}/src")
    text = f'#include {name}\nextern "C" int answer() {{ return OWN; }}\n'
    for folder in ("above/old", "new"):
        copy_of(project, folder, text=text)
        project.write(f"{folder}/src/own.h", "#define OWN 1\n")
    assert answer_in(old, extra_cflags=flags) == 1
    project.write("above/old/src/own.h", "#define OWN 2\n")
    assert answer_in(project.folder / "new", extra_cflags=flags) == 2


def test_the_build_folder_gets_the_very_file_that_is_loaded(project):
    folder = copy_of(project, "ops")
    path = library_in(folder, build_directory="not yet")
    assert path == "not yet/moving.so"
    [loaded] = sys.modules["torch"].ops.loaded_libraries
    assert os.path.samefile(path, loaded)
    copy_of(project, "ops", far=20)
    assert ctypes.CDLL(os.path.abspath(library_in(folder, build_directory="not yet"))).answer() == 21
    assert sorted(os.listdir("not yet")) == [".felloe-jit.json", "moving.so", "moving_v1.so"]


def test_a_program(project):
    source = project.write("main.cpp", '#include <cstdio>\nint main() { puts("ran"); }\n')
    path = load("my-tool", source, is_python_module=False, is_standalone=True, build_directory=project.folder)
    assert path == str(project.folder / "my-tool")
    assert run(Path(path)).stdout == "ran\n"


def test_verbose_shows_commands_and_warnings_for_one_call(project, capsys):
    load_inline("talks", "#warning mind this\n" + MODULE % 1, no_implicit_headers=True, verbose=True)
    shown = capsys.readouterr().err
    assert "mind this" in shown and "-DTORCH_EXTENSION_NAME=talks" in shown
    load_inline("talks", "#warning mind this\n" + MODULE % 2, no_implicit_headers=True)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda: load_inline("x", "int a = ;"),
            RuntimeError,
            r"(?s)^Error building extension 'x'.*int a = ;",
        ),
        (lambda: load_inline("x", "int a;"), ImportError, "pass is_python_module=False"),
        (lambda: load_inline("x", "", functions=5), ValueError, "Expected 'functions' to be a list or dict"),
        (lambda: load("x", ["gone.cpp", "src/op.cpp"]), FileNotFoundError, "gone.cpp"),
        (lambda: load("x", []), ValueError, "has no sources"),
        (lambda: load("x", "src/op.cpp", is_standalone=True), ValueError, "mutually exclusive"),
        (lambda: load("x", "src/op.cpp", extra_cflags=["-DA='"]), ValueError, "extra_cflags cannot be split"),
        (lambda: load("x", "k.sycl"), ValueError, "does not compile SYCL"),
    ],
)
def test_failures_are_of_the_kinds_that_callers_of_torch_catch(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, felloe.Error)


@pytest.mark.parametrize(
    ("text", "arguments", "named"),
    [
        ("int absent(); int f() { return absent(); }", {}, "extra_ldflags"),
        ("", {"extra_ldflags": ["-lnonesuch"]}, "extra_ldflags"),
        ("", {"extra_ldflags": ["-llibm.so"]}, "extra_ldflags"),
        ("#include <nonesuch.h>", {}, "extra_include_paths"),
        ("#include <torch/nonesuch.h>", {}, "installed torch"),
        ('extern "C" int g(); int f() { return g(); }', {"extra_ldflags": ["-Llib -lunfound"]}, "-rpath"),
    ],
)
def test_hints_name_only_arguments_that_the_call_has(project, text, arguments, named):
    project.shared_library("lib/libunfound.so", "int g(void) { return 1; }")
    with pytest.raises(felloe.Error) as caught:
        load_inline("hinted", text, is_python_module=False, no_implicit_headers=True, **arguments)
    assert named in caught.value.hint
    assert not re.search(r"library_dirs|include_dirs|(to|in) (libraries|sources)|torch=", caught.value.hint)


@pytest.mark.parametrize("way", ["header in another folder", "flag", "forced header", "computed include"])
def test_a_project_that_asks_for_its_path_in_any_way_gets_the_true_one(project, way):
    project.write("inc/here.h", "#define HERE __FILE__\n")
    first_line, flags = {
        "header in another folder": ("#include <here.h>", []),
        "flag": ("", ["-DHERE=__FILE__"]),
        "forced header": ("", ["-include here.h"]),
        "computed include": ("#define NAME <here.h>\n#include NAME", []),
    }[way]
    project.source.write_text(f'{first_line}\nextern "C" const char* where() {{ return HERE; }}\n')
    path = load("located", project.source, flags, extra_include_paths=["inc"], is_python_module=False)
    where = ctypes.CDLL(path).where
    where.restype = ctypes.c_char_p
    assert where().decode() == str(project.source)


def test_a_prebuilt_cache_serves_inline_sources(project):
    load_inline("shipped", MODULE % 3, no_implicit_headers=True)
    project.env.setenv("FELLOE_JIT_PREBUILT", "1")
    assert load_inline("shipped", MODULE % 3, no_implicit_headers=True).value == 3
    with pytest.raises(felloe.Error, match="has no build of"):
        load_inline("shipped", MODULE % 4, no_implicit_headers=True)
    assert [build.source.name for build in jit.list_cache().builds] == ["main.cpp"]


def test_on_the_real_torch_edited_ops_get_the_next_name(project):
    program = """
import torch, warnings
from felloe.jit import load_inline
code = '''#include <stdint.h>
#define STOP_PRECOMPILING
#include <torch/csrc/stable/library.h>
STABLE_TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) { m.def("%s(Tensor x) -> Tensor"); }'''
for op in ("first", "second", "second"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = load_inline("ops", code % op, is_python_module=False, no_implicit_headers=True)
    print(path in torch.ops.loaded_libraries, *(warning.message for warning in caught))
print(torch.ops.ops.first, torch.ops.ops_v1.second)
"""
    renamed = "True torch.ops.ops is an earlier build, so these ops are in torch.ops.ops_v1"
    renamed += "; torch.ops.ops.OP now leads there too"
    assert python(program).stdout.splitlines() == ["True", renamed, renamed, "ops.first ops_v1.second"]

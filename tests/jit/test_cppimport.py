"""Sources written for cppimport, and ordinary C++ that cppimport would damage."""

import ctypes
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import felloe
from felloe import jit
from felloe.jit.cppimport import syntax
from support.jit_project import ANSWER, python
from support.rigs import require

ORDINARY = r"""
#include <stdio.h>
#define PASTE(a, b) a \
    ## b
// A comment with <%d>, ${PATH} and a 'quote.
static const int PASTE(lo, w) = 1'007
    % 10;
static const char quote = '"', *page = "<% name %>";
extern "C" const char* text() {
    static char buffer[200];
    snprintf(buffer, sizeof buffer, "${HOME} ${id} <%d> %%> %s %d", low, R"x(
## kept
%% "${x}" <%s>)x", __LINE__);
    return buffer;
}
"""

C_MODULE = """// cppimport
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "value", 7);
    return module;
}
"""

TEMPLATE = """// cppimport
<%! import math %>
<%
    types = {"int": 2, "long": math.factorial(3)}
%>
## A remark of Mako's.
<%include file="more.inc"/>
<%def name="twice(x)">(2 * ${x})</%def>
% for name, factor in types.items():
extern "C" ${name} times_${name}(${name} x) { return ${twice(factor)} * x; }
    % if name == "long":
extern "C" const char* text() { return "${name} in ${filebasename}"; }
    % endif
% endfor
extern "C" int line() { return __LINE__; }
"""


def text_of(library):
    library.text.restype = ctypes.c_char_p
    return library.text().decode()


@pytest.mark.parametrize(
    "top",
    ["", "// cppimport\n", "/*<%\ncfg['parallel'] = True\n%>*/", "% if True:\nint x = ${1};\n% endif\n"],
)
def test_ordinary_cpp_is_not_damaged(project, top):
    project.source.write_text(top + ORDINARY)
    line = 13 + top.count("\n")
    assert (
        text_of(jit.load_lib(project.source))
        == f'${{HOME}} ${{id}} <7> %> \n## kept\n%% "${{x}}" <%s> {line}'
    )


def test_digraphs_are_not_a_block(project):
    project.source.write_text('int none() <% return 0; %>\nextern "C" int answer() <% return 3; %>\n')
    assert project.answer() == 3


def test_every_key_and_alias(project):
    project.write("src/inc/far.h", "#define FAR 1\n")
    project.write("src/part.cpp", "int part() { return 20; }\n")
    project.write("src/table.txt", "a")
    project.shared_library("src/lib/libouter.so", "int outer(void) { return 300; }")
    project.source.write_text("""/* cppimport
<%
cfg['sources'] = ['part.cpp']
cfg['include_dirs'] = ['inc']
cfg['dependencies'] = ['table.txt']
cfg['library_dirs'] += ['lib']
cfg['libraries'].append('outer')
cfg['compiler_args'] = ['-DA=4000']
cfg['extra_compile_args'] += ['-DB=50000']
cfg['linker_args'] = ['-Wl,--defsym=one=answer']
cfg['extra_link_args'] += ['-Wl,--defsym=two=answer']
cfg['parallel'] = True
%>
*/
#include <far.h>
#include <value.h>
int part();
extern "C" int outer();
extern "C" int answer() { return FAR + part() + outer() + A + B + C; }
""")
    library = jit.load_lib(project.source, extra_compile_args=["-DC=600000"])
    assert library.answer() == library.one() == library.two() == 654321
    project.runs()
    project.write("src/table.txt", "b")
    project.answer(extra_compile_args=["-DC=600000"])
    assert "op.cpp" in project.compiled()


@pytest.mark.parametrize(
    "block",
    [
        "<% cfg['compiler_args'] = ['-DVALUE=6'] %>",
        "// <% cfg['compiler_args'] = ['-DVALUE=6'] %>",
        "// <%\n// n = 6\n// cfg['compiler_args'] = [f'-DVALUE={n}']\n// %>",
        "/*\n  <%\n\n    # six\n    for n in [6]:\n        cfg['compiler_args'] = [f'-DVALUE={n}']\n  %>\n*/",
        "// cppimport\n<% n = 6 %>\nint between;\n<% cfg.update(extra_compile_args=['-DVALUE=%d' % n]) %>",
        "/*<% tricky = '%> */'; cfg['compiler_args'] = ['-DVALUE=6'] %>*/",
        "<% cfg['compiler_args'] = ['-DVALUE=6']; cfg = {} %>",
    ],
)
def test_blocks_may_be_anywhere_and_need_no_mako(project, block):
    project.source.write_text(
        f'extern "C" int answer() {{ return VALUE; }}\n{block}\n'.replace("\n//", "//", 1)
    )
    assert python(f"import sys; sys.modules['mako'] = None\n{project.program()}").stdout == "6\n"


def test_a_block_that_looks_at_the_world_is_run_at_every_load(project):
    block = "/*<%\nimport os\ncfg['compiler_args'] = ['-DVALUE=' + os.environ['LEVEL']]\n%>*/\n"
    project.source.write_text(block + ANSWER)
    project.header.write_text("")
    for level in (1, 2, 1, 2):
        project.env.setenv("LEVEL", str(level))
        assert project.answer() == level
    assert project.compiled() == ["op.cpp"] * 2


def test_an_unknown_key_draws_a_warning_on_hits_too(project):
    project.source.write_text("/*<% cfg['librarys'] = ['m']; cfg['define_macros'] += [1] %>*/\n" + ANSWER)
    for _ in range(2):
        with pytest.warns(UserWarning) as caught:
            assert project.answer() == 1
        assert "did you mean 'libraries'" in str(caught[0].message)
        assert "'define_macros'" in str(caught[1].message)
        assert caught[0].filename.endswith("jit_project.py")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("/*\n<%\ncfg['sources'] = [\u201ca\u201d]\n%>*/", "line 3: the block is not valid Python"),
        ("/*\n<%\n\ncfg['sources'] = [nonesuch]\n%>*/", "line 4: the block raised NameError"),
        ("<% cfg['parallel'] = 1; raise SystemExit(3) %>", "raised SystemExit"),
        ("\n<%\ncfg['sources'] = []\n", "line 2: this block is never closed"),
        ("<% cfg['libraries'] = 'm' %>", "give a list of strings"),
        ("int x = ${nonesuch};", "NameError.*nonesuch"),
        ("% for x in []:\n", "Unterminated control keyword"),
    ],
)
def test_a_broken_block_is_named(project, block, message):
    project.source.write_text(block + "\n" + ANSWER)
    with pytest.raises(felloe.Error, match=message):
        project.answer()


def test_a_template_gives_what_cppimport_gives_and_keeps_line_numbers(project):
    project.source.write_text(TEMPLATE)
    project.write("src/more.inc", 'extern "C" int more() { return ${1 + 1}; }\n')
    ours = jit.load_lib(project.source)
    shutil.copytree("src", "peer")
    build = """
from cppimport.importer import build_safely, setup_module_data
import os
data = setup_module_data("op", os.path.abspath("peer/op.cpp"))
build_safely(data["filepath"], data)
print(data["ext_path"])
"""
    theirs = ctypes.CDLL(python(build, env={"CXX": require("g++")}).stdout.strip())
    for library in (ours, theirs):
        assert (library.times_int(1), library.times_long(1), library.more()) == (4, 12, 2)
        assert text_of(library) == "long in op.cpp"
    assert ours.line() == TEMPLATE.count("\n")
    project.write("src/more.inc", 'extern "C" int more() { return 3; }\n')
    assert jit.load_lib(project.source).more() == 3


def test_a_template_without_mako_names_the_extra(project):
    project.source.write_text("int x = ${1};\n")
    assert (
        "felloe[jit]"
        in python(f"import sys; sys.modules['mako'] = None\n{project.program()}", status=1).stderr
    )


FRAGMENTS = [
    "<%",
    "%>",
    "${",
    "}",
    '"',
    "'",
    "\\",
    "\n",
    "/*",
    "*/",
    "//",
    'R"(',
    ')"',
    "cfg[",
    "]",
    "x",
    " ",
]
FRAGMENTS += ["% if x:", "% endif", "##", "%%", "<%doc>", "</%doc>", "<%include/>", "\0", "1", "#"]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_any_text_splits_into_pieces_that_add_up(text):
    pieces = syntax.split(text)
    assert pieces is None or "".join(piece.text for piece in pieces) == text


def test_a_folder_loads_its_marked_files(project):
    for name, value in (("ops/a.cpp", 1), ("ops/deep/a.cpp", 2), ("ops/.rendered.a.cpp", 3)):
        project.write(name, f'// cppimport\nextern "C" int answer() {{ return {value} * SCALE; }}\n')
    project.write("ops/unmarked.cpp", "nonsense\n// cppimport\n")
    libraries = jit.load_folder("ops", extra_compile_args=iter(["-DSCALE=10"]))
    assert {name: library.answer() for name, library in libraries.items()} == {"a.cpp": 10, "deep/a.cpp": 20}
    with pytest.raises(felloe.Error, match="is marked"):
        jit.load_folder("src")
    with pytest.raises(FileNotFoundError):
        jit.load_folder("nonesuch")


def test_the_import_hook(project):
    project.write("package/__init__.py", "")
    project.write("package/fast.c", C_MODULE)
    project.write("package/unmarked.c", "\n" + C_MODULE)
    program = """
import importlib.util
from felloe import jit
jit.install_import_hook()
import package.fast
from package.fast import value
print(package.fast.__name__, value, importlib.util.find_spec("package.unmarked"))
"""
    assert python(program).stdout == "package.fast 7 None\n"


def test_imp_needs_no_mark_and_a_dotted_name_is_set_on_its_package(project):
    for package in ("pkg", "other"):
        project.write(f"{package}/__init__.py", "")
    project.write("pkg/fast.c", C_MODULE.removeprefix("// cppimport"))
    program = """
from felloe import jit
try:
    jit.imp("pkg.fast", opt_in=True)
except ImportError as error:
    print(error.message)
module = jit.imp("pkg.fast")
jit.load_module("pkg/fast.c", name="other.fast")
import other, pkg
print(module is pkg.fast, other.fast.value, jit.load_module("pkg/fast.c", name="nowhere.fast").value)
"""
    refusal, values = python(program).stdout.splitlines()
    assert "pkg/fast.c with `cppimport` in its first line" in refusal
    assert values == "True 7 7"


def test_a_module_must_have_the_name_asked_for(project):
    source = project.write("other.c", C_MODULE)
    with pytest.raises(felloe.Error, match="defines no Python module called 'other'"):
        jit.load_module(source)
    program = "from felloe import jit; print(jit.load_module('other.c', name='fast').value)"
    assert python(program).stdout == "7\n"


def test_a_pybind11_module_is_imported_and_reloaded(project):
    project.write("src/part.cpp", "int part() { return 1; }\n")
    project.source.write_text("""// cppimport
#include <pybind11/pybind11.h>
#include <cstdlib>
int part();
struct Thing {};
PYBIND11_MODULE(op, m) {
    m.def("part", &part);
    if (getenv("BIND")) pybind11::class_<Thing>(m, "Thing");
}
/*
<%
cfg['sources'] = ['part.cpp']
cfg['compiler_args'] = ['-O0']
setup_pybind11(cfg)
%>
*/
""")
    program = """
import os, felloe
from felloe import jit

def load(value):
    with open("src/part.cpp", "w") as file:
        file.write(f"int part() {{ return {value}; }}")
    return jit.load_module("src/op.cpp")

first = load(1)
import op
assert op is first is load(1) and op.__name__ == "op"
os.environ["BIND"] = "1"
print(first.part(), load(2).part(), __import__("op").part(), load(1).part())
try:
    load(3)
except felloe.Error as error:
    print(error.hint)
"""
    values, hint = python(program).stdout.splitlines()
    assert values == "1 2 2 1"
    assert "module_local" in hint
    compiles = [line for line in project.runs() if " -c " in line]
    assert len([line for line in compiles if "-std=c++11 -fvisibility=hidden -O0" in line]) == 4

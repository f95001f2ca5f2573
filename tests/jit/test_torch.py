"""Ops on the real torch, and precompiled headers, for which a tiny stand-in torch is quicker."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import felloe
from felloe import jit
from felloe.jit.torch.headers import worth_precompiling
from felloe.jit.torch.ops import registrations_in
from support.commands import run
from support.jit_project import edit_unseen, python, wait_until
from support.rigs import require

OP = """
#include <torch/library.h>
#include <cstdint>
int64_t amount();
TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) {
    m.def("shift(int x) -> int", [](int64_t x) { return x + amount(); });
}
"""

TRY = """
import felloe, torch
from felloe import jit

def load(source, amount=1, **options):
    with open("src/amount.cpp", "w") as file:
        file.write(f"long amount() {{ return {amount}; }}")
    try:
        jit.load_lib(source, sources=["src/amount.cpp"], pch=False, **options)
        print("loaded")
    except felloe.Error as error:
        print(error.message)
"""


def test_an_op_runs_and_a_second_build_of_its_namespace_is_refused(project):
    project.source.write_text(OP)
    program = """
load("src/op.cpp")
print(torch.ops.op.shift(1))
load("src/op.cpp")
load("src/op.cpp", 2)
print(torch.ops.op.shift(1))
"""
    lines = python(TRY + program).stdout.splitlines()
    assert lines[:3] == ["loaded", "2", "loaded"]
    assert lines[3].endswith("an earlier build of it has defined the op namespace 'op'")
    assert lines[4] == "2"
    program = """
theirs = torch.library.Library("op", "DEF")
load("src/op.cpp", 2)
theirs._destroy()
load("src/op.cpp", 2)
print(torch.ops.op.shift(1))
"""
    refusal, *rest = python(TRY + program).stdout.splitlines()
    assert "other code has defined the op namespace 'op'" in refusal
    assert rest == ["loaded", "3"]
    assert project.compiled().count("op.cpp") == 1


def test_fragments_may_share_a_namespace_but_not_an_op(project):
    fragment = """
#include <torch/csrc/stable/library.h>
long amount();
STABLE_TORCH_LIBRARY_FRAGMENT(my_ops, m) { if (amount()) m.def("%s(Tensor x) -> Tensor"); }
"""
    for file, op in (("a", "first"), ("b", "second"), ("c", "first")):
        project.write(f"src/{file}.cpp", fragment % op)
    program = """
load("src/a.cpp", extra_link_args=["-s"])
load("src/b.cpp")
load("src/c.cpp")
load("src/a.cpp", 2)
print(torch.ops.my_ops.second)
"""
    lines = python(TRY + program).stdout.splitlines()
    assert lines[:2] == ["loaded", "loaded"]
    assert lines[2].endswith("the op my_ops::first is already defined")
    assert lines[3].endswith("an earlier build of it has added ops to 'my_ops'")
    assert lines[4] == "my_ops.second"


@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_namespaces_are_found_in_either_compilers_symbols(project, real):
    project.source.write_text("""#include <torch/csrc/stable/library.h>
namespace { STABLE_TORCH_LIBRARY(hidden, m) {} }
namespace v2 { STABLE_TORCH_LIBRARY(nested_2, m) {} STABLE_TORCH_LIBRARY_FRAGMENT(part_1, m) {} }
""")
    project.compiler(real=real)
    [build] = jit.build(project.source, pch=False, extra_compile_args=["-O2", "-g"])
    assert registrations_in([build.library], "op") == (["hidden", "nested_2"], ["part_1"])


@pytest.mark.full
@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_a_real_extension_is_rebuilt_from_a_shared_precompiled_header(project, real):
    project.compiler(real=real)
    code = """#include <torch/extension.h>
at::Tensor shift(const at::Tensor& x) { return x + %d; }
TORCH_LIBRARY(demo, m) { m.def("shift", &shift); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("shift", &shift); }
"""
    for amount, name in ((1, "src/op.cpp"), (2, "elsewhere/other.cpp")):
        project.write(name, code % amount)
        program = f"""
import warnings
from felloe import jit
warnings.filterwarnings("error", ".*precompiled")
module = jit.load_module({name!r})
import torch
print(module.shift(torch.ones(1)).item(), torch.ops.demo.shift(torch.ones(1)).item())
"""
        assert python(program).stdout.split() == [f"{1.0 + amount}"] * 2
        project.settle()
    assert len(project.cached("files/*.gch")) == 1
    shutil.rmtree(project.cache)


@pytest.mark.full
def test_an_op_with_a_hip_kernel(project):
    root = Path(require("hipcc")).resolve().parents[1]
    project.source.write_text(OP)
    kernel = (
        "#include <hip/hip_runtime.h>\n__global__ void k(int* x) { *x = 1; }\nlong amount() { return 4; }\n"
    )
    project.write("src/k.hip", kernel)
    call = f"jit.load_lib('src/op.cpp', sources=['src/k.hip'], sdk='rocm={root}', gpu=['gfx90a'])"
    assert (
        python(f"import torch; from felloe import jit; {call}; print(torch.ops.op.shift(1))").stdout == "5\n"
    )


def counts(project):
    """How many headers were precompiled, how many files were compiled, and how many of those used one."""
    project.settle()
    runs = project.runs()
    marks = "c++-header", " -c ", r"-include-pch|-include \S*/precompiled\.h"
    return tuple(len([line for line in runs if re.search(mark.replace("+", r"\+"), line)]) for mark in marks)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_the_precompiled_header_is_shared_and_its_own_headers_are_inputs(project, small_torch, real):
    project.compiler(real=real)
    header = small_torch() / "include/c10/value.h"
    assert (project.answer(), counts(project)) == (1, (1, 1, 0))
    header.touch()
    project.source = project.write("elsewhere/other.cpp", project.source.read_text())
    assert (project.answer(), counts(project)) == (1, (0, 1, 1))
    edit_unseen(header, header.read_text().replace("1", "2"))
    assert (project.answer(), counts(project)) == (2, (1, 1, 0))
    assert (project.answer(extra_compile_args=["-O3"]), counts(project)) == (2, (1, 1, 0))
    assert (project.answer(extra_compile_args=["-O1"], pch=False), counts(project)) == (2, (0, 1, 0))
    for path in project.cached("files/*.gch"):
        path.write_bytes(path.read_bytes()[:1000])
    assert (project.answer(), counts(project)) == (2, (0, 0, 0))
    assert (project.answer(name="renamed"), counts(project)) == (2, (1, 1, 0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_unused_parts_of_the_umbrella_are_left_out_until_they_are_needed(project, small_torch, real):
    project.compiler(real=real)
    include = small_torch() / "include/torch"
    headers = {
        "extension.h": "#include <torch/all.h>\n#include <torch/python.h>",
        "all.h": "#include <torch/nn.h>\n#include <torch/types.h>",
        "types.h": "const int tensor = 1;",
        "nn.h": "namespace nn { const int layer = 2; }\nconst int unforeseen = 3;",
        "python.h": "namespace py { const int object = 4; }",
    }
    for name, text in headers.items():
        (include / name).write_text(f"#pragma once\n{text}\n")

    def build(value):
        project.source.write_text(
            f'#include <torch/extension.h>\nextern "C" int answer() {{ return {value}; }}\n'
        )
        return project.answer(), counts(project)

    assert build("tensor") == (1, (1, 1, 0))
    [lean] = project.cached("files/*.h")
    assert "torch/types.h" in lean.read_text()
    assert not re.search("nn.h|python.h", lean.read_text())
    assert build("abs(-2.5) * 2") == (5, (0, 1, 1))
    assert build("py::object") == (4, (1, 1, 0))
    assert build("nn::layer") == (2, (1, 1, 0))
    with pytest.raises(jit.CompileError, match="mistake"):
        build("mistake")
    project.runs()
    assert build("unforeseen") == (3, (0, 2, 1))
    assert build("unforeseen + 1") == (4, (0, 1, 1))


@pytest.mark.parametrize("pch", [True, False])
def test_the_precompiled_header_that_torch_leaves_in_its_own_folder_is_not_used(project, small_torch, pch):
    include = small_torch() / "include"
    flags = "-Og", "-fPIC", "-std=c++17", "-D_GLIBCXX_USE_CXX11_ABI=1", "-DTORCH_API_INCLUDE_EXTENSION_H"
    run(require("g++"), *flags, "-isystem", include, "-x", "c++-header", include / "torch/extension.h")
    small_torch(value=2)
    assert project.answer(pch=pch) == 2


def test_a_build_does_not_wait_for_the_precompiled_header(project, small_torch):
    small_torch()
    project.env.setenv("MAX_JOBS", "2")
    stall = 'case "$*" in *c++-header*) touch started; until [ -e go ]; do sleep 0.02; done;; esac'
    project.env.setenv(
        "CXX", str(project.write("slow", f'#!/bin/sh\n{stall}\nexec bin/cxx "$@"\n', executable=True))
    )
    try:
        assert project.answer() == 1
        wait_until(Path("started").exists)
        assert project.answer(name="second") == 1
    finally:
        Path("go").touch()
    assert counts(project) == (1, 2, 0)
    assert (project.answer(name="third"), counts(project)) == (1, (0, 1, 1))


@pytest.mark.parametrize("jobs", [1, 2])
def test_max_jobs_counts_the_compiler_in_the_background(project, small_torch, jobs):
    small_torch()
    project.env.setenv("MAX_JOBS", str(jobs))
    # With two jobs, the first compile and the header's wait for each other, however slowly either starts.
    script = """#!/bin/sh
mkdir -p running; touch running/$$; ls running | wc -l >> at-once
meet() { touch $1; for _ in $(seq 1200); do [ $MAX_JOBS = 1 ] || [ -e $2 ] && break; sleep 0.1; done; }
case "$*" in *c++-header*) meet header source; sleep 1;; *" -c "*) meet source header;; esac
bin/cxx "$@"; status=$?
rm running/$$; exit $status
"""
    project.env.setenv("CXX", str(project.write("counting", script, executable=True)))
    other = project.write("src/other.cpp", "int other;\n")
    assert project.answer() == 1
    assert project.answer(extra_compile_args=["-O1"], sources=[other]) == 1
    assert counts(project)[0] >= 1
    assert max(map(int, Path("at-once").read_text().split())) == jobs


@pytest.mark.parametrize(("arguments", "made"), [({"use_pch": False}, 0), ({"use_pch": True}, 1), ({}, 1)])
def test_use_pch_false_precompiles_nothing(project, small_torch, arguments, made):
    small_torch()
    jit.load_inline("inline", "int x;", is_python_module=False, **arguments)
    assert counts(project) == (made, 1, 0)


def test_many_sources_wait_for_the_precompiled_header(project, small_torch):
    small_torch()
    sources = [
        project.write(f"src/{name}.cpp", f"#include <torch/extension.h>\nint {name};") for name in "ab"
    ]
    assert (project.answer(sources=sources), counts(project)) == (1, (1, 3, 3))


def test_a_forced_include_rules_out_precompiling(project, small_torch):
    small_torch()
    project.write("first.h", "int once;\n")
    assert (project.answer(extra_compile_args=["-include", "first.h"]), counts(project)) == (1, (0, 1, 0))


@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_a_rejected_precompiled_header_draws_a_warning(project, small_torch, real):
    small_torch()
    project.compiler(real=real, flags="$late", before="late=-fno-exceptions")
    assert (project.answer(), counts(project)) == (1, (1, 1, 0))
    with pytest.warns(UserWarning, match="without its precompiled header"):
        assert project.answer(name="other") == 1


def test_torch_and_its_abi_are_in_the_key(project, small_torch):
    project.source.write_text(
        project.source.read_text().replace("VALUE;", "VALUE * 10 + _GLIBCXX_USE_CXX11_ABI;")
    )
    for torch, answer, compiles in (
        ({}, 11, 1),
        ({"version": "2.0.1"}, 11, 1),
        ({"abi": 0}, 10, 1),
        ({"folder": "another", "value": 2}, 21, 1),
        ({}, 11, 0),
    ):
        small_torch(**torch)
        assert (project.answer(pch=False), len(project.compiled())) == (answer, compiles)


def test_torch_can_be_turned_off_or_be_absent(project, small_torch):
    small_torch()
    with pytest.raises(jit.CompileError, match="pass torch=True"):
        project.answer(torch=False)
    project.env.delitem(sys.modules, "torch")
    project.env.setattr(sys, "path", [path for path in sys.path if not Path(path, "torch").exists()])
    with pytest.raises(felloe.Error, match="needs torch"):
        project.answer()


@pytest.mark.parametrize(
    ("text", "headers"),
    [
        ("// a\n/* b\n*/\n#include <vector>\n#include <torch/extension.h>\n", ["torch/extension.h"]),
        ("#include <ATen/ATen.h>\n#include <torch/extension.h>\n", ["torch/extension.h"]),
        ("#include <ATen/ATen.h>\n#include <torch/library.h>\nint x;", ["ATen/ATen.h", "torch/library.h"]),
        ('#include "guarded.h"\n', ["torch/all.h"]),
        ("#define TORCH_ASSERT_NO_OPERATORS\n#include <torch/extension.h>\n", []),
        ('#include "value.h"\n#include <torch/extension.h>\n', []),
        ("#include <vendor/config.h>\n#include <torch/extension.h>\n", []),
        ("#if 0\n#include <torch/extension.h>\n#endif\n", []),
    ],
)
def test_a_header_is_precompiled_only_if_nothing_before_it_could_change_it(project, text, headers):
    project.write("src/guarded.h", "#ifndef GUARD\n#define GUARD\n#include <torch/all.h>\n#endif\n")
    assert worth_precompiling(str(project.source), text) == headers

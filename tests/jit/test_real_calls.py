"""The kinds of call that torch's own tests make of `load` and `load_inline`, on the real torch."""

# ruff: noqa: E501

import shutil

import pytest

from support.jit_project import python

pytestmark = pytest.mark.full

CALLS = r'''
import os, time, warnings
import torch
from felloe import jit
from felloe.jit import load, load_inline

x = torch.arange(3.0)

def raises(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")

def several_files_with_a_class_and_awkward_include_paths():
    paths = ["  my ops\n", "not ' there"]
    module = load("several", ["my ops/bind.cpp", "my ops/part.cpp"], [" -g\n", "-O0 -Wall"], extra_include_paths=paths)
    assert module.__name__ == "several" and module.Counter().next() == 4

def one_function_by_name():
    module = load_inline("by_name", "at::Tensor twice(at::Tensor x) { return 2 * x; }", functions="twice")
    assert module.twice(x).equal(2 * x) and module.twice.__doc__.split("\n")[2] == "twice"
    # The calls that follow are to use the precompiled header.
    while not any(name.endswith(".gch") for name in os.listdir(jit.list_cache().folder / "files")):
        time.sleep(0.2)

def functions_with_docstrings_and_the_default_dtype():
    module = load_inline("by_dict", "at::Tensor make() { return torch::empty({}); }", functions={"make": "Empty."})
    torch.set_default_dtype(torch.float64)
    assert module.make().dtype == torch.float64 and module.make.__doc__.split("\n")[2] == "Empty."
    torch.set_default_dtype(torch.float32)

def several_texts_with_their_own_bindings():
    bind = "#include <torch/extension.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def(\"n\", &n); }"
    assert load_inline("texts", ["int n(std::vector<at::Tensor> all) { return all.size(); }", bind]).n([x, x]) == 2

def reloading():
    for value in (1, 2, 2, 1):
        assert load_inline("again", f"int f() {{ return {value}; }}", functions=["f"]).f() == value

def warnings_and_errors_cross_into_python():
    code = 'void f(int n) { TORCH_WARN("mind"); TORCH_CHECK_TYPE(n != 1, "one"); if (n) throw py::key_error("k"); }'
    module = load_inline("handled", code, functions=["f"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        module.f(0)
        assert "mind" in str(caught[0].message)
        raises(TypeError, module.f, 1), raises(KeyError, module.f, 2)

def without_torchs_error_handling():
    module = load_inline("bare", 'void f() { TORCH_WARN("mind"); }', functions=["f"], with_pytorch_error_handling=False)
    with warnings.catch_warnings(record=True) as caught:
        module.f()
    assert caught == []

def an_op_with_autograd_and_no_module():
    code = """
    struct Triple : torch::autograd::Function<Triple> {
        static at::Tensor forward(torch::autograd::AutogradContext*, at::Tensor x) { return 3 * x; }
        static std::vector<at::Tensor> backward(torch::autograd::AutogradContext*, std::vector<at::Tensor> grads) {
            return {3 * grads[0]};
        }
    };
    at::Tensor triple(at::Tensor x) { return Triple::apply(x); }
    TORCH_LIBRARY(real_calls, m) { m.def("triple", &triple); }"""
    path = load_inline("op", code, functions="triple", is_python_module=False, build_directory="built")
    torch.ops.load_library(path)
    assert path == "built/op.so"
    assert torch.autograd.gradcheck(torch.ops.real_calls.triple, x.double().requires_grad_())

def a_module_of_the_cpp_front_end():
    net = load("front", "front.cpp").Net()
    assert net.forward(torch.ones(1, 3)).shape == (1, 2) and len(net.parameters()) == 2

def a_compile_error_keeps_its_lines():
    message = raises(RuntimeError, load_inline, "broken", "int f() { return 0 }", no_implicit_headers=True)
    assert "\n    1 | int f() { return 0 }" in message

def a_program_that_uses_torch():
    import subprocess
    path = load("program", "program.cpp", is_python_module=False, is_standalone=True)
    assert subprocess.check_output([path], text=True) == "cpu\n"

for name, kind in list(globals().items()):
    if name == "raises" or getattr(kind, "__module__", "") != "__main__":
        continue
    started = time.time()
    kind()
    print(kind.__name__, round(time.time() - started))
'''
FILES = {
    "my ops/counter.h": "int start();\nstruct Counter { int at = start(); int next() { return ++at; } };\n",
    "my ops/part.cpp": "int start() { return 3; }\n",
    "my ops/bind.cpp": """#include <pybind11/pybind11.h>
#include <counter.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    pybind11::class_<Counter>(m, "Counter").def(pybind11::init<>()).def("next", &Counter::next);
}
""",
    "front.cpp": """#define NOT_PRECOMPILED
#include <torch/extension.h>
struct Net : torch::nn::Module {
    torch::nn::Linear layer = register_module("layer", torch::nn::Linear(3, 2));
    at::Tensor forward(at::Tensor x) { return layer(x); }
};
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { torch::python::bind_module<Net>(m, "Net").def(py::init<>()); }
""",
    "program.cpp": """#include <iostream>
#define NOT_PRECOMPILED
#include <c10/core/Device.h>
int main() { std::cout << c10::Device("cpu") << "\\n"; }
""",
}


def test_each_kind_of_call(project):
    for name, text in FILES.items():
        project.write(name, text)
    done = python(CALLS, timeout=1800)
    print(done.stdout)
    assert len(done.stdout.splitlines()) == 11
    project.settle()
    shutil.rmtree(project.cache)

"""felloe.jit beside cppimport and torch's `load`. Prints a Markdown table.

Every figure comes from new processes, and the tools take turns. The rows for a small function take ten
seconds. Those for a torch op, and for one with bindings, take three minutes each and 1.5 GB of disk.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FUNCTION = '// cppimport\n#include "value.h"\nextern "C" int answer() { return VALUE; }\n'
OP = """#include <torch/extension.h>
at::Tensor shift(const at::Tensor& x) { return x + %d; }
TORCH_LIBRARY(bench, m) { m.def("shift", &shift); }
"""
STABLE_OP = """#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
using torch::stable::Tensor;
Tensor shift(const Tensor& x) {
  const Tensor amount = torch::stable::fill_(torch::stable::empty_like(x), -%d);
  return torch::stable::subtract(x, amount);
}
STABLE_TORCH_LIBRARY(bench, m) { m.def("shift(Tensor x) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(bench, CPU, m) { m.impl("shift", TORCH_BOX(&shift)); }
"""
BINDINGS = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("shift", &shift); }\n'

FELLOE_FUNCTION = "from felloe import jit; result = jit.load_lib('op.cpp').answer()"
# As Graphcore's load_lib drives it.
CPPIMPORT_FUNCTION = """
import ctypes
from cppimport.importer import build_safely, is_build_needed, setup_module_data
data = setup_module_data("op", os.path.abspath("op.cpp"))
if is_build_needed(data):
    build_safely(data["filepath"], data)
result = ctypes.CDLL(data["ext_path"]).answer()
"""
USE_OP = "result = int(torch.ops.bench.shift(torch.zeros(1)))"
LOAD_OP = f"from {{}} import load; load('bench', ['op.cpp'], is_python_module=False); {USE_OP}"
LOAD_MODULE = "from {} import load; result = int(load('bench', ['op.cpp']).shift(torch.zeros(1)))"

TIMED = """
import os, time
{untimed}
def clocks():
    children = os.times()
    return time.perf_counter(), time.process_time() + children.children_user + children.children_system
start = clocks()
{code}
print(result, *(after - before for before, after in zip(start, clocks())))
"""


class Tool:
    def __init__(self, folder, code, untimed=""):
        folder.mkdir()
        self.folder = folder
        self.program = TIMED.format(untimed=untimed, code=code)

    def seconds(self, expected, files):
        """Wall and CPU time to import the tool, load the code and call it."""
        for name, text in files.items():
            (self.folder / name).write_text(text)
        environment = os.environ | {
            "FELLOE_CACHE_DIR": str(self.folder / "cache"),
            "TORCH_EXTENSIONS_DIR": str(self.folder / "cache"),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        done = subprocess.run(
            [sys.executable, "-c", self.program],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        result, wall, cpu = done.stdout.split()[-3:]
        if int(result) != expected:
            sys.exit(f"{self.folder.name} answered {result} in place of {expected}")
        self.wait_for_background()
        return float(wall), float(cpu)

    def wait_for_background(self):
        """Let felloe finish precompiling, so that it takes nothing from the next run."""
        if "import torch" in self.program:
            time.sleep(2)
            while any(self.folder.glob("cache/jit-v1/work/*")):
                time.sleep(0.5)


def row(title, peer, tools, rounds, target=None):
    """Each round is the answer to expect and the files to write first."""
    samples = [[tool.seconds(*round_) for tool in tools] for round_ in rounds]
    (wall, cpu), (peer_wall, peer_cpu) = (
        map(statistics.median, zip(*column, strict=True)) for column in zip(*samples, strict=True)
    )
    cells = (
        title,
        show(wall),
        f"{peer} {show(peer_wall)}",
        f"{peer_wall / wall:.1f}x",
        f"{peer_cpu / cpu:.1f}x",
        f"{target}x, {'met' if peer_wall / wall >= target else 'missed'}" if target else "",
    )
    print("|", " | ".join(cells), "|", flush=True)


def show(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def small_function(root):
    tools = Tool(root / "felloe", FELLOE_FUNCTION), Tool(root / "cppimport", CPPIMPORT_FUNCTION)
    first = {"op.cpp": FUNCTION, "value.h": "#define VALUE 0\n"}
    row("Small function: import and first build", "cppimport", tools, [(0, first)])
    edits = [(n, {"op.cpp": FUNCTION.replace("VALUE;", f"VALUE + {n};")}) for n in range(1, 6)]
    row("Small function: import and rebuild after an edit", "cppimport", tools, edits)
    row("Small function: import and warm hit", "cppimport", tools, [(5, {})] * 21, target=25)


def both_loads(root, call):
    # A program that uses an op has imported torch anyway, so neither tool is charged for that.
    modules = "felloe.jit", "torch.utils.cpp_extension"
    return [Tool(root / module, call.format(module), "import torch") for module in modules]


def torch_op(root):
    tools = both_loads(root, LOAD_OP)
    row("`torch/extension.h` op: first `load`", "torch", tools, [(0, {"op.cpp": OP % 0})], target=1)
    edits = [(n, {"op.cpp": OP % n}) for n in range(1, 4)]
    row("`torch/extension.h` op: rebuild after a one-line edit", "torch", tools, edits, target=5)
    row("`torch/extension.h` op: import and warm `load`", "torch", tools, [(3, {})] * 5)


def with_bindings(root):
    tools = both_loads(root, LOAD_MODULE)
    first, *edits = [(n, {"op.cpp": OP % n + BINDINGS}) for n in range(3)]
    row("With pybind11 bindings: first `load`", "torch", tools, [first])
    row("With pybind11 bindings: rebuild after a one-line edit", "torch", tools, edits)


def stable_op(root):
    ours = Tool(root / "felloe", LOAD_OP.format("felloe.jit").replace("op.cpp", "stable.cpp"), "import torch")
    theirs = Tool(root / "torch", LOAD_OP.format("torch.utils.cpp_extension"), "import torch")
    first = 2, {"stable.cpp": STABLE_OP % 2, "op.cpp": OP % 2}
    row("The same op on the stable ABI: first `load`", "torch", (ours, theirs), [first], target=10)


WORKLOADS = {"small": small_function, "op": torch_op, "stable": stable_op, "bindings": with_bindings}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="run only this workload")
    parser.add_argument("--quick", action="store_true", help="the same as --only small")
    arguments = parser.parse_args()
    chosen = ["small"] if arguments.quick else arguments.only or WORKLOADS
    print("| JIT workload | felloe | Peer | Speed-up | In CPU time | Target |\n|---|---|---|---|---|---|")
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            WORKLOADS[name](Path(scratch))
    if set(chosen) != {"small"}:
        print("\nThe times of a first `load` leave out the precompiling that felloe does in the background.")


if __name__ == "__main__":
    main()

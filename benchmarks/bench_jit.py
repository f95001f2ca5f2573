"""felloe.jit beside cppimport and torch's `load`. Prints a Markdown table.

Every figure comes from new processes, and the tools take turns. With --quick, the torch rows, which take
several minutes and 1.5 GB of disk, are left out.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FUNCTION = '// cppimport\n#include "value.h"\nextern "C" int answer() { return VALUE; }\n'
OP = """#include <torch/extension.h>
at::Tensor shift(const at::Tensor& x) { return x + %d; }
TORCH_LIBRARY(bench, m) { m.def("shift", &shift); }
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
FELLOE_OP = f"from felloe import jit; jit.load_lib('op.cpp'); {USE_OP}"
TORCH_OP = (
    f"from torch.utils.cpp_extension import load; load('bench', ['op.cpp'], is_python_module=False); {USE_OP}"
)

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
        return float(wall), float(cpu)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the torch rows")
    quick = parser.parse_args().quick
    print("| JIT workload | felloe | Peer | Speed-up | In CPU time | Target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        tools = Tool(root / "felloe", FELLOE_FUNCTION), Tool(root / "cppimport", CPPIMPORT_FUNCTION)
        first = {"op.cpp": FUNCTION, "value.h": "#define VALUE 0\n"}
        row("Small function: import and first build", "cppimport", tools, [(0, first)])
        edits = [(n, {"op.cpp": FUNCTION.replace("VALUE;", f"VALUE + {n};")}) for n in range(1, 6)]
        row("Small function: import and rebuild after an edit", "cppimport", tools, edits)
        row("Small function: import and warm hit", "cppimport", tools, [(5, {})] * 21, target=10)
        if quick:
            return
        # A program that uses an op has imported torch anyway, so neither tool is charged for that.
        tools = (
            Tool(root / "felloe-op", FELLOE_OP, "import torch"),
            Tool(root / "torch", TORCH_OP, "import torch"),
        )
        row("`torch/extension.h` op: first build", "torch `load`", tools, [(0, {"op.cpp": OP % 0})])
        edits = [(n, {"op.cpp": OP % n}) for n in range(1, 4)]
        row("`torch/extension.h` op: rebuild after a one-line edit", "torch `load`", tools, edits, target=3)
        row("`torch/extension.h` op: import and warm hit", "torch `load`", tools, [(3, {})] * 5)
        bound = [(n, {"op.cpp": OP % n + BINDINGS}) for n in range(3)]
        tools[0].seconds(*bound[0])
        row(
            "The same with pybind11 bindings: rebuild after a one-line edit", "torch `load`", tools, bound[1:]
        )


if __name__ == "__main__":
    main()

"""Timing whole processes, and printing the figures as a Markdown table."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# The peers and installers lie beside this Python, whose environment need not be active.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# A process inherits its parent's peak memory, so a small go-between starts it and reports for it.
_GO_BETWEEN = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
open(sys.argv[1], "w").write(f"{seconds} {usage.ru_maxrss * 1024} {usage.ru_utime + usage.ru_stime}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Figures:
    seconds: float
    cpu_seconds: float
    memory: int
    size: int


def measure(
    *command: object, output: Path | None = None, runs: int = 1, env: dict[str, str] | None = None
) -> Figures:
    """The median time and the highest peak memory of `runs` runs. `output` is emptied before each."""
    environment = os.environ | (env or {})
    rows = []
    for _ in range(runs):
        if output:
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir(parents=True)
        os.sync()
        time.sleep(0.2)
        with tempfile.NamedTemporaryFile("r") as report:
            words = [sys.executable, "-S", "-c", _GO_BETWEEN, report.name, *map(str, command)]
            done = subprocess.run(words, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
            rows.append([float(value) for value in report.read().split()])
    seconds, memory, cpu = zip(*rows, strict=True)
    size = sum(file.stat().st_size for file in output.glob("*.whl")) if output else 0
    return Figures(statistics.median(seconds), statistics.median(cpu), int(max(memory)), size)


def measure_bare_pass(wheel: Path, runs: int = 1) -> Figures:
    """The least that checking `wheel` can take on this machine."""
    return measure(sys.executable, Path(__file__).with_name("bare_pass.py"), wheel, runs=runs)


def print_header(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)

"""Times `felloe index` on a site of 5,000 wheels, as whole commands. Prints a Markdown table.

The wheels are tiny, but have the names and metadata of a vendor's nightlies. Each row counts the files of the
wheelhouse that the command opened.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.torch_builds import rocm_set, wheel

TAGS = [f"cp{n}-cp{n}-{system}" for n in (311, 312, 313) for system in ("linux_x86_64", "win_amd64")]
GPUS = ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx1151", "gfx1201"]
ORDINARY = ["filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions"]

COUNTING_FELLOE = """
import sys
house, opened = sys.argv.pop(1), set()
def note(event, args):
    if event == "open" and str(args[0]).startswith(house):
        opened.add(str(args[0]))
sys.addaudithook(note)
from felloe.cli import main
status = main()
print(len(opened))
sys.exit(status)
"""


def fill(house, wheels, gpus):
    for name in ORDINARY:
        wheel(house, name, "1.0")
    for day in count():
        sdk = f"10.1.0a{date(2026, 1, 1) + timedelta(day):%Y%m%d}"
        for tag in TAGS:
            rocm_set(house, sdk, ("2.13.0", "0.28.0", "2.11.0"), tag=tag, gpus=gpus, requires=ORDINARY)
        if len(os.listdir(house)) >= wheels:
            return


def timed(house, *words):
    # An installed felloe has its bytecode, which a checkout may not be allowed to write beside the source.
    env = {
        **os.environ,
        "PYTHONPYCACHEPREFIX": str(house.parents[1] / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, "-c", COUNTING_FELLOE, f"{house}{os.sep}", "index", *map(str, words)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    seconds = time.perf_counter() - start
    if done.returncode or done.stderr:
        sys.exit(done.stdout + done.stderr)
    return seconds, int(done.stdout.splitlines()[-1])


def measure(folder, wheels, gpus):
    house, site = folder / "house", folder / "site"
    fill(house, wheels, gpus)
    total = len(os.listdir(house))
    yield "first publication", total, *timed(house, house, "-o", site)
    additions = []
    for number in range(5):
        wheel(house, "torchaudio", f"2.11.{number + 1}+rocm10.1.0a20260101", tag=TAGS[0], requires=["torch"])
        additions.append(timed(house, house, "-o", site))
    yield (
        "add one wheel (median of 5)",
        total,
        statistics.median(each[0] for each in additions),
        max(each[1] for each in additions),
    )
    yield "`--check` of the folder", total, *timed(house, "--check", site)
    yield "`--keep 10`", total, *timed(house, house, "-o", site, "--keep", 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=int, default=5000)
    wheels = parser.parse_args().wheels
    print("| Site | Command | Wheels | Seconds | Wheels opened |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory(prefix="felloe-bench-") as scratch:
        for name, gpus in (("device extras", GPUS), ("plain sets", [])):
            for what, total, seconds, opened in measure(Path(scratch, name), wheels, gpus):
                print(f"| {name} | {what} | {total:,} | {seconds:.2f} | {opened:,} |", flush=True)


if __name__ == "__main__":
    main()

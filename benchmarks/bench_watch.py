"""What watching costs: `import torch` as `bundle --import` and `verify --import` run it, and by itself."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from measure import print_header, print_row

from felloe.bundle import BundleOptions
from felloe.bundle.watching.company import choose_company
from felloe.cleanroom import CodeToRun, Observation, host_view, interpreter_for, open_room
from felloe.platforms import InstalledGraph, Site, host_platform
from felloe.sdk import Catalog
from felloe.wheel import Plan, WheelName
from felloe.wheel.metadata import with_fields

RUNS = 7
CODE = CodeToRun(imports=["torch"], statements=[], timeout=300)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    outcome = work()
    assert not isinstance(outcome, Observation) or outcome.has_passed
    return time.perf_counter() - start


def main() -> None:
    interpreter, platform = interpreter_for(None), host_platform()
    plan = Plan.new(WheelName.parse("demo-1.0-py3-none-any.whl"))
    plan = with_fields(plan, "METADATA", "Requires-Dist", ["torch"])
    company = choose_company(plan, interpreter, BundleOptions(), read_wheel=lambda path: plan)
    view = host_view(interpreter, InstalledGraph(Site([plan]), platform, Catalog(platform.target.system)))
    with open_room(interpreter, view, [], company.borrowed) as room:
        ways = {
            "By itself": lambda: subprocess.run([sys.executable, "-I", "-c", "import torch"], check=True),
            "Watched, with the machine in sight": lambda: room.run_as_user(CODE, []),
            "Watched, in the clean room": lambda: room.run_apart(CODE),
        }
        # In turns, so that a change in the machine's load falls on all alike.
        rounds = [[seconds(work) for work in ways.values()] for _ in range(RUNS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print_header("`import torch`", "Time", "Ratio")
    for way, median in zip(ways, medians, strict=True):
        print_row(way, f"{median:.2f} s", f"{median / medians[0]:.2f}")


if __name__ == "__main__":
    main()

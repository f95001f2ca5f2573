"""Times building the project that `felloe new` writes: from nothing, unchanged, and after an edit."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from felloe.backend import new_project

TARGET_SECONDS = 2
REPEATS = 5


def clocks():
    spent = os.times()
    return time.perf_counter(), spent.children_user + spent.children_system


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        project = folder / "project"
        new_project(project, "acme")
        environment = os.environ | {"BUILD_DIR": str(folder / "build"), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

        def seconds(*words, repeats=REPEATS, edit=None, **variables):
            """Median wall and CPU time."""
            times = []
            for _ in range(repeats):
                if edit:
                    with (project / edit).open("a") as file:
                        file.write("\n")
                start = clocks()
                done = subprocess.run(
                    [sys.executable, *words],
                    cwd=project,
                    env=environment | variables,
                    capture_output=True,
                    text=True,
                )
                times.append([after - before for before, after in zip(start, clocks(), strict=True)])
                if done.returncode:
                    sys.exit(done.stdout + done.stderr)
            return [statistics.median(column) for column in zip(*times, strict=True)]

        dist, site = str(folder / "dist"), str(folder / "site")
        pip = ("-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "-w", dist, ".")
        hook = ("-c", f"import felloe.backend; felloe.backend.build_wheel({dist!r})")
        cold, unchanged = seconds(*pip, repeats=1), seconds(*pip)
        rows = {
            "`pip wheel`, from nothing": cold,
            "`pip wheel`, no changes": unchanged,
            "`build_wheel` hook alone, no changes": seconds(*hook),
            "`pip wheel`, a Python file edited": seconds(*pip, edit="src/torch_acme/device.py"),
            "`pip wheel`, `runtime.cpp` edited": seconds(*pip, edit="csrc/runtime.cpp"),
            "`pip wheel`, `kernels.cpp` edited": seconds(*pip, repeats=1, edit="csrc/kernels.cpp"),
            "`pip wheel`, `ops.yaml` edited, same ops": seconds(*pip, repeats=1, edit="ops.yaml"),
        }
        wheel = str(next(Path(dist).glob("*.whl")))
        seconds("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel, repeats=1)
        rows["`import torch` without the backend"] = seconds("-c", "import torch")
        rows["`import torch` with it"] = seconds("-c", "import torch; torch.acme", PYTHONPATH=site)

    print(f"## Backend build ({os.cpu_count()} cores)\n\n| Job | Seconds | CPU seconds |\n|---|---:|---:|")
    for job, (wall, cpu) in rows.items():
        print(f"| {job} | {wall:.2f} | {cpu:.2f} |")
    verdict = "met" if unchanged[0] < TARGET_SECONDS else "missed"
    print(f"\nThe target for a rebuild with no changes, under {TARGET_SECONDS} s, is {verdict}.\n")


if __name__ == "__main__":
    main()

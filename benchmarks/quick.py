"""The main jobs beside the bare pass, the last release and the peers' start-up, in under three minutes."""

import io
import shutil
import statistics
import subprocess
import sys
import tarfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import bench_growth
import bench_small
from bench_windows import cublas_workload
from measure import Figures, measure, measure_bare_pass, print_header, print_row
from workloads import WORK, sdk_wheels, torch_wheel

LAST_RELEASE = "f363c9f"
ROUNDS = 3
OUT = WORK / "out"


class Job(NamedTuple):
    """The words of a felloe command, and the wheel whose every byte it must check, if that is large."""

    words: list[object]
    checked: Path | None


def jobs() -> dict[str, Job]:
    torch = torch_wheel()
    extension, cublas, libraries = sdk_wheels()
    for_windows, dlls = cublas_workload()
    return {
        "torch": Job(["bundle", torch, "--mangle", "libgomp*", "-w", OUT], torch),
        "retag": Job(["retag", torch, "--plat", "manylinux_2_28_x86_64", "-w", OUT], torch),
        "inspect": Job(["inspect", torch], torch),
        "sdk-folder": Job(["bundle", extension, "--add-path", libraries, "-w", OUT], None),
        "sdk-wheel": Job(["bundle", extension, "--sdk", f"cuda={cublas}", "-w", OUT], cublas),
        "cublas-dlls": Job(["repair", for_windows, "--add-path", dlls, "-w", OUT], None),
    }


def last_release() -> Path:
    """Return the source folder of the last release, unpacked from this checkout's history and compiled."""
    folder = WORK / LAST_RELEASE
    if not folder.exists():
        command = ["git", "-C", str(Path(__file__).parents[1]), "archive", LAST_RELEASE, "src"]
        archived = subprocess.run(command, capture_output=True)
        if archived.returncode:
            sys.exit(f"this checkout lacks commit {LAST_RELEASE}; run `git fetch --unshallow`")
        partial = folder.with_suffix(".partial")
        with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
            archive.extractall(partial, filter="data")
        partial.rename(folder)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "-x", "template", folder], check=True)
    return folder / "src"


def median_seconds(runs: list[Figures]) -> float:
    return statistics.median(figures.seconds for figures in runs)


def time_wheel_jobs() -> None:
    """Run everything in turns, so that a busy spell of the machine slows all columns alike."""
    to_run = jobs()
    released = {"PYTHONPATH": str(last_release())}
    now, then, bare = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS):
        for wheel in {job.checked for job in to_run.values() if job.checked}:
            bare[wheel].append(measure_bare_pass(wheel))
        for name, job in to_run.items():
            then[name].append(measure("felloe", *job.words, output=OUT, env=released))
            now[name].append(measure("felloe", *job.words, output=OUT))
    shutil.rmtree(OUT, ignore_errors=True)

    print_header("Job", "Time", "Bare passes", "Memory", LAST_RELEASE, "Time against it", "Size against it")
    for name, job in to_run.items():
        seconds, old_seconds = median_seconds(now[name]), median_seconds(then[name])
        size, old_size = now[name][0].size, then[name][0].size
        print_row(
            f"`{name}`",
            f"{seconds:.2f} s",
            f"{seconds / median_seconds(bare[job.checked]):.2f}" if job.checked else "",
            f"{max(figures.memory for figures in now[name]) / 1e6:.0f} MB",
            f"{old_seconds:.2f} s",
            f"{seconds / old_seconds:.2f}",
            f"{size / old_size:.3f}" if old_size else "",
        )


if __name__ == "__main__":
    time_wheel_jobs()
    print()
    bench_small.main(runs=5)
    print()
    bench_growth.main(["plugins", "dlls", "modules", "providers"], runs=1)

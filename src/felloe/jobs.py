"""How many compilers this machine can run at once, and stopping one with all that it started."""

import glob
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from felloe.errors import SettingsError


def job_limit() -> int:
    """Return MAX_JOBS, or else the number of cores."""
    wanted = os.environ.get("MAX_JOBS", "").strip() or str(len(os.sched_getaffinity(0)))
    if not wanted.isdecimal() or int(wanted) < 1:
        raise SettingsError(f"MAX_JOBS is {wanted!r}", "set it to a whole number of 1 or more, or unset it")
    return int(wanted)


def job_count(bytes_per_job: int, system_root: Path = Path("/")) -> int:
    """Return the limit on jobs, but no more than the free memory can hold."""
    affordable = [free // bytes_per_job for free in _free_memory(system_root)]
    return max(1, min([job_limit(), *affordable]))


def _free_memory(root: Path) -> list[int]:
    """Return what the machine has to spare, and what each of our control groups still allows."""
    free = [kilobytes * 1024 for kilobytes in _numbers(root / "proc/meminfo", r"MemAvailable:\s*(\d+)")]
    groups = re.findall(r"^\d+:(memory|):/(.*)", _text(root / "proc/self/cgroup"), re.MULTILINE)
    for controller, group in groups:
        # Only version 1 of control groups names the controller.
        limit_file = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controller / level
            # Only anonymous memory counts as used: the page cache gives way.
            used = _numbers(folder / "memory.stat", r"(?m)^(?:anon|total_rss) (\d+)")
            limits = _numbers(folder / limit_file, r"\d+")
            free += (limit - sum(used) for limit in limits)
    return free


def _numbers(path: Path, pattern: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, _text(path))]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def kill_tree(pid: int) -> None:
    """Kill a process and its children, to which a compiler driver would not pass the signal on."""
    # The kernel's list of children is reliable only while their parent neither forks nor reaps.
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
    children = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        children += _numbers(Path(path), r"\d+")
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
    for child in children:
        kill_tree(child)

"""Running a command under `child/supervise.py`, which sees the files that it uses and can hide them."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from felloe.cleanroom.view import HostView
from felloe.errors import Error

_SCRIPT = Path(__file__).with_name("child") / "supervise.py"
_OUTPUT_KEPT = 8000


class Access(NamedTuple):
    """One thing that a run did with one path."""

    # Absolute, and otherwise as the program spelled it.
    path: str
    # To `look` is to ask whether a file is there, as stat and access do.
    action: Literal["open", "list", "run", "write", "look"]
    # `host` is a file of this machine that is outside the view.
    state: Literal["shown", "absent", "host"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Watched:
    """What a command did."""

    # None after the time limit.
    status: int | None
    # The end of what it printed.
    output: str
    accesses: tuple[Access, ...]
    # The libraries about which it only asked whether they are loaded.
    probes: frozenset[str]
    # Why nothing was seen, if nothing was.
    refusal: str
    # The programs whose calls could not be read.
    unread: tuple[str, ...]


def watch(
    command: Sequence[str],
    variables: Mapping[str, str],
    view: HostView,
    *,
    first_program: str,
    hides: bool,
    folder: Path,
    scratch: Path,
    timeout: float,
) -> Watched:
    """Run a command in `folder`, and return once none of its processes is left.

    Files count from when `first_program` starts. With `hides`, those outside the view seem to be absent.
    The watcher keeps its own files in `scratch`.
    """
    job = {
        "command": list(command),
        "variables": dict(variables),
        "folder": str(folder),
        "timeout": timeout,
        "first_program": first_program,
        "shown": list(view.shown),
        "hidden": list(view.hidden),
        "hides": hides,
    }
    job_file, report_file, output_file = (scratch / name for name in ("job", "report", "output"))
    report_file.unlink(missing_ok=True)
    # It holds the user's variables.
    job_file.touch(0o600)
    job_file.write_text(json.dumps(job), encoding="utf-8")
    with output_file.open("w+b") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_SCRIPT), str(job_file), str(report_file)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        assert supervisor.stdin is not None
        try:
            supervisor.wait()
        finally:
            supervisor.stdin.close()
            supervisor.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
        printed = output.read().decode(errors="replace")
    if not report_file.is_file():
        last_line = printed.strip().rpartition("\n")[2]
        message = f"the process that watches the run ended with status {supervisor.returncode}: {last_line}"
        raise Error(message, "check that the code does not signal its parent, and that /proc is mounted")
    report = json.loads(report_file.read_bytes())
    return Watched(
        status=report["status"],
        output=printed,
        accesses=tuple(Access(*fields) for fields in report["accesses"]),
        probes=frozenset(report["probes"]),
        refusal=report["refusal"],
        unread=tuple(report["unread"]),
    )

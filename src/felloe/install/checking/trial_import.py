"""Importing and using the installed packages, in a child process that is free to crash."""

import json
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from felloe.environment import InstalledPackage

_SCRIPT = Path(__file__).with_name("child") / "exercise_packages.py"
# A first kernel launch can compile for minutes.
_TIMEOUT_SECONDS = 900
_OUTPUT_KEPT = 20_000


@dataclass(slots=True)
class Outcomes:
    """Holds each step's result or error. A step that is in neither was never reached."""

    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def modules_of(package: InstalledPackage) -> list[str]:
    """Return the package's own module or, if it has none of its name, its public ones."""
    paths = [row[0] for row in package.record()]
    modules = set()
    for path in paths:
        top, _, rest = path.partition("/")
        if rest == "__init__.py" or (not rest and top.endswith((".py", ".so", ".pyd"))):
            modules.add(top.partition(".")[0])
    own = package.project.replace("-", "_")
    # An editable install lists none of its modules.
    is_editable = not modules and any(path.endswith(".pth") for path in paths)
    if own in modules or is_editable or not paths:
        return [own]
    public = [name for name in modules if name.isidentifier() and not name.startswith("_")]
    return sorted(set(public) - {"test", "tests"})


def exercise(python: str, modules: Sequence[str], device: str, targets: Sequence[str]) -> Outcomes:
    """Import `modules`, call a compiled op, and run a kernel on each GPU of `targets`."""
    plan = json.dumps({"modules": list(modules), "device": device, "targets": list(targets)})
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        events_file, output_file = Path(folder, "events"), Path(folder, "output")
        events_file.touch()
        ending = _run([python, "-u", str(_SCRIPT), plan, str(events_file)], output_file)
        output = output_file.read_bytes()[-_OUTPUT_KEPT:].decode(errors="replace")
        lines = events_file.read_text("utf-8").splitlines()
    outcomes = Outcomes()
    unfinished = f"import {modules[0]}" if modules else None
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:
            # The process died while it wrote this.
            continue
        unfinished = None
        if "error" in event:
            outcomes.errors[event["step"]] = event["error"]
        elif "result" in event:
            outcomes.results[event["step"]] = event["result"]
        else:
            unfinished = event["step"]
    if unfinished:
        outcomes.errors[unfinished] = _describe_crash(ending, output)
    return outcomes


def _run(command: list[str], output_file: Path) -> str:
    """Run the child, and say how it ended."""
    with output_file.open("wb") as output:
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"the process had not finished after {_TIMEOUT_SECONDS} s"
    status = done.returncode
    if -status in signal.valid_signals():
        return f"the process died: {signal.strsignal(-status)}"
    return f"the process ended with status {status if status < 256 else hex(status)}"


def _describe_crash(ending: str, output: str) -> str:
    # What the library said before it died tells more than the Python stack that follows.
    before, _, stack = output.partition("Fatal Python error")
    frames = [line.strip() for line in stack.splitlines() if line.lstrip().startswith("File")]
    return "\n".join([ending, *before.strip().splitlines()[-5:], *frames[:1]])

"""Importing and using the installed packages, in a child process that is free to crash."""

import json
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from felloe.install.installed import CHILD_SCRIPTS, Installed

# A first kernel launch can compile for minutes.
_SECONDS = 900


@dataclass(slots=True)
class Outcomes:
    """By step. A step in neither was never reached."""

    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def modules_of(package: Installed) -> list[str]:
    """The package's own module or, if it has none of its name, its public ones."""
    tops = {
        top.partition(".")[0]
        for top, _, rest in (row[0].partition("/") for row in package.record())
        if rest == "__init__.py" or (not rest and top.endswith((".py", ".so", ".pyd")))
    }
    own = package.project.replace("-", "_")
    # An editable install lists none of its modules.
    if (
        own in tops
        or (not tops and any(row[0].endswith(".pth") for row in package.record()))
        or not package.record()
    ):
        return [own]
    return sorted(
        top for top in tops if top.isidentifier() and not top.startswith("_") and top not in ("test", "tests")
    )


def exercise(python: str, modules: Sequence[str], device: str, targets: Sequence[str]) -> Outcomes:
    plan = json.dumps({"modules": list(modules), "device": device, "targets": list(targets)})
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        steps, said = Path(folder, "steps"), Path(folder, "output")
        steps.touch()
        command = [python, "-u", str(CHILD_SCRIPTS / "exercise_packages.py"), plan, str(steps)]
        with said.open("wb") as output:
            try:
                ending = _ending(
                    subprocess.run(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        timeout=_SECONDS,
                        check=False,
                    ).returncode
                )
            except subprocess.TimeoutExpired:
                ending = f"the process had not finished after {_SECONDS} s"
        last_words = said.read_bytes()[-20_000:].decode(errors="replace")
        lines = steps.read_text("utf-8").splitlines()
    outcomes, unfinished = Outcomes(), None if lines or not modules else f"import {modules[0]}"
    for line in lines:
        with suppress(ValueError):
            event = json.loads(line)
            unfinished = event["step"] if len(event) == 1 else None
            if "error" in event:
                outcomes.errors[event["step"]] = event["error"]
            elif "result" in event:
                outcomes.results[event["step"]] = event["result"]
    if unfinished:
        # What the library said before it died tells more than the Python stack that follows.
        before, _, stack = last_words.partition("Fatal Python error")
        frames = [line.strip() for line in stack.splitlines() if line.lstrip().startswith("File")]
        outcomes.errors[unfinished] = "\n".join([ending, *before.strip().splitlines()[-5:], *frames[:1]])
    return outcomes


def _ending(status: int) -> str:
    if -status in signal.valid_signals():
        return f"the process died: {signal.strsignal(-status)}"
    return f"the process ended with status {status if status < 256 else hex(status)}"

"""The files and tools of the machine that is being examined."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from felloe.findings import Code, Finding, codes

_LARGEST_FILE = 1 << 16
_TOOL_SECONDS = 30


@dataclass(slots=True, kw_only=True)
class Host:
    """Reads a machine's files, runs its tools, and collects the warnings of the probes."""

    root: Path
    system: str
    # False under another root, about which this machine's tools know nothing.
    runs_tools: bool
    findings: list[Finding] = field(default_factory=list)

    def read(self, path: str) -> str:
        """Return a small file's text. Raises OSError."""
        with (self.root / path).open("rb") as file:
            return file.read(_LARGEST_FILE).decode("utf-8-sig", "replace").strip()

    def text(self, path: str) -> str:
        """Return a small file's text, or nothing if it cannot be read."""
        try:
            return self.read(path)
        except OSError:
            return ""

    def entries(self, folder: str) -> list[str]:
        """Return the sorted names in a folder, or none if it cannot be read."""
        try:
            return sorted(os.listdir(self.root / folder))
        except OSError:
            return []

    def tool(self, *names: str) -> str | None:
        """Return the first of these programs that is installed."""
        if not self.runs_tools:
            return None
        return next(filter(None, map(shutil.which, names)), None)

    def output(self, *command: str, may_fail: bool = False) -> str:
        """Return what a tool prints. If it fails, return nothing, and warn unless it `may_fail`."""
        try:
            done = subprocess.run(
                command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_TOOL_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            problem = f"no answer in {_TOOL_SECONDS} s"
        except OSError as error:
            problem = str(error.strerror)
        else:
            if done.returncode == 0:
                return done.stdout.decode("utf-8-sig", "replace")
            said = (done.stderr or done.stdout).decode("utf-8", "replace").strip()
            problem = said.splitlines()[0] if said else f"exit status {done.returncode}"
        if not may_fail:
            self.warn(
                codes.PROBE_FAILED, f"{Path(command[0]).name} failed: {problem}", "check the GPU's driver"
            )
        return ""

    def warn(self, code: Code, message: str, hint: str = "") -> None:
        """Record a warning."""
        self.findings.append(code.at("", message, hint))


def number(text: str, base: int = 10) -> int:
    """Return the number that the kernel wrote, or 0 for anything else."""
    digits = r"(0x)?[0-9a-f]{1,16}" if base == 16 else r"[0-9]{1,20}"
    return int(text, base) if re.fullmatch(digits, text, re.IGNORECASE | re.ASCII) else 0

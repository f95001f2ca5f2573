"""The machine that is being examined: its files and tools, and the GPUs that are found on it."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from felloe.findings import Code, Finding, codes


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    """Describes one GPU."""

    # amd, nvidia, intel, or another maker's PCI vendor ID, such as 0x1ed5.
    vendor: str
    # What code is compiled for: gfx1100, sm_86, bmg. None if that is not known.
    target: str | None
    name: str = ""
    integrated: bool = False
    driver: str | None = None
    # A compute driver has it.
    ready: bool = True
    # No variable such as CUDA_VISIBLE_DEVICES hides it.
    visible: bool = True
    uuid: str = ""
    # Where it was read from.
    source: str = ""
    # The other target that HSA_OVERRIDE_GFX_VERSION makes the runtime take it for.
    runs_as: str | None = None

    @property
    def targets(self) -> list[str]:
        """The targets whose code it needs, with the variables that are set now and without them."""
        return [target for target in (self.target, self.runs_as) if target]

    def __str__(self) -> str:
        kind = f"{self.vendor} {self.target or 'GPU'}"
        return f"{kind} ({self.name})" if self.name else kind


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    """Describes a machine: its system, its GPUs, and what is doubtful about them."""

    # linux, wsl, windows or macos.
    system: str
    gpus: tuple[Gpu, ...]
    findings: tuple[Finding, ...] = ()
    # x86_64 or aarch64. None for any other, and where that is not known.
    processor: str | None = None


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

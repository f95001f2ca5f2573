"""Running code against a set of wheels, and judging every library that it loads."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from felloe.cleanroom.loads import Load, LoadClassifier, read_trace
from felloe.cleanroom.room import check_fits, clean_variables, create_environment, sandbox_command
from felloe.environment import find_python, inspect_interpreter
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms import InstalledGraph
from felloe.wheel import Wheel

_OUTPUT_KEPT = 8000
_RUNNER = """
import importlib, sys
steps, sys.argv[1:] = sys.argv[1:], []
names = {"__name__": "__main__"}
for kind, text in zip(steps[::2], steps[1::2]):
    if kind == "import":
        importlib.import_module(text)
        names[text.partition(".")[0]] = sys.modules[text.partition(".")[0]]
    else:
        exec(compile(text, "<--run>", "exec"), names)
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeToRun:
    """What to run: modules to import, then statements, within `timeout` seconds."""

    imports: Sequence[str]
    statements: Sequence[str]
    timeout: float


@dataclass(frozen=True, slots=True, kw_only=True)
class RunReport:
    """How the code was isolated, what it loaded, and the end of what it printed."""

    isolation: Literal["bubblewrap", "load-report"]
    # Why there was no sandbox, if there was none.
    reason: str
    loads: tuple[Load, ...]
    output: str


class Run(NamedTuple):
    """The outcome of a run."""

    report: RunReport
    findings: list[Finding]
    # The file names of the libraries that the loader was asked for.
    asked_names: list[str]


def run_in_clean_room(
    wheels: Sequence[Wheel], graph: InstalledGraph, code: CodeToRun, *, python: str | None, use_sandbox: bool
) -> Run:
    """Install `wheels` and nothing else for `python`, run the code there, and judge what it loads."""
    if not sys.platform.startswith("linux"):
        raise Error("--import and --run need a Linux host", "leave them out; the other checks work anywhere")
    executable = find_python(python) if python else sys.executable
    interpreter = inspect_interpreter(executable, isolated=True, run_hooks=False)
    for wheel in wheels:
        check_fits(interpreter, wheel)
    with tempfile.TemporaryDirectory(prefix="felloe-") as temporary:
        room = Path(temporary).resolve()
        (room / "home").mkdir()
        room_python = create_environment(interpreter, wheels, room / "env")
        sandbox: list[str] = []
        reason = "--no-sandbox was given"
        if use_sandbox:
            sandbox, reason = sandbox_command(interpreter, graph, room, room_python)
        command = _command(room_python, code)
        status, output = _run(sandbox, command, clean_variables(interpreter, room), room, code.timeout)

        traces = sorted(room.glob("trace.*"), key=lambda path: int(path.suffix[1:]))
        if not traces and status is not None:
            raise Error("this Python's loader does not report what it loads", "use a Python built on glibc")
        classifier = LoadClassifier(interpreter, graph, room / "env")
        for trace in traces:
            with trace.open(errors="replace") as lines:
                classifier.add(read_trace(lines))
    output = output.replace(f"{room}/env/", "")
    findings = list(_outcome(status, output, code.timeout, sandboxed=bool(sandbox)))
    findings += classifier.findings(failed=status != 0)
    report = RunReport(
        isolation="bubblewrap" if sandbox else "load-report",
        reason=reason,
        loads=tuple(classifier.loads.values()),
        output=output,
    )
    return Run(report, findings, classifier.asked_names)


def _command(python: Path, code: CodeToRun) -> list[str]:
    command = [str(python), "-I", "-u", "-X", "faulthandler", "-c", _RUNNER]
    for module in code.imports:
        command += ["import", module]
    for statement in code.statements:
        command += ["run", statement]
    return command


def _run(
    sandbox: list[str], command: list[str], variables: dict[str, str], room: Path, timeout: float
) -> tuple[int | None, str]:
    """Return the exit status, or None after the time limit; and the end of the output."""
    tracing = {"LD_DEBUG": "files,libs", "LD_DEBUG_OUTPUT": str(room / "trace")}
    if sandbox:
        # Set inside the sandbox only, so that bubblewrap's own loads are not traced.
        prefix = list(sandbox)
        for name, value in tracing.items():
            prefix += ["--setenv", name, value]
        command = [*prefix, *command]
    else:
        variables = variables | tracing
    with (room / "output").open("w+b") as output:
        child = subprocess.Popen(
            command,
            cwd=room / "home",
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
        return status, output.read().decode(errors="replace")


def _outcome(status: int | None, output: str, timeout: float, *, sandboxed: bool) -> Iterator[Finding]:
    if status is None:
        message = f"the code did not finish in {timeout:g} s"
        yield codes.RUN_TIMED_OUT.at("", message, "raise --timeout if it needs longer")
        return
    signal_number = -status
    if sandboxed and status > 0:
        # bubblewrap reports a signal as a shell does.
        signal_number = status - 128
    if signal_number in set(signal.Signals):
        message = f"the process was ended by {signal.Signals(signal_number).name}"
        yield codes.RUN_CRASHED.at("", message, "a library that failed to open is the usual cause")
    elif status:
        last_line = output.strip().rpartition("\n")[2] or "it printed nothing"
        hint = "see its output"
        if "ModuleNotFoundError" in last_line:
            hint = "give the wheels of its requirements with --with: nothing else is installed"
        yield codes.RUN_FAILED.at("", f"the code exited with status {status}: {last_line}", hint)

"""Running code against a set of wheels, and judging every library that it loads."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from felloe.cleanroom.environment import Interpreter, create_environment
from felloe.cleanroom.load_trace import Request, read_trace
from felloe.cleanroom.sandbox import sandbox_command
from felloe.errors import Error
from felloe.findings import Finding, Severity
from felloe.platforms import InstalledGraph
from felloe.wheel import Wheel

if TYPE_CHECKING:
    from felloe.verify.options import VerifyOptions

Origin = Literal["wheel", "system", "interpreter", "driver", "excluded", "host"]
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


@dataclass(frozen=True, slots=True)
class Load:
    name: str
    path: str
    origin: Origin
    caller: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    isolation: Literal["bubblewrap", "load-report"]
    # Why there was no sandbox, if there was none.
    reason: str
    loads: tuple[Load, ...]
    output: str


def run_in_clean_room(
    wheels: list[Wheel], graph: InstalledGraph, options: "VerifyOptions"
) -> tuple[Trial, list[Finding]]:
    if not sys.platform.startswith("linux"):
        raise Error("--import and --run need a Linux host", "leave them out; the other checks work anywhere")
    interpreter = Interpreter.describe(options.python)
    for wheel in wheels:
        interpreter.check_fits(wheel)
    with tempfile.TemporaryDirectory(prefix="felloe-") as temporary:
        room = Path(temporary).resolve()
        (room / "home").mkdir()
        python = create_environment(interpreter, wheels, room / "env")
        sandbox, reason = (
            ([], "--no-sandbox was given")
            if options.no_sandbox
            else sandbox_command(interpreter, graph, room, python)
        )
        steps = [word for module in options.imports for word in ("import", module)]
        steps += [word for code in options.run for word in ("run", code)]
        command = [str(python), "-I", "-u", "-X", "faulthandler", "-c", _RUNNER, *steps]
        status, output = _run(sandbox, command, interpreter.environment(room), room, options.timeout)
        judge = _Judge(interpreter, graph, room / "env")
        traces = sorted(room.glob("trace.*"), key=lambda path: int(path.suffix[1:]))
        if not traces and status is not None:
            raise Error("this Python's loader does not report what it loads", "use a Python built on glibc")
        for trace in traces:
            with trace.open(errors="replace") as lines:
                judge.add(read_trace(lines))
    output = output.replace(f"{room}/env/", "")
    findings = [
        *_outcome(status, output, options.timeout, sandboxed=bool(sandbox)),
        *judge.findings(failed=status != 0),
    ]
    isolation: Literal["bubblewrap", "load-report"] = "bubblewrap" if sandbox else "load-report"
    return Trial(
        isolation=isolation, reason=reason, loads=tuple(judge.loads.values()), output=output
    ), findings


def _run(
    sandbox: list[str], command: list[str], variables: dict[str, str], room: Path, timeout: float
) -> tuple[int | None, str]:
    """The exit status, or None after the time limit; and the end of the output."""
    tracing = {"LD_DEBUG": "files,libs", "LD_DEBUG_OUTPUT": str(room / "trace")}
    if sandbox:
        command = [*sandbox, *(word for pair in tracing.items() for word in ("--setenv", *pair)), *command]
    with (room / "output").open("w+b") as output:
        child = subprocess.Popen(
            command,
            cwd=room / "home",
            env=variables if sandbox else variables | tracing,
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
        yield Finding(
            "run-timed-out",
            "error",
            "",
            f"the code did not finish in {timeout:g} s",
            "raise --timeout if it needs longer",
        )
        return
    # bubblewrap reports a signal as a shell does.
    number = -status if status < 0 else status - 128 if sandboxed else 0
    if number in set(signal.Signals):
        message = f"the process was ended by {signal.Signals(number).name}"
        yield Finding("run-crashed", "error", "", message, "a library that failed to open is the usual cause")
    elif status:
        last = output.strip().rpartition("\n")[2] or "it printed nothing"
        needs_more = "ModuleNotFoundError" in last
        hint = (
            "pass the wheels of its requirements too: only the set is installed"
            if needs_more
            else "see its output"
        )
        yield Finding("run-failed", "error", "", f"the code exited with status {status}: {last}", hint)


class _Judge:
    def __init__(self, interpreter: Interpreter, graph: InstalledGraph, environment: Path) -> None:
        self._interpreter = interpreter
        self._graph = graph
        self._environment = f"{environment}/"
        self._room = environment.parent
        self.loads: dict[str, Load] = {}
        self._failures: list[Request] = []

    def add(self, requests: list[Request]) -> None:
        program = requests[0].caller if requests else ""
        # Another program that the code starts, such as a shell, answers for its own libraries.
        if (
            not program.startswith(self._environment)
            and "/" in program
            and program != self._interpreter.executable
        ):
            return
        if "/" not in program and not os.path.exists(f"{self._environment}bin/{program}"):
            return
        is_python = os.path.basename(program).startswith("python")
        origins: dict[str, Origin] = {program: "interpreter" if is_python else "wheel"}
        for request in requests:
            if request.path:
                origin = origins[request.path] = self._origin(request, origins.get(request.caller, "host"))
                path = self._shown(request.path)
                self.loads.setdefault(
                    path, Load(os.path.basename(request.name), path, origin, self._shown(request.caller))
                )
            elif origins.get(request.caller) in ("wheel", "interpreter"):
                self._failures.append(request)

    def findings(self, *, failed: bool) -> Iterator[Finding]:
        for load in self.loads.values():
            if load.origin == "host":
                message = f"it loaded {load.name} from {load.path}, which is outside the wheels"
                hint = "bundle that library, or declare it the host's with --exclude"
                yield Finding("loaded-from-host", "error", load.caller, message, hint)
        loaded = {load.name for load in self.loads.values()}
        for request in self._failures:
            name = os.path.basename(request.name)
            if name in loaded or (not request.by_dlopen and not failed):
                continue
            expected = self._graph.catalog.is_driver(name) or self._graph.excluded.match(name)
            severity: Severity = "note" if expected else "error" if failed else "warning"
            verb = "tried to open" if request.by_dlopen else "needs"
            hint = "this machine lacks it" if expected else "if it is needed, bundle it with --include"
            message = f"it {verb} {self._shown(request.name)}, which was not found"
            yield Finding("dlopen-failed", severity, self._shown(request.caller), message, hint)

    def _origin(self, request: Request, caller: Origin) -> Origin:
        path, name = os.path.normpath(request.path), os.path.basename(request.name)
        # The room holds only the set and what its code made. The log hides where a relative path began.
        if path.startswith(f"{self._room}/") or (
            not path.startswith(("/", "../")) and name in self._graph.by_name
        ):
            return "wheel"
        if self._graph.platform.is_system_library(name):
            return "system"
        if self._graph.catalog.is_driver(name):
            return "driver"
        if self._graph.excluded.match(name):
            return "excluded"
        interpreter = self._interpreter
        if path.startswith(tuple(f"{folder}/" for folder in interpreter.library_folders)):
            return "host" if path.startswith(tuple(interpreter.package_folders)) else "interpreter"
        if caller in ("wheel", "host"):
            return "host"
        # What Python, ctypes or libffi opens, it opens on the code's behalf.
        on_behalf = os.path.basename(request.caller).startswith(("python", "libpython", "_ctypes", "libffi"))
        return "host" if request.by_dlopen and on_behalf else caller

    def _shown(self, path: str) -> str:
        path = os.path.normpath(path) if "/" in path else path
        if not path.startswith(self._environment):
            return path
        return path.removeprefix(self._environment).rpartition("/site-packages/")[2]

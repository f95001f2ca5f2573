"""The room: an environment with one set of wheels, where code runs with or without this machine's files."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from felloe.cleanroom.installing import VirtualEnvironment
from felloe.cleanroom.loads import LoaderRequest, read_trace
from felloe.cleanroom.view import HostView, own_library_path
from felloe.cleanroom.watcher import Watched, watch
from felloe.environment import InstalledPackage, Interpreter, find_python, inspect_interpreter
from felloe.errors import Error
from felloe.wheel import Plan

# What hides this machine's files. With `load-report`, nothing does.
Isolation = Literal["bubblewrap", "watcher", "load-report"]

_DEVICE_VARIABLES = ("_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# These would lead a run to the user's own settings and caches.
_PERSONAL_VARIABLES = (
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "PWD",
    "OLDPWD",
)
_PROBE_SECONDS = 120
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

    def command(self, python: str, flags: str) -> list[str]:
        """Return the command that runs it."""
        command = [python, flags, "-X", "faulthandler", "-c", _RUNNER]
        for module in self.imports:
            command += ["import", module]
        for statement in self.statements:
            command += ["run", statement]
        return command


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """One run of the code."""

    watched: Watched
    # The requests to the loader, for each program that ran.
    traces: tuple[list[LoaderRequest], ...]
    isolation: Isolation
    # Why it was not bubblewrap, if it was not.
    reason: str

    @property
    def has_passed(self) -> bool:
        """Whether the code ended in time, with status 0."""
        return self.watched.status == 0

    @property
    def requests(self) -> list[LoaderRequest]:
        """The requests of all programs, in order."""
        return [request for trace in self.traces for request in trace]


def tracing_variables(folder: Path) -> dict[str, str]:
    """Return the variables that make the loader log each program's requests into `folder`."""
    return {"LD_DEBUG": "files,libs", "LD_DEBUG_OUTPUT": str(folder / "trace")}


def take_traces(folder: Path) -> tuple[list[LoaderRequest], ...]:
    """Return the requests of each program that the loader logged into `folder`, and remove the logs."""
    traces = []
    for file in sorted(folder.glob("trace.*"), key=lambda path: int(path.suffix[1:])):
        with file.open(errors="replace") as lines:
            traces.append(read_trace(lines))
        file.unlink()
    return tuple(traces)


def require_linux() -> None:
    """Raise Error where no run can be watched."""
    if not sys.platform.startswith("linux"):
        raise Error("--import and --run need a Linux host", "leave them out; the other checks work anywhere")


def interpreter_for(python: str | None) -> Interpreter:
    """Return the Python that `--python` names, or felloe's own. Raises Error where no code can be run."""
    require_linux()
    executable = find_python(python) if python else sys.executable
    return inspect_interpreter(executable, isolated=True, run_hooks=False)


@contextmanager
def open_room(
    interpreter: Interpreter, view: HostView, plans: Sequence[Plan], borrowed: Sequence[InstalledPackage] = ()
) -> Iterator["Room"]:
    """Yield a room that holds `plans`, and links to the `borrowed` packages of other environments."""
    with tempfile.TemporaryDirectory(prefix="felloe-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary).resolve()
        environment = VirtualEnvironment(interpreter, folder / "env")
        for plan in plans:
            environment.install(plan)
        for package in borrowed:
            view = view.with_paths(environment.borrow(package))
        yield Room(interpreter, view, environment)


class Room:
    """Runs code in an environment. Each run starts in an empty home folder."""

    def __init__(self, interpreter: Interpreter, view: HostView, environment: VirtualEnvironment) -> None:
        self.environment = environment
        self.folder = environment.folder.parent
        self.view = view
        self._interpreter = interpreter
        self._home = self.folder / "home"
        # Links, since the folders that hold these libraries may hold an SDK too.
        self.drivers = self.folder / "drivers"
        self.drivers.mkdir()
        for path in view.on_library_path:
            link = self.drivers / os.path.basename(path)
            if not link.is_symlink():
                link.symlink_to(path)

    def show(self, paths: Iterable[str]) -> None:
        """Let later runs see these files of the machine too."""
        self.view = self.view.with_paths(paths)
        vars(self).pop("_sandbox", None)

    def run_apart(self, code: CodeToRun, more_variables: Mapping[str, str] | None = None) -> Observation:
        """Run the code with all outside the view hidden, as far as this machine allows."""
        sandbox, reason = self._sandbox
        variables = {**self._clean_variables(), **(more_variables or {})}
        watched, traces = self._run(code, variables, sandbox, hides=not sandbox)
        isolation: Isolation = "bubblewrap" if sandbox else "watcher"
        if not sandbox and watched.refusal:
            isolation, reason = "load-report", f"{reason}, and {watched.refusal}"
        return Observation(watched=watched, traces=traces, isolation=isolation, reason=reason)

    def run_in_sight(self, code: CodeToRun) -> Observation:
        """Run the code with this machine's files in sight, and with no variable that leads to them."""
        watched, traces = self._run(code, self._clean_variables(), [], hides=False)
        return Observation(
            watched=watched, traces=traces, isolation="load-report", reason="--no-sandbox was given"
        )

    def run_as_user(self, code: CodeToRun, library_folders: Sequence[str]) -> Observation:
        """Run the code with this machine's files and the user's variables, but for the home folder."""
        variables = {name: value for name, value in os.environ.items() if name not in _PERSONAL_VARIABLES}
        variables["HOME"] = variables["TMPDIR"] = str(self._home)
        variables["PATH"] = f"{self.environment.python.parent}:{os.environ.get('PATH', os.defpath)}"
        folders = [*library_folders, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        if any(folders):
            variables["LD_LIBRARY_PATH"] = ":".join(map(os.path.abspath, filter(None, folders)))
        watched, traces = self._run(code, variables, [], hides=False)
        return Observation(watched=watched, traces=traces, isolation="load-report", reason="")

    def _clean_variables(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if name.endswith(_DEVICE_VARIABLES)}
        variables["PATH"] = f"{self.environment.python.parent}:/usr/bin:/bin"
        variables["HOME"] = variables["TMPDIR"] = str(self._home)
        variables["LANG"] = "C.UTF-8"
        folders = list(own_library_path(self._interpreter))
        if self.view.on_library_path:
            folders.append(str(self.drivers))
        if folders:
            variables["LD_LIBRARY_PATH"] = ":".join(folders)
        return variables

    def _run(
        self, code: CodeToRun, variables: dict[str, str], sandbox: list[str], *, hides: bool
    ) -> tuple[Watched, tuple[list[LoaderRequest], ...]]:
        # No bytecode is written into another environment's packages.
        flags = "-IuB" if self.environment.has_borrowed else "-Iu"
        command = code.command(str(self.environment.python), flags)
        tracing = tracing_variables(self.folder)
        if sandbox:
            # Set inside the sandbox only, so that bubblewrap's own loads are not traced.
            sandbox = list(sandbox)
            for name, value in tracing.items():
                sandbox += ["--setenv", name, value]
        else:
            variables = variables | tracing
        watched = self._watch([*sandbox, *command], variables, code.timeout, hides=hides)

        traces = take_traces(self.folder)
        if not traces and watched.status is not None:
            raise Error("this Python's loader does not report what it loads", "use a Python built on glibc")
        status = watched.status
        if sandbox and status is not None and 128 < status < 160:
            # bubblewrap reports a signal as a shell does.
            status = 128 - status
        output = watched.output.replace(f"{self.environment.folder}/", "")
        return replace(watched, status=status, output=output), traces

    def _watch(
        self, command: list[str], variables: dict[str, str], timeout: float, *, hides: bool
    ) -> Watched:
        shutil.rmtree(self._home, ignore_errors=True)
        self._home.mkdir(exist_ok=True)
        return watch(
            command,
            variables,
            self.view.with_paths([str(self.folder)]),
            first_program=str(self.environment.python),
            hides=hides,
            folder=self._home,
            scratch=self.folder,
            timeout=timeout,
        )

    @cached_property
    def _sandbox(self) -> tuple[list[str], str]:
        """The words to put before a command; or none, and the reason why."""
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            return [], "bubblewrap is not installed"
        # The real /dev is there so that a GPU can be used.
        command = [
            bwrap,
            "--die-with-parent",
            "--unshare-pid",
            "--proc",
            "/proc",
            "--dev-bind",
            "/dev",
            "/dev",
        ]
        command += ["--tmpfs", "/tmp"]
        for path in _outermost(self.view.shown):
            command += ["--ro-bind", os.path.realpath(path), path]
        for folder in filter(os.path.isdir, self.view.hidden):
            command += ["--tmpfs", folder]
            for path in _outermost([path for path in self.view.shown if path.startswith(f"{folder}/")]):
                command += ["--ro-bind", os.path.realpath(path), path]
        command += ["--bind", str(self.folder), str(self.folder)]
        trial = [*command, str(self.environment.python), "-I", "-c", ""]
        probe = self._watch(trial, self._clean_variables(), _PROBE_SECONDS, hides=False)
        if probe.status != 0:
            return [], f"bubblewrap does not work here: {probe.output.strip()}"
        return command, ""


def _outermost(paths: Sequence[str]) -> list[str]:
    """Return those of the paths that exist, and that are not inside another."""
    folders = tuple(f"{path}/" for path in paths if os.path.isdir(path))
    return [path for path in dict.fromkeys(paths) if os.path.exists(path) and not path.startswith(folders)]

"""Running code in an installed environment, as its user would, and reporting what it loaded."""

import os
import tempfile
from itertools import chain
from pathlib import Path

from felloe.cleanroom.loads import Load, LoaderRequest, Origin
from felloe.cleanroom.room import CodeToRun, Observation, require_linux, take_traces, tracing_variables
from felloe.cleanroom.run import RunReport
from felloe.cleanroom.view import HostView
from felloe.cleanroom.watcher import watch
from felloe.environment import Interpreter
from felloe.platforms import InstalledGraph


def run_in_place(python: str, code: CodeToRun, more_packages: str | None = None) -> Observation:
    """Run the code with `python`, in this process's folder and with its variables. Nothing is hidden.

    `more_packages` is a folder of packages that has no Python of its own.
    """
    require_linux()
    variables = dict(os.environ)
    if more_packages:
        variables["PYTHONPATH"] = more_packages
    with tempfile.TemporaryDirectory(prefix="felloe-", ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary).resolve()
        watched = watch(
            # No bytecode is written into the environment.
            code.command(python, "-uB"),
            variables | tracing_variables(scratch),
            HostView(shown=()),
            first_program=python,
            hides=False,
            folder=Path.cwd(),
            scratch=scratch,
            timeout=code.timeout,
        )
        return Observation(watched=watched, traces=take_traces(scratch), isolation="load-report", reason="")


def report_in_place(observation: Observation, interpreter: Interpreter, graph: InstalledGraph) -> RunReport:
    """Return each library that a run loaded, with where it came from."""
    installed = {os.path.realpath(location) for location in graph.site.binaries}
    own_folders = tuple(f"{os.path.realpath(folder)}/" for folder in interpreter.library_folders)
    origins: dict[str, Origin] = {}

    def origin_of(request: LoaderRequest) -> Origin:
        path, name = os.path.realpath(request.path), os.path.basename(request.name)
        if path in installed:
            return "wheel"
        if graph.catalog.is_driver(name):
            return "driver"
        if graph.platform.is_system_library(name):
            return "system"
        is_for_standard_library = (
            not request.by_dlopen and origins.get(request.caller, "interpreter") == "interpreter"
        )
        return "interpreter" if path.startswith(own_folders) or is_for_standard_library else "host"

    loads: dict[str, Load] = {}
    # Another program, such as the compiler that ctypes asks, answers for itself.
    traces = [
        trace for trace in observation.traces if trace and "python" in os.path.basename(trace[0].caller)
    ]
    for request in chain.from_iterable(traces):
        if request.path and request.path not in origins:
            origins[request.path] = origin_of(request)
            path, caller = os.path.normpath(request.path), os.path.normpath(request.caller)
            loads.setdefault(path, Load(os.path.basename(request.name), path, origins[request.path], caller))
    return RunReport(
        isolation="load-report",
        reason="the environment is checked in place",
        loads=tuple(loads.values()),
        output=observation.watched.output,
    )

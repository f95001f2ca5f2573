"""Reading the log of glibc's loader: where each library of a run came from, and which failures matter."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from felloe.cleanroom.view import HostView
from felloe.environment import Interpreter
from felloe.findings import Finding, Severity, codes
from felloe.platforms import InstalledGraph

_LINE = re.compile(r"\s*(\d+):\t\s*(.*)")
_REQUEST = re.compile(r"file=(.*?) \[\d+\];  (needed|dynamically loaded) by (.*) \[\d+\]$")

Origin = Literal["wheel", "system", "interpreter", "driver", "excluded", "host"]
# What these open, they open on behalf of Python code.
_GO_BETWEENS = ("python", "libpython", "_ctypes", "_cffi_backend", "libffi")


@dataclass(slots=True)
class LoaderRequest:
    """One library that the loader was asked for."""

    name: str
    caller: str
    by_dlopen: bool
    # Empty if the loader found nothing.
    path: str = ""
    # dlopen gave a handle. A library that is found may still fail for want of a need or a symbol.
    has_opened: bool = False
    # Every path at which the loader looked for it.
    tried: list[str] = field(default_factory=list)

    @property
    def is_for_python_code(self) -> bool:
        """Whether Python code opened the library, as with ctypes."""
        return self.by_dlopen and os.path.basename(self.caller).startswith(_GO_BETWEENS)


def read_trace(lines: Iterable[str]) -> list[LoaderRequest]:
    """Return the requests of one program, and of the processes that it forked, in order."""
    requests: list[LoaderRequest] = []
    pending: dict[str, tuple[LoaderRequest, str]] = {}
    by_path: dict[str, LoaderRequest] = {}
    for line in lines:
        match = _LINE.match(line)
        if match is None:
            continue
        process, text = match.groups()
        asked = _REQUEST.match(text)
        opened = (
            text.removeprefix("opening file=").rpartition(" [")[0] if text.startswith("opening file=") else ""
        )
        if opened in by_path:
            by_path[opened].has_opened = True
        if asked:
            requests.append(LoaderRequest(asked[1], asked[3], asked[2] != "needed"))
            if "/" in asked[1]:
                requests[-1].tried.append(asked[1])
            pending[process] = requests[-1], asked[1]
        elif process not in pending:
            continue
        elif text.startswith("trying file="):
            pending[process] = pending[process][0], text.removeprefix("trying file=")
            pending[process][0].tried.append(pending[process][1])
        elif text.endswith("generating link map"):
            request, tried = pending.pop(process)
            request.path = tried
            by_path[tried] = request
        elif opened:
            # The file was loaded already, under another name.
            request, _ = pending.pop(process)
            if request.by_dlopen:
                request.path, request.has_opened = opened, True
    return requests


@dataclass(frozen=True, slots=True)
class Load:
    """One library that a run loaded, and the file that asked for it."""

    name: str
    path: str
    origin: Origin
    caller: str


class LoadClassifier:
    """Collects the loader's requests in one run. `environment` is the folder that the set is installed in.

    `probes` are the libraries about which the run only asked whether they are loaded.
    """

    def __init__(
        self,
        interpreter: Interpreter,
        graph: InstalledGraph,
        environment: Path,
        view: HostView,
        probes: Collection[str],
    ) -> None:
        self._view = view
        self._probes = probes
        self._interpreter = interpreter
        self._graph = graph
        self._environment = f"{environment}/"
        self._room = environment.parent
        self.loads: dict[str, Load] = {}
        self._found: list[LoaderRequest] = []
        self._failed: list[LoaderRequest] = []

    @property
    def asked_names(self) -> list[str]:
        """The file name of every library that was asked for, whether or not it was found."""
        return [os.path.basename(request.name) for request in (*self._found, *self._failed)]

    def add(self, requests: list[LoaderRequest]) -> None:
        """Take the requests of one program."""
        if not requests or not self._is_ours(requests[0].caller):
            return
        program = requests[0].caller
        is_python = os.path.basename(program).startswith("python")
        origins: dict[str, Origin] = {program: "interpreter" if is_python else "wheel"}
        for request in requests:
            if request.path:
                origin = origins[request.path] = self._origin(request, origins.get(request.caller, "host"))
                path, name = self._shown(request.path), os.path.basename(request.name)
                self.loads.setdefault(path, Load(name, path, origin, self._shown(request.caller)))
                self._found.append(request)
            elif origins.get(request.caller) in ("wheel", "interpreter") and not self._is_probe(request):
                self._failed.append(request)

    def _is_probe(self, request: LoaderRequest) -> bool:
        return request.by_dlopen and os.path.basename(request.name) in self._probes

    def findings(self, *, failed: bool) -> Iterator[Finding]:
        """Report what came from the host, and what was never found. `failed` is the code's outcome."""
        for load in self.loads.values():
            if load.origin == "host":
                severity: Severity = "note" if self._is_context(load.caller) else "error"
                message = f"it loaded {load.name} from {load.path}, which is outside the wheels"
                hint = "bundle that library, or declare it the host's with --exclude"
                yield codes.LOADED_FROM_HOST.at(load.caller, message, hint, severity=severity)
        # A library tries one name in several folders. The last attempt stands for them all.
        attempts = {(os.path.basename(request.name), request.caller): request for request in self._failed}
        for request in attempts.values():
            caller = self._shown(request.caller)
            is_harmless = not failed and (not request.by_dlopen or self._is_context(caller))
            if not is_harmless and not self._was_found_otherwise(request):
                yield self._failure(request, failed=failed)

    def _failure(self, request: LoaderRequest, *, failed: bool) -> Finding:
        name = os.path.basename(request.name)
        severity: Severity = "error" if failed else "warning"
        hint = "if it is needed, bundle it with --include"
        if self._graph.catalog.is_driver(name) or self._graph.excluded.match(name):
            severity, hint = "note", "this machine lacks it"
        verb = "tried to open" if request.by_dlopen else "needs"
        message = f"it {verb} {self._shown(request.name)}, which was not found"
        return codes.DLOPEN_FAILED.at(self._shown(request.caller), message, hint, severity=severity)

    def _was_found_otherwise(self, failure: LoaderRequest) -> bool:
        """Return whether a failure was one attempt of several, as at libx.so.9.24 before libx.so.9."""
        unversioned = self._graph.platform.unversioned
        wanted = os.path.basename(failure.name)
        for request in self._found:
            found = os.path.basename(request.name)
            if found == wanted:
                return True
            if failure.by_dlopen and unversioned(found) == unversioned(wanted):
                is_same_release = f"{wanted}.".startswith(f"{found}.") or found.startswith(f"{wanted}.")
                if is_same_release or request.caller == failure.caller:
                    return True
        return False

    def _is_ours(self, program: str) -> bool:
        """Return whether a program is Python or the set's. Another, such as a shell, answers for itself."""
        if "/" not in program:
            return os.path.exists(f"{self._environment}bin/{program}")
        return program.startswith(self._environment) or program == self._interpreter.base_executable

    def _is_context(self, caller: str) -> bool:
        return any(caller in plan.entries for plan in self._graph.site.providers)

    def _origin(self, request: LoaderRequest, caller: Origin) -> Origin:
        path, name = os.path.normpath(request.path), os.path.basename(request.name)
        # The room holds only the set and what its code made. The log hides where a relative path began.
        is_relative = not path.startswith(("/", "../"))
        is_in_room = path.startswith(f"{self._room}/") and not path.startswith(f"{self._room}/drivers/")
        if is_in_room or (is_relative and self._graph.named(name)):
            return "wheel"
        if self._graph.platform.is_system_library(name):
            return "system"
        if self._graph.catalog.is_driver(name) or name in self._view.listed_drivers:
            return "driver"
        if self._graph.excluded.match(name):
            return "excluded"
        if path.startswith(tuple(self._interpreter.base_package_folders)):
            return "host"
        if path.startswith(tuple(f"{folder}/" for folder in self._interpreter.library_folders)):
            return "interpreter"
        return "host" if caller == "wheel" or request.is_for_python_code else caller

    def _shown(self, path: str) -> str:
        """Return a path in the environment as the wheel has it."""
        if "/" in path:
            path = os.path.normpath(path)
        if path.startswith(f"{self._room}/drivers/") and os.path.islink(path):
            return os.readlink(path)
        if not path.startswith(self._environment):
            return path
        return path.removeprefix(self._environment).rpartition("/site-packages/")[2]

"""Running pip and uv. Each reads its own settings, and is told only what its plain command would be."""

import importlib.util
import math
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.environment import Interpreter
from felloe.errors import Error
from felloe.install.picks import Pick, read_pip_report, read_pylock
from felloe.install.projects.project import find_uv
from felloe.install.request import Request
from felloe.repository import InstallerSettings, redact_text
from felloe.requirements import Dependency

Log = Callable[[str], None]

_LINES_KEPT = 12


class ResolutionError(Error):
    """Says that the installer found no packages that meet the requirements."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """Holds the places that the installer is told of, beyond its own settings. Any may hold a login."""

    # As with `--index-url`, `--extra-index-url` and `--find-links`.
    default_index: str | None = field(default=None, repr=False)
    extra_indexes: tuple[str, ...] = field(default=(), repr=False)
    links: tuple[str, ...] = field(default=(), repr=False)
    # uv asks it after the user's own indexes, and before the default one.
    added_index: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class ToolRequirement:
    """Holds one line of what the installer is asked for."""

    dependency: Dependency
    # The one file that may meet it.
    url: str | None = field(default=None, repr=False)
    # It must be installed although its version is there already.
    is_forced: bool = False

    def lines(self, *, with_extras: bool = True) -> list[str]:
        """Return its lines in a requirements file, or without its extras, in a constraints file."""
        url = self.url or self.dependency.url
        names = [self.dependency.project]
        if url is None:
            return [str(self.dependency) if with_extras else f"{names[0]}{self.dependency.specifier}"]
        # An older pip looks in the index for other extras, unless the bare name has a URL too.
        if with_extras and self.dependency.extras:
            names.append(self.dependency.name_with_extras)
        return [f"{name} @ {_literal(url)}" for name in names]


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """Holds what the installer is asked for in one call."""

    requirements: Sequence[ToolRequirement]
    # The set, which holds also where only an ordinary package asks for a part of it.
    pins: Sequence[ToolRequirement] = ()
    route: Route
    # A folder to install into, in place of the environment.
    target: Path | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """Holds what is the same in every call of an installer."""

    request: Request
    interpreter: Interpreter
    settings: InstallerSettings
    # The set's sdists, which may be built although nobody named them.
    sdists: Sequence[str]
    # Where the installer looks for a project's settings.
    working_folder: Path | None
    # Private to this run: what is written there holds credentials.
    scratch: Path
    log: Log
    # The installer draws its own progress on this terminal, and `log` gets nothing.
    has_terminal: bool = False

    def run(
        self,
        command: Sequence[str],
        what: str,
        hint: str,
        *,
        variables: Mapping[str, str] | None = None,
        route: Route | None = None,
        is_quiet: bool = False,
    ) -> list[str]:
        """Run a program, and return the lines of its output, without credentials."""
        environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", **(variables or {})}
        if self.has_terminal and not is_quiet:
            environment.pop("PIP_PROGRESS_BAR", None)
            status = subprocess.call(command, stdout=sys.stderr, cwd=self.working_folder, env=environment)
            if status != 0:
                raise Error(f"{what} failed with exit status {status}", hint)
            return []
        addresses = self._addresses(route or Route())
        lines = []
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.working_folder,
            env=environment,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    # With a kept torch, pip would say this of thirty packages.
                    if line.startswith("Requirement already satisfied"):
                        continue
                    lines.append(redact_text(line.rstrip(), addresses))
                    if not is_quiet:
                        self.log(lines[-1])
            except BaseException:
                _let_finish(process)
                raise
        if process.returncode != 0:
            heading = f"{what} failed with exit status {process.returncode}"
            kind = ResolutionError if is_quiet else Error
            raise kind("\n  ".join([heading, *_error_lines(lines[-_LINES_KEPT:])]), hint)
        return lines

    def _addresses(self, route: Route) -> list[str]:
        """Return every address whose secrets the installer might print."""
        network = self.settings.network
        addresses = [route.default_index, route.added_index, *route.extra_indexes, *route.links]
        addresses += [*network.logins, *(mirror.location for mirror in self.settings.mirrors)]
        if network.proxies:
            addresses += [network.proxies.http, network.proxies.https]
        return [address for address in addresses if address]

    def write_requirements(self, job: Job, extra_indexes: Sequence[str]) -> str:
        """Write a job as a requirements file, and return its path. Its options add to the user's."""
        indexes = filter(None, [*extra_indexes, job.route.added_index])
        lines = [f"--extra-index-url {_literal(without_query(url))}" for url in indexes]
        lines += [f"--find-links {_literal(url)}" for url in job.route.links]
        for requirement in job.requirements:
            lines += requirement.lines()
        if job.pins:
            pins = []
            for pin in job.pins:
                pins += pin.lines(with_extras=False)
            (self.scratch / "pins.txt").write_text("\n".join(pins) + "\n", "utf-8")
            lines.append("--constraint pins.txt")
        path = self.scratch / "requirements.txt"
        path.write_text("\n".join(lines) + "\n", "utf-8")
        return str(path)

    def build_arguments(self) -> list[str]:
        """Return the arguments that keep anything from being built from source that nobody has allowed."""
        allowed = list(self.request.allow_build)
        arguments = []
        if not self.settings.forbids_builds:
            arguments.append("--only-binary=:all:")
            allowed += self.sdists
        # pip forgets the user's own list when it is told of `:all:`.
        allowed += self.settings.source_builds
        return [*arguments, *(f"--no-binary={name}" for name in dict.fromkeys(allowed))]


def _literal(url: str) -> str:
    """Return a URL for a requirements file, where both installers would expand a ${NAME}."""
    return url.replace("${", "%24%7B").replace("'", "%27")


def without_query(address: str) -> str:
    """Drop an index's query, to which an installer would append the project's name."""
    return address.partition("?")[0]


def _error_lines(lines: list[str]) -> list[str]:
    """Return an installer's last lines, from the first that reports an error."""
    start = -3
    for place, line in enumerate(lines):
        if line.lstrip().lower().startswith(("error", "\N{MULTIPLICATION SIGN}")):
            start = place
            break
    return [line for line in lines[start:] if line.strip()]


def _let_finish(process: "subprocess.Popen[str]") -> None:
    """Wait for the installer, which Ctrl-C reaches too, and which then puts back what it had removed."""
    try:
        process.communicate(timeout=3)
    except subprocess.TimeoutExpired:
        if sys.platform == "win32":
            process.terminate()
        else:
            process.send_signal(signal.SIGINT)
        process.communicate()


_NOT_FOUND_HINT = (
    "if an ordinary package was not found, add --extra-index-url for an index that has it,"
    " or --allow-build NAME if it has no wheel"
)
_UNINSTALL_HINT = "uninstall it yourself, then run this command again"
# A package in the output of `uv pip install --dry-run`.
_WOULD_INSTALL = re.compile(r" \+ ([\w.-]+)==(\S+)")


class Tool(Protocol):
    """Resolves, installs and uninstalls packages."""

    def resolve(self, job: Job, *, afresh: bool) -> list[Pick]:
        """Return what the job would install: here, or `afresh`, in an empty environment. Nothing changes."""

    def install(self, job: Job, *, upgrade: Sequence[str] = (), isolated_builds: bool = True) -> None:
        """Install the requirements and their ordinary dependencies."""

    def uninstall(self, projects: Sequence[str]) -> None:
        """Remove the projects."""


def tool_for(setup: Setup) -> Tool:
    """Return the installer whose settings were read."""
    wanted, interpreter = setup.settings.installer, setup.interpreter
    uv = find_uv()
    if wanted == "uv" and uv:
        return _Uv(setup, uv)
    if wanted == "pip" and interpreter.has_pip:
        return _Pip(setup, [interpreter.executable, "-m", "pip"])
    if wanted == "pip" and importlib.util.find_spec("pip"):
        return _Pip(setup, [sys.executable, "-m", "pip", "--python", interpreter.executable])
    remedies = {"uv": "put uv on PATH", "pip": f"run `{interpreter.executable} -m ensurepip`"}
    if setup.request.installer is None and any(setup.settings.strictness):
        other = "pip" if wanted == "uv" else "uv"
        raise Error(
            f"your settings for indexes and the network are {wanted}'s, and {wanted} was not found",
            f"{remedies[wanted]}, or pass --installer {other} to do without those settings",
        )
    raise Error(
        f"{setup.request.installer or 'pip or uv'} is needed to install into {interpreter.prefix},"
        " and was not found",
        ", or ".join(remedies.values()),
    )


@dataclass(frozen=True, slots=True)
class _Pip:
    setup: Setup
    program: list[str]

    def resolve(self, job: Job, *, afresh: bool) -> list[Pick]:
        report = self.setup.scratch / "report.json"
        arguments = ["--dry-run", "--report", str(report), *(["--ignore-installed"] if afresh else [])]
        self._install(job, arguments, is_quiet=True)
        return read_pip_report(report)

    def install(self, job: Job, *, upgrade: Sequence[str] = (), isolated_builds: bool = True) -> None:
        arguments = [] if isolated_builds else ["--no-build-isolation"]
        if job.target is not None:
            arguments += [f"--target={job.target}", "--no-user", "--no-warn-conflicts"]
        # pip has no override that could outrank a requirement, so those need no pin.
        required = {requirement.dependency.project for requirement in job.requirements}
        job = replace(job, pins=[pin for pin in job.pins if pin.dependency.project not in required])
        # pip upgrades only what is asked for by name, and the set is pinned.
        self._install(job, [*arguments, "--upgrade"] if upgrade else arguments)
        # pip can force all packages or none, and forcing all would upgrade every ordinary dependency.
        forced = [requirement for requirement in job.requirements if requirement.is_forced]
        if forced:
            self._install(
                Job(requirements=forced, route=job.route), [*arguments, "--force-reinstall", "--no-deps"]
            )

    def uninstall(self, projects: Sequence[str]) -> None:
        command = [*self.program, "uninstall", "--yes", *projects]
        self.setup.run(command, "pip", _UNINSTALL_HINT, variables=self._variables(Route()))

    def _install(self, job: Job, arguments: list[str], *, is_quiet: bool = False) -> None:
        setup = self.setup
        path = setup.write_requirements(job, job.route.extra_indexes)
        command = [*self.program, "install", "--requirement", path, *setup.build_arguments(), *arguments]
        variables = self._variables(job.route)
        setup.run(command, "pip", _NOT_FOUND_HINT, variables=variables, route=job.route, is_quiet=is_quiet)

    def _variables(self, route: Route) -> dict[str, str]:
        """Return the flags as variables, which other users cannot see and an old pip does not refuse."""
        request = self.setup.request
        variables = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_PROGRESS_BAR": "off"}
        if route.default_index:
            variables["PIP_INDEX_URL"] = without_query(route.default_index)
        if request.timeout is not None:
            variables["PIP_TIMEOUT"] = variables["PIP_DEFAULT_TIMEOUT"] = str(request.timeout)
        if request.retries is not None:
            variables["PIP_RETRIES"] = str(request.retries)
        if request.break_system_packages:
            variables["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
        return variables


@dataclass(frozen=True, slots=True)
class _Uv:
    setup: Setup
    program: str

    def resolve(self, job: Job, *, afresh: bool) -> list[Pick]:
        if not afresh:
            lines = self._run(["install", "--dry-run", "--requirements"], job, is_quiet=True)
            matches = filter(None, map(_WOULD_INSTALL.match, lines))
            return [Pick(canonicalize_name(match[1]), Version(match[2])) for match in matches]
        lock = self.setup.scratch / "pylock.toml"
        # uv would keep the versions of an earlier result.
        lock.unlink(missing_ok=True)
        self._run(["compile", "--quiet", "--no-universal", "--output-file", str(lock)], job, is_quiet=True)
        return read_pylock(lock, self.setup.interpreter.tags)

    def install(self, job: Job, *, upgrade: Sequence[str] = (), isolated_builds: bool = True) -> None:
        arguments = [f"--upgrade-package={name}" for name in upgrade]
        for requirement in job.requirements:
            if requirement.is_forced:
                arguments.append(f"--reinstall-package={requirement.dependency.project}")
        if job.target is not None:
            arguments.append(f"--target={job.target}")
        if not isolated_builds:
            arguments.append("--no-build-isolation")
        self._run(["install", *arguments, "--requirements"], job)

    def uninstall(self, projects: Sequence[str]) -> None:
        self.setup.run(self._command("uninstall", projects), "uv", _UNINSTALL_HINT)

    def _run(self, arguments: list[str], job: Job, *, is_quiet: bool = False) -> list[str]:
        """Run `uv pip` with the job's requirements file after `arguments`."""
        setup, request, route = self.setup, self.setup.request, job.route
        action, *rest = arguments
        command = self._command(action, [*rest, setup.write_requirements(job, ()), *setup.build_arguments()])
        # These variables rank as the flags do, and are hidden from other users.
        variables = {"NO_COLOR": "1", "UV_NO_WRAP": "1"}
        if route.default_index:
            variables["UV_DEFAULT_INDEX"] = without_query(route.default_index)
        if route.extra_indexes:
            variables["UV_EXTRA_INDEX_URL"] = " ".join(map(without_query, route.extra_indexes))
        if request.timeout is not None:
            variables["UV_HTTP_TIMEOUT"] = str(math.ceil(request.timeout))
        if request.retries is not None:
            variables["UV_HTTP_RETRIES"] = str(request.retries)
        return setup.run(command, "uv", _NOT_FOUND_HINT, variables=variables, route=route, is_quiet=is_quiet)

    def _command(self, action: str, arguments: Sequence[str]) -> list[str]:
        command = [self.program, "pip", action, "--python", self.setup.interpreter.executable]
        if self.setup.request.break_system_packages and action != "compile":
            command.append("--break-system-packages")
        return [*command, *arguments]

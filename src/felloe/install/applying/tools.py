"""Running pip and uv. Each reads its own settings, and is told only what its plain command would be."""

import importlib.util
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error
from felloe.install.applying.call import Job, Route, Setup, without_query
from felloe.install.picks import Pick, read_pip_report, read_pylock
from felloe.install.project import find_uv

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

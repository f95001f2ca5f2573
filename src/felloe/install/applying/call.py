"""One call of an installer: what it is asked for, where it is told to look, and running it."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from felloe.environment import Interpreter
from felloe.errors import Error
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
            pins = [line for pin in job.pins for line in pin.lines(with_extras=False)]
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

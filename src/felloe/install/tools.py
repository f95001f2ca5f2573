"""pip and uv, run so that their own settings say how to reach a server, and never what to install."""

import importlib.util
import math
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from felloe.errors import Error
from felloe.install.project import find_uv
from felloe.install.request import Request
from felloe.interpreter import Interpreter
from felloe.repository import InstallerSettings, parse_dependency, redact_text, write_certificate_bundle

Log = Callable[[str], None]

# These say how to reach a server or where to cache. Any other PIP_ or UV_ variable could say what to install.
_HARMLESS_VARIABLES = frozenset(
    (
        *("NATIVE_TLS", "SYSTEM_CERTS", "KEYRING_PROVIDER", "CONCURRENT_DOWNLOADS", "CONCURRENT_INSTALLS"),
        *("CACHE_DIR", "NO_CACHE", "NO_CACHE_DIR", "LINK_MODE", "COMPILE_BYTECODE", "NO_COMPILE"),
        "ROOT_USER_ACTION",
    )
)
_LINES_KEPT = 12
_INSTALL_HINT = (
    "if an ordinary package was not found, add --extra-index-url for an index that has it,"
    " or --allow-build NAME if it has no wheel"
)
_UNINSTALL_HINT = "uninstall it yourself, then run this command again"


@dataclass(frozen=True, slots=True)
class ToolRequirement:
    """Holds one line of what the installer is asked for."""

    text: str
    # The one file that may meet it.
    url: str | None = None
    # It must be installed although its version is there already.
    is_forced: bool = False

    @property
    def project(self) -> str:
        """Return the name of the project."""
        return parse_dependency(self.text).project


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """Holds what either installer is told."""

    request: Request
    interpreter: Interpreter
    settings: InstallerSettings
    # For ordinary dependencies, best first.
    indexes: Sequence[str]
    flat_pages: Sequence[str]
    uses_default_index: bool
    # The only projects that may be built from source.
    source_builds: Sequence[str]
    # Private to this run: what is written there holds credentials.
    folder: Path
    log: Log

    def run(self, command: Sequence[str], variables: Mapping[str, str], what: str, hint: str) -> None:
        """Run a program, logging its output. An empty one of `variables` is left unset."""
        environment = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        for name, value in os.environ.items():
            tool, _, setting = name.upper().partition("_")
            if tool not in ("PIP", "UV") or setting in _HARMLESS_VARIABLES:
                environment.setdefault(name, value)
        environment |= {name: value for name, value in variables.items() if value}
        addresses = [*self.indexes, *self.flat_pages, self.settings.network.proxy or ""]
        last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            env=environment,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    # With a kept torch, pip would say this of thirty packages.
                    if line.startswith("Requirement already satisfied"):
                        continue
                    last_lines.append(redact_text(line.rstrip(), addresses))
                    self.log(last_lines[-1])
            except BaseException:
                _let_finish(process)
                raise
        if process.returncode != 0:
            lines = [f"{what} failed with exit status {process.returncode}", *_error_lines(list(last_lines))]
            raise Error("\n  ".join(lines), hint)

    def certificate_bundle(self) -> str:
        """Return a file of all the authorities that felloe trusts, or nothing if the default will do."""
        path = self.folder / "authorities.pem"
        is_written = path.is_file() or write_certificate_bundle(self.settings.network, path)
        return str(path) if is_written else ""

    def arguments_for(self, requirements: Sequence[ToolRequirement], isolated_builds: bool) -> list[str]:
        """Write a requirements file, and return the arguments that both installers take alike."""
        lines = []
        for requirement in requirements:
            if requirement.url is None:
                lines.append(requirement.text)
                continue
            # A URL leaves the installer no choice. Both tools would expand a ${NAME} in it.
            url = requirement.url.replace("${", "%24%7B")
            # An older pip looks in the index for other extras, unless the bare name has a URL too.
            names = dict.fromkeys((requirement.project, parse_dependency(requirement.text).name_with_extras))
            lines += [f"{name} @ {url}" for name in names]
        (self.folder / "requirements.txt").write_text("\n".join(lines) + "\n", "utf-8")
        # The path is relative, since uv splits one at its spaces.
        arguments = ["-r", "requirements.txt", "--only-binary=:all:"]
        arguments += [f"--no-binary={name}" for name in self.source_builds]
        if not isolated_builds:
            arguments.append("--no-build-isolation")
        if not self.indexes and not self.uses_default_index:
            arguments.append("--no-index")
        return arguments


class Tool(Protocol):
    """Installs and uninstalls packages."""

    def install(self, requirements: Sequence[ToolRequirement], *, isolated_builds: bool = True) -> None:
        """Install the requirements and their ordinary dependencies."""

    def uninstall(self, projects: Sequence[str]) -> None:
        """Remove the projects."""


def tool_for(setup: Setup) -> Tool:
    """Return the installer that was asked for, or else the environment's pip, uv, or felloe's pip."""
    wanted, interpreter = setup.request.installer, setup.interpreter
    uv = find_uv()
    if wanted != "uv" and interpreter.has_pip:
        return _Pip(setup, [interpreter.executable, "-m", "pip"])
    if wanted != "pip" and uv:
        return _Uv(setup, uv)
    if wanted != "uv" and importlib.util.find_spec("pip"):
        return _Pip(setup, [sys.executable, "-m", "pip", "--python", interpreter.executable])
    raise Error(
        f"{wanted or 'pip or uv'} is needed to install into {interpreter.prefix}, and was not found",
        f"put uv on PATH, or run `{interpreter.executable} -m ensurepip`",
    )


@dataclass(frozen=True, slots=True)
class _Pip:
    setup: Setup
    program: list[str]

    def install(self, requirements: Sequence[ToolRequirement], *, isolated_builds: bool = True) -> None:
        self._run(["install", *self.setup.arguments_for(requirements, isolated_builds)], _INSTALL_HINT)
        # pip can force all packages or none, and forcing all would upgrade every ordinary dependency.
        forced = [requirement for requirement in requirements if requirement.is_forced]
        if forced:
            arguments = self.setup.arguments_for(forced, isolated_builds)
            self._run(["install", "--force-reinstall", "--no-deps", *arguments], "run this command again")

    def uninstall(self, projects: Sequence[str]) -> None:
        self._run(["uninstall", "--yes", *projects], _UNINSTALL_HINT)

    def _run(self, arguments: list[str], hint: str) -> None:
        setup, network = self.setup, self.setup.settings.network
        extra_indexes = _without_queries(setup.indexes)
        main_index = extra_indexes.pop(0) if extra_indexes and not setup.uses_default_index else ""
        bundle = setup.certificate_bundle() if network.authorities else ""
        # Variables, unlike arguments, are hidden from other users, and an old pip ignores unknown ones.
        variables = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            "PIP_PROGRESS_BAR": "off",
            "PIP_TIMEOUT": str(network.timeout),
            "PIP_RETRIES": str(network.retries),
            "PIP_BREAK_SYSTEM_PACKAGES": str(int(setup.request.break_system_packages)),
            "PIP_INDEX_URL": main_index,
            "PIP_EXTRA_INDEX_URL": " ".join(extra_indexes),
            "PIP_FIND_LINKS": " ".join(setup.flat_pages),
            "PIP_PROXY": network.proxy or "",
            "PIP_TRUSTED_HOST": " ".join(network.trusted_hosts),
            "PIP_CLIENT_CERT": network.client_certificate or "",
            "PIP_CERT": bundle,
            # Inside pip, requests lets its own variable outrank PIP_CERT.
            "REQUESTS_CA_BUNDLE": bundle,
        }
        for key, value in setup.settings.for_pip.items():
            name = f"PIP_{key.upper().replace('-', '_')}"
            variables[name] = os.environ.get(name, value)
        setup.run([*self.program, *arguments], variables, "pip", hint)


@dataclass(frozen=True, slots=True)
class _Uv:
    setup: Setup
    program: str

    def install(self, requirements: Sequence[ToolRequirement], *, isolated_builds: bool = True) -> None:
        arguments = self.setup.arguments_for(requirements, isolated_builds)
        arguments += [f"--reinstall-package={each.project}" for each in requirements if each.is_forced]
        self._run("install", arguments, _INSTALL_HINT)

    def uninstall(self, projects: Sequence[str]) -> None:
        self._run("uninstall", projects, _UNINSTALL_HINT)

    def _run(self, action: str, arguments: Sequence[str], hint: str) -> None:
        setup, network = self.setup, self.setup.settings.network
        command = [self.program, "pip", action, "--config-file", self._write_settings()]
        command += ["--python", setup.interpreter.executable]
        if setup.request.break_system_packages:
            command.append("--break-system-packages")
        variables = {
            "UV_HTTP_TIMEOUT": str(math.ceil(network.timeout)),
            "UV_HTTP_RETRIES": str(network.retries),
            "NO_COLOR": "1",
            "UV_NO_WRAP": "1",
            # uv trusts this file and nothing else.
            "SSL_CERT_FILE": setup.certificate_bundle(),
            "SSL_CLIENT_CERT": network.client_certificate or "",
        }
        if network.proxy:
            for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
                variables[name] = network.proxy
            # As in pip, this proxy has no exceptions. An empty variable would be left as it was.
            variables["no_proxy"] = variables["NO_PROXY"] = ","
        setup.run([*command, *arguments], variables, "uv", hint)

    def _write_settings(self) -> str:
        import tomli_w

        setup = self.setup
        # Buckets answer 403 for a project that they lack, where uv would otherwise stop.
        indexes: list[dict[str, object]] = [
            {"url": url, "ignore-error-codes": [403]} for url in _without_queries(setup.indexes)
        ]
        if indexes and not setup.uses_default_index:
            indexes[-1]["default"] = True
        settings = {
            **setup.settings.for_uv,
            "find-links": list(setup.flat_pages),
            "allow-insecure-host": list(setup.settings.network.trusted_hosts),
            # The strategy is pip's. It cannot touch the set, whose files are all named.
            "index-strategy": "unsafe-best-match",
            "index": indexes,
        }
        path = setup.folder / "uv.toml"
        path.write_text(tomli_w.dumps(settings), "utf-8")
        return str(path)


def _without_queries(addresses: Sequence[str]) -> list[str]:
    """Drop each address's query, to which an installer would append the project's name."""
    return [address.partition("?")[0] for address in addresses]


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

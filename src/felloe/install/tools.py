"""pip and uv, run so that their own settings cannot change what is installed."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from felloe.errors import Error
from felloe.install.installed import Interpreter
from felloe.install.lock import toml_value
from felloe.install.request import Request
from felloe.repository.fetch import certificate_file
from felloe.repository.metadata import parse_dependency
from felloe.repository.urls import redact

Log = Callable[[str], None]

# These say how to reach a server or where to cache. Any other PIP_ or UV_ variable could say what to install.
_HARMLESS = frozenset(
    (
        *("CERT", "CLIENT_CERT", "NATIVE_TLS", "SYSTEM_CERTS", "TRUSTED_HOST", "INSECURE_HOST"),
        *("PROXY", "KEYRING_PROVIDER", "CONCURRENT_DOWNLOADS", "CONCURRENT_INSTALLS", "ROOT_USER_ACTION"),
        *("CACHE_DIR", "NO_CACHE", "NO_CACHE_DIR", "LINK_MODE", "COMPILE_BYTECODE", "NO_COMPILE"),
    )
)
_DEFAULT_INDEX = frozenset(("INDEX_URL", "DEFAULT_INDEX"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    request: Request
    interpreter: Interpreter
    # For ordinary dependencies, best first. With none, the installer uses its default.
    indexes: Sequence[str]
    flat_pages: Sequence[str]
    # Private to this run: what is written there holds credentials.
    folder: Path
    log: Log

    def run(self, command: Sequence[str], variables: Mapping[str, str], what: str, hint: str) -> None:
        kept = _HARMLESS if self.indexes else _HARMLESS | _DEFAULT_INDEX
        ambient = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("PIP_", "UV_")) or name.upper().partition("_")[2] in kept
        }
        given = {name: value for name, value in variables.items() if value}
        secrets = [os.fspath(self.request.index_url or ""), *self.indexes, *self.flat_pages]
        last: deque[str] = deque(maxlen=12)
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            env={**ambient, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", **given},
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    last.append(redact(line.rstrip(), secrets))
                    self.log(last[-1])
            except BaseException:
                _let_finish(process)
                raise
        if process.returncode != 0:
            raise Error(
                "\n  ".join([f"{what} failed with exit status {process.returncode}", *_telling(last)]), hint
            )


class Tool(Protocol):
    def install(self, pins: Sequence[str], urls: Mapping[str, str], again: Sequence[str]) -> None:
        """Take each project in `urls` from there. Those in `again` are replaced even at the same version."""

    def uninstall(self, projects: Sequence[str]) -> None: ...


def tool_for(setup: Setup) -> Tool:
    wanted, interpreter = setup.request.installer, setup.interpreter
    uv = shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts"))
    if wanted != "uv" and interpreter.has_pip:
        return _Pip(setup, [interpreter.executable, "-m", "pip"])
    if wanted != "pip" and uv:
        return _Uv(setup, os.path.abspath(uv))
    if wanted != "uv" and importlib.util.find_spec("pip"):
        return _Pip(setup, [sys.executable, "-m", "pip", "--python", interpreter.executable])
    raise Error(
        f"{wanted or 'pip or uv'} is needed to install into {interpreter.prefix}, and was not found",
        f"put uv on PATH, or run `{interpreter.executable} -m ensurepip`",
    )


_INSTALL_HINT = "if an ordinary package was not found, add --extra-index-url for an index that has it"
_UNINSTALL_HINT = "uninstall it yourself, then run this command again"


@dataclass(frozen=True, slots=True)
class _Pip:
    setup: Setup
    program: list[str]

    def install(self, pins: Sequence[str], urls: Mapping[str, str], again: Sequence[str]) -> None:
        self._run(["install", "--requirement", _write_requirements(self.setup, pins, urls)], _INSTALL_HINT)
        # pip can force all packages or none, and forcing all would upgrade every ordinary dependency.
        if again:
            file = _write_requirements(self.setup, again, urls)
            self._run(
                ["install", "--force-reinstall", "--no-deps", "--requirement", file], "run this command again"
            )

    def uninstall(self, projects: Sequence[str]) -> None:
        self._run(["uninstall", "--yes", *projects], _UNINSTALL_HINT)

    def _run(self, arguments: list[str], hint: str) -> None:
        setup = self.setup
        # Variables, unlike arguments, are hidden from other users, and an old pip ignores unknown ones.
        variables = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            "PIP_PROGRESS_BAR": "off",
            "PIP_TIMEOUT": str(setup.request.timeout),
            "PIP_RETRIES": str(setup.request.retries),
            "PIP_BREAK_SYSTEM_PACKAGES": str(int(setup.request.break_system_packages)),
            "PIP_INDEX_URL": " ".join(_plain(setup.indexes[:1])),
            "PIP_EXTRA_INDEX_URL": " ".join(_plain(setup.indexes[1:])),
            "PIP_FIND_LINKS": " ".join(setup.flat_pages),
            # Inside pip, requests lets its own variables outrank PIP_CERT.
            **dict.fromkeys(("PIP_CERT", "REQUESTS_CA_BUNDLE"), certificate_file() or ""),
        }
        setup.run([*self.program, *arguments], variables, "pip", hint)


@dataclass(frozen=True, slots=True)
class _Uv:
    setup: Setup
    program: str

    def install(self, pins: Sequence[str], urls: Mapping[str, str], again: Sequence[str]) -> None:
        file = _write_requirements(self.setup, pins, urls)
        forced = (f"--reinstall-package={name}" for name in again)
        self._run("install", ["--requirements", file, *forced], _INSTALL_HINT)

    def uninstall(self, projects: Sequence[str]) -> None:
        self._run("uninstall", projects, _UNINSTALL_HINT)

    def _run(self, action: str, arguments: Sequence[str], hint: str) -> None:
        setup = self.setup
        # Buckets answer 403 for a project that they lack, where uv would otherwise stop.
        indexes = [
            {"url": url, "ignore-error-codes": [403], "default": place == len(setup.indexes)}
            for place, url in enumerate(_plain(setup.indexes), 1)
        ]
        # The strategy is pip's. It cannot touch the set, whose files are all named.
        settings = {
            "index": indexes,
            "find-links": list(setup.flat_pages),
            "index-strategy": "unsafe-best-match",
        }
        path = setup.folder / "uv.toml"
        path.write_text("".join(f"{key} = {toml_value(value)}\n" for key, value in settings.items()), "utf-8")
        command = [
            self.program,
            "pip",
            action,
            "--config-file",
            str(path),
            "--python",
            setup.interpreter.executable,
        ]
        command += ["--break-system-packages"] if setup.request.break_system_packages else []
        variables = {
            "UV_HTTP_TIMEOUT": str(int(setup.request.timeout + 0.999)),
            "UV_HTTP_RETRIES": str(setup.request.retries),
            "NO_COLOR": "1",
            "UV_NO_WRAP": "1",
            "SSL_CERT_FILE": certificate_file() or "",
        }
        setup.run([*command, *arguments], variables, "uv", hint)


def _write_requirements(setup: Setup, pins: Sequence[str], urls: Mapping[str, str]) -> str:
    """A URL leaves the installer no choice. As a constraint, beside extras, it crashes an older pip."""
    lines = []
    for pin in pins:
        project = parse_dependency(pin).project
        if project in urls:
            # Both tools expand ${NAME} in these files.
            url = urls[project].replace("${", "%24%7B")
            # An older pip looks in the index for other extras, unless the bare name has a URL too.
            lines += [f"{name} @ {url}\n" for name in dict.fromkeys((project, pin.partition("==")[0]))]
        else:
            lines.append(f"{pin}\n")
    (setup.folder / "requirements.txt").write_text("".join(lines), "utf-8")
    # Relative, since uv splits a path at its spaces.
    return "requirements.txt"


def _plain(addresses: Sequence[str]) -> list[str]:
    """Installers would append a project's name to the query."""
    return [address.partition("?")[0] for address in addresses]


def _telling(lines: Sequence[str]) -> list[str]:
    errors = [
        at
        for at, line in enumerate(lines)
        if line.lstrip().lower().startswith(("error", "\N{MULTIPLICATION SIGN}"))
    ]
    return [line for line in list(lines)[errors[0] if errors else -3 :] if line.strip()]


def _let_finish(process: "subprocess.Popen[str]") -> None:
    """Ctrl-C reaches the installer too, which then puts back what it had removed."""
    try:
        process.communicate(timeout=3)
    except subprocess.TimeoutExpired:
        if sys.platform == "win32":
            process.terminate()
        else:
            process.send_signal(signal.SIGINT)
        process.communicate()

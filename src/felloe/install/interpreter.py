"""The Python that is being installed into, as it describes itself."""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import packaging
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error, SettingsError
from felloe.index.environment import Environment, describe_platform
from felloe.index.labels import Label
from felloe.index.metadata import Metadata, parse_dependency
from felloe.index.rules import Rules

CHILD_SCRIPTS = Path(__file__).with_name("child")
_SECONDS = 120
_IN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


@dataclass(frozen=True, slots=True, kw_only=True)
class Installed:
    project: str
    version: Version
    label: Label | None
    metadata: Metadata
    # The URL that it was installed from, if the installer noted one.
    origin: str | None
    dist_info: Path

    def __str__(self) -> str:
        return f"{self.project} {self.version}"

    def record(self) -> list[list[str]]:
        try:
            with (self.dist_info / "RECORD").open(newline="", encoding="utf-8") as file:
                return [row for row in csv.reader(file) if row]
        except (OSError, ValueError, csv.Error):
            return []


@dataclass(frozen=True, slots=True, kw_only=True)
class Interpreter:
    executable: str
    prefix: str
    environment: Environment
    # The system's package manager owns it.
    is_managed: bool
    has_pip: bool
    script_folders: list[str]
    installed: dict[str, Installed]

    @property
    def system(self) -> str:
        return {"win32": "windows", "darwin": "macos"}.get(self.environment.markers["sys_platform"], "linux")


def inspect_interpreter(python: str | os.PathLike[str] | None, rules: Rules) -> Interpreter:
    """`python` is a program or an environment's folder. None is the active environment."""
    executable = _find(os.fspath(python)) if python is not None else _active()
    facts = _ask(executable)
    installed: dict[str, Installed] = {}
    for entry in facts["installed"]:
        with suppress(ValueError):
            package = _installed(entry, rules)
            installed.setdefault(package.project, package)
    _, abi, platform = facts["tags"][0].split("-")
    python_version = facts["markers"]["python_version"] + ("t" if abi.endswith("t") else "")
    return Interpreter(
        executable=facts["executable"],
        prefix=facts["prefix"],
        environment=Environment(
            facts["tags"], facts["markers"], python=python_version, platform=describe_platform(platform)
        ),
        is_managed=facts["is_managed"],
        has_pip=facts["has_pip"],
        script_folders=facts["script_folders"],
        installed=installed,
    )


def _active() -> str:
    # conda activates its base in every shell, so a virtual environment that felloe is in outranks it.
    variables = ["VIRTUAL_ENV"]
    is_tool = any(Path(sys.prefix, name).is_file() for name in _TOOL_RECEIPTS)
    if is_tool or sys.prefix == sys.base_prefix:
        variables.append("CONDA_PREFIX")
    for variable in variables:
        if folder := os.environ.get(variable):
            return _find(folder, variable)
    if is_tool:
        raise SettingsError(
            "no environment is active, and felloe's own is private to it",
            "activate one, or pass --python EXE",
        )
    return sys.executable


def _find(name: str, origin: str = "--python") -> str:
    inside = (os.path.join(name, each) for each in _IN_ENVIRONMENT)
    found = next(filter(os.path.isfile, inside), None) if os.path.isdir(name) else shutil.which(name)
    if not found:
        raise SettingsError(
            f"{name}, which {origin} gives, is neither a Python nor an environment",
            "make one with `python -m venv DIR`, and pass --python DIR",
        )
    # Not resolved: a virtual environment's python is a link to the system's.
    return os.path.abspath(found)


def _ask(executable: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        output = Path(folder, "answer.json")
        script = CHILD_SCRIPTS / "describe_interpreter.py"
        command = [executable, "-B", str(script), str(Path(packaging.__file__).parent), str(output)]
        try:
            done = subprocess.run(
                command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_SECONDS, check=False
            )
            if done.returncode == 0 and output.is_file():
                return dict(json.loads(output.read_bytes()))
            problem = (done.stderr.decode(errors="replace").strip().splitlines() or ["it gave no answer"])[-1]
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = getattr(error, "strerror", None) or f"it gave no answer in {_SECONDS} s"
    raise Error(f"cannot examine {executable}: {problem}", "pass --python with a working Python 3.8 or newer")


def _installed(entry: dict[str, Any], rules: Rules) -> Installed:
    project, version = canonicalize_name(entry["name"], validate=True), Version(entry["version"])
    requires, origin = [], None
    for text in entry["requires"]:
        with suppress(ValueError):
            parse_dependency(text)
            requires.append(text)
    with suppress(ValueError, KeyError, TypeError):
        origin = str(json.loads(entry["origin"])["url"])
    return Installed(
        project=project,
        version=version,
        label=rules.label(project, version),
        metadata=Metadata(requires=tuple(requires), extras=tuple(map(canonicalize_name, entry["extras"]))),
        origin=origin,
        dist_info=Path(entry["folder"]),
    )

"""The Python that is being installed into, as it describes itself."""

import csv
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe import interpreter as probe
from felloe.errors import SettingsError
from felloe.repository.metadata import PackageMetadata, parse_dependency
from felloe.resolve.environment import Environment, describe_platform
from felloe.resolve.labels import Label
from felloe.resolve.rules import Rules

CHILD_SCRIPTS = Path(__file__).with_name("child")
_SECONDS = 120
_IN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


@dataclass(frozen=True, slots=True, kw_only=True)
class Installed:
    project: str
    version: Version
    label: Label | None
    metadata: PackageMetadata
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
    found = probe.inspect_interpreter(probe.find_python(python) if python is not None else _active())
    facts = vars(found)
    installed = {name: _installed(each, rules) for name, each in found.packages.items()}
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
            return probe.find_python(folder, variable)
    if is_tool:
        raise SettingsError(
            "no environment is active, and felloe's own is private to it",
            "activate one, or pass --python EXE",
        )
    return sys.executable


def _installed(package: probe.InstalledPackage, rules: Rules) -> Installed:
    requires = []
    for text in package.requires:
        with suppress(ValueError):
            parse_dependency(text)
            requires.append(text)
    return Installed(
        project=package.project,
        version=package.version,
        label=rules.label(package.project, package.version),
        metadata=PackageMetadata(
            requires=tuple(requires), extras=tuple(map(canonicalize_name, package.extras))
        ),
        origin=package.origin,
        dist_info=package.dist_info,
    )

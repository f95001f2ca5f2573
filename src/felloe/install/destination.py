"""The environment that is installed into: finding it, and what it holds."""

import os
from dataclasses import dataclass
from pathlib import Path

from felloe.environment import Interpreter, default_python, find_python, python_in
from felloe.errors import SettingsError
from felloe.install.projects.project import Project, find_uv
from felloe.install.request import Request
from felloe.repository import InstallerSettings, read_installer_settings
from felloe.requirements import Environment
from felloe.resolve import InstalledBuild, Rules, describe_installed

_PACKAGE_FOLDERS = ("lib/*/*-packages", "local/lib/*/*-packages", "Lib/site-packages")
# As profiles name the systems, by sys_platform.
_SYSTEM_NAMES = {"win32": "windows", "darwin": "macos"}


@dataclass(frozen=True, slots=True)
class Destination:
    """Holds an interpreter, the files that fit it, and its packages with what each was built for."""

    interpreter: Interpreter
    environment: Environment
    installed: dict[str, InstalledBuild]

    @classmethod
    def of(cls, interpreter: Interpreter, rules: Rules, *, is_empty: bool = False) -> "Destination":
        """Describe an interpreter's environment, or with `is_empty`, a new one that is made from it."""
        environment = Environment.of(interpreter.tags, interpreter.markers)
        packages = {} if is_empty else interpreter.packages
        installed = {name: describe_installed(each, rules, environment) for name, each in packages.items()}
        return cls(interpreter, environment, installed)

    @property
    def system(self) -> str:
        """Return the system's name in a profile's `systems`."""
        return _SYSTEM_NAMES.get(self.environment.markers["sys_platform"], "linux")


def is_wholly_installed(build: InstalledBuild) -> bool:
    """Return False for a package whose install was killed."""
    dist_info = build.package.dist_info
    # pip writes INSTALLER after all other files, but some tools write none.
    if dist_info.suffix != ".dist-info" or (dist_info / "INSTALLER").is_file():
        return True
    paths = [row[0] for row in build.package.record()]
    entry_points = dist_info / "entry_points.txt"
    has_scripts = entry_points.is_file() and b"_scripts]" in entry_points.read_bytes()
    # Scripts lie outside site-packages, and join RECORD only at the very end.
    if has_scripts and not any(path.startswith("..") for path in paths):
        return False
    return all(os.path.lexists(dist_info.parent / path) for path in paths)


def find_destination(request: Request) -> tuple[str | None, Project | None]:
    """Return the Python to install into, and the project that it belongs to.

    The Python is None if a project was named whose environment has yet to be made.
    """
    if request.project is not None:
        project = Project.named(Path(request.project), request.installer)
        python = python_in(project.environment) if request.python is None else find_python(request.python)
        if python is None and not project.uses_uv:
            raise SettingsError(
                f"{project.folder} has no environment in {project.environment.name}",
                f"make one with `python -m venv {project.environment}`, or pass --python EXE",
            )
        return python, project
    nearest = Project.nearest(Path.cwd())
    if request.python is None:
        python = default_python(nearest.environment if nearest else None)
    else:
        python = find_python(request.python)
    if nearest is not None and nearest.owns(python):
        return python, nearest
    return python, None


def installer_settings_for(
    request: Request, python: str | None, project: Project | None
) -> InstallerSettings:
    """Return the settings of the installer that will run.

    That is `--installer`, or uv in a uv project, or the one that the user has set up. If that leaves both,
    it is the environment's pip, or else uv.
    """
    prefix = _prefix_of(python) if python else None
    start = project.folder if project and request.project is not None else Path.cwd()
    if request.installer is not None:
        return read_installer_settings([request.installer], prefix, start)
    if project is not None and project.uses_uv:
        return read_installer_settings(["uv"], prefix, start)
    if find_uv() and not (prefix and _has_pip(prefix)):
        return read_installer_settings(["uv", "pip"], prefix, start)
    return read_installer_settings(["pip", "uv"], prefix, start)


def _prefix_of(python: str) -> Path:
    """Return the environment's folder without running its Python, so that requests need not wait for that."""
    folder = Path(python).parent
    return folder.parent if folder.name in ("bin", "Scripts") else folder


def _has_pip(prefix: Path) -> bool:
    return any(any(prefix.glob(f"{folder}/pip")) for folder in _PACKAGE_FOLDERS)

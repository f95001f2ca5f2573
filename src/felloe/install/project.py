"""A project: its environment, and what its pyproject.toml says about the set."""

import os
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from felloe.errors import Error, SettingsError
from felloe.install.request import Request
from felloe.repository import Dependency, parse_dependency
from felloe.resolve import TORCH_PROJECTS, parse_requirement
from felloe.settings import read_toml

# The dependency group, and the index, under which the set is recorded.
GROUP = "felloe"
_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "pixi.lock", "Pipfile.lock")


@dataclass(frozen=True, slots=True)
class Project:
    """Describes a folder with a pyproject.toml."""

    folder: Path
    # Where its virtual environment is, or would be.
    environment: Path
    # uv keeps that environment in step with pyproject.toml, so the set must be recorded there.
    uses_uv: bool
    document: dict[str, Any]

    @classmethod
    def named(cls, location: Path, installer: str | None) -> Self:
        """Open the project of `--project`. It is taken for uv's unless something shows another manager."""
        folder = location.parent if location.name == "pyproject.toml" else location
        if not (folder / "pyproject.toml").is_file():
            raise SettingsError(f"{folder} has no pyproject.toml", "name the project's folder")
        project = cls._read(folder.absolute())
        has_other_manager = installer == "pip" or any((folder / name).exists() for name in _OTHER_LOCKS)
        if "project" in project.document and not has_other_manager:
            return replace(project, uses_uv=True)
        return project

    @classmethod
    def nearest(cls, start: Path) -> Self | None:
        """Return the project that `start` lies in, if it has an environment."""
        for folder in (start, *start.parents):
            if os.path.isfile(folder / "pyproject.toml"):
                try:
                    project = cls._read(folder)
                except SettingsError:
                    # A faulty file matters only to whoever works in its environment.
                    if (folder / ".venv").is_dir():
                        raise
                    return None
                return project if project.environment.is_dir() else None
        return None

    @classmethod
    def _read(cls, folder: Path) -> Self:
        document = read_toml(folder / "pyproject.toml")
        root = _workspace_root(folder)
        environment = root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        shows_uv = (root / "uv.lock").is_file() or "uv" in _table(document, "tool")
        return cls(folder, environment, shows_uv and "project" in document, document)

    @property
    def pyproject(self) -> Path:
        """Return the path of its pyproject.toml."""
        return self.folder / "pyproject.toml"

    def owns(self, python: str) -> bool:
        """Return whether a Python is that of the project's environment."""
        # The program itself is a link out of the environment, so only its folder is resolved.
        folder = Path(python).parent.resolve()
        return self.environment.resolve() in (folder, folder.parent)

    def complete(self, request: Request) -> Request:
        """Add the parts of the set that the project depends on. A version that was typed outranks theirs."""
        declared = _parse_list(_table(self.document, "project").get("dependencies"))
        recorded = {
            each.project for each in _parse_list(_table(self.document, "dependency-groups").get(GROUP))
        }
        typed = [parse_requirement(text) for text in request.requirements]
        versioned = {each.project for each in typed if each.specifier} | set(request.versions)
        of_set = TORCH_PROJECTS | recorded | {each.project for each in typed}
        added = []
        for dependency in declared:
            if dependency.project not in of_set or dependency.url:
                continue
            text = dependency.name_with_extras if dependency.project in versioned else str(dependency)
            added.append(f"{text}; {dependency.marker}" if dependency.marker else text)
        return replace(request, requirements=[*request.requirements, *added])

    def base_python(self) -> str:
        """Return the Python from which uv would make the project's environment."""
        return self._run_uv("python", "find")

    def create_environment(self, python: str) -> None:
        """Make the project's environment from `python`."""
        self._run_uv("venv", "--allow-existing", "--python", python, str(self.environment))

    def _run_uv(self, *arguments: str) -> str:
        uv = find_uv()
        hint = f"make {self.environment} yourself, and run this again"
        if uv is None:
            raise Error(f"{self.folder} has no environment, and uv was not found to make one", hint)
        done = subprocess.run(
            [uv, *arguments],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            raise Error(f"uv cannot make an environment for {self.folder}: {done.stderr.strip()}", hint)
        return done.stdout.strip()


def find_uv() -> str | None:
    """Return the path of uv: on PATH, or beside felloe."""
    found = shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts"))
    return os.path.abspath(found) if found else None


def _workspace_root(folder: Path) -> Path:
    """Return the root of the uv workspace that has `folder` as a member, or else the folder itself."""
    for parent in folder.parents:
        if not os.path.isfile(parent / "pyproject.toml"):
            continue
        try:
            document = read_toml(parent / "pyproject.toml")
        except SettingsError:
            break
        workspace = _table(document, "tool", "uv", "workspace")
        is_member = any(folder in parent.glob(str(glob)) for glob in workspace.get("members", ()))
        is_excluded = any(folder in parent.glob(str(glob)) for glob in workspace.get("exclude", ()))
        return parent if is_member and not is_excluded else folder
    return folder


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document


def _parse_list(entries: object) -> list[Dependency]:
    if not isinstance(entries, list):
        return []
    dependencies = []
    for entry in entries:
        if not isinstance(entry, str):
            continue
        try:
            dependencies.append(parse_dependency(entry))
        except ValueError:
            raise SettingsError(
                "pyproject.toml has a requirement that is not valid", "run `uv lock` to see which"
            ) from None
    return dependencies

"""A project: its environment, its workspace, and what its pyproject.toml asks of the set."""

import os
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from packaging.specifiers import SpecifierSet

from felloe.environment import find_python, inspect_interpreter, python_in
from felloe.errors import Error, SettingsError
from felloe.install.projects.project_file import DEPENDENCIES, ProjectEntry, ProjectFile, marker_holds
from felloe.install.request import OTHER_MANAGERS_LOCKS, Request, version_requirements
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.repository import workspace_members, workspace_root
from felloe.requirements import Dependency, parse_requirement


@dataclass(frozen=True, slots=True)
class Project:
    """Describes a folder with a pyproject.toml, as it was when it was read."""

    file: ProjectFile
    # The root of its workspace, or its own file.
    root: ProjectFile
    # Where its virtual environment is, or would be.
    environment: Path
    # uv keeps that environment in step with pyproject.toml, so the set must be recorded there.
    uses_uv: bool

    @classmethod
    def named(cls, location: Path, installer: str | None) -> Self:
        """Open the project of `--project`. It is taken for uv's unless something shows another manager."""
        folder = location.parent if location.name == "pyproject.toml" else location
        if not (folder / "pyproject.toml").is_file():
            raise SettingsError(f"{folder} has no pyproject.toml", "name the project's folder")
        project = cls.read(folder.resolve())
        has_other_manager = installer == "pip" or any(
            (folder / name).exists() for name in OTHER_MANAGERS_LOCKS
        )
        may_use_uv = "project" in project.file.document and _is_managed(project.file)
        if may_use_uv and not has_other_manager and find_uv():
            return replace(project, uses_uv=True)
        return project

    @classmethod
    def nearest(cls, start: Path) -> Self | None:
        """Return the project that `start` lies in, if it has an environment."""
        for folder in (start, *start.parents):
            if os.path.isfile(folder / "pyproject.toml"):
                try:
                    project = cls.read(folder)
                except SettingsError:
                    # A faulty file matters only to whoever works in its environment.
                    if (folder / ".venv").is_dir():
                        raise
                    return None
                return project if project.environment.is_dir() else None
        return None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the project in `folder`, and the root of its workspace."""
        file = ProjectFile.read(folder)
        root_folder = workspace_root(folder)
        root = file if root_folder == folder else ProjectFile.read(root_folder)
        environment = root.path.parent / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        is_locked = root.path.with_name("uv.lock").is_file()
        # A workspace's root needs no [project], and nor does a file that uv has locked for its groups.
        is_project = "project" in file.document or "workspace" in file.table("tool", "uv") or is_locked
        shows_uv = is_locked or "uv" in root.table("tool") or "uv" in file.table("tool")
        return cls(file, root, environment, shows_uv and is_project and _is_managed(file))

    @property
    def folder(self) -> Path:
        """Return the folder that holds its pyproject.toml."""
        return self.file.path.parent

    @property
    def pyproject(self) -> Path:
        """Return the path of its pyproject.toml."""
        return self.file.path

    def relatives(self) -> list[ProjectFile]:
        """Return the other files of its workspace, all of which uv locks together with it."""
        files = [] if self.root is self.file else [self.root]
        for folder in workspace_members(self.root.path.parent):
            if folder not in (self.folder, self.root.path.parent) and (folder / "pyproject.toml").is_file():
                files.append(ProjectFile.read(folder))
        return files

    def user_entries(self) -> list[ProjectEntry]:
        """Return every requirement in the workspace that this project's set must meet."""
        entries = list(self.file.user_entries)
        for relative in self.relatives():
            entries += relative.entries
        # uv reads constraints and overrides from the root alone.
        return [entry for entry in entries if not entry.is_limit or entry.path == self.root.path]

    def owns(self, python: str) -> bool:
        """Return whether a Python is that of the project's environment."""
        # The program itself is a link out of the environment, so only its folder is resolved.
        folder = Path(python).parent.resolve()
        return self.environment.resolve() in (folder, folder.parent)

    def complete(self, request: Request) -> Request:
        """Add the parts of the set that the project depends on, and the limits that it puts on them."""
        typed = typed_requirements(request)
        pinned = [name for name, pin in self.file.own_pins.items() if pin.version]
        of_set = TORCH_PROJECTS | {*pinned, *(each.project for each in typed)}
        added = []
        for entry in self.file.entries:
            dependency = entry.dependency
            if entry.key != DEPENDENCIES or dependency.project not in of_set or dependency.url:
                continue
            text = dependency.name_with_extras if is_outranked(dependency, typed) else str(dependency)
            added.append(f"{text}; {dependency.marker}" if dependency.marker else text)
        if self.uses_uv:
            added += self._still_wanted(pinned)
        completed = replace(request, requirements=[*request.requirements, *added])
        return self._with_limits(completed, typed) if self.uses_uv else completed

    def _still_wanted(self, pinned: list[str]) -> list[str]:
        """Return the recorded packages that must keep a pin, though `project.dependencies` lacks them."""
        asked_for = [name for name in pinned if not self.file.is_brought_by_torch(name)]
        if not self.file.has_static_dependencies:
            # The record is then all that shows what earlier runs were asked for.
            return asked_for
        elsewhere = set()
        for entry in self.user_entries():
            if not entry.is_limit and (entry.key, entry.path) != (DEPENDENCIES, self.pyproject):
                elsewhere.add(entry.dependency.project)
        return [name for name in asked_for if name in elsewhere - TORCH_PROJECTS]

    def _with_limits(self, request: Request, typed: list[Dependency]) -> Request:
        """Add the limits of extras, groups, constraints and other members, which uv locks all at once."""
        entries = self.user_entries()
        wanted = {parse_requirement(text).project for text in request.requirements}
        wanted = wanted or {TORCH, *PYTORCH.companions}
        for entry in entries:
            # A companion that only an extra names must still match the torch that is recorded.
            if entry.dependency.project in (TORCH, *PYTORCH.companions) and not entry.is_limit:
                wanted.add(entry.dependency.project)
        if wanted & TORCH_PROJECTS:
            wanted.add(TORCH)
        limits = []
        for entry in entries:
            is_in_request = entry.key == DEPENDENCIES and entry.path == self.pyproject
            if entry.dependency.project in wanted and not is_in_request:
                limits.append(entry.dependency)
        markers = self._markers(request) if any(limit.marker for limit in limits) else {}
        specifiers = {each.project: each.specifier for each in version_requirements(request)}
        for limit in limits:
            # One that a typed version breaks is shown when the set is recorded.
            if marker_holds(limit.marker, markers) and not is_outranked(limit, typed):
                specifiers[limit.project] = specifiers.get(limit.project, SpecifierSet()) & limit.specifier
        for name, pin in self.file.own_pins.items():
            # As a part of the set, it cannot be left to the installer, which knows nothing of its source.
            if name in wanted - TORCH_PROJECTS and pin.version and self.file.has_own_source(name):
                specifiers.setdefault(name, SpecifierSet())
        versions = {name: str(specifier) or ">=0" for name, specifier in specifiers.items()}
        return replace(request, versions=versions)

    def _markers(self, request: Request) -> dict[str, str]:
        if request.python is not None:
            python = find_python(request.python)
        else:
            python = python_in(self.environment) or self.base_python()
        return dict(inspect_interpreter(python).markers)

    def explain(self, error: Error) -> Error:
        """Return a failure to find a set, with the project's limits on the packages that it names."""
        lines = [error.message]
        for entry in self.user_entries() if self.uses_uv else ():
            dependency = entry.dependency
            is_named = dependency.project in error.message and str(entry) not in error.message
            if is_named and dependency.specifier and dependency.project in TORCH_PROJECTS:
                lines.append(f"the project has {entry}")
        if len(lines) == 1:
            return error
        return type(error)("\n  ".join(lines), error.hint)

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


def typed_requirements(request: Request) -> list[Dependency]:
    """Return what the user typed, as requirements or as version flags."""
    return [*map(parse_requirement, request.requirements), *version_requirements(request)]


def is_outranked(dependency: Dependency, typed: list[Dependency]) -> bool:
    """Return whether the user typed an exact version of the package, or a range that rules this one out."""
    for each in typed:
        if each.project != dependency.project or not each.specifier:
            continue
        if each.pin is not None or (each.specifier & dependency.specifier).is_unsatisfiable():
            return True
    return False


def _is_managed(file: ProjectFile) -> bool:
    return file.table("tool", "uv").get("managed") is not False

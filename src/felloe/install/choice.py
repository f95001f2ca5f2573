"""A chosen set as plain data. Choosing ends with it, and installing, locking and checking start from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal
from urllib.parse import unquote

from packaging.version import Version

from felloe.environment import Interpreter
from felloe.findings import Finding
from felloe.hardware import Machine
from felloe.install.destination import Destination, is_wholly_installed
from felloe.install.picks import Pick
from felloe.install.projects.project import Project
from felloe.install.request import Request
from felloe.pytorch.projects import PYTORCH
from felloe.repository import IndexFile, InstallerSettings, redact_url
from felloe.requirements import Dependency
from felloe.resolve import InstalledBuild, PackageBuild
from felloe.sdk import Profile

if TYPE_CHECKING:
    from felloe.install.projects.recording import PyprojectEdit


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedPackage:
    """Holds one package of the set."""

    build: PackageBuild
    # The requirement that it meets once it is installed, with its extras. That may lack the label.
    pin: Dependency
    # The file to install, and the address that lists it. The file is None if the installed package stays.
    file: IndexFile | None = field(repr=False)
    source: str = field(default="", repr=False)

    @property
    def project(self) -> str:
        """Return the package's normalised name."""
        return self.build.project

    @property
    def installed_version(self) -> Version:
        """Return the version that the package's own metadata gives."""
        assert self.pin.pin is not None
        return self.pin.pin

    @property
    def is_sdist(self) -> bool:
        """Return whether it has to be built from source."""
        return self.file is not None and self.file.name.wheel is None


@dataclass(frozen=True, slots=True, kw_only=True)
class SetIndex:
    """Names the index that the set was found on."""

    # It may hold a login.
    address: str = field(repr=False)
    # Who named it: `--index-url`, the SDK's profile, or the installer's own settings.
    named_by: Literal["user", "profile", "installer"]
    # Another family's index has other bytes under the same names.
    is_family: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class InstallPlan:
    """Holds all that is needed to install, lock or check a set."""

    request: Request
    machine: Machine
    profile: Profile | None
    members: Mapping[str, PlannedPackage]
    # The members that were asked for, with the one that decides the set first.
    named: tuple[str, ...]
    # What the installer chooses: what the members need outside the set, and what else was asked for.
    dependencies: tuple[Dependency, ...]
    also_asked: tuple[Dependency, ...]
    # The single wheels among `--find-links`, which uv does not take as such. The newest come last.
    named_wheels: tuple[Pick, ...]
    # None if only `--find-links` was read.
    index: SetIndex | None
    settings: InstallerSettings
    interpreter: Interpreter
    project: Project | None
    # The project's environment has yet to be made, from that interpreter.
    needs_environment: bool
    pyproject_edit: "PyprojectEdit | None" = None

    @property
    def settled(self) -> dict[str, Pick]:
        """Return the ordinary packages whose file is settled: by a uv project, or by being named."""
        synced = self.pyproject_edit.synced if self.pyproject_edit else ()
        picks = (*self.named_wheels, *synced)
        return {pick.project: pick for pick in picks if pick.project not in self.members}

    def rival_tritons(self, destination: Destination) -> list[InstalledBuild]:
        """Return the installed tritons of other names, which share their files with the set's."""
        if not any(name in self.members for name in PYTORCH.tritons):
            return []
        others = [name for name in PYTORCH.tritons if name not in self.members]
        return [destination.installed[name] for name in others if name in destination.installed]

    def is_in_place(self, project: str, destination: Destination) -> bool:
        """Return whether the very file that was chosen for a member is installed already."""
        member, present = self.members[project], destination.installed.get(project)
        if present is None or present.version != member.build.version or not is_wholly_installed(present):
            return False
        if member.file is None:
            return True
        # A rival may have overwritten any of triton's files.
        if project in PYTORCH.tritons and self.rival_tritons(destination):
            return False
        if present.metadata.gpu_record != member.build.metadata.gpu_record:
            return False
        if present.package.origin:
            return unquote(redact_url(present.package.origin)) == unquote(redact_url(member.file.url))
        # In a family's index, one version stands for different builds. So it may with no label.
        shows_build = member.build.label is not None or member.build.torch_label is not None
        is_family = self.index is not None and self.index.is_family
        return shows_build and present.label == member.build.label and not is_family


@dataclass(frozen=True, slots=True)
class Replacement:
    """Says that an installed package will be replaced, and why."""

    project: str
    installed: str
    # A version, a range for an ordinary dependency, or None if the package is only removed.
    new: str | None
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    """Describes the set that `choose` found, and what installing it would change."""

    # Full pins, with their extras, and then the ordinary packages that were asked for, as they were typed.
    requirements: tuple[str, ...]
    # Without credentials.
    index_url: str
    # Such as "ROCm 7.12.0".
    sdk: str
    gpus: tuple[str, ...]
    python: str
    reasons: tuple[str, ...]
    findings: tuple[Finding, ...]
    # The projects of the set that are installed already, and stay.
    kept: tuple[str, ...] = ()
    replacements: tuple[Replacement, ...] = ()
    # What nothing showed, and was taken to be so.
    assumptions: tuple[str, ...] = ()
    # For a uv project: the change to its pyproject.toml, as a unified diff.
    pyproject_diff: str = ""
    # For `install`, `write_lock` and `check`. Its contents are not part of the interface.
    plan: InstallPlan = field(repr=False, compare=False)

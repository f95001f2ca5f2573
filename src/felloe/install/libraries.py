"""The part of the check that `felloe verify --env` does: libraries, symbols and GPU code, read from files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from felloe.errors import Error
from felloe.findings import Finding
from felloe.install.destination import Destination
from felloe.sdk import built_in_profiles
from felloe.sdk.targets import GpuRules, GpuTarget

# The step `versions` reports these for the set, and other packages' requirements are not its business.
_ABOUT_REQUIREMENTS = ("requirement-conflict",)


@dataclass(frozen=True, slots=True)
class LibraryCheck:
    """Holds the errors in the set's packages, and what else a user should know about the environment."""

    errors: list[Finding]
    warnings: list[Finding]
    # Why nothing could be checked.
    obstacle: str | None = None


def check_libraries(destination: Destination, judged: Collection[str], gpus: Sequence[str]) -> LibraryCheck:
    """Verify the environment. An error outside the projects in `judged` becomes a warning."""
    from felloe.verify import VerifyOptions, verify_environment

    rules = GpuRules(built_in_profiles())
    known_gpus = tuple(gpu for gpu in gpus if rules.vendor(GpuTarget.parse(gpu)))
    try:
        verification = verify_environment(destination.interpreter.executable, VerifyOptions(gpu=known_gpus))
    except Error as error:
        return LibraryCheck([], [], error.message)
    errors, warnings = [], []
    for finding in verification.findings:
        # A set need not have any GPU code of its own.
        is_about_nothing = finding.code == "gpu-unknown" and not finding.path
        if finding.code in _ABOUT_REQUIREMENTS or is_about_nothing:
            continue
        is_of_set = _concerns(finding, judged, destination)
        if finding.severity == "error" and is_of_set:
            errors.append(finding)
        elif finding.severity == "error":
            warnings.append(replace(finding, severity="warning"))
        elif is_of_set:
            warnings.append(finding)
    return LibraryCheck(errors, warnings)


def _concerns(finding: Finding, projects: Collection[str], destination: Destination) -> bool:
    # Where several packages are installed, a path begins with its project.
    if len(destination.installed) == 1:
        return destination.installed.keys() <= set(projects)
    paths = finding.files or (finding.path,)
    return any(path.partition(":")[0] in projects for path in paths)

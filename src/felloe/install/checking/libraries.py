"""The part of the check that `felloe verify --env` does: libraries, symbols and GPU code, read from files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.install.destination import Destination
from felloe.resolve import Rules
from felloe.sdk import built_in_profiles
from felloe.sdk.targets import GpuRules, GpuTarget

# The step `versions` reports these for the set, and other packages' requirements are not its business.
_ABOUT_REQUIREMENTS = (codes.REQUIREMENT_CONFLICT,)


@dataclass(frozen=True, slots=True)
class LibraryCheck:
    """Holds the errors in the set's packages, and what else a user should know about the environment."""

    errors: list[Finding]
    warnings: list[Finding]
    # The projects that the errors are in.
    failed_projects: list[str]
    # Why nothing could be checked.
    obstacle: str | None = None


def check_libraries(
    destination: Destination, rules: Rules, judged: Collection[str], gpus: Sequence[str]
) -> LibraryCheck:
    """Verify the environment. An error outside the projects in `judged` becomes a warning."""
    from felloe.verify import VerifyOptions, verify_environment

    built_in = GpuRules(built_in_profiles())
    known_gpus = tuple(gpu for gpu in gpus if built_in.vendor(GpuTarget.parse(gpu)))
    try:
        verification = verify_environment(destination.interpreter.executable, VerifyOptions(gpu=known_gpus))
    except Error as error:
        return LibraryCheck([], [], [], error.message)
    result = LibraryCheck([], [], [])
    for finding in verification.findings:
        # A set need not have any GPU code of its own.
        is_about_nothing = finding.code == codes.GPU_UNKNOWN and not finding.path
        if finding.code in _ABOUT_REQUIREMENTS or is_about_nothing:
            continue
        projects = [name for name in _projects_of(finding, destination) if name in judged]
        # Some of an SDK's libraries are only for newer GPUs, and torch does without them on the rest.
        is_optional = finding.code == codes.GPU_NOT_COVERED and all(map(rules.owner, projects))
        if finding.severity == "error" and projects and not is_optional:
            result.errors.append(finding)
            result.failed_projects.extend(projects)
        elif finding.severity == "error":
            result.warnings.append(replace(finding, severity="warning"))
        elif projects:
            result.warnings.append(finding)
    return result


def _projects_of(finding: Finding, destination: Destination) -> list[str]:
    # Where several packages are installed, a finding names its project.
    if len(destination.installed) == 1:
        return list(destination.installed)
    return [finding.project]

"""Whether installed packages are one set, going by their metadata and libraries. Nothing is imported."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, permutations

from packaging.utils import canonicalize_name

from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.install.destination import Destination
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.requirements import Dependency, walk_requirements
from felloe.resolve import (
    InstalledBuild,
    Rules,
    check_version_pairs,
    extension_conflict,
    labels_agree,
    slimmed_conflict,
)
from felloe.sdk import built_in_profiles
from felloe.sdk.device_extras import ALL_GPUS
from felloe.sdk.targets import GpuRules, GpuTarget

Packages = Mapping[str, InstalledBuild]


def related_packages(destination: Destination, rules: Rules) -> dict[str, InstalledBuild]:
    """Return torch, its companions, triton and the SDKs' packages, in that order."""
    names = [name for name in destination.installed if name in TORCH_PROJECTS or rules.owner(name)]
    names.sort(key=lambda name: (name != TORCH, name not in TORCH_PROJECTS, name))
    return {name: destination.installed[name] for name in names}


def without_strays(
    destination: Destination, rules: Rules, packages: Packages, wanted: Sequence[Dependency]
) -> dict[str, InstalledBuild]:
    """Drop the SDK's packages of another build than the first package's, unless something needs them."""
    if not packages:
        return {}
    first = next(iter(packages.values()))
    kept = {}
    for name, package in packages.items():
        if name in TORCH_PROJECTS or labels_agree(rules, first, package, None):
            kept[name] = package
    while True:
        needed = {dependency.project for _, dependency in _requirements(destination, kept, wanted)}
        missing = (needed & packages.keys()) - kept.keys()
        if not missing:
            return {name: package for name, package in packages.items() if name in kept}
        kept |= {name: packages[name] for name in missing}


def disagreements(
    destination: Destination, rules: Rules, packages: Packages, wanted: Sequence[Dependency]
) -> Iterator[str]:
    """Yield what is wrong with `packages` as a set. The first of them gives the build."""
    required: dict[str, Dependency] = {}
    for by, dependency in _requirements(destination, packages, wanted):
        present = destination.installed.get(dependency.project)
        subject = f"{by} needs {dependency}" if by else f"{dependency} is asked for"
        if present is None:
            yield f"{subject}, which is not installed"
        elif not dependency.allows(present.version):
            yield f"{subject}, and {present.version} is installed"
        elif by and (dependency.pin or dependency.project not in required):
            required[dependency.project] = dependency
    yield from _label_disagreements(rules, packages, required)
    for leader, follower in permutations(packages.values(), 2):
        conflict = check_version_pairs(rules, leader, follower)
        if conflict:
            yield conflict.reason
    tritons = [name for name in PYTORCH.tritons if name in packages]
    if len(tritons) > 1:
        yield f"{' and '.join(tritons)} are both installed, and overwrite each other's files"


def _label_disagreements(
    rules: Rules, packages: Packages, required: Mapping[str, Dependency]
) -> Iterator[str]:
    # The first package of each SDK speaks for the rest.
    leads: dict[str, InstalledBuild] = {}
    torch = packages.get(TORCH)
    for package in packages.values():
        if torch and package.torch_label:
            # A build for another minor version of the SDK is never chosen, but does work.
            conflict = extension_conflict(rules, torch, package, any_minor=True)
            if conflict:
                yield conflict.reason
            continue
        dependency = required.get(package.project)
        rivals = [lead for lead in leads.values() if not labels_agree(rules, lead, package, dependency)]
        if rivals:
            theirs, ours = rules.describe(package.label), rules.describe(rivals[0].label)
            yield f"{package} is built for {theirs}, and {rivals[0]} for {ours}"
        elif package.label:
            leads.setdefault(package.label.sdk, package)


def missing_gpu_code(
    destination: Destination, rules: Rules, packages: Iterable[InstalledBuild], gpus: Sequence[str]
) -> Iterator[str]:
    """Yield each absent device package and each wheel that was slimmed for other GPUs.

    In both cases the GPU shows as available, and every kernel fails.
    """
    named = [canonicalize_name(gpu) for gpu in gpus if gpu != ALL_GPUS]
    for package in packages:
        conflict = slimmed_conflict(rules, package, package.metadata.gpu_record, gpus)
        if conflict:
            yield conflict.reason
        declared = rules.devices(package.metadata)
        devices = {gpu: declared.by_target[gpu] for gpu in declared.gpus}
        if not devices:
            continue
        absent = {gpu: _absent_for_extra(destination, package, extra) for gpu, extra in devices.items()}
        for gpu in named:
            if absent.get(gpu):
                yield f"on {gpu}, {package} needs {', '.join(absent[gpu])}, which is not installed"
            elif gpu not in devices and package.project == TORCH:
                yield f"{package} has no device extra for {gpu}"
        if package.project == TORCH and not gpus and all(absent.values()):
            yield f"{package} is installed without any of its device extras, so it has no GPU kernels"


def _absent_for_extra(destination: Destination, package: InstalledBuild, extra: str) -> list[str]:
    absent = []
    for dependency in destination.environment.dependencies(package.metadata, extra):
        present = destination.installed.get(dependency.project)
        if present is None or not dependency.allows(present.version):
            absent.append(str(dependency))
    return absent


def _requirements(
    destination: Destination, packages: Packages, wanted: Sequence[Dependency]
) -> Iterator[tuple[InstalledBuild | None, Dependency]]:
    """Yield what the user and the packages require, with what the extras in those add."""

    def dependencies(project: str, extra: str) -> list[Dependency]:
        return destination.environment.dependencies(packages[project].metadata, extra)

    def find(dependency: Dependency) -> str | None:
        return dependency.project if dependency.project in packages else None

    walk = walk_requirements(wanted=wanted, packages=packages, find=find, dependencies=dependencies)
    for needer, dependency in walk:
        yield packages.get(needer or ""), dependency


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


def check_libraries(destination: Destination, judged: Collection[str], gpus: Sequence[str]) -> LibraryCheck:
    """Verify the environment. An error outside the projects in `judged` becomes a warning."""
    from felloe.verify.environment import diagnose
    from felloe.verify.options import VerifyOptions

    built_in = GpuRules(built_in_profiles())
    known_gpus = tuple(gpu for gpu in gpus if built_in.vendor(GpuTarget.parse(gpu)))
    try:
        diagnosis = diagnose(destination.interpreter.executable, VerifyOptions(gpu=known_gpus))
    except Error as error:
        return LibraryCheck([], [], [], error.message)
    result = LibraryCheck([], [], [])
    for finding in chain.from_iterable(fault.findings for fault in diagnosis.faults):
        # A set need not have any GPU code of its own.
        is_about_nothing = finding.code == codes.GPU_UNKNOWN and not finding.path
        if finding.code in _ABOUT_REQUIREMENTS or is_about_nothing:
            continue
        projects = [name for name in _projects_of(finding, destination) if name in judged]
        if finding.severity == "error" and projects:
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

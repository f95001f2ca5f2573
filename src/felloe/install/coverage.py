"""Whether a build has code for the GPU, and whether the driver can run it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from felloe.errors import Error
from felloe.install.target import InstallTarget
from felloe.pytorch.labels import Label
from felloe.pytorch.projects import TORCH
from felloe.resolve import InstalledBuild, PackageBuild
from felloe.sdk import Profile, TorchBuilds
from felloe.sdk.device_extras import ALL_GPUS
from felloe.sdk.targets import GpuTarget


@dataclass(frozen=True, slots=True)
class Coverage:
    """Holds why a build cannot run on the machine, or else what had to be assumed to say that it can."""

    problem: str | None = None
    assumptions: tuple[str, ...] = ()


def check_coverage(target: InstallTarget, system: str, torch: PackageBuild) -> Coverage:
    """Hold one torch against the GPUs and the driver: by its own files if it is installed, else by table."""
    label = torch.label
    profile = target.rules.profiles.get(label.sdk) if label else None
    if label is None or profile is None or profile.install.host_only or torch.project != TORCH:
        return Coverage()
    gpus = [gpu for gpu in target.gpus_for(profile) if gpu != ALL_GPUS]
    sdk = target.rules.describe(label)
    rows, is_newer = _rows_for(profile, label, torch.version, torch.processor)
    row = rows[0] if rows else None
    assumptions = []

    code = _code_in_files(torch)
    is_stated = bool(code or target.rules.devices(torch.metadata) or torch.metadata.gpu_record)
    # The table describes published builds, and not one from source.
    if not code and row and torch.evidence != "files":
        code = row.code
    lacking = _without_code(target, code, gpus, label, is_newer and not is_stated)
    if lacking:
        return Coverage(f"it has no kernels for {', '.join(lacking)}")
    if gpus and not is_stated:
        basis = "nothing says otherwise"
        if code and is_newer:
            basis = f"{sdk} is newer than felloe's table, and the builds before it rule out only older GPUs"
        elif code:
            basis = f"PyTorch's builds for {sdk} do"
        assumptions.append(f"{torch} has code for {', '.join(gpus)}, as {basis}")

    if row is None:
        return Coverage(None, tuple(assumptions))
    driver = _driver_version(target, profile)
    problem = _driver_problem(row, label, driver, system)
    oldest = _oldest_driver(row, system)
    if is_newer:
        assumptions.append(f"the driver runs {sdk}, which is newer than felloe's table")
    elif oldest and driver is None:
        assumptions.append(f"the driver will be {oldest} or newer, as {sdk} needs")
    return Coverage(problem, tuple(assumptions))


def sdk_problem(target: InstallTarget, system: str, profile: Profile, version: Version) -> str | None:
    """Return why no torch that is built for this version of the SDK would run, if that is so."""
    label = Label(profile.name, version)
    # A GPU that was named may be another machine's, so the builds for either processor may serve it.
    processor = None if target.given_gpus else target.machine.processor
    rows, is_newer = _rows_for(profile, label, None, processor)
    if processor is None:
        rows += _rows_for(profile, label, None, "aarch64")[0]
    if not rows:
        return None
    gpus = [gpu for gpu in target.gpus_for(profile) if gpu != ALL_GPUS]
    lacking = min((_without_code(target, row.code, gpus, label, is_newer) for row in rows), key=len)
    if lacking:
        return f"it has no kernels for {', '.join(lacking)}"
    return _driver_problem(rows[0], label, _driver_version(target, profile), system)


def driver_runs_nothing(target: InstallTarget, system: str, profile: Profile) -> bool:
    """Return whether the driver is too old for every build in the profile's table."""
    rows = profile.install.builds
    return bool(rows) and all(older_driver(target, profile, _oldest_driver(row, system)) for row in rows)


def older_driver(target: InstallTarget, profile: Profile, oldest: str | None) -> str | None:
    """Return the complaint about a driver that is older than `oldest`."""
    return _too_old(_driver_version(target, profile), oldest)


def _rows_for(
    profile: Profile, label: Label, torch: Version | None, processor: str | None
) -> tuple[list[TorchBuilds], bool]:
    """Return the rows that may describe a build, and whether its SDK is newer than all that have one."""
    table = [row for row in profile.install.builds if not row.processors or processor in row.processors]
    if not table or not label.has_version:
        return [], False
    rows: list[TorchBuilds] = []
    for row in table:
        if not any(label.is_within(Version(prefix)) for prefix in row.versions):
            continue
        if not row.torch:
            return [*rows, row], False
        if torch is None or SpecifierSet(row.torch).contains(torch.base_version):
            rows.append(row)
    newest = max(table, key=_newest_version)
    if not rows and label.build > _newest_version(newest):
        return [newest], True
    return rows, False


def _newest_version(row: TorchBuilds) -> Version:
    return max(map(Version, row.versions))


def _code_in_files(torch: PackageBuild) -> Sequence[str]:
    # With device extras, the code is in other packages.
    if not isinstance(torch, InstalledBuild) or any("device" in extra for extra in torch.metadata.extras):
        return ()
    from felloe.pytorch import built_targets, find_torch

    try:
        return built_targets(find_torch(torch.package.dist_info.parent / TORCH))
    except (Error, OSError):
        return ()


def _without_code(
    target: InstallTarget, code: Sequence[str], gpus: Sequence[str], label: Label, is_newer: bool
) -> list[str]:
    """Return the GPUs that run none of `code`. An SDK that `is_newer` than that list may add later ones."""
    if not code:
        return []
    rules = target.rules.gpu_rules
    built = [GpuTarget.parse(name) for name in code]
    lacking = []
    for gpu in gpus:
        if is_newer and _generation(gpu) > max(map(_generation, code)):
            continue
        if not any(rules.runs_on(each, GpuTarget(gpu), sdk_version=label.build.public) for each in built):
            lacking.append(gpu)
    return lacking


def _generation(target: str) -> int:
    cuda = GpuTarget.parse(target).cuda
    return cuda.capability if cuda else 0


def _driver_version(target: InstallTarget, profile: Profile) -> str | None:
    driver = target.driver_for(profile) or ""
    return driver if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", driver) else None


def _oldest_driver(row: TorchBuilds, system: str) -> str | None:
    return {str(name): version for name, version in row.oldest_driver.items()}.get(system)


def _driver_problem(row: TorchBuilds, label: Label, driver: str | None, system: str) -> str | None:
    is_later_major = label.build.major > _newest_version(row).major
    is_known_driver = driver and row.last_driver and Version(driver).major <= Version(row.last_driver).major
    if is_later_major and is_known_driver:
        return f"it needs a later driver than this one, {driver}"
    return _too_old(driver, _oldest_driver(row, system))


def _too_old(driver: str | None, oldest: str | None) -> str | None:
    if not driver or not oldest or Version(driver) >= Version(oldest):
        return None
    # Jetson's driver states only its branch, as 580.00.
    if Version(driver) == Version(str(Version(oldest).major)):
        return None
    return f"it needs driver {oldest}, and this one is {driver}"

"""Diagnosing an installed environment, without importing any of it."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from felloe.binary import Target
from felloe.environment import (
    InstalledPackage,
    Interpreter,
    find_python,
    inspect_interpreter,
    python_in,
    read_installed_packages,
)
from felloe.environment.plans import installed_plan, wheel_name
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.gpu_code import GpuSurvey
from felloe.hardware import detect
from felloe.platforms import Python, platform_for_set, platform_for_target, stale_builds
from felloe.sdk import Catalog
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.verify.audience import User
from felloe.verify.builds import describe_frameworks
from felloe.verify.checks import check_installed
from felloe.verify.environment_graph import EnvironmentGraph, EnvironmentSite
from felloe.verify.options import VerifyOptions
from felloe.verify.report import EnvironmentSummary, Reporter, Verification
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# These concern other machines, or how a wheel was made. They tell this machine's user nothing.
_FOR_PUBLISHERS = (
    codes.SEARCH_PATH_LEAK,
    codes.NEEDS_LIBPYTHON,
    codes.PAGE_SIZE,
    codes.SEGMENT_LAYOUT,
    codes.BUNDLED_STUB,
)
# What an extension lacks when it was built for another torch.
_SIGNS_OF_ANOTHER_BUILD = (codes.LIBRARY_MISSING, codes.SYMBOL_MISSING)


@dataclass(frozen=True, kw_only=True)
class _Installation:
    path: str
    # None for a folder of packages that has no Python of its own.
    executable: str | None
    python: Python
    platform_tag: str
    markers: dict[str, str]
    packages: list[InstalledPackage]


def verify_environment(
    python: str | os.PathLike[str] | None = None, options: VerifyOptions | None = None
) -> Verification:
    """Check what is installed for a Python, or in an environment's or a site-packages folder.

    The default is `options.env`, or else the running Python. Libraries are looked for as an import in this
    process's environment would, with its LD_LIBRARY_PATH. Without `options.gpu`, the GPUs are this machine's.
    """
    options = options or VerifyOptions()
    report = Reporter(options)
    environment = _examine(os.fspath(python or options.env or sys.executable))
    target = Target.from_tag(environment.platform_tag)
    catalog = Catalog(target.system, options.profiles())
    survey = GpuSurvey(GpuRules(catalog.profiles), jobs=options.jobs)
    gpus = _gpus(survey.rules, options)
    find_stale = partial(stale_builds, target=target, python=environment.python)
    plans = [installed_plan(package, find_stale, gpu_code=bool(gpus)) for package in environment.packages]
    frameworks: list[str] = []
    if plans:
        wheel_set = _installed_set(environment, plans, catalog, options)
        findings = report.sift_set(check_installed(wheel_set, environment.markers, survey, gpus), wheel_set)
        report.add(_for_a_user(findings, gpus_were_named=bool(options.gpu)))
        frameworks = describe_frameworks(wheel_set)
    verification = report.finish()
    summary = EnvironmentSummary(
        path=environment.path,
        python=str(environment.python),
        platform=environment.platform_tag,
        package_count=len(plans),
        frameworks=tuple(frameworks),
        gpus=tuple(map(str, gpus)),
        remedies=_remedies(verification.findings),
    )
    return replace(verification, environment=summary)


def _examine(given: str) -> _Installation:
    """Describe what `--env` names: a Python, its environment's folder, or a folder of packages."""
    if not os.path.isdir(given) or python_in(given):
        return _examine_python(find_python(given, "--env"))
    packages = list(read_installed_packages([given]).values())
    if not packages:
        raise SettingsError(
            f"{given}, which --env gives, is neither an environment nor a folder of installed packages",
            "name a Python, the folder of a virtual environment, or a site-packages folder",
        )
    executable = _python_above(Path(given))
    if executable:
        return _examine_python(executable)

    # The packages have no Python of their own, so this one stands in for all that their tags do not tell.
    interpreter = inspect_interpreter(sys.executable, run_hooks=False)
    python = _python_of(packages) or _kind_of(interpreter)
    version = {"python_version": f"3.{python.minor}", "python_full_version": f"3.{python.minor}.99"}
    return _Installation(
        path=os.path.abspath(given),
        executable=None,
        python=python,
        platform_tag=_platform_tag(interpreter),
        markers=interpreter.markers | version,
        packages=packages,
    )


def _examine_python(executable: str) -> _Installation:
    interpreter = inspect_interpreter(executable, run_hooks=False)
    return _Installation(
        path=interpreter.prefix,
        executable=executable,
        python=_kind_of(interpreter),
        platform_tag=_platform_tag(interpreter),
        markers=interpreter.markers,
        packages=list(interpreter.packages.values()),
    )


def _kind_of(interpreter: Interpreter) -> Python:
    implementation = "pp" if interpreter.markers["implementation_name"] == "pypy" else "cp"
    minor = int(interpreter.version.split(".")[1])
    abi = interpreter.tags[0].split("-")[1]
    return Python(implementation, minor, is_free_threaded=abi.endswith("t"))


def _platform_tag(interpreter: Interpreter) -> str:
    platforms = [tag.rpartition("-")[2] for tag in interpreter.tags]
    # A versioned tag says more than the plain one, which may come first.
    for platform in platforms:
        if re.search(r"_\d+_\d+_", platform):
            return platform
    return platforms[0]


def _python_above(folder: Path) -> str | None:
    """Return the Python of the virtual environment whose site-packages this is."""
    if folder.resolve().name == "site-packages":
        for parent in folder.resolve().parents[:3]:
            if (parent / "pyvenv.cfg").is_file():
                return python_in(parent)
    return None


def _python_of(packages: list[InstalledPackage]) -> Python | None:
    """Return the one CPython that the packages' wheels were for, if there is one."""
    pythons = set()
    for package in packages:
        for abi in wheel_name(package).abis:
            match = re.fullmatch(r"cp3(\d+)(t?)", abi)
            if match:
                pythons.add(Python("cp", int(match[1]), is_free_threaded=bool(match[2])))
    if len(pythons) != 1:
        return None
    return pythons.pop()


def _gpus(rules: GpuRules, options: VerifyOptions) -> list[GpuTarget]:
    def detected() -> list[str]:
        names = []
        for gpu in detect().gpus:
            name = gpu.runs_as or gpu.target
            if gpu.visible and name and rules.vendor(GpuTarget.parse(name)):
                names.append(name)
        return names

    return rules.parse_flags(options.gpu or ["native"], detected)


def _installed_set(
    environment: _Installation, plans: list[Plan], catalog: Catalog, options: VerifyOptions
) -> WheelSet:
    target = Target.from_tag(environment.platform_tag)
    platform = platform_for_set(plans)
    if not platform.target.overlaps(target):
        platform = platform_for_target(target)
    folders = Counter(package.dist_info.parent for package in environment.packages)
    packages_folder = folders.most_common(1)[0][0].resolve().as_posix()
    excluded = Patterns("--exclude", options.exclude, target.system.ignores_case)
    graph = EnvironmentGraph(
        EnvironmentSite(plans, packages_folder), platform, catalog, excluded, environment.executable
    )
    return WheelSet(graph, User(environment.python))


def _remedies(findings: Sequence[Finding]) -> tuple[str, ...]:
    """Return what to do about the errors, or about the warnings if there is no error."""
    errors = [finding for finding in findings if finding.severity == "error"]
    warnings = [finding for finding in findings if finding.severity == "warning"]
    mismatched = {finding.project for finding in errors if finding.code == codes.BUILD_MISMATCH}
    hints = []
    for finding in errors or warnings:
        follows_from_mismatch = finding.code in _SIGNS_OF_ANOTHER_BUILD and finding.project in mismatched
        if finding.hint and not follows_from_mismatch:
            hints.append(finding.hint)
    return tuple(dict.fromkeys(hints))


def _for_a_user(findings: list[Finding], *, gpus_were_named: bool) -> Iterator[Finding]:
    """Yield what bears on this machine, and what was not checked."""
    for finding in findings:
        if finding.severity == "note" and finding.code != codes.NOT_CHECKED:
            continue
        if finding.severity == "warning" and finding.code in _FOR_PUBLISHERS:
            continue
        # An environment need not hold any GPU code.
        if finding.code == codes.GPU_UNKNOWN and not finding.path and not gpus_were_named:
            continue
        yield finding

"""What a package was built for: from its label, its file name, its requirements or its installed files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from felloe.environment import InstalledPackage
from felloe.errors import FormatError
from felloe.pytorch import VERSION_FILE, read_cxx11_abi
from felloe.pytorch.labels import (
    Label,
    TorchLabel,
    expected_cxx11_abi,
    label_from_version_file,
    parse_torch_label,
)
from felloe.pytorch.projects import TORCH, TORCH_PROJECTS
from felloe.requirements import Environment, PackageMetadata, dependencies_by_extra, valid_dependencies
from felloe.resolve.rules import Rules
from felloe.sdk import processor_named
from felloe.wheel.gpu_record import GPU_RECORD, GpuRecord, parse_gpu_record

Evidence = Literal["label", "requirements", "files"]


@dataclass(frozen=True, slots=True, kw_only=True)
class PackageBuild:
    """Describes one package, and what it was built for."""

    project: str
    # With the label of its file name, even if its metadata leaves that off.
    version: Version
    metadata: PackageMetadata
    # The SDK, and what shows it.
    label: Label | None
    evidence: Evidence = "label"
    # Of an extension: the torch that its label names.
    torch_label: TorchLabel | None = None
    # Of torch: whether it has libstdc++'s C++11 ABI. None where there is no choice of ABI.
    cxx11_abi: bool | None = None
    # Of torch: the processor that its platform tags name, if profiles have a name for that.
    processor: str | None = None

    def __str__(self) -> str:
        return f"{self.project} {self.version}"


@dataclass(frozen=True, slots=True, kw_only=True)
class InstalledBuild(PackageBuild):
    """Describes an installed package, and what it was built for."""

    package: InstalledPackage


def describe_wheel(
    project: str,
    version: Version,
    requires: Iterable[str] | PackageMetadata,
    rules: Rules,
    *,
    environment: Environment | None = None,
    platforms: Sequence[str] = (),
) -> PackageBuild:
    """Say what a wheel was built for, from the version in its file name and its Requires-Dist.

    `platforms` are its platform tags. Without an `environment`, every marker is taken to hold.
    """
    metadata = requires if isinstance(requires, PackageMetadata) else _metadata_of(requires)
    label = rules.label(project, version)
    if project != TORCH:
        torch_label = parse_torch_label(version.local)
        build = PackageBuild(
            project=project, version=version, metadata=metadata, label=label, torch_label=torch_label
        )
        is_compiled = bool(platforms) and "any" not in platforms
        if label is None and is_compiled and project not in TORCH_PROJECTS and not rules.owner(project):
            return _with_required_sdk(build, rules, environment)
        return build
    system = environment.markers["sys_platform"] if environment else None
    return PackageBuild(
        project=project,
        version=version,
        metadata=metadata,
        label=label or _label_from_requirements(metadata, rules, environment),
        evidence="label" if label else "requirements",
        cxx11_abi=expected_cxx11_abi(version, platforms, system),
        processor=processor_named(" ".join(platforms)),
    )


def describe_folder(name: str, rules: Rules) -> PackageBuild | None:
    """Say what the wheels in a folder such as `cu130torch2.14.1` are for, if its name is such a label."""
    try:
        build = describe_wheel("folder", Version(f"0+{name}"), (), rules)
    except InvalidVersion:
        return None
    return build if build.torch_label and len(build.torch_label.version.release) > 1 else None


def describe_installed(package: InstalledPackage, rules: Rules, environment: Environment) -> InstalledBuild:
    """Say what an installed package was built for. Nothing of it is imported."""
    version = package.labelled_version()
    metadata = _metadata_of(
        package.requires,
        extras=package.extras,
        omits_label=version != package.version,
        gpu_record=_gpu_record(package),
    )
    platforms = [tag.platform for tag in package.tags()]
    build = describe_wheel(
        package.project, version, metadata, rules, environment=environment, platforms=platforms
    )
    label, evidence, cxx11_abi = build.label, build.evidence, build.cxx11_abi
    if package.project == TORCH:
        folder = package.dist_info.parent / TORCH
        if label is None or (evidence == "requirements" and not label.has_version):
            from_files = label_from_version_file(_read(folder / VERSION_FILE), rules.profiles.values())
            if from_files is not None:
                label, evidence = from_files, "files"
        stated_abi = read_cxx11_abi(folder)
        if stated_abi is not None and cxx11_abi is not None:
            cxx11_abi = stated_abi
    return InstalledBuild(
        project=package.project,
        version=version,
        metadata=metadata,
        label=label,
        evidence=evidence,
        torch_label=build.torch_label,
        cxx11_abi=cxx11_abi,
        processor=build.processor,
        package=package,
    )


def _with_required_sdk(build: PackageBuild, rules: Rules, environment: Environment | None) -> PackageBuild:
    """Give an extension with no label the SDK whose runtime it requires, if it does."""
    dependencies = dependencies_by_extra(build.metadata)[""]
    if environment is not None:
        dependencies = environment.dependencies(build.metadata)
    if build.torch_label is None and not any(dependency.project == TORCH for dependency in dependencies):
        return build
    label = rules.runtime_required(dependencies)
    return replace(build, label=label, evidence="requirements") if label else build


def _gpu_record(package: InstalledPackage) -> GpuRecord | None:
    text = _read(package.dist_info / GPU_RECORD)
    try:
        return parse_gpu_record(text.encode(), str(package)) if text else None
    except FormatError:
        # That must not stand in the way of replacing the package. `verify --env` reports it.
        return None


def _metadata_of(
    requires: Iterable[str],
    *,
    extras: Iterable[str] = (),
    omits_label: bool = False,
    gpu_record: GpuRecord | None = None,
) -> PackageMetadata:
    # Older installers took requirements that are no longer valid.
    valid = [dependency.text for dependency in valid_dependencies(requires)]
    return PackageMetadata(
        requires=tuple(valid),
        extras=tuple(map(canonicalize_name, extras)),
        omits_label=omits_label,
        gpu_record=gpu_record,
    )


def _label_from_requirements(
    metadata: PackageMetadata, rules: Rules, environment: Environment | None
) -> Label | None:
    anywhere = rules.label_from_requirements(dependencies_by_extra(metadata)[""])
    if anywhere is None or environment is None:
        return anywhere
    # PyTorch gives all of a release's wheels one list. Where markers exclude the SDK, it is a CPU build.
    return rules.label_from_requirements(environment.dependencies(metadata)) or rules.host_label


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""

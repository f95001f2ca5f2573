"""Whether two packages belong in one set. Choosing a set and checking an installed one both ask here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from felloe.pytorch.labels import Label, TorchLabel
from felloe.pytorch.projects import TORCH, TORCH_PROJECTS
from felloe.requirements import Dependency, PackageMetadata, dependencies_by_extra
from felloe.resolve.builds import PackageBuild
from felloe.resolve.rules import Rules
from felloe.sdk.device_extras import ALL_GPUS
from felloe.wheel.gpu_record import GpuRecord

_ABI_NAMES = {True: "the C++11 ABI", False: "the pre-C++11 ABI"}


class Labelled(Protocol):
    """What the name of a release, or a `PackageBuild`, says."""

    @property
    def project(self) -> str:
        """Return the project's name."""

    @property
    def version(self) -> Version:
        """Return the version, with its label."""

    @property
    def label(self) -> Label | None:
        """Return the SDK that it is built for."""

    @property
    def torch_label(self) -> TorchLabel | None:
        """Return the torch that it is built for."""


@dataclass(frozen=True, slots=True)
class Conflict:
    """Says why a release cannot be part of a set."""

    reason: str
    hint: str = ""
    # The projects of which another version might fit.
    culprits: frozenset[str] = frozenset()
    # The package has device extras, and none for the GPU.
    lacks_device_extra: bool = False
    # The build has no code for the GPU, or needs a newer driver.
    is_hardware: bool = False
    # An extension has no build for this torch.
    is_extension: bool = False


def labels_agree(rules: Rules, lead: Labelled, other: Labelled, dependency: Dependency | None) -> bool:
    """Return whether two packages are built for the same SDK.

    `dependency` is what some package requires of `other`. An exact one outranks the labels.
    """
    ours, theirs = lead.label, other.label
    if ours is None or theirs is None or ours == theirs:
        return True
    if ours.sdk != theirs.sdk:
        return _may_mix_sdks(rules, lead, ours, other, theirs)
    other_is_sdk = theirs.build == other.version
    if dependency and dependency.pin and (dependency.pin.local or other_is_sdk):
        return True
    if not (ours.has_version and theirs.has_version):
        both_are_dated = ours.build.local and theirs.build.local
        return other_is_sdk or not both_are_dated
    if not other_is_sdk:
        # torch's own packages spell their SDK alike. An extension may say only cu12, or rocm7.2 for 7.2.1.
        is_extension = not {lead.project, other.project} <= TORCH_PROJECTS
        if is_extension and _is_earlier_minor(rules, lead, ours, other, theirs):
            return True
        return is_extension and (ours.is_within(theirs.build) or theirs.is_within(ours.build))
    # A label of 7.14, or a requirement of 7.14.*, leaves the SDK's last number open.
    is_open = len(ours.build.release) < 3 or bool(dependency and dependency.specifier)
    is_stable = not (ours.build.is_prerelease or theirs.build.is_prerelease)
    return is_open and is_stable and ours.build.release[:2] == theirs.build.release[:2]


def _is_earlier_minor(rules: Rules, lead: Labelled, ours: Label, other: Labelled, theirs: Label) -> bool:
    """Return whether the SDK lets the extension of the two go beside a torch for a later minor version."""
    profile = rules.profiles.get(ours.sdk)
    if profile is None or not profile.install.later_minors_fit or ours.build.major != theirs.build.major:
        return False
    if lead.project in TORCH_PROJECTS:
        return theirs.build.minor <= ours.build.minor
    # Two extensions are each held against torch.
    return other.project not in TORCH_PROJECTS or ours.build.minor <= theirs.build.minor


def closeness(label: Label | None, torch_label: TorchLabel | None) -> tuple[Version, bool, Version]:
    """Return a key by which, of several builds that fit one torch, the nearest to it is the greatest."""
    sdk_version = label.order if label else Version("0")
    if torch_label is None:
        return sdk_version, False, Version("0")
    return sdk_version, not torch_label.or_later, torch_label.version


def _may_mix_sdks(rules: Rules, lead: Labelled, ours: Label, other: Labelled, theirs: Label) -> bool:
    if {lead.project, other.project} <= TORCH_PROJECTS:
        return False
    if ours.sdk not in rules.profiles or theirs.sdk not in rules.profiles:
        return True
    return rules.is_host_only(ours) or rules.is_host_only(theirs)


def extension_conflict(
    rules: Rules, torch: PackageBuild, extension: Labelled, *, any_minor: bool = False
) -> Conflict | None:
    """Return what an extension's label has against a torch: its version, its SDK or its C++ ABI.

    With `any_minor`, only the SDK's major version must agree.
    """
    if extension.project in TORCH_PROJECTS or rules.owner(extension.project):
        return None
    reason = _extension_mismatch(rules, torch, extension, any_minor)
    if reason is None:
        return None
    return Conflict(reason, "", frozenset((TORCH, extension.project)), is_extension=True)


def _extension_mismatch(
    rules: Rules, torch: PackageBuild, extension: Labelled, any_minor: bool
) -> str | None:
    name = f"{extension.project} {extension.version}"
    built_for = extension.torch_label
    if built_for and not built_for.allows(torch.version):
        partners = rules.pairs.partners(TORCH, torch.version, extension.project)
        if not _agrees(extension.version, partners):
            return f"{name} is built for torch {built_for}, not for {torch.version}"
    if not _sdk_suits_torch(rules, torch, extension, any_minor):
        theirs, ours = rules.describe(extension.label), rules.describe(torch.label)
        return f"{name} is built for {theirs}, and {torch} for {ours}"
    abi = built_for.cxx11_abi if built_for else None
    if abi is not None and torch.cxx11_abi is not None and abi != torch.cxx11_abi:
        return f"{name} has {_ABI_NAMES[abi]}, and {torch} has {_ABI_NAMES[torch.cxx11_abi]}"
    return None


def _sdk_suits_torch(rules: Rules, torch: PackageBuild, extension: Labelled, any_minor: bool) -> bool:
    ours, theirs = torch.label, extension.label
    if ours is None or theirs is None or rules.is_backend_sdk(theirs):
        return True
    if ours.sdk != theirs.sdk:
        # The CPU build of an extension would load beside any torch, and then have no kernels for the GPU.
        return rules.is_host_only(theirs) and (extension.torch_label is None or any_minor)
    if any_minor and ours.build.major == theirs.build.major:
        return True
    return labels_agree(rules, torch, extension, None)


def slimmed_conflict(
    rules: Rules, name: object, record: GpuRecord | None, gpus: Sequence[str]
) -> Conflict | None:
    """Return the conflict between a slimmed wheel and the GPUs that it must run on."""
    if record is None:
        return None
    unserved = [gpu for gpu in gpus if gpu != ALL_GPUS and not record.serves(gpu, rules.gpu_rules.could_use)]
    if not unserved:
        return None
    return Conflict(
        f"{name} was slimmed for {', '.join(record.targets)}, and lacks code for {', '.join(unserved)}",
        "install the whole wheel, or one that was slimmed for this GPU",
        is_hardware=True,
    )


def check_version_pairs(rules: Rules, leader: PackageBuild, follower: PackageBuild) -> Conflict | None:
    """Return what the table of pairs has against two packages whose metadata does not relate them."""
    partners = rules.pairs.partners(leader.project, leader.version, follower.project)
    if not partners or _agrees(follower.version, partners):
        return None
    if limits_on(leader.project, follower.metadata) or limits_on(follower.project, leader.metadata):
        return None
    return Conflict(
        f"{leader} goes with {partners[0]}, not with {follower.version}",
        f"if the two do work together, pass --pair '{pair_of(leader, follower)}'",
        frozenset((leader.project, follower.project)),
    )


def pair_of(leader: Labelled, follower: Labelled) -> str:
    """Return the value of `--pair` that lets the two go together."""
    return f"{leader.project}=={leader.version.base_version}:{follower.project}=={follower.version.public}"


def limits_on(project: str, metadata: PackageMetadata) -> list[Dependency]:
    """Return the requirements in `metadata` that limit the version of `project`."""
    dependencies = dependencies_by_extra(metadata)[""]
    return [each for each in dependencies if each.project == project and each.specifier]


def _agrees(version: Version, partners: Sequence[Dependency]) -> bool:
    # A pre-release counts as the release that it leads to.
    return any(each.allows(version) or each.allows(Version(version.base_version)) for each in partners)

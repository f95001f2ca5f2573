"""Whether two packages belong in one set. Choosing a set and checking an installed one both ask here."""

from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from felloe.repository.metadata import Dependency, PackageMetadata, dependencies_by_extra
from felloe.resolve.environment import Environment
from felloe.resolve.labels import Label
from felloe.resolve.rules import TORCH_PROJECTS, Rules, agrees


class Build(Protocol):
    """A release on an index, or an installed package."""

    @property
    def project(self) -> str: ...

    @property
    def version(self) -> Version: ...

    @property
    def label(self) -> Label | None: ...


@dataclass(frozen=True, slots=True)
class Conflict:
    reason: str
    hint: str = ""
    # The projects of which another version might fit.
    culprits: frozenset[str] = frozenset()
    # The GPU is what does not fit.
    device: bool = False


def active_dependencies(
    metadata: PackageMetadata, environment: Environment, extra: str = ""
) -> list[Dependency]:
    """What is needed with no extra, or what `extra` adds to that."""
    dependencies = dependencies_by_extra(metadata).get(extra, ())
    return [each for each in dependencies if environment.needs(each, extra)]


def labels_agree(rules: Rules, lead: Build, other: Build, dependency: Dependency | None) -> bool:
    """`dependency` is what some package requires of `other`. An exact one outranks the labels."""
    ours, theirs = lead.label, other.label
    if ours is None or theirs is None or ours == theirs:
        return True
    if ours.sdk != theirs.sdk:
        if ours.sdk not in rules.profiles or theirs.sdk not in rules.profiles:
            return not {lead.project, other.project} <= TORCH_PROJECTS
        on_host = rules.is_host_only(ours) or rules.is_host_only(theirs)
        return on_host and not {lead.project, other.project} <= TORCH_PROJECTS
    is_sdk = theirs.build == other.version
    if dependency and dependency.pin and (dependency.pin.local or is_sdk):
        return True
    if not (ours.has_version and theirs.has_version):
        return not (ours.build.local and theirs.build.local) or is_sdk
    # A label of 7.14, or a requirement of 7.14.*, leaves the SDK's last number open.
    is_open = len(ours.build.release) < 3 or bool(dependency and dependency.specifier)
    is_stable = not (ours.build.is_prerelease or theirs.build.is_prerelease)
    return is_sdk and is_open and is_stable and ours.build.release[:2] == theirs.build.release[:2]


def check_version_pairs(
    rules: Rules, leader: tuple[Build, PackageMetadata], follower: tuple[Build, PackageMetadata]
) -> Conflict | None:
    """What the table of pairs has against two packages whose metadata does not relate them."""
    (one, _), (two, _) = leader, follower
    partners = rules.partners(one.project, one.version, two.project)
    if not partners or agrees(two.version, partners):
        return None
    if limits_on(one.project, follower[1]) or limits_on(two.project, leader[1]):
        return None
    return Conflict(
        f"{one.project} {one.version} goes with {partners[0]}, not with {two.version}",
        f"if the two do work together, pass --pair '{pair_of(one, two)}'",
        frozenset((one.project, two.project)),
    )


def pair_of(leader: Build, follower: Build) -> str:
    """The value of `--pair` that lets the two go together."""
    return f"{leader.project}=={leader.version.base_version}:{follower.project}=={follower.version.public}"


def limits_on(project: str, metadata: PackageMetadata) -> list[Dependency]:
    return [
        each for each in dependencies_by_extra(metadata)[""] if each.project == project and each.specifier
    ]

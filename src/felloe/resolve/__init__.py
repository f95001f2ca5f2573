"""Choosing versions that go together: what a build was made for, and completing a set around torch."""

from felloe.resolve.admission import SetMember, describe_release, usable_devices
from felloe.resolve.builds import (
    InstalledBuild,
    PackageBuild,
    describe_folder,
    describe_installed,
    describe_wheel,
)
from felloe.resolve.catalog import OrdinaryPackages, PackageSource, Release, ReleaseCatalog, installed_release
from felloe.resolve.conflicts import (
    Conflict,
    check_version_pairs,
    closeness,
    extension_conflict,
    labels_agree,
    pair_of,
    slimmed_conflict,
)
from felloe.resolve.rules import Rules
from felloe.resolve.solver import PackageSet, Solver

__all__ = [
    "Conflict",
    "InstalledBuild",
    "OrdinaryPackages",
    "PackageBuild",
    "PackageSet",
    "PackageSource",
    "Release",
    "ReleaseCatalog",
    "Rules",
    "SetMember",
    "Solver",
    "check_version_pairs",
    "closeness",
    "describe_folder",
    "describe_installed",
    "describe_release",
    "describe_wheel",
    "extension_conflict",
    "installed_release",
    "labels_agree",
    "pair_of",
    "slimmed_conflict",
    "usable_devices",
]

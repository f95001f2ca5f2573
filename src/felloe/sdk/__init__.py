"""Profiles, which describe a vendor's SDK as data, and finding the SDK that one describes."""

from typing import TYPE_CHECKING

from felloe.sdk.catalog import Catalog, is_exact, is_library_name, unhashed
from felloe.sdk.install_table import FAMILY_PATTERN, Family, Install, SdkIndex, TorchBuilds, processor_named
from felloe.sdk.locating import Sdk, describe_probe, find_sdk, first_answer, how_to_name, locate
from felloe.sdk.profile import (
    Companion,
    Profile,
    SdkLayout,
    VendorWheel,
    VersionProbe,
    all_profiles,
    built_in_profiles,
    fill,
    load_profile,
    parse_sdk_spec,
    split_sdk_spec,
)

if TYPE_CHECKING:
    from felloe.sdk.build_sdk import BuildSdk, Lookups, find_build_sdk, profile_for_source

# Only a build needs these, so they are imported on first use.
_FOR_BUILDS = {
    "build_sdk": ("BuildSdk", "Lookups", "find_build_sdk", "profile_for_source"),
}

__all__ = [
    "FAMILY_PATTERN",
    "BuildSdk",
    "Catalog",
    "Companion",
    "Family",
    "Install",
    "Lookups",
    "Profile",
    "Sdk",
    "SdkIndex",
    "SdkLayout",
    "TorchBuilds",
    "VendorWheel",
    "VersionProbe",
    "all_profiles",
    "built_in_profiles",
    "describe_probe",
    "fill",
    "find_build_sdk",
    "find_sdk",
    "first_answer",
    "how_to_name",
    "is_exact",
    "is_library_name",
    "load_profile",
    "locate",
    "parse_sdk_spec",
    "processor_named",
    "profile_for_source",
    "split_sdk_spec",
    "unhashed",
]
# Public modules, each imported only by a command that needs it.
__all__ += ["building", "targets"]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _FOR_BUILDS.items():
        if name in names:
            return getattr(import_module(f"felloe.sdk.{module}"), name)
    raise AttributeError(f"module 'felloe.sdk' has no attribute {name!r}")

"""Profiles, which describe a vendor's SDK as data, and finding the SDK that one describes."""

from typing import TYPE_CHECKING

from felloe.sdk.catalog import Catalog, is_exact, unhashed
from felloe.sdk.indexes import FAMILY_PATTERN, Family, Index, Install, TorchBuilds, processor_named
from felloe.sdk.locating import Sdk, find_sdk, how_to_name, locate, parse_sdk_spec
from felloe.sdk.placeholders import fill
from felloe.sdk.profile import Companion, Platform, Profile, VersionProbe, built_in_profiles, load_profile
from felloe.sdk.vendor_wheels import VendorWheel, ranges_overlap
from felloe.sdk.version import describe_probe, first_answer

if TYPE_CHECKING:
    from felloe.sdk.build_sdk import BuildSdk, Lookups, find_build_sdk, profile_for_source
    from felloe.sdk.hipify import Hipified, hipify_sources, mirrored, translate_to_hip, write_mirror
    from felloe.sdk.torch_build import GpuFlags, TorchBuild, TorchVersion, find_torch, parse_torch_version
    from felloe.sdk.torch_targets import (
        CUDA_MODULE,
        SLIMMED_TARGETS,
        TARGET_VARIABLES,
        built_targets,
        flags_name_targets,
        parse_target_variable,
    )

# Only a build needs these, so they are imported on first use.
_FOR_BUILDS = {
    "build_sdk": ("BuildSdk", "Lookups", "find_build_sdk", "profile_for_source"),
    "hipify": ("Hipified", "hipify_sources", "mirrored", "translate_to_hip", "write_mirror"),
    "torch_build": ("GpuFlags", "TorchBuild", "TorchVersion", "find_torch", "parse_torch_version"),
    "torch_targets": (
        "CUDA_MODULE",
        "SLIMMED_TARGETS",
        "TARGET_VARIABLES",
        "built_targets",
        "flags_name_targets",
        "parse_target_variable",
    ),
}

__all__ = [
    "CUDA_MODULE",
    "FAMILY_PATTERN",
    "SLIMMED_TARGETS",
    "TARGET_VARIABLES",
    "BuildSdk",
    "Catalog",
    "Companion",
    "Family",
    "GpuFlags",
    "Hipified",
    "Index",
    "Install",
    "Lookups",
    "Platform",
    "Profile",
    "Sdk",
    "TorchBuild",
    "TorchBuilds",
    "TorchVersion",
    "VendorWheel",
    "VersionProbe",
    "built_in_profiles",
    "built_targets",
    "describe_probe",
    "fill",
    "find_build_sdk",
    "find_sdk",
    "find_torch",
    "first_answer",
    "flags_name_targets",
    "hipify_sources",
    "how_to_name",
    "is_exact",
    "load_profile",
    "locate",
    "mirrored",
    "parse_sdk_spec",
    "parse_target_variable",
    "parse_torch_version",
    "processor_named",
    "profile_for_source",
    "ranges_overlap",
    "translate_to_hip",
    "unhashed",
    "write_mirror",
]
# Public modules, each imported only by a command that needs it.
__all__ += ["building", "targets"]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _FOR_BUILDS.items():
        if name in names:
            return getattr(import_module(f"felloe.sdk.{module}"), name)
    raise AttributeError(f"module 'felloe.sdk' has no attribute {name!r}")

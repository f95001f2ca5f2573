"""Profiles, which describe a vendor's SDK as data, and finding the SDK that one describes.

The modules `building`, `device_extras` and `targets` are public too. Few commands need them, so they are
imported by their own names.
"""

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

__all__ = [
    "FAMILY_PATTERN",
    "Catalog",
    "Companion",
    "Family",
    "Install",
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
    "find_sdk",
    "first_answer",
    "how_to_name",
    "is_exact",
    "is_library_name",
    "load_profile",
    "locate",
    "parse_sdk_spec",
    "processor_named",
    "split_sdk_spec",
    "unhashed",
]

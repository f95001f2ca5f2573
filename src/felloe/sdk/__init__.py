"""Profiles, which describe a vendor's SDK as data, and finding the SDK that one describes."""

from felloe.sdk.locate import Sdk, find_sdk, locate
from felloe.sdk.profile import Companion, Platform, Profile, built_in_profiles, load_profile

__all__ = [
    "Companion",
    "Platform",
    "Profile",
    "Sdk",
    "built_in_profiles",
    "find_sdk",
    "load_profile",
    "locate",
]

"""Linux: the glibc and musl loaders, and the manylinux and musllinux policies."""

from felloe.platforms.linux.platform import Linux
from felloe.platforms.linux.policy import (
    Libc,
    Policy,
    elf_files,
    most_compatible_policy,
    policy_for,
    violations,
)
from felloe.platforms.linux.search import ElfLoader, SystemLibraries, is_portable, triplet

__all__ = [
    "ElfLoader",
    "Libc",
    "Linux",
    "Policy",
    "SystemLibraries",
    "elf_files",
    "is_portable",
    "most_compatible_policy",
    "policy_for",
    "triplet",
    "violations",
]

"""Linux: the glibc and musl loaders, and the manylinux and musllinux policies."""

from felloe.platforms.linux.host import SystemLibraries, triplet
from felloe.platforms.linux.platform import Linux
from felloe.platforms.linux.policy import Libc, Policy, policy_for
from felloe.platforms.linux.search import ElfLoader, is_portable
from felloe.platforms.linux.tags import elf_files, most_compatible_policy, violations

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

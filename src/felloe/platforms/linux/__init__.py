"""Linux: the glibc and musl loaders, and the manylinux and musllinux policies."""

from felloe.platforms.linux.host import SystemLibraries, triplet
from felloe.platforms.linux.search import ElfLoader

__all__ = ["ElfLoader", "SystemLibraries", "triplet"]

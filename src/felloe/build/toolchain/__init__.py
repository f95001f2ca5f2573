"""A host compiler and an SDK that fit one torch: finding or fetching them, and checking them by compiling."""

from felloe.build.toolchain.choosing import Toolchain, find_toolchain
from felloe.build.toolchain.host_compiler import LAUNCHER, sysroot_version
from felloe.build.toolchain.variables import variables_for

__all__ = ["LAUNCHER", "Toolchain", "find_toolchain", "sysroot_version", "variables_for"]

"""Editing the search paths and names of libraries that a wheel already holds."""

from felloe.relocate.options import RelocateOptions
from felloe.relocate.relocation import relocate_wheel

__all__ = ["RelocateOptions", "relocate_wheel"]

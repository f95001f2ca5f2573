"""Editing the search paths and names of libraries that a wheel already holds."""

from felloe.relocate.relocation import relocate_wheel

__all__ = ["relocate_wheel"]

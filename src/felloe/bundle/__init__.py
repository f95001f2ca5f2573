"""Changing wheels: bundling libraries and trees, relocating, retagging."""

from felloe.bundle.bundling import bundle_wheel
from felloe.bundle.options import BundleOptions, RelocateOptions, RetagOptions
from felloe.bundle.output import Change, Result
from felloe.bundle.relocation import relocate_wheel
from felloe.bundle.tagging import retag_wheel

__all__ = [
    "BundleOptions",
    "Change",
    "RelocateOptions",
    "Result",
    "RetagOptions",
    "bundle_wheel",
    "relocate_wheel",
    "retag_wheel",
]

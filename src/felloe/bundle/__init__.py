"""Changing wheels: bundling libraries and trees, relocating, retagging."""

from felloe.bundle.bundling import bundle_wheel
from felloe.bundle.options import BundleOptions
from felloe.relocate.options import RelocateOptions
from felloe.relocate.relocation import relocate_wheel
from felloe.rewrite.options import RetagOptions
from felloe.rewrite.output import Change, Result
from felloe.rewrite.tagging import retag_wheel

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

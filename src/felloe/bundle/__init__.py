"""Changing wheels: bundling libraries and trees, relocating, retagging."""

from felloe.bundle.bundling import bundle_wheel
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers import split_provider
from felloe.relocate import RelocateOptions, relocate_wheel
from felloe.rewrite import Change, Result, RetagOptions, retag_wheel

__all__ = [
    "BundleOptions",
    "Change",
    "RelocateOptions",
    "Result",
    "RetagOptions",
    "bundle_wheel",
    "relocate_wheel",
    "retag_wheel",
    "split_provider",
]

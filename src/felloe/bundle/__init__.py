"""Changing wheels: bundling libraries and trees, relocating, retagging."""

from felloe.bundle.bundling import bundle_wheel
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers import split_provider

__all__ = ["BundleOptions", "bundle_wheel", "split_provider"]

"""Copying into a wheel the libraries that it needs, or making it rely on other wheels for them."""

from felloe.bundle.bundling import bundle_wheel
from felloe.bundle.options import MACOS, BundleOptions, PeerRules
from felloe.bundle.providers import split_provider

__all__ = ["MACOS", "BundleOptions", "PeerRules", "bundle_wheel", "split_provider"]

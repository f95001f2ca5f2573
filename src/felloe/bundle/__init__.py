"""Copying into a wheel the libraries that it needs, or making it rely on other wheels for them."""

from felloe.bundle.bundling import bundle_wheel
from felloe.bundle.options import BundleOptions, RepairFlags
from felloe.bundle.providers import split_provider

__all__ = ["BundleOptions", "RepairFlags", "bundle_wheel", "split_provider"]

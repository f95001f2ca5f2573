"""Checks that return findings."""

from importlib import import_module
from typing import TYPE_CHECKING

from felloe.verify.archive import check_archive, check_names
from felloe.verify.gpu import check_gpu_coverage
from felloe.verify.loading import check_loading
from felloe.verify.options import VerifyOptions
from felloe.verify.wheels import Verification, check_set, verify_wheels

if TYPE_CHECKING:
    from felloe.inspect import Inspection, inspect_path

__all__ = [
    "Inspection",
    "Verification",
    "VerifyOptions",
    "check_archive",
    "check_gpu_coverage",
    "check_loading",
    "check_names",
    "check_set",
    "inspect_path",
    "verify_wheels",
]


def __getattr__(name: str) -> object:
    # These two were released under this package's name, and live in one that imports it.
    if name in ("Inspection", "inspect_path"):
        return getattr(import_module("felloe.inspect"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

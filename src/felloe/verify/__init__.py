"""Checks that return findings: about wheels, and about an installed environment."""

from importlib import import_module
from typing import TYPE_CHECKING

from felloe.verify.archive import check_archive, check_names, folded_name
from felloe.verify.companions import opened_in_set
from felloe.verify.loading import check_loading
from felloe.verify.quick import check_set

if TYPE_CHECKING:
    from felloe.verify.environment import verify_environment
    from felloe.verify.gpu import check_gpu_coverage, read_all_device_code
    from felloe.verify.opened import opened_by
    from felloe.verify.options import VerifyOptions
    from felloe.verify.result import EnvironmentSummary, Verification
    from felloe.verify.wheels import verify_wheels

# The commands that write wheels import this package for a few checks, and should not pay for the rest.
_HOMES = {
    "felloe.verify.environment": ("verify_environment",),
    "felloe.verify.gpu": ("check_gpu_coverage", "read_all_device_code"),
    "felloe.verify.opened": ("opened_by",),
    "felloe.verify.options": ("VerifyOptions",),
    "felloe.verify.result": ("EnvironmentSummary", "Verification"),
    "felloe.verify.wheels": ("verify_wheels",),
}

__all__ = [
    "EnvironmentSummary",
    "Verification",
    "VerifyOptions",
    "check_archive",
    "check_gpu_coverage",
    "check_loading",
    "check_names",
    "check_set",
    "folded_name",
    "opened_by",
    "opened_in_set",
    "read_all_device_code",
    "verify_environment",
    "verify_wheels",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

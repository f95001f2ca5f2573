"""Build, bundle, verify, publish and install wheels that depend on an accelerator SDK."""

from felloe.version import __version__ as __version__

# Nothing else is imported here, not even typing: a warm JIT load pays for every module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.bundle import BundleOptions as BundleOptions
    from felloe.bundle import bundle_wheel as bundle_wheel
    from felloe.errors import DefectError as DefectError
    from felloe.errors import Error as Error
    from felloe.findings import Finding as Finding
    from felloe.inspect import Inspection as Inspection
    from felloe.inspect import inspect_path as inspect_path
    from felloe.rewrite import MergeOptions as MergeOptions
    from felloe.rewrite import RelocateOptions as RelocateOptions
    from felloe.rewrite import Result as Result
    from felloe.rewrite import RetagOptions as RetagOptions
    from felloe.rewrite import retag_wheel as retag_wheel
    from felloe.rewrite.merge import merge_wheels as merge_wheels
    from felloe.rewrite.relocate import relocate_wheel as relocate_wheel
    from felloe.sdk import Sdk as Sdk
    from felloe.sdk import find_sdk as find_sdk
    from felloe.slim import SlimOptions as SlimOptions
    from felloe.slim import SlimResult as SlimResult
    from felloe.slim import SplitOptions as SplitOptions
    from felloe.slim import slim_wheel as slim_wheel
    from felloe.slim import slim_wheels as slim_wheels
    from felloe.slim import split_wheels as split_wheels
    from felloe.verify.environment import verify_environment as verify_environment
    from felloe.verify.options import VerifyOptions as VerifyOptions
    from felloe.verify.report import Verification as Verification
    from felloe.verify.wheels import verify_wheels as verify_wheels

# The public names, by the package that each is imported from on first use.
_HOMES = {
    "felloe.bundle": ("BundleOptions", "bundle_wheel"),
    "felloe.errors": ("DefectError", "Error"),
    "felloe.findings": ("Finding",),
    "felloe.inspect": ("Inspection", "inspect_path"),
    "felloe.rewrite": ("MergeOptions", "RelocateOptions", "Result", "RetagOptions", "retag_wheel"),
    "felloe.rewrite.merge": ("merge_wheels",),
    "felloe.rewrite.relocate": ("relocate_wheel",),
    "felloe.sdk": ("Sdk", "find_sdk"),
    "felloe.slim": ("SlimOptions", "SlimResult", "SplitOptions", "slim_wheel", "slim_wheels", "split_wheels"),
    "felloe.verify.environment": ("verify_environment",),
    "felloe.verify.options": ("VerifyOptions",),
    "felloe.verify.report": ("Verification",),
    "felloe.verify.wheels": ("verify_wheels",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'felloe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

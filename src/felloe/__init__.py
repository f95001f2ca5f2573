"""Build, bundle, verify, publish and install wheels that depend on an accelerator SDK."""

__version__ = "0.3.0"

# Nothing is imported here, not even typing: a warm JIT load pays for every module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.bundle import (
        BundleOptions,
        RelocateOptions,
        Result,
        RetagOptions,
        bundle_wheel,
        relocate_wheel,
        retag_wheel,
    )
    from felloe.errors import DefectError, Error
    from felloe.findings import Finding
    from felloe.merge import MergeOptions, merge_wheels
    from felloe.sdk import Sdk, find_sdk
    from felloe.slim import SlimOptions, SlimResult, SplitOptions, slim_wheel, slim_wheels, split_wheels
    from felloe.verify import (
        Inspection,
        Verification,
        VerifyOptions,
        inspect_path,
        verify_environment,
        verify_wheels,
    )

_HOMES = {
    "bundle": (
        "BundleOptions",
        "RelocateOptions",
        "Result",
        "RetagOptions",
        "bundle_wheel",
        "relocate_wheel",
        "retag_wheel",
    ),
    "errors": ("DefectError", "Error"),
    "findings": ("Finding",),
    "merge": ("MergeOptions", "merge_wheels"),
    "sdk": ("Sdk", "find_sdk"),
    "slim": ("SlimOptions", "SlimResult", "SplitOptions", "slim_wheel", "slim_wheels", "split_wheels"),
    "verify": (
        "Inspection",
        "Verification",
        "VerifyOptions",
        "inspect_path",
        "verify_environment",
        "verify_wheels",
    ),
}

__all__ = [
    "BundleOptions",
    "DefectError",
    "Error",
    "Finding",
    "Inspection",
    "MergeOptions",
    "RelocateOptions",
    "Result",
    "RetagOptions",
    "Sdk",
    "SlimOptions",
    "SlimResult",
    "SplitOptions",
    "Verification",
    "VerifyOptions",
    "bundle_wheel",
    "find_sdk",
    "inspect_path",
    "merge_wheels",
    "relocate_wheel",
    "retag_wheel",
    "slim_wheel",
    "slim_wheels",
    "split_wheels",
    "verify_environment",
    "verify_wheels",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"felloe.{module}"), name)
    raise AttributeError(f"module 'felloe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

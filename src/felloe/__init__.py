"""Build, bundle, verify, publish and install wheels that depend on an accelerator SDK."""

__version__ = "0.3.0"

# The public names, by the package that each is imported from on first use. __init__.pyi gives their types.
# Nothing is imported here, not even typing: a warm JIT load pays for every module.
_HOMES = {
    "felloe.build.cells": ("Cell", "list_cells"),
    "felloe.build.matrix": ("CellResult", "build_wheels"),
    "felloe.build.options": ("BuildOptions", "RunOptions"),
    "felloe.build.running": ("toolchain_variables",),
    "felloe.bundle": ("BundleOptions", "bundle_wheel"),
    "felloe.errors": ("DefectError", "Error"),
    "felloe.findings": ("Finding",),
    "felloe.inspect": ("Inspection", "inspect_path"),
    "felloe.inspect.footprint": ("Footprint", "inspect_environment"),
    "felloe.rewrite": ("MergeOptions", "RelocateOptions", "Result", "RetagOptions", "retag_wheel"),
    "felloe.rewrite.merge": ("merge_wheels",),
    "felloe.rewrite.relocate": ("relocate_wheel",),
    "felloe.sdk": ("Sdk", "find_sdk"),
    "felloe.slim": ("SlimOptions", "SlimResult", "SplitOptions", "slim_wheel", "slim_wheels", "split_wheels"),
    "felloe.slim.environment": ("SlimmedEnvironment", "slim_environment"),
    "felloe.slim.unused": ("UnusedLibraries", "find_unused"),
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

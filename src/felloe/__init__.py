"""Build, bundle, verify, publish and install wheels that depend on an accelerator SDK."""

__version__ = "0.1.0"

# Nothing is imported here, not even typing: a warm JIT load pays for every module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.errors import Error as Error
    from felloe.findings import Finding as Finding
    from felloe.sdk import Sdk as Sdk
    from felloe.sdk import find_sdk as find_sdk

_HOMES = {
    "Error": "errors",
    "Finding": "findings",
    "Sdk": "sdk",
    "find_sdk": "sdk",
}

__all__ = ["Error", "Finding", "Sdk", "find_sdk"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'felloe' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"felloe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

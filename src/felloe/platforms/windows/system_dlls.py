"""The DLLs that Windows itself supplies."""

from functools import cache
from pathlib import Path


def is_core_dll(name: str) -> bool:
    """Return whether only Windows's own copy of this DLL may ever be used."""
    return name.lower().startswith(("api-ms-", "ext-ms-")) or _key(name) in _names_in("windows_dlls.txt")


def is_system_dll(name: str) -> bool:
    """Return whether Windows has a DLL of this name. A project may have its own of the rarer names."""
    return is_core_dll(name) or _key(name) in _names_in("more_windows_dlls.txt")


def _key(name: str) -> str:
    return name.lower().removesuffix(".dll")


@cache
def _names_in(file_name: str) -> frozenset[str]:
    lines = Path(__file__).with_name(file_name).read_text(encoding="ascii").splitlines()
    return frozenset(name for line in lines if not line.startswith("#") for name in line.split())

"""What a profile's `[toolchain]` means for one copy of the SDK. The JIT and the build backend share it."""

import glob
from collections.abc import Iterable
from pathlib import Path

from felloe.globs import matches_any
from felloe.sdk.locating import Sdk
from felloe.sdk.profile import fill


def filled(sdk: Sdk, templates: Iterable[str], **values: str) -> list[str]:
    key = f"[toolchain] in the profile {sdk.name}"
    return [fill(template, {"root": sdk.root, **values}, key) for template in templates]


def defines(sdk: Sdk) -> list[str]:
    return [f"-D{define}" for define in sdk.profile.toolchain.defines]


def compile_flags(sdk: Sdk) -> list[str]:
    return filled(sdk, sdk.profile.toolchain.compile_flags)


def link_flags(sdk: Sdk) -> list[str]:
    return filled(sdk, sdk.profile.toolchain.link_flags)


def library_file(name: str, folders: Iterable[Path]) -> str | None:
    """The file name to give to `-l:`. An SDK installed from wheels has no unversioned links."""
    for folder in folders:
        for ending in (".so", ".so.*", ".a"):
            if found := glob.glob(f"lib{glob.escape(name)}{ending}", root_dir=folder):
                return min(found, key=len)
    return None


def own_library_dirs(sdk: Sdk) -> list[Path]:
    """Less the system's, which if named would outrank the environment's own copy of every library."""
    system = ("/usr/lib", "/lib") if sdk.shares_root else ()
    return [folder for folder in sdk.library_dirs() if not str(folder).startswith(system)]


def holds_stubs(sdk: Sdk | None, folder: Path) -> bool:
    """Whether the folder's libraries are for linking only, and so must stay out of a search path."""
    return sdk is not None and matches_any(f"{folder}/lib.so".lstrip("/"), sdk.profile.linux.stubs)

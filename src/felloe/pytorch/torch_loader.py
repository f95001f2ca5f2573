"""Loads an extension's native libraries, once it is known that they fit the installed torch.

felloe copies this file into the package, with the facts of the build filled in. It does not import felloe.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

BUILD: dict[str, Any] = {}


def load_library(name: str) -> None:
    """Load the library that `felloe_add_library(name ...)` built, which registers its ops with torch."""
    import torch

    check_torch()
    torch.ops.load_library(str(Path(__file__).with_name("lib") / f"lib{name}.so"))


def check_torch() -> None:
    """Raise ImportError if the installed torch is not one that this package was built for.

    The loader would report an undefined symbol, or the process would crash.
    """
    import torch

    package = BUILD["package"]
    found = str(torch.__version__)
    if BUILD["oldest_torch"]:
        _check_floor(package, found)
    elif found not in BUILD["torch"] and found.partition("+")[0] not in BUILD["torch"]:
        raise ImportError(
            f"{package} was built for torch {' or '.join(BUILD['torch'])}, but this is torch {found}\n"
            f"hint: install torch=={BUILD['torch'][-1]}, or the {package} that was built for {found}"
        )
    if BUILD["cxx11_abi"] not in (None, getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", True)):
        raise ImportError(
            f"{package} was built with _GLIBCXX_USE_CXX11_ABI={BUILD['cxx11_abi']:d}, unlike this torch\n"
            f"hint: build {package} against this torch"
        )
    if BUILD["gpu_sdk"] is not None:
        _check_sdk(torch, package, found)


def _check_floor(package: str, found: str) -> None:
    release = tuple(int(number) for number in re.findall(r"\d+", found)[:2])
    if release < BUILD["oldest_torch"]:
        oldest = ".".join(map(str, BUILD["oldest_torch"]))
        raise ImportError(
            f"{package} needs torch {oldest} or later, but this is torch {found}\n"
            f"hint: install 'torch>={oldest}'"
        )


def _check_sdk(torch: Any, package: str, found: str) -> None:
    versions = {
        "CUDA": torch.version.cuda,
        "ROCm": getattr(torch.version, "rocm", None) or torch.version.hip,
    }
    sdk, needed = BUILD["gpu_sdk"], BUILD["gpu_sdk_version"]
    major = needed.partition(".")[0]
    if (versions[sdk] or "").partition(".")[0] == major:
        return
    present = [f"{name} {version}" for name, version in versions.items() if version]
    built_for = " and ".join(present) or "the CPU"
    raise ImportError(
        f"{package} was built for {sdk} {needed}, but torch {found} is for {built_for}\n"
        f"hint: install a {sdk} {major} build of torch, or the {package} that was built for {found}"
    )

"""Compile C, C++ and GPU sources on demand and load them, from a cache that is never stale.

Every function that builds takes the same keyword options, which the manual describes: `sources`,
`dependencies`, `include_dirs`, `library_dirs`, `libraries`, `extra_compile_args`, `extra_device_args`,
`extra_link_args`, `gpu`, `torch`, `name`, `pch` and `force`. `load` and `load_inline` take torch's arguments.
"""

# A hit should cost little more than importing ctypes, so all else is imported where it is used. For the same
# reason, each sub-package's __init__ holds just what a hit needs: the warm path.
from __future__ import annotations

import ctypes
import os

from felloe.jit.loading import load as _load
from felloe.jit.request import JitRequest as _JitRequest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta
    from types import ModuleType
    from typing import Any, Unpack

    from felloe.jit.cache.contents import Build, Cache
    from felloe.jit.cpp_extension import load, load_inline
    from felloe.jit.errors import CompileError
    from felloe.jit.options import JitOptions
    from felloe.jit.request import BuildKeywords, StrPath
    from felloe.sdk import Sdk

__all__ = [
    "Build",
    "Cache",
    "CompileError",
    "JitOptions",
    "build",
    "imp",
    "install_import_hook",
    "list_cache",
    "load",
    "load_folder",
    "load_inline",
    "load_lib",
    "load_module",
    "prune_cache",
]
# The module of each name that is imported on first use.
_HOMES = {
    "Build": "cache.contents",
    "Cache": "cache.contents",
    "CompileError": "errors",
    "JitOptions": "options",
    "load": "cpp_extension",
    "load_inline": "cpp_extension",
}


def load_lib(
    filepath: StrPath,
    timeout: float | None = 300,
    *,
    sdk: StrPath | Sdk | None = None,
    mode: int = ctypes.RTLD_LOCAL,
    **options: Unpack[BuildKeywords],
) -> ctypes.CDLL:
    """Compile a source if need be, and load it. Any TORCH_LIBRARY in it then shows in `torch.ops`.

    `timeout` bounds, in seconds, the wait for another builder. `sdk` is a profile's name or file, or an
    `Sdk`. `mode` is passed to dlopen.
    """
    return _load(_JitRequest(filepath, timeout, sdk, options), mode)[0]


def load_module(
    filepath: StrPath,
    timeout: float | None = 300,
    *,
    sdk: StrPath | Sdk | None = None,
    **options: Unpack[BuildKeywords],
) -> ModuleType:
    """Compile a pybind11 or other extension module if need be, and import it."""
    from felloe.jit.importing import import_module

    return import_module(_JitRequest(filepath, timeout, sdk, options))


def imp(
    fullname: str,
    opt_in: bool = False,
    *,
    timeout: float | None = 300,
    sdk: StrPath | Sdk | None = None,
    **options: Unpack[BuildKeywords],
) -> ModuleType:
    """Find the source of a module on `sys.path`, compile it if need be, and import it, as cppimport does.

    With `opt_in`, only a source with `cppimport` in its first line counts.
    """
    from felloe.jit.importing import find_source, import_module

    source = find_source(fullname, only_marked=opt_in)
    return import_module(_JitRequest(source, timeout, sdk, {**options, "name": fullname}))


def load_folder(
    folder: StrPath,
    timeout: float | None = 300,
    *,
    sdk: StrPath | Sdk | None = None,
    mode: int = ctypes.RTLD_LOCAL,
    **options: Unpack[BuildKeywords],
) -> dict[str, ctypes.CDLL]:
    """Load every source under `folder` that has `cppimport` in its first line. Keys are relative paths."""
    from felloe.jit.cppimport import marked_sources

    sources = marked_sources(os.fspath(folder), sdk)
    libraries = {}
    for request in _requests(sources, timeout, sdk, options):
        library, _ = _load(request, mode)
        libraries[os.path.relpath(request.source, folder)] = library
    return libraries


def install_import_hook() -> None:
    """Let `import name` find a `name.cpp` or `name.c` that has `cppimport` in its first line."""
    from felloe.jit.importing import install_finders

    install_finders()


def build(
    path: StrPath,
    timeout: float | None = 300,
    *,
    sdk: StrPath | Sdk | None = None,
    **options: Unpack[BuildKeywords],
) -> list[Build]:
    """Fill the cache for a source, or for every marked source under a folder, and load nothing."""
    from felloe.jit.cppimport import marked_sources
    from felloe.jit.loading import fill_cache

    sources = [os.fspath(path)]
    if os.path.isdir(path):
        sources = marked_sources(os.fspath(path), sdk)
    return [fill_cache(request) for request in _requests(sources, timeout, sdk, options)]


def list_cache() -> Cache:
    """Return what the cache holds, most recently used first."""
    from felloe.jit.cache import contents

    return contents.list_cache()


def prune_cache(*, max_size: int | None = None, max_age: timedelta | None = None) -> int:
    """Remove what is unused for `max_age`, then the least recently used down to `max_size` bytes.

    Returns the number of bytes freed. It is safe beside running jobs.
    """
    from felloe.jit.cache.contents import prune

    return prune(max_size, max_age)


def _requests(
    sources: list[str], timeout: float | None, sdk: StrPath | Sdk | None, options: BuildKeywords
) -> list[_JitRequest]:
    # An option may be an iterator, which the first request would use up.
    lasting: dict[str, Any] = dict(options)
    for key, value in lasting.items():
        if hasattr(value, "__next__"):
            lasting[key] = list(value)
    return [_JitRequest(source, timeout, sdk, lasting) for source in sources]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'felloe.jit' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"felloe.jit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

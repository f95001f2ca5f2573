"""From a request to a library in this process. Part of the warm path.

A process cannot unload a library. So before a build is opened, `bindings`, `linked_libraries` and
`torch.ops` check that no earlier code would run in its place. Each is imported only where it applies.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import time

from felloe.jit.build_environment import Facts
from felloe.jit.cache import LoadedBuild, Store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.jit.cache import Record
    from felloe.jit.cache.contents import Build
    from felloe.jit.request import JitRequest

# The C and C++ runtimes, which an update of the system may replace under any process without harm.
_RUNTIMES = (
    *("ld-linux", "ld64.so", "ld-musl", "libc.so", "libc.musl", "libc-2.", "libm.so", "libm-2."),
    *("libmvec.so", "libdl.so", "librt.so", "libpthread.so", "libgcc_s.so", "libstdc++.so", "libgomp.so"),
    *("libatomic.so", "libc++.so", "libc++abi.so", "libunwind.so"),
)
# The linker reads these for itself.
_PLUG_INS = ("liblto_plugin.so", "LLVMgold.so")
# What this process has loaded, by subject and content, with the last that was asked for at the end.
# A rebuild may give the same bytes a new name.
_loaded: dict[tuple[str, str | None], LoadedBuild] = {}
_loading = _thread.RLock()
if hasattr(os, "register_at_fork"):
    # The thread that holds it does not exist in a forked child.
    os.register_at_fork(after_in_child=lambda: globals().update(_loading=_thread.RLock()))


def load(request: JitRequest, mode: int) -> tuple[ctypes.CDLL, str]:
    """Return the request's library and its path, after building it if need be."""
    store, facts = Store(), Facts(request)
    record = None if request.force else store.find_load(facts)
    failure = None
    if record:
        try:
            return _open(store, record, facts, mode)
        except OSError as error:
            failure = str(error)
    from felloe.jit.building.builder import build
    from felloe.jit.errors import load_error

    # A library that will not load is linked anew once; one that was pruned meanwhile, a few times.
    relinked = False
    for _ in range(4):
        if failure and store.prebuilt:
            break
        vanished = record is not None and not os.path.exists(store.file(record.output))
        if relinked and not vanished:
            break
        record, _, relinked = build(facts, store, unloadable=record.output if record else None)
        try:
            return _open(store, record, facts, mode)
        except OSError as error:
            failure = str(error)
    assert record and failure
    raise load_error(request.source, failure, record.notes["compiler"])


def fill_cache(request: JitRequest) -> Build:
    """Put the request's library into the cache, unless it is there, and load nothing."""
    from dataclasses import replace
    from pathlib import Path

    from felloe.jit.cache.contents import describe_build

    store, facts = Store(), Facts(request)
    record = None if request.force else store.find_load(facts)
    if record is not None:
        return describe_build(record, store, time.time())
    from felloe.jit.building.builder import build

    outcome = build(facts, store)
    described = describe_build(outcome.record, store, time.time())
    return replace(described, compiled=tuple(map(Path, outcome.compiled)), linked=outcome.linked)


def _open(store: Store, record: Record, facts: Facts, mode: int) -> tuple[ctypes.CDLL, str]:
    for message in record.notes["warnings"]:
        _warn(message)
    if record.notes["torch"]:
        import torch  # noqa: F401  It must load its own libraries, in its own order.
    subject = facts.request.subject
    linked = [name for name in record.notes["shared"] if not name.startswith(_RUNTIMES + _PLUG_INS)]
    with _loading:
        key = subject, record.state[1]
        build = _loaded.get(key)
        if build is None:
            path = _prepare_first_load(store, record, facts, linked)
        else:
            path = build.path
            _check_return_to(build, store.file(record.output))
        library = ctypes.CDLL(path, mode)
        if build is None:
            build = LoadedBuild(subject, record, path, library._handle)
        build.is_global |= bool(mode & ctypes.RTLD_GLOBAL)
        _loaded.pop(key, None)
        _loaded[key] = build
        if linked:
            from felloe.jit.loading.linked_libraries import check_after_loading

            check_after_loading(build.handle, record, _RUNTIMES)
        return library, path


def _prepare_first_load(store: Store, record: Record, facts: Facts, linked: list[str]) -> str:
    """Return the file to load for a build that is new to this process, unless old code would run with it."""
    path = store.file(record.output)
    loaded = list(_loaded.values())
    records = [build.record for build in loaded]
    earlier = [build for build in loaded if build.subject == facts.request.subject]
    if record.notes["namespaces"] or record.notes["fragments"]:
        from felloe.jit.torch.ops import refuse_second_registration

        refuse_second_registration(path, record, records)
    if linked:
        from felloe.jit.loading.linked_libraries import check_before_loading

        check_before_loading(record, linked, records)
    if earlier and record.notes["torch"]:
        from felloe.jit.torch.ops import refuse_old_kernels

        refuse_old_kernels(path, record, earlier, is_loaded=False)
    if not _may_mix(loaded) and not earlier:
        return path
    from felloe.jit.loading import bindings

    bindings.refuse_old_providers(facts.request.source, bindings.providers_of(path, loaded), loaded)
    if earlier:
        bindings.refuse_leftovers(path, record, earlier)
        bindings.refuse_old_callbacks(path, record, linked, earlier)
    return bindings.file_to_load(record, loaded, facts, store)


def _check_return_to(build: LoadedBuild, path: str) -> None:
    """Raise an error if what was loaded after `build` keeps it from running as it would alone."""
    loaded = list(_loaded.values())
    later = [other for other in loaded[loaded.index(build) + 1 :] if other.subject == build.subject]
    if later and build.record.notes["torch"]:
        from felloe.jit.torch.ops import refuse_old_kernels

        refuse_old_kernels(path, build.record, later, is_loaded=True)
    if build.providers != [] and _has_rebuilds(loaded):
        from felloe.jit.loading import bindings

        if build.providers is None:
            build.providers = bindings.providers_of(path, loaded)
        bindings.refuse_old_providers(build.record.notes["source"], build.providers, loaded)


def _may_mix(loaded: list[LoadedBuild]) -> bool:
    """Return whether the symbols of these builds could get in the way of another source's."""
    # The program may have made a build global itself, so a rebuild counts whatever its mode was.
    return any(build.is_global for build in loaded) or _has_rebuilds(loaded)


def _has_rebuilds(loaded: list[LoadedBuild]) -> bool:
    return len({build.subject for build in loaded}) < len(loaded)


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, stacklevel=5)

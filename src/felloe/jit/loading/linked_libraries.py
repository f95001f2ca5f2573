"""Refusing a build that would run against an old copy of a shared library.

A process holds one library of each name until it ends. So one that was rebuilt after it was loaded, or
another copy under the same name, cannot be given to it.
"""

from __future__ import annotations

import os
import sys

from felloe.jit import dynamic_loader
from felloe.jit.inputs import observe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from felloe.errors import Error
    from felloe.jit.cache import Record

_LARGEST_HASHED = 256 << 10
# By handle and path: the status of each held library's file when it was first seen, and its digest if known.
_first_seen: dict[tuple[int, str], tuple[tuple[int, ...] | None, str | None]] = {}


def check_before_loading(record: Record, names: Iterable[str], earlier: Iterable[Record]) -> None:
    """Raise an error if the process holds an outdated copy of one of the libraries `names`."""
    linked = record.notes["shared"]
    for name in names:
        handle = dynamic_loader.handle_of(name)
        if handle is not None:
            _require_current(dynamic_loader.HeldLibrary(handle), record)
    for other in earlier:
        for name in names:
            wanted = linked[name]
            held = other.notes["shared"].get(name, wanted)
            handle = None if held == wanted else dynamic_loader.handle_of_file(held)
            if handle is not None and not _can_stand_for(dynamic_loader.HeldLibrary(handle), wanted):
                raise _other_copy(record, wanted, held)


def check_after_loading(handle: int, record: Record, runtimes: tuple[str, ...]) -> None:
    """Raise an error if any library that the loader gave to the build is outdated, or is the wrong copy."""
    build_rpath = dynamic_loader.HeldLibrary(handle).rpath()
    for user, name, library in _dependencies(handle, runtimes):
        # The build's RPATH also serves those libraries below it that have no RUNPATH.
        inherited = [] if user.has_runpath() else build_rpath
        _require_current(library, record)
        wanted = _first_in([*user.rpath(), *inherited], name)
        if wanted is None or wanted == library.path or _is_provided(library, wanted, record):
            continue
        if not _can_stand_for(library, wanted):
            raise _other_copy(record, wanted, library.path)


def _dependencies(
    handle: int, runtimes: tuple[str, ...]
) -> Iterator[tuple[dynamic_loader.HeldLibrary, str, dynamic_loader.HeldLibrary]]:
    """Yield each library below a build, after the library that links it and the name that it uses."""
    queue = [dynamic_loader.HeldLibrary(handle)]
    seen = {handle, None}
    for user in queue:
        for name in user.needed():
            found = None if name.startswith(runtimes) else dynamic_loader.handle_of(name)
            if found is None or found in seen:
                continue
            seen.add(found)
            library = dynamic_loader.HeldLibrary(found)
            yield user, name, library
            # torch's own libraries change together, and there are dozens below them.
            if "/torch/lib/" not in library.path:
                queue.append(library)


def _require_current(library: dynamic_loader.HeldLibrary, record: Record) -> None:
    path = library.path
    status = _status(path)
    if status is None:
        # It may have been unpacked into a temporary folder, or named from another working folder.
        return
    key = library.handle, path
    if key not in _first_seen and dynamic_loader.handle_of_file(path) == library.handle:
        _first_seen[key] = status, _digest_if_cheap(path, record)
    first_status, digest = _first_seen.get(key, (None, None))
    if status == first_status or (digest is not None and observe(path)[1] == digest):
        return
    from felloe.jit.errors import OldCodeError

    raise OldCodeError(
        f"cannot load {record.notes['source']}: {path} has changed since this process loaded it, "
        "so the old code would run",
        "a process cannot load a library twice: start a new one, or link that library statically",
    )


def _status(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Without ctime, which changes whenever an installer makes another hard link.
    return status.st_ino, status.st_size, status.st_mtime_ns


def _digest_if_cheap(path: str, record: Record) -> str | None:
    """Return a library's digest, by which a rebuild that changed nothing is told from a real one."""
    link_name = f"{path.rpartition('.so')[0]}.so"
    for spelling in (path, link_name):
        if spelling in record.inputs.files:
            return observe(path, record.inputs.files[spelling])[1]
    if os.path.getsize(path) > _LARGEST_HASHED:
        return None
    return observe(path)[1]


def _first_in(rpath: list[str], name: str) -> str | None:
    """Return the file that a new process would load for `name`, if the RPATH decides that."""
    if "/" not in name:
        for folder in rpath:
            if os.path.isabs(folder) and os.path.isfile(f"{folder}/{name}"):
                return f"{folder}/{name}"
    return None


def _can_stand_for(library: dynamic_loader.HeldLibrary, wanted: str) -> bool:
    """Return whether `wanted` is loaded, or has the content of `library`, as have its neighbours in use."""
    if dynamic_loader.handle_of_file(os.path.realpath(wanted)):
        return True
    if observe(wanted)[1] != observe(library.path)[1]:
        return False
    for name in library.needed():
        neighbour = _first_in([os.path.dirname(wanted)], name)
        handle = dynamic_loader.handle_of(name)
        if (
            neighbour
            and handle
            and observe(neighbour)[1] != observe(dynamic_loader.HeldLibrary(handle).path)[1]
        ):
            return False
    return True


def _is_provided(library: dynamic_loader.HeldLibrary, wanted: str, record: Record) -> bool:
    """Return whether a held library is one that the environment supplies in every process.

    torch brings its own CUDA libraries, for one, and an op that was linked to a toolkit's must share them.
    """
    path, name = library.path, os.path.basename(wanted)
    if "/site-packages/" in path or "/dist-packages/" in path or name in os.environ.get("LD_PRELOAD", ""):
        return True
    if os.path.realpath(os.path.dirname(path)) == os.path.realpath(f"{sys.base_prefix}/lib"):
        return True
    # The version in an SDK library's name is the vendor's promise that one copy can stand for another.
    if ".so." in name and os.path.dirname(wanted) in record.notes.get("sdk_folders", ()):
        return True
    return library.handle in _handles_below("libtorch.so")


def _handles_below(name: str) -> set[int]:
    """Return the handles of a held library and of all that it links, directly or not."""
    handles = set()
    names = [name]
    for needed in names:
        handle = dynamic_loader.handle_of(needed)
        if handle is not None and handle not in handles:
            handles.add(handle)
            names += [other for other in dynamic_loader.HeldLibrary(handle).needed() if other not in names]
    return handles


def _other_copy(record: Record, wanted: str, held: str) -> Error:
    from felloe.jit.errors import OldCodeError

    return OldCodeError(
        f"cannot load {record.notes['source']}: it was linked to {wanted}, but this process has already "
        f"loaded {held}, whose code would run instead",
        "a process holds one library of each name: start a new one",
    )

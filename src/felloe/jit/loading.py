"""From a request to a library in this process. A hit imports nothing of the cold path."""

from __future__ import annotations

import _thread
import ctypes
import os

from felloe.jit.facts import Facts
from felloe.jit.store import Store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.jit.request import Request
    from felloe.jit.store import Record

# What this process has loaded, by subject and content. A rebuild may give the same bytes a new name.
_loaded: dict[tuple[str, str | None], tuple[str, Record]] = {}
_loading = _thread.RLock()
if hasattr(os, "register_at_fork"):
    # The thread that holds it does not exist in a forked child.
    os.register_at_fork(after_in_child=lambda: globals().update(_loading=_thread.RLock()))


def load(request: Request, mode: int) -> tuple[ctypes.CDLL, str]:
    """Return the request's library and its path, after building it if need be."""
    store, facts = Store(), Facts(request)
    record = None if request.force else store.find_load(facts)
    failure = None
    if record:
        try:
            return _open(store, record, request, mode)
        except OSError as error:
            failure = str(error)
    from felloe.jit.builder import build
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
            return _open(store, record, request, mode)
        except OSError as error:
            failure = str(error)
    assert record and failure
    raise load_error(request.source, failure, record.notes["compiler"])


def _open(store: Store, record: Record, request: Request, mode: int) -> tuple[ctypes.CDLL, str]:
    for message in record.notes["warnings"]:
        _warn(message)
    if record.notes["torch"]:
        import torch  # noqa: F401  It must load its own libraries, in its own order.
    with _loading:
        key = request.subject, record.state[1]
        if key in _loaded:
            path = _loaded[key][0]
            return ctypes.CDLL(path, mode), path
        path = store.file(record.output)
        earlier = [other for _, other in _loaded.values()]
        if record.notes["namespaces"] or record.notes["fragments"]:
            from felloe.jit.torch_ops import refuse_second_registration

            refuse_second_registration(path, record, earlier)
        for other in earlier:
            for name, wanted in record.notes["shared"].items():
                held = other.notes["shared"].get(name, wanted)
                if held != wanted:
                    _warn(
                        f"{request.source} was linked to {wanted}, but this process has already loaded "
                        f"{held} and will use that; start a new process to change over"
                    )
        library = ctypes.CDLL(path, mode)
        _loaded[key] = path, record
        return library, path


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, stacklevel=5)

"""Fetching ahead of need, so that requests overlap and none is made twice."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

CONNECTIONS = 16


def run_in_background(task: Callable[[], object]) -> None:
    """Start a task that only fills caches. Whoever needs its result later meets any error again.

    The thread is a daemon, so a stalled request never delays an exit or a Ctrl-C.
    """

    def run() -> None:
        with suppress(Exception):
            task()

    # A process that may start no more threads fetches each thing when it is needed.
    with suppress(RuntimeError):
        threading.Thread(target=run, daemon=True).start()


class SharedCache(Generic[T]):
    """Computes each value once, however many threads ask for it. An error is remembered too."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, T] = {}
        self._errors: dict[Hashable, Exception] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value for `key`, waiting if another thread is computing it."""
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._errors:
                raise self._errors[key]
            if key not in self._values:
                try:
                    self._values[key] = compute()
                except Exception as error:
                    self._errors[key] = error
                    raise
            return self._values[key]

"""Running one step of a build, unless the cache holds its result."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from felloe.jit import locks, workspace
from felloe.jit.inputs import Inputs
from felloe.jit.processes import Runner
from felloe.jit.request import Request
from felloe.jit.store import Record, Store
from felloe.jit.watch import Watch


class Made(NamedTuple):
    file: str | None
    inputs: Inputs
    notes: dict[str, Any]


class Steps:
    """What the steps of one call share."""

    def __init__(self, request: Request, store: Store) -> None:
        self.request = request
        self.store = store
        self.runner = Runner()
        self.watch = Watch()
        self.compiled: list[str] = []
        self.linked = False
        # Files that are not to be used again, whatever their records say.
        self.spoiled: set[str | None] = set()
        self._done: set[str] = set()
        self._turns: dict[str, threading.Lock] = {}

    def result(self, key: str, subject: str, make: Callable[[str], Made]) -> Record:
        """The record for `key`. If there is none, `make` is called with a folder to work in."""
        folder = f"{self.store.root}/steps/{key}"
        # Our own threads take turns first: the timeout is for other builders.
        with self._turns.setdefault(key, threading.Lock()):
            if record := self._find(folder):
                return record
            with self.lock(key, subject):
                if record := self._find(folder):
                    return record
                with workspace.work_folder(self.store, subject) as work:
                    made = make(work)
                    self._done.add(folder)
                    return workspace.publish(self.store, folder, made.inputs, made.file, made.notes)

    @contextmanager
    def lock(self, key: str, subject: str) -> Iterator[None]:
        with suppress(OSError):
            workspace.create_root(self.store)
        with locks.holding(os.path.join(self.store.root, "locks", key), self.request.timeout, subject):
            yield

    def _find(self, folder: str) -> Record | None:
        if self.request.force and folder not in self._done:
            return None
        record = self.store.find(folder, self.request)
        return None if record and record.output and record.output in self.spoiled else record

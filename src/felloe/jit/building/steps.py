"""Running one step of a build, unless the cache holds its result."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from felloe.errors import Error
from felloe.jit.build_environment import Facts
from felloe.jit.building.jobs import Runner
from felloe.jit.cache import REVISION, Record, Store
from felloe.jit.cache.recording import Watch, paths_of
from felloe.jit.cache.workspace import (
    create_root,
    holding_lock,
    is_locked,
    publish,
    work_folder,
)
from felloe.jit.errors import InputsChangedError
from felloe.jit.inputs import Inputs, changed_after, key_of


class StepResult(NamedTuple):
    """What a step made in its work folder, from what, and the notes for its record."""

    file: str | None
    inputs: Inputs
    notes: dict[str, Any]


# Is called with a folder to work in.
Make = Callable[[str], StepResult]
# Is called with a record of release 0.1 and a folder to work in, and returns all of that result's inputs.
Migrate = Callable[[Record, str], Inputs]


class Steps:
    """What the steps of one call share."""

    def __init__(self, facts: Facts, store: Store) -> None:
        self.facts = facts
        self.request = facts.request
        self.store = store
        self.runner = Runner()
        self.watch = Watch()
        self.compiled: list[str] = []
        self.linked = False
        # Files that are not to be used again, whatever their records say.
        self.invalid_outputs: set[str] = set()
        self._done: set[str] = set()
        self._turns: dict[str, threading.Lock] = {}

    def result(self, key: str, subject: str, make: Make, migrate: Migrate | None = None) -> Record:
        """Return the record for `key`, and make the result first if there is none."""
        # Our own threads take turns first: the timeout is for other builders.
        with self._turns.setdefault(key, threading.Lock()):
            record = self.find(key)
            if record is None and migrate is not None:
                record = self._migrated(key, migrate)
            if record is not None:
                return record
            with self.lock(key, subject):
                record = self.find(key)
                if record is not None:
                    return record
                with work_folder(self.store, subject) as work:
                    made = make(work)
                    self._done.add(key)
                    return publish(self.store, self.folder(key), made.inputs, made.file, made.notes)

    def find(self, key: str) -> Record | None:
        """Return the record for `key`, if the cache has one that may be used."""
        if self.request.force and key not in self._done:
            return None
        return self._usable(self.store.find(self.folder(key), self.facts))

    def folder(self, key: str) -> str:
        """Return the folder of the records for `key`."""
        return f"{self.store.root}/steps/{key_of(REVISION, key)}"

    @contextmanager
    def lock(self, key: str, subject: str) -> Iterator[None]:
        """Wait until no other builder is working on `key`, and keep the others waiting."""
        with suppress(OSError):
            create_root(self.store)
        with holding_lock(self._lock_file(key), self.request.timeout, subject):
            yield

    def is_being_made(self, key: str) -> bool:
        """Return whether some builder is working on `key`."""
        return is_locked(self._lock_file(key))

    def is_ours(self, path: str) -> bool:
        """Return whether the path is in the cache. GCC may list a header under its real path."""
        if f"/{os.path.basename(self.store.root)}/" not in path:
            return False
        return os.path.realpath(path).startswith(os.path.realpath(self.store.root) + "/")

    def _lock_file(self, key: str) -> str:
        return f"{self.store.root}/locks/{key}"

    def _usable(self, record: Record | None) -> Record | None:
        if record is not None and record.output in self.invalid_outputs:
            return None
        return record

    def _migrated(self, key: str, migrate: Migrate) -> Record | None:
        """Take over a result of release 0.1, unless an input that it overlooked is newer than the result."""
        old = self._usable(self.store.find(f"{self.store.root}/steps/{key}", self.facts))
        if old is None or self.request.force:
            return None
        try:
            # The cache may be read-only.
            with tempfile.TemporaryDirectory() as work:
                inputs = migrate(old, work)
            if old.output is not None:
                overlooked = set(paths_of(inputs)) - set(paths_of(old.inputs))
                built = os.stat(self.store.file(old.output)).st_mtime_ns
                if any(os.path.isfile(path) and changed_after(os.stat(path), built) for path in overlooked):
                    return None
        except (OSError, Error, InputsChangedError):
            return None
        record = Record(f"{self.folder(key)}/{inputs.digest()}", inputs, old.output, old.state, old.notes)
        with suppress(OSError):
            record.save()
        return record

"""The cache on disk. Part of the warm path.

    jit-v1/loads/<source>/<arguments>-<inputs>   a record for a whole call
    jit-v1/steps/<command>/<inputs>              a record for one compile, link or look at a compiler
    jit-v1/files/                                what the records name; never changed once there
    jit-v1/locks/  jit-v1/work/

A record is 32 hex digits of checksum, then a tuple in version 4 of marshal's format.
"""

from __future__ import annotations

import marshal
import os

from felloe.jit.inputs import Inputs, digest_of, key_of, observe
from felloe.jit.request import require_linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from felloe.jit.inputs import FileState
    from felloe.jit.request import Request

FORMAT = 1
_CHECKSUM = 32


class Record:
    """From these inputs came this file. `notes` holds whatever else is worth keeping about it."""

    def __init__(
        self, path: str, inputs: Inputs, output: str | None, state: FileState, notes: dict[str, Any]
    ) -> None:
        self.path = path
        self.inputs = inputs
        self.output = output
        self.state = state
        self.notes = notes

    @classmethod
    def read(cls, path: str) -> Record | None:
        try:
            with open(path, "rb") as file:
                checksum, body = file.read(_CHECKSUM), file.read()
            if digest_of(body).encode() != checksum:
                return None
            inputs, output, state, notes = marshal.loads(body)
        except (OSError, ValueError):
            return None
        return cls(path, Inputs(*inputs), output, state, notes)

    def save(self) -> None:
        inputs = self.inputs.facts, self.inputs.files, self.inputs.searches
        body = marshal.dumps((inputs, self.output, self.state, self.notes), 4)
        folder = os.path.dirname(self.path)
        partial = f"{folder}/.{os.urandom(6).hex()}.partial"
        os.makedirs(folder, exist_ok=True)
        try:
            with open(partial, "xb") as file:
                file.write(digest_of(body).encode() + body)
            os.replace(partial, self.path)
        finally:
            if os.path.exists(partial):
                os.unlink(partial)


class Store:
    def __init__(self) -> None:
        require_linux()
        chosen = os.environ.get("FELLOE_CACHE_DIR")
        base = os.environ.get("XDG_CACHE_HOME", "")
        folder = chosen or os.path.join(base if os.path.isabs(base) else "~/.cache", "felloe")
        self.root = os.path.join(os.path.abspath(os.path.expanduser(folder)), f"jit-v{FORMAT}")
        self.prebuilt = _is_prebuilt()
        if not (chosen and self.prebuilt):
            self.check_owner()

    def check_owner(self) -> None:
        """Whoever can write to the cache can run code in every process that loads from it."""
        try:
            status = os.stat(self.root)
        except OSError:
            return
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o002:
            from felloe.errors import Error

            problem = "can be written by every user" if status.st_mode & 0o002 else "belongs to another user"
            raise Error(
                f"the cache {self.root} {problem}, so its code cannot be trusted",
                "set FELLOE_CACHE_DIR to a folder of your own; to load from a cache that was built for you, "
                "name it in FELLOE_CACHE_DIR and set FELLOE_JIT_PREBUILT=1",
            )

    def file(self, name: str | None) -> str:
        return f"{self.root}/files/{name}"

    def loads_of(self, request: Request) -> str:
        return f"{self.root}/loads/{key_of(request.source, os.uname().machine)}"

    def find_load(self, request: Request) -> Record | None:
        return self.find(self.loads_of(request), request, key_of(request.settings))

    def find(self, folder: str, request: Request, prefix: str = "") -> Record | None:
        """The record in `folder` whose inputs hold and whose file is whole."""
        records: Iterable[Record] = self.records(folder, prefix)
        if self.prebuilt:
            # Several may hold once what is absent is forgiven. Take the one with the least to forgive.
            records = sorted(records, key=lambda record: len(list(record.inputs.changes(request))))
        for record in records:
            if record.inputs.hold(request, forgiving=self.prebuilt) and self.is_whole(record):
                try:
                    if record.inputs.renewed:
                        record.save()
                    os.utime(record.path)
                except OSError:
                    pass  # A cache may be read-only.
                return record
        return None

    def is_whole(self, record: Record) -> bool:
        if record.output is None:
            return True
        state = observe(self.file(record.output), record.state)
        if state[1] != record.state[1]:
            return False
        record.inputs.renewed |= state != record.state
        record.state = state
        return True

    def records(self, folder: str, prefix: str = "") -> Iterator[Record]:
        """Most recently used first."""
        used = {}
        for name in names_in(folder):
            if name.startswith(prefix) and not name.startswith("."):
                try:
                    used[name] = os.stat(f"{folder}/{name}").st_mtime_ns
                except OSError:
                    continue
        for name in sorted(used, key=used.__getitem__, reverse=True):
            if record := Record.read(f"{folder}/{name}"):
                yield record


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_prebuilt() -> bool:
    value = os.environ.get("FELLOE_JIT_PREBUILT", "")
    if value.strip().upper() in ("ON", "1", "YES", "TRUE", "Y"):
        return True
    if value.strip().upper() in ("OFF", "0", "NO", "FALSE", "N", ""):
        return False
    from felloe.errors import SettingsError

    raise SettingsError(f"FELLOE_JIT_PREBUILT is {value!r}, which is neither on nor off", "set it to 1 or 0")

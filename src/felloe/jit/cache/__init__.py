"""The cache on disk. Part of the warm path.

    jit-v1/loads/<source>/<arguments>-<inputs>   a record for a whole call
    jit-v1/steps/<command>/<inputs>              a record for one compile, link or look at a compiler
    jit-v1/files/                                what the records name; never changed once there
    jit-v1/locks/  jit-v1/work/

A record is 32 hex digits of checksum, then a tuple in version 4 of marshal's format. Release 0.1 recorded
fewer inputs, and cannot check all of today's. So `REVISION` is part of the name of each record's folder,
and the two releases can share one cache.
"""

from __future__ import annotations

import marshal
import os

from felloe.jit.inputs import Inputs, digest_of, key_of, observe
from felloe.jit.request import require_linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from felloe.jit.build_environment import Facts
    from felloe.jit.inputs import FileState
    from felloe.jit.request import JitRequest

FORMAT = 1
REVISION = 2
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
        """Return the record at `path`, or None if it is absent or damaged."""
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
        """Write the record to its path, all at once."""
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


class LoadedBuild:
    """A build that this process holds."""

    def __init__(self, subject: str, record: Record, path: str, handle: int) -> None:
        self.subject = subject
        self.record = record
        self.path = path
        self.handle = handle
        self.is_global = False
        # The symbols that it takes from other builds, once that has been asked.
        self.providers: list[tuple[str, LoadedBuild]] | None = None
        # Likewise the kernels that it has registered with torch.
        self.kernels: set[bytes] | None = None


class Store:
    """The cache that the environment names."""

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
        """Refuse a cache that others control, since they could run code in every process that uses it."""
        try:
            status = os.stat(self.root)
        except OSError:
            return
        is_open_to_all = status.st_mode & 0o002
        if status.st_uid not in (os.geteuid(), 0) or is_open_to_all:
            from felloe.errors import Error

            problem = "can be written by every user" if is_open_to_all else "belongs to another user"
            raise Error(
                f"the cache {self.root} {problem}, so its code cannot be trusted",
                "set FELLOE_CACHE_DIR to a folder of your own; to load from a cache that was built for you, "
                "name it in FELLOE_CACHE_DIR and set FELLOE_JIT_PREBUILT=1",
            )

    def file(self, name: str | None) -> str:
        """Return the path of a file that a record names."""
        return f"{self.root}/files/{name}"

    def loads_of(self, request: JitRequest) -> str:
        """Return the folder of the records of whole calls for this source."""
        return f"{self.root}/loads/{key_of(REVISION, request.subject, os.uname().machine)}"

    def find_load(self, facts: Facts) -> Record | None:
        """Return the record of an earlier call that answers this one."""
        request = facts.request
        record = self.find(self.loads_of(request), facts, request.key)
        if record is None and self.prebuilt:
            # Where compiling is allowed, what release 0.1 built is taken step by step, with more checks.
            released = f"{self.root}/loads/{key_of(request.source, os.uname().machine)}"
            record = self.find(released, facts, request.key)
        return record

    def find(self, folder: str, facts: Facts, prefix: str = "") -> Record | None:
        """Return the record in `folder` whose inputs hold and whose file is whole."""
        candidates = self.candidates(folder, facts.request, prefix)
        if self.prebuilt:
            # Several may hold once what is absent is allowed for. Take the one that lacks the least.
            candidates = iter(sorted(candidates, key=lambda pair: len(list(pair[1].changes(facts)))))
        for record, inputs in candidates:
            if inputs.hold(facts, allow_missing=self.prebuilt) and self.is_whole(record):
                try:
                    if record.inputs.renewed:
                        record.save()
                    os.utime(record.path)
                except OSError:
                    pass  # A cache may be read-only.
                return record
        return None

    def candidates(
        self, folder: str, request: JitRequest, prefix: str = ""
    ) -> Iterator[tuple[Record, Inputs]]:
        """Yield each record that could serve the request, and its inputs as they apply to it."""
        for record in self.records(folder, prefix):
            pairs = zip(record.notes.get("folders", ()), request.movable_folders, strict=False)
            moves = {old: new for old, new in pairs if old != new}
            if not moves:
                yield record, record.inputs
            elif moves.keys().isdisjoint(record.notes["pinned"]):
                yield record, record.inputs.moved(moves)

    def is_whole(self, record: Record) -> bool:
        """Return whether the record's file still has the content that it was published with."""
        if record.output is None:
            return True
        state = observe(self.file(record.output), record.state)
        if state[1] != record.state[1]:
            return False
        record.inputs.renewed |= state != record.state
        record.state = state
        return True

    def records(self, folder: str, prefix: str = "") -> Iterator[Record]:
        """Yield the records in a folder, the most recently used first."""
        used = {}
        for name in names_in(folder):
            if name.startswith(prefix) and not name.startswith("."):
                try:
                    used[name] = os.stat(f"{folder}/{name}").st_mtime_ns
                except OSError:
                    continue
        for name in sorted(used, key=used.__getitem__, reverse=True):
            record = Record.read(f"{folder}/{name}")
            if record is not None:
                yield record


def names_in(folder: str) -> list[str]:
    """Return a folder's entries, or none if it cannot be read."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_prebuilt() -> bool:
    value = os.environ.get("FELLOE_JIT_PREBUILT", "")
    # The usual values need no import.
    if value in ("", "0", "1"):
        return value == "1"
    from felloe.text import parse_switch

    return parse_switch("FELLOE_JIT_PREBUILT", value)

"""Everything that went into a result, and whether it still holds. Part of the warm path."""

from __future__ import annotations

import os
import time

from felloe.jit import facts

try:
    from _blake2 import blake2b  # hashlib would load OpenSSL first.
except ImportError:
    from hashlib import blake2b

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import TypeAlias

    from felloe.jit.request import Request

    # Size, inode, mtime and ctime. None where it cannot vouch for the content.
    Signature: TypeAlias = tuple[int, int, int, int] | None
    # The digest is None for a file that is absent.
    FileState: TypeAlias = tuple[Signature, str | None]
    # Which of some names, or of all if None, each folder held.
    Search: TypeAlias = tuple[tuple[str, ...] | None, dict[str, tuple[Signature, list[str]]]]

# The kernel stamps files from a clock that ticks every 10 ms at worst.
TICK_NS = 20_000_000
_SECOND_NS = 10**9
_digests: dict[tuple[str, Signature], str] = {}


def key_of(*parts: object) -> str:
    return digest_of(ascii(parts).encode())


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def signature_of(status: os.stat_result) -> Signature:
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def changed_after(status: os.stat_result, moment_ns: int) -> bool:
    """Whether the file may have changed after that moment, given how coarse its timestamps are."""
    blur = TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return status.st_ctime_ns + blur > moment_ns


def observe(path: str, known: FileState = (None, None)) -> FileState:
    """A file's present state. It is read only if its signature is not the known one."""
    try:
        status = os.stat(path)
        signature = signature_of(status)
        if signature == known[0]:
            return known
        if digest := _digests.get((path, signature)):
            return signature, digest
        if not os.path.isfile(path):
            return None, None
        # A second edit within one tick of the clock would leave the signature as it is.
        settled = not changed_after(status, time.time_ns())
        hasher = blake2b(digest_size=16)
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(1 << 18):
                hasher.update(chunk)
    except OSError:
        return None, None
    if settled:
        _digests[path, signature] = hasher.hexdigest()
    return signature if settled else None, hasher.hexdigest()


def observe_folder(path: str, names: Iterable[str] | None) -> tuple[Signature, list[str]]:
    try:
        status = os.stat(path)
        settled = not changed_after(status, time.time_ns())
        entries = set(os.listdir(path))
    except OSError:
        return None, []
    present = entries if names is None else entries.intersection(names)
    return signature_of(status) if settled else None, sorted(present)


class Inputs:
    def __init__(
        self,
        facts: dict[tuple[str, str], str | None] | None = None,
        files: dict[str, FileState] | None = None,
        searches: dict[str, Search] | None = None,
    ) -> None:
        self.facts = facts or {}
        self.files = files or {}
        self.searches = searches or {}
        # A signature was renewed, so saving these again would spare the next load some reading.
        self.renewed = False

    def add_fact(self, kind: str, subject: str, request: Request) -> str | None:
        return self.facts.setdefault((kind, subject), facts.look_up(kind, subject, request))

    def add_file(self, path: str) -> str | None:
        if path not in self.files:
            self.files[path] = observe(path)
        return self.files[path][1]

    def add_search(self, folders: Iterable[str], names: Iterable[str] | None) -> None:
        """Note which of `names` each folder holds, since a new one could hide a file that was used."""
        wanted = None if names is None else tuple(sorted(names))
        found = {folder: observe_folder(folder, wanted) for folder in sorted(folders)}
        held = [(folder, present) for folder, (_, present) in found.items()]
        self.searches[key_of(wanted, held)] = wanted, found

    def merge(self, other: Inputs) -> None:
        """Take in `other`. Where the two saw different content, the result no longer holds."""
        self.facts = other.facts | self.facts
        self.searches |= other.searches
        for path, state in other.files.items():
            agreed = self.files.get(path, state)[1] == state[1]
            self.files[path] = state if agreed else (None, "")

    def digest(self) -> str:
        content = sorted((path, digest) for path, (_, digest) in self.files.items())
        return key_of(sorted(self.facts.items()), content, sorted(self.searches))

    def hold(self, request: Request, *, forgiving: bool = False) -> bool:
        return next(self.changes(request, forgiving=forgiving), None) is None

    def changes(self, request: Request, *, forgiving: bool = False) -> Iterator[str]:
        """What is no longer as it was, in words. If `forgiving`, what has gone since does not count."""
        yield from self._fact_changes(request, forgiving, slow=False)
        for path, known in self.files.items():
            state = observe(path, known)
            if state[1] == known[1]:
                self.renewed |= state != known
                self.files[path] = state
            elif state[1] is not None:
                yield f"{path} {'appeared' if known[1] is None else 'changed'}"
            elif not forgiving:
                yield f"{path} is gone"
        for search in self.searches.values():
            yield from self._search_changes(search, forgiving)
        yield from self._fact_changes(request, forgiving, slow=True)

    def _fact_changes(self, request: Request, forgiving: bool, *, slow: bool) -> Iterator[str]:
        for (kind, subject), was in self.facts.items():
            if (kind in facts.SLOW) == slow:
                now = facts.look_up(kind, subject, request)
                if now != was and not (forgiving and now is None):
                    values = "" if kind == "block" else f" from {was or 'nothing'} to {now or 'nothing'}"
                    yield f"{facts.LABELS[kind].format(subject)} changed{values}"

    def _search_changes(self, search: Search, forgiving: bool) -> Iterator[str]:
        names, folders = search
        for folder, (signature, held) in folders.items():
            try:
                if signature_of(os.stat(folder)) == signature:
                    continue
            except OSError:
                if not held:
                    continue
            state = observe_folder(folder, names)
            if state[1] == held:
                self.renewed |= state[0] != signature
                folders[folder] = state
            yield from (f"{os.path.join(folder, name)} appeared" for name in state[1] if name not in held)
            if not forgiving:
                yield from (f"{os.path.join(folder, name)} is gone" for name in held if name not in state[1])

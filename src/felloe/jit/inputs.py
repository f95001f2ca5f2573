"""Everything that went into a result, and whether it still holds. Part of the warm path."""

from __future__ import annotations

import os
import time

try:
    # hashlib gives this same function, but loads OpenSSL first, which would add half to the time of a hit.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Protocol, TypeAlias

    # Size, inode, mtime and ctime. None where it cannot vouch for the content.
    Signature: TypeAlias = tuple[int, int, int, int] | None
    # The digest is None for a file that is absent.
    FileState: TypeAlias = tuple[Signature, str | None]
    # Which of some names, or of all if None, each folder held.
    Search: TypeAlias = tuple[tuple[str, ...] | None, dict[str, tuple[Signature, list[str]]]]

    class FactSource(Protocol):
        """Looks up the inputs that are not files."""

        def is_slow(self, kind: str) -> bool:
            """Return whether facts of this kind are to be looked up last."""

        def change(self, kind: str, subject: str, was: str | None, *, allow_missing: bool) -> str | None:
            """Describe how a fact differs from its recorded value, or return None if it does not."""


# The kernel stamps files from a clock that ticks every 10 ms at worst.
TICK_NS = 20_000_000
_SECOND_NS = 10**9
_digests: dict[tuple[str, Signature], str] = {}


def key_of(*parts: object) -> str:
    """Return a name for these values, which must have a stable `repr`."""
    return digest_of(ascii(parts).encode())


def digest_of(data: bytes) -> str:
    """Return the hash by which the cache compares content."""
    return blake2b(data, digest_size=16).hexdigest()


def signature_of(status: os.stat_result) -> Signature:
    """Return the parts of a file's status that change when its content does."""
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def changed_after(status: os.stat_result, moment_ns: int) -> bool:
    """Return whether the file may have changed after that moment, given how coarse its timestamps are."""
    has_whole_seconds = status.st_ctime_ns % _SECOND_NS == 0
    blur = 2 * _SECOND_NS if has_whole_seconds else TICK_NS
    return status.st_ctime_ns + blur > moment_ns


def observe(path: str, known: FileState = (None, None)) -> FileState:
    """Return a file's present state. It is read only if its signature is not the known one."""
    try:
        status = os.stat(path)
        signature = signature_of(status)
        if signature == known[0]:
            return known
        if (path, signature) in _digests:
            return signature, _digests[path, signature]
        if not os.path.isfile(path):
            return None, None
        # A second edit within one tick of the clock would leave the signature as it is.
        is_recent = changed_after(status, time.time_ns())
        hasher = blake2b(digest_size=16)
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(1 << 18):
                hasher.update(chunk)
    except OSError:
        return None, None
    if is_recent:
        return None, hasher.hexdigest()
    _digests[path, signature] = hasher.hexdigest()
    return signature, hasher.hexdigest()


def observe_folder(path: str, names: Iterable[str] | None) -> tuple[Signature, list[str]]:
    """Return a folder's signature, and which of `names` it holds. None stands for every name."""
    try:
        status = os.stat(path)
        is_recent = changed_after(status, time.time_ns())
        entries = set(os.listdir(path))
    except OSError:
        return None, []
    if names is not None:
        entries.intersection_update(names)
    return None if is_recent else signature_of(status), sorted(entries)


class Inputs:
    """The files that were read, the folders that were searched, and the other facts behind a result."""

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

    def digest(self) -> str:
        """Return a name for the inputs' content, which ignores dates."""
        content = sorted((path, digest) for path, (_, digest) in self.files.items())
        return key_of(sorted(self.facts.items()), content, sorted(self.searches))

    def hold(self, source: FactSource, *, allow_missing: bool = False) -> bool:
        """Return whether everything is as it was."""
        return next(self.changes(source, allow_missing=allow_missing), None) is None

    def changes(self, source: FactSource, *, allow_missing: bool = False) -> Iterator[str]:
        """Describe what is no longer as it was.

        `allow_missing` is for a machine that only runs the code. There, what has gone does not count, and
        neither does another copy of a shared library.
        """
        yield from self._fact_changes(source, allow_missing, slow=False)
        for path, known in self.files.items():
            if allow_missing and (path.endswith(".so") or ".so." in os.path.basename(path)):
                continue
            state = observe(path, known)
            if state[1] == known[1]:
                self.renewed |= state != known
                self.files[path] = state
            elif known[1] is None:
                yield f"{path} appeared"
            elif state[1] is not None:
                yield f"{path} changed"
            elif not allow_missing:
                yield f"{path} is gone"
        for search in self.searches.values():
            yield from self._search_changes(search, allow_missing)
        yield from self._fact_changes(source, allow_missing, slow=True)

    def share_digests(self) -> None:
        """Spare this process the reading of any of these files that still has its signature."""
        for path, (signature, digest) in self.files.items():
            if signature is not None and digest:
                _digests[path, signature] = digest

    def moved(self, moves: dict[str, str]) -> Inputs:
        """Return these inputs as they would be if each folder in `moves` had been at its new path."""
        old_folders = tuple(f"{folder}/" for folder in moves)

        def move(path: str) -> str:
            if f"{path}/".startswith(old_folders):
                for old, new in moves.items():
                    if f"{path}/".startswith(f"{old}/"):
                        return new + path[len(old) :]
            return path

        files = {move(path): state for path, state in self.files.items()}
        searches: dict[str, Search] = {}
        for key, (names, folders) in self.searches.items():
            searches[key] = names, {move(folder): held for folder, held in folders.items()}
        return Inputs(self.facts, files, searches)

    def _fact_changes(self, source: FactSource, allow_missing: bool, *, slow: bool) -> Iterator[str]:
        for (kind, subject), was in self.facts.items():
            if source.is_slow(kind) == slow:
                change = source.change(kind, subject, was, allow_missing=allow_missing)
                if change is not None:
                    yield change

    def _search_changes(self, search: Search, allow_missing: bool) -> Iterator[str]:
        names, folders = search
        for folder, (signature, held) in folders.items():
            try:
                if signature_of(os.stat(folder)) == signature:
                    continue
            except OSError:
                if not held:
                    continue
            new_signature, now_held = observe_folder(folder, names)
            if now_held == held:
                self.renewed |= new_signature != signature
                folders[folder] = new_signature, held
                continue
            for name in sorted({*now_held} - {*held}):
                yield f"{os.path.join(folder, name)} appeared"
            if not allow_missing:
                for name in sorted({*held} - {*now_held}):
                    yield f"{os.path.join(folder, name)} is gone"

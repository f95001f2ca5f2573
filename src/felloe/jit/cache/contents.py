"""Listing and pruning what the cache holds."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from felloe.errors import Error, SettingsError
from felloe.jit.cache import Record, Store, names_in
from felloe.jit.cache.workspace import (
    is_locked,
    remove_abandoned_work,
)

# A file is published before its record, so a new one without a record is not yet rubbish.
_GRACE_SECONDS = 3600
# The names that felloe gives to records, their folders, locks, results and half-written files.
# Anything else in the cache's folders is somebody's own, and is neither counted nor removed.
_OUR_NAME = re.compile(
    r"(background-|[0-9a-f]{32}-)?[0-9a-f]{32}|precompiled-[0-9a-f]{32}\.h"
    r"|\w*-[0-9a-f]{16}(\.(o|so|gch))?|(\.precompiled-[0-9a-f.h]+)?\.[0-9a-f]{12}\.partial"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Build:
    """One library in the cache."""

    source: Path
    library: Path
    size: int
    last_used: datetime
    # Why it had to be built, when it was.
    why: tuple[str, ...]
    # What the call that returned this had to do: nothing, after a hit.
    compiled: tuple[Path, ...] = ()
    linked: bool = False
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Cache:
    """What the cache holds. Its size counts objects and precompiled headers as well as libraries."""

    folder: Path
    size: int
    builds: tuple[Build, ...]


def list_cache() -> Cache:
    """Return what the cache holds."""
    store = Store()
    builds: dict[str | None, Build] = {}
    for path, status in sorted(_record_files(store, "loads"), key=lambda found: -found[1].st_mtime):
        record = _published(path)
        if record is not None and os.path.exists(store.file(record.output)):
            builds.setdefault(record.output, describe_build(record, store, status.st_mtime))
    files = [*_files_in(store.file("")), *_record_files(store, "loads", "steps")]
    size = sum(status.st_size for _, status in files)
    return Cache(folder=Path(store.root), size=size, builds=tuple(builds.values()))


def prune(max_size: int | None, max_age: timedelta | None) -> int:
    """Remove what is past the limits and what is of no use, and return the number of bytes freed."""
    if max_size is not None and not (isinstance(max_size, int | float) and max_size >= 0):
        raise SettingsError(f"max_size is {max_size!r}", "give a number of bytes")
    if max_age is not None and not (isinstance(max_age, timedelta) and max_age >= timedelta()):
        raise SettingsError(f"max_age is {max_age!r}", "give a datetime.timedelta that is not negative")
    store = Store()
    remove_abandoned_work(store)
    now = time.time()
    builders = [status.st_mtime for path, status in _files_in(f"{store.root}/locks") if is_locked(path)]
    # Whatever has been used since a running build began may be part of it.
    in_use_since = min([now, *builders])
    groups = sorted(_groups(store), key=lambda group: group[0])
    freed = 0
    size = 0
    for _, _, files in groups:
        size += sum(status.st_size for _, status in files)
    for used, is_rubbish, files in groups:
        if used >= in_use_since:
            break
        too_old = max_age is not None and now - used > max_age.total_seconds()
        too_large = max_size is not None and size > max_size
        abandoned = is_rubbish and now - used > _GRACE_SECONDS
        if too_old or too_large or abandoned:
            # Records go first. A process that has already read one finds the file gone, and rebuilds.
            for path, status in files:
                if _remove(path):
                    freed += status.st_size
                size -= status.st_size
    if not builders:
        _remove_empty_folders_and_locks(store)
    return freed


def _groups(store: Store) -> Iterator[tuple[float, bool, list[tuple[str, os.stat_result]]]]:
    """Yield each file with the records that name it, after their last use and whether they are rubbish."""
    files = {os.path.basename(path): (path, status) for path, status in _files_in(store.file(""))}
    users: dict[str, list[tuple[str, os.stat_result]]] = defaultdict(list)
    for path, status in _record_files(store, "loads", "steps"):
        record = _published(path)
        if record and record.output in files:
            users[record.output].append((path, status))
        else:
            yield status.st_mtime, record is None or record.output is not None, [(path, status)]
    for name, file in files.items():
        used = max(status.st_mtime for _, status in users[name] or [file])
        yield used, not users[name], [*users[name], file]


def _published(path: str) -> Record | None:
    """Read a record, unless it has the hidden name that a writer left when it was killed."""
    return None if os.path.basename(path).startswith(".") else Record.read(path)


def _remove(path: str) -> bool:
    """Remove a file. Return False if another process got there first."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise Error(
            f"cannot remove {path}: {error.strerror}", "prune as the user who owns the cache"
        ) from error
    return True


def _remove_empty_folders_and_locks(store: Store) -> None:
    for kind in ("loads", "steps"):
        for name in _our_names_in(f"{store.root}/{kind}"):
            with suppress(OSError):
                os.rmdir(f"{store.root}/{kind}/{name}")
    for path, status in _files_in(f"{store.root}/locks"):
        if time.time() - status.st_mtime > _GRACE_SECONDS and not is_locked(path):
            _remove(path)


def _record_files(store: Store, *kinds: str) -> Iterator[tuple[str, os.stat_result]]:
    for kind in kinds:
        for name in _our_names_in(f"{store.root}/{kind}"):
            yield from _files_in(f"{store.root}/{kind}/{name}")


def _files_in(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    for name in _our_names_in(folder):
        path = os.path.join(folder, name)
        try:
            status = os.stat(path)
        except OSError:
            continue
        yield path, status


def _our_names_in(folder: str) -> list[str]:
    return list(filter(_OUR_NAME.fullmatch, names_in(folder)))


def describe_build(record: Record, store: Store, used: float) -> Build:
    """Return the public account of a load record, which was last used at the time `used`."""
    return Build(
        source=Path(record.notes["source"]),
        library=Path(store.file(record.output)),
        size=record.notes["size"],
        last_used=datetime.fromtimestamp(used, UTC),
        why=tuple(record.notes["why"]),
        warnings=tuple(record.notes["warnings"]),
    )

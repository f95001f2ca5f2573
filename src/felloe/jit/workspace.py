"""Writing to the cache: private folders to build in, and publishing from them by rename."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from felloe.errors import Error
from felloe.jit import locks
from felloe.jit.errors import CACHE_HINT, InputsChangedError
from felloe.jit.inputs import Inputs, key_of, observe, signature_of
from felloe.jit.store import Record, Store, names_in

_ABANDONED_SECONDS = 24 * 3600


def create_root(store: Store) -> None:
    """Make the cache's folder, for its owner alone."""
    os.makedirs(store.root, mode=0o700, exist_ok=True)
    store.check_owner()


@contextmanager
def work_folder(store: Store, subject: str) -> Iterator[str]:
    """Make a folder of our own on the cache's file system."""
    folder = f"{store.root}/work/{_host()}-{os.getpid()}-{os.urandom(4).hex()}"
    try:
        create_root(store)
        os.makedirs(folder)
        with locks.holding(f"{folder}/lock"):
            try:
                yield folder
            except (OSError, Error) as error:
                if not os.path.isdir(folder):
                    raise InputsChangedError(f"{folder} was removed") from error
                raise
    except OSError as error:
        raise Error(
            f"{subject} must be built, and the cache {store.root} cannot be written: {error.strerror}",
            CACHE_HINT,
        ) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(store: Store, folder: str, inputs: Inputs, made: str | None, notes: dict[str, Any]) -> Record:
    """Move the file `made` into the cache, and then save the record that leads to it."""
    record = Record(f"{folder}/{inputs.digest()}", inputs, None, (None, None), notes)
    if made:
        # A name is never used twice, so builders that no lock keeps apart cannot replace each other's files.
        stem, suffix = os.path.splitext(os.path.basename(made))
        record.output = f"{stem}-{os.urandom(8).hex()}{suffix}"
        digest = observe(made)[1]
        if digest is None:
            raise Error(
                f"the compiler reported success but wrote no {stem}{suffix}", "check CXX and the flags"
            )
        os.makedirs(store.file(""), exist_ok=True)
        with open(made, "rb") as file:
            os.rename(made, store.file(record.output))
            record.state = signature_of(os.fstat(file.fileno())), digest
    try:
        record.save()
    except FileNotFoundError as error:
        raise InputsChangedError(f"{folder} was pruned") from error
    return record


def remove_abandoned_work(store: Store) -> None:
    """Remove what killed builders left. Whether a process on another host lives cannot be known."""
    for name in names_in(f"{store.root}/work"):
        folder = f"{store.root}/work/{name}"
        ours = re.fullmatch(r"([0-9a-f]{8})-(\d+)-[0-9a-f]{8}", name)
        if ours is None:
            continue
        host, pid = ours.groups()
        with suppress(OSError):
            died = host == _host() and not os.path.exists(f"/proc/{pid}")
            old = time.time() - os.stat(folder).st_mtime > _ABANDONED_SECONDS
            if (died or old) and not locks.is_held(f"{folder}/lock"):
                shutil.rmtree(folder)


def _host() -> str:
    """Name the space in which our process number means something."""
    try:
        return key_of(os.uname().nodename, os.readlink("/proc/self/ns/pid"))[:8]
    except OSError:
        return os.urandom(4).hex()

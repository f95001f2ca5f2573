"""Counting the compilers that work in the background, so that MAX_JOBS covers them too.

Each holds a lock file in the cache for as long as it lives.
"""

import logging
import time

from felloe.jit import locks
from felloe.jit.store import Store, names_in

log = logging.getLogger("felloe.jit")

PREFIX = "background-"


def lock_file(store: Store, key: str) -> str:
    """Return the file that the process which is making `key` holds."""
    return f"{store.root}/locks/{PREFIX}{key}"


def count_running(store: Store) -> int:
    """Return how many compilers are working for this cache in the background."""
    folder = f"{store.root}/locks"
    return sum(locks.is_held(f"{folder}/{name}") for name in names_in(folder) if name.startswith(PREFIX))


def wait_for_a_job(store: Store, jobs: int) -> None:
    """Wait until the compilers in the background leave at least one of `jobs` free."""
    if count_running(store) >= jobs:
        log.info("waiting for the header that is being precompiled, since MAX_JOBS allows no other compiler")
    while count_running(store) >= jobs:
        time.sleep(0.05)

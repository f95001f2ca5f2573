"""Running compilers, counting those in the background, and stopping them all."""

import logging
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

from felloe.errors import Error
from felloe.jit.cache import Store, names_in
from felloe.jit.cache.workspace import is_locked
from felloe.jit.errors import compile_error
from felloe.jobs import kill_tree

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger("felloe.jit")

_BACKGROUND_PREFIX = "background-"


class Runner:
    """Runs the commands of one build, and ends them all if it is interrupted."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def run(self, action: str, command: Sequence[str], environment: Mapping[str, str]) -> tuple[str, str]:
        """Run a command, and return what it wrote to its standard output and standard error."""
        log.debug("%s", shlex.join(command))
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **environment},
            )
        except OSError as error:
            raise Error(
                f"cannot run {command[0]}: {error.strerror}", "check that it works in a shell"
            ) from error
        with process:
            self._running.add(process)
            try:
                if self._stopped:
                    kill_tree(process.pid)
                output, messages = process.communicate()
            except BaseException:
                kill_tree(process.pid)
                raise
            finally:
                self._running.discard(process)
        if process.returncode:
            # A list of headers on standard output would bury the messages.
            raise compile_error(
                action, command, process.returncode, (messages or output).decode(errors="replace")
            )
        return os.fsdecode(output), os.fsdecode(messages)

    def map(self, function: Callable[[T], R], items: Sequence[T], jobs: int) -> list[R]:
        """Call `function` on each item, `jobs` at a time, and return the results in order."""
        if min(jobs, len(items)) == 1:
            return [function(item) for item in items]
        failures: list[Exception] = []

        def guarded(item: T) -> list[R]:
            # After a failure nothing new starts, but what is running is worth finishing and keeping.
            if failures or self._stopped:
                return []
            try:
                return [function(item)]
            except Exception as error:
                failures.append(error)
                return []

        pool = ThreadPoolExecutor(jobs)
        try:
            results = list(chain.from_iterable(pool.map(guarded, items)))
        except BaseException:
            self._stopped = True
            for process in list(self._running):
                kill_tree(process.pid)
            raise
        finally:
            # After Ctrl-C, a thread may be waiting for another builder's lock.
            pool.shutdown(wait=not self._stopped)
        if failures:
            raise failures[0]
        return results


def background_lock_file(store: Store, key: str) -> str:
    """Return the lock file that a background process holds for as long as it is making `key`."""
    return f"{store.root}/locks/{_BACKGROUND_PREFIX}{key}"


def count_background_jobs(store: Store) -> int:
    """Return how many compilers are working for this cache in the background."""
    folder = f"{store.root}/locks"
    names = [name for name in names_in(folder) if name.startswith(_BACKGROUND_PREFIX)]
    return sum(is_locked(f"{folder}/{name}") for name in names)


def wait_for_a_job(store: Store, jobs: int) -> None:
    """Wait until the compilers in the background leave at least one of `jobs` free."""
    if count_background_jobs(store) >= jobs:
        log.info("waiting for the header that is being precompiled, since MAX_JOBS allows no other compiler")
    while count_background_jobs(store) >= jobs:
        time.sleep(0.05)

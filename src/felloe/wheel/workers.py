"""The threads and the progress count that reading and writing a wheel share."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

# Called with a stage's name, the bytes done and the bytes in all.
Progress = Callable[[str, int, int], None]
# Memory follows the number of threads, and the disk is the limit well before this.
_MOST_JOBS = 16
_LARGE_BLOCK = 16 << 20


class Workers:
    """A pool of threads, and the count of the bytes that they have done in one stage."""

    def __init__(self, stage: str, total: int, jobs: int | None, progress: Progress | None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.jobs = jobs or min(cores or 1, _MOST_JOBS)
        self.pool = ThreadPoolExecutor(self.jobs)
        self.stopped = False
        self._stage, self._total, self._done = stage, total, 0
        self._progress = progress
        self._lock = threading.Lock()

    def advance(self, count: int) -> None:
        """Report `count` more bytes. Raises CancelledError once the run has failed or been interrupted."""
        if self.stopped:
            raise CancelledError
        if self._progress:
            with self._lock:
                self._done += count
                self._progress(self._stage, self._done, self._total)


@contextmanager
def working(stage: str, total: int, jobs: int | None, progress: Progress | None) -> Iterator[Workers]:
    """Yield the workers for a stage of `total` bytes. On leaving, jobs that have not ended are stopped."""
    # Once glibc has freed so large a block, it stops handing each chunk's pages back to the kernel.
    bytes(_LARGE_BLOCK)
    workers = Workers(stage, total, jobs, progress)
    try:
        yield workers
    finally:
        workers.stopped = True
        workers.pool.shutdown(cancel_futures=True)

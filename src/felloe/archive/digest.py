"""Hashing a stream while it is being read."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

_BATCH = 4 << 20


class Digest:
    """Works out a stream's SHA-256 inside a `with` block.

    It runs on a thread of its own, because one library is often most of a wheel.
    """

    def __init__(self) -> None:
        self._sha256 = hashlib.sha256()
        self._hasher = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self._batch: list[bytes] = []
        self._batch_size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hasher.shutdown()
        self._hash(self._batch)
        self._batch = []

    def update(self, piece: bytes) -> None:
        """Add the next piece of the stream."""
        self._batch.append(piece)
        self._batch_size += len(piece)
        if self._batch_size < _BATCH:
            return
        if self._pending:
            self._pending.result()
        self._pending = self._hasher.submit(self._hash, self._batch)
        self._batch = []
        self._batch_size = 0

    def sha256(self) -> bytes:
        """Return the SHA-256, once the `with` block has ended."""
        return self._sha256.digest()

    def _hash(self, pieces: list[bytes]) -> None:
        for piece in pieces:
            self._sha256.update(piece)

"""Hashing a stream while the next piece of it is being produced."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from zlib_ng import zlib_ng

_BATCH = 4 << 20


class Digest(NamedTuple):
    size: int
    crc: int
    sha256: bytes


def digest_stream(pieces: Iterable[bytes]) -> Digest:
    """SHA-256 runs on a thread of its own, because one library is often most of a wheel."""
    sha256 = hashlib.sha256()
    size = crc = handed_over = 0
    batch: list[bytes] = []
    pending: Future[None] | None = None

    def update(ready: list[bytes]) -> None:
        for piece in ready:
            sha256.update(piece)

    with ThreadPoolExecutor(1) as hasher:
        for piece in pieces:
            size += len(piece)
            crc = zlib_ng.crc32(piece, crc)
            batch.append(piece)
            if size - handed_over >= _BATCH:
                if pending:
                    pending.result()
                pending, batch, handed_over = hasher.submit(update, batch), [], size
    update(batch)
    return Digest(size, crc, sha256.digest())

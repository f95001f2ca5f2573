"""The least time in which this machine can check a wheel."""

import hashlib
import os
import time
from pathlib import Path

from zlib_ng import zlib_ng

from felloe.archive import Archive

_FEED = 1 << 17


def floor_of(wheel: Path) -> float:
    """Return the seconds for one inflate and one SHA-256 of every byte, spread evenly over the cores."""
    seconds = 0.0
    archive = Archive(wheel)
    for member in archive.members:
        if member.packed_size != member.size:
            packed = memoryview(member.read_packed(0, member.packed_size))
            start = time.process_time()
            decoder, digest = zlib_ng.decompressobj(-15), hashlib.sha256()
            for offset in range(0, len(packed), _FEED):
                digest.update(decoder.decompress(packed[offset : offset + _FEED]))
            seconds += time.process_time() - start
    archive.close()
    return seconds / len(os.sched_getaffinity(0))

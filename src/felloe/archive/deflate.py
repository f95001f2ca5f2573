"""Compressing a file, whole or in chunks that join to one deflate stream."""

import deflate
from isal import isal_zlib
from zlib_ng import zlib_ng

from felloe.blob import Blob, BytesBlob, Reader

# An empty last block, for after chunks that each end on a byte boundary.
END_OF_STREAM = b"\x03\x00"
# As a level: ISA-L, which is six times as fast as the default and leaves a tenth more of what does shrink.
QUICK = -1

_LEVEL = 6
_SAMPLE = 1 << 13
# Much of a GPU library is compressed already. Where a quick pass leaves these shares, effort buys under 2%.
_DENSE_CHUNK, _DENSE_FILE = 0.7, 0.65
_LARGE_FILE = 16 << 20
_SMALLEST_WHOLE, _LARGEST_WHOLE = 64 << 10, 32 << 20

WINDOW = 1 << 15


def deflate_chunk(data: bytes, before: bytes, level: int | None, *, last: bool = False) -> bytes:
    """Compress `data`, which may refer back to `before`. A `level` of None chooses by content."""
    if level is None:
        is_dense = len(data) >= 16 * _SAMPLE and _share_left(BytesBlob(data), 8) > _DENSE_CHUNK
        level = QUICK if is_dense else _LEVEL
    if level == QUICK:
        # A small memLevel gives short blocks, which follow mixed content better.
        quick = isal_zlib.compressobj(2, wbits=-15, memLevel=3, zdict=before)
        return quick.compress(data) + quick.flush(isal_zlib.Z_FINISH if last else isal_zlib.Z_SYNC_FLUSH)
    encoder = zlib_ng.compressobj(level, wbits=-15, zdict=before)
    return encoder.compress(data) + encoder.flush(zlib_ng.Z_FINISH if last else zlib_ng.Z_SYNC_FLUSH)


def suits_one_call(blob: Blob) -> bool:
    """Tell whether `deflate_whole` should compress a file, when no level is asked for."""
    # Generated metadata stays with zlib-ng, so that retagging writes the same bytes in every release.
    if isinstance(blob, BytesBlob) or not _SMALLEST_WHOLE <= blob.size <= _LARGEST_WHOLE:
        return False
    return level_for(blob) is None


def deflate_whole(data: bytes) -> bytes:
    """Compress a whole file with libdeflate, which is quicker than zlib-ng and leaves 4% less of a library.

    It cannot work in chunks, so the file must fit in memory.
    """
    return bytes(deflate.deflate_compress(data, _LEVEL))


def level_for(blob: Blob) -> int | None:
    """Return the level for all of a file's chunks, or None to judge each by itself."""
    if blob.size >= _LARGE_FILE and _share_left(blob.reader(), 256) > _DENSE_FILE:
        return QUICK
    return None


def _share_left(reader: Reader, samples: int) -> float:
    step = reader.size // samples
    sample = b"".join(reader.read(at, _SAMPLE) for at in range(0, step * samples, step))
    return len(isal_zlib.compress(sample, 1, -15)) / len(sample)

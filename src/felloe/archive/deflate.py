"""Compressing independent chunks that join, by concatenation, into one deflate stream."""

from isal import isal_zlib
from zlib_ng import zlib_ng

# An empty last block, for after chunks that each end on a byte boundary.
END_OF_STREAM = b"\x03\x00"

_LEVEL = 6
_SAMPLE = 1 << 13
_SAMPLES = 8
# Much of a GPU library is compressed already. Where a quick pass leaves this share, effort buys nothing.
_DENSE = 0.7


def deflate_chunk(data: bytes, before: bytes, level: int | None, *, last: bool = False) -> bytes:
    """Compress `data`, which may refer back to `before`. A `level` of None chooses by content."""
    if level is None and _is_dense(data):
        quick = isal_zlib.compressobj(1, wbits=-15)
        return quick.compress(data) + quick.flush(isal_zlib.Z_FINISH if last else isal_zlib.Z_SYNC_FLUSH)
    encoder = zlib_ng.compressobj(_LEVEL if level is None else level, wbits=-15, zdict=before)
    return encoder.compress(data) + encoder.flush(zlib_ng.Z_FINISH if last else zlib_ng.Z_SYNC_FLUSH)


def _is_dense(data: bytes) -> bool:
    step = len(data) // _SAMPLES
    if step < 2 * _SAMPLE:
        return False
    sample = b"".join(data[at : at + _SAMPLE] for at in range(0, step * _SAMPLES, step))
    return len(isal_zlib.compress(sample, 1, -15)) > _DENSE * len(sample)

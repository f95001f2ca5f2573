"""Empty deflate blocks that join a byte boundary to a block boundary at any bit, and back.

Deflate fills each byte from its lowest bit, so a run of bits is an integer and a count (RFC 1951).
"""

from typing import NamedTuple


class _Bits(NamedTuple):
    value: int
    width: int


def _join(*runs: _Bits) -> _Bits:
    value = width = 0
    for run in runs:
        value |= run.value << width
        width += run.width
    return _Bits(value, width)


def _to_bytes(*runs: _Bits) -> bytes:
    value, width = _join(*runs)
    return value.to_bytes((width + 7) // 8, "little")


def _low_bits(byte: int, count: int) -> _Bits:
    return _Bits(byte & ((1 << count) - 1), count)


def _empty_dynamic_block() -> _Bits:
    """Return a block of 95 bits. Its three codes are complete, so the strictest decoder takes them."""
    order = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)
    # The code lengths are spelled with two symbols: "length 1", and "a run of zeros".
    spelling = [_Bits(symbol in (1, 18), 3) for symbol in order]
    one = _Bits(0, 1)
    zeros_138, zeros_117 = (_join(_Bits(1, 1), _Bits(count - 11, 7)) for count in (138, 117))
    not_last_and_dynamic = _Bits(0b100, 3)
    counts = (_Bits(257 - 257, 5), _Bits(2 - 1, 5), _Bits(len(order) - 4, 4))
    literal_lengths = (one, zeros_138, zeros_117, one)
    distance_lengths = (one, one)
    end_of_block = _Bits(1, 1)
    return _join(not_last_and_dynamic, *counts, *spelling, *literal_lengths, *distance_lengths, end_of_block)


_EMPTY_FIXED = _Bits(0b010, 10)
_EMPTY_DYNAMIC = _empty_dynamic_block()
_STORED, _LAST_STORED = _Bits(0b000, 3), _Bits(0b001, 3)
PROBE_TEXT = b"seam"


def lead_in(byte: int, bit: int) -> bytes:
    """Return what leads from a byte boundary to a block that starts at `bit` of `byte`, with that byte."""
    padding = _EMPTY_DYNAMIC if bit % 2 else _Bits(0, 0)
    while padding.width % 8 != bit:
        padding = _join(padding, _EMPTY_FIXED)
    return _to_bytes(padding, _Bits(byte >> bit, 8 - bit))


def lead_out(byte: int, bit: int) -> bytes:
    """Return the bits of `byte` below `bit`, where a block ends, and what leads on to a byte boundary."""
    return _to_bytes(_low_bits(byte, bit), _STORED) + _stored(b"")


def probe(byte: int, bit: int) -> bytes:
    """Return the bits of `byte` below `bit`, and an end of the stream that holds `PROBE_TEXT`."""
    # The shorter blocks are mostly zeros, and could be read from a neighbouring bit too.
    return _to_bytes(_low_bits(byte, bit), _EMPTY_DYNAMIC, _LAST_STORED) + _stored(PROBE_TEXT)


def _stored(data: bytes) -> bytes:
    return len(data).to_bytes(2, "little") + (len(data) ^ 0xFFFF).to_bytes(2, "little") + data

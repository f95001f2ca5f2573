"""Seams: the places in a deflate stream where a block starts.

Streams can be cut at a seam and joined there. Cheap tests on the bytes propose a seam, and the decoder
itself confirms it, so a miss costs only time. Empty blocks join a byte boundary to a seam at any bit, and
back. Deflate fills each byte from its lowest bit, so a run of bits is an integer and a count (RFC 1951).
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from felloe.archive.deflate import INFLATE_ERRORS, Inflater, nearest
from felloe.archive.member import Member
from felloe.blob import CHUNK

PROBE_TEXT = b"seam"

# How far from an edit a seam is worth looking for, in unpacked bytes.
_REACH = 16 << 20
# Trying every bit costs eight times as much. A stream with no block in this many bytes has few to find.
_REACH_OF_EVERY_BIT = 1 << 18
_STRETCH = 1 << 12
_HEADER = 11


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


class Seam(NamedTuple):
    """The start of a block, in the content and in the stream."""

    offset: int
    packed_offset: int
    # Of the byte at `packed_offset`; those below it end the block before.
    bit: int = 0


def seam_after(member: Member, offset: int, limit: int) -> Seam | None:
    """Return the first seam from `offset` up to `limit`, if one is near."""
    return next(_seams(member, offset, min(limit, offset + _REACH)), None)


def seam_before(member: Member, offset: int, limit: int) -> Seam | None:
    """Return the last seam from `offset` back to `limit`, if one is near."""
    stop, span = offset, CHUNK // 8
    while stop > limit and offset - stop < _REACH:
        start = max(limit, stop - span)
        found = list(_seams(member, start, stop))
        if found:
            return found[-1]
        stop, span = start, span * 2
    return None


def _seams(member: Member, start: int, stop: int) -> Iterator[Seam]:
    """Yield the seams whose unpacked offset is from `start` to `stop`."""
    inflater = Inflater(member.read_packed, nearest(member.checkpoints, start))
    inflater.skip_to(start)
    decoder, offset = inflater.decoder, inflater.offset
    first = inflater.packed_offset
    for base in range(first, member.packed_size, _STRETCH):
        stretch = member.read_packed(base, _STRETCH + _HEADER)
        bits = range(8 if base - first < _REACH_OF_EVERY_BIT else 1)
        fed = 0
        for at, bit in [*_candidates(stretch, bits), (_STRETCH, 0)]:
            offset += _feed(decoder, stretch[fed:at])
            fed = at
            if offset > stop or decoder.eof:
                return
            rest = _rest_of_block(decoder, stretch[at], bit) if at < min(_STRETCH, len(stretch)) else None
            if rest is not None and offset + rest <= stop:
                yield Seam(offset + rest, base + at, bit)


def _feed(decoder: Any, data: bytes) -> int:
    count = 0
    while not decoder.eof:
        piece = decoder.decompress(data, CHUNK)
        count += len(piece)
        data = decoder.unconsumed_tail
        if not data and len(piece) < CHUNK:
            break
    return count


def _rest_of_block(decoder: Any, byte: int, bit: int) -> int | None:
    """Return how many bytes the bits below `bit` of the next byte inflate to, if a block ends with them.

    Only a decoder that then awaits a block header reads the probe as it is meant. That also rules out
    deflate data lying inside a stored block.
    """
    trial = decoder.copy()
    try:
        output = trial.decompress(probe(byte, bit))
    except INFLATE_ERRORS:
        return None
    if output.endswith(PROBE_TEXT) and trial.eof and not trial.unused_data:
        return len(output) - len(PROBE_TEXT)
    return None


def _candidates(stretch: bytes, bits: range) -> list[tuple[int, int]]:
    """Return the byte and the bit of each place that looks like the start of a block."""
    found = {(match.end(), 0) for match in re.finditer(b"\0\0\xff\xff", stretch)}
    for match in re.finditer(b"\0(?=....)", stretch, re.DOTALL):
        at = match.start()
        if stretch[at + 1] ^ stretch[at + 3] == stretch[at + 2] ^ stretch[at + 4] == 0xFF:
            found.add((at, 0))
    number = int.from_bytes(stretch, "little")
    for bit in bits:
        shifted = (number >> bit).to_bytes(len(stretch), "little")
        found.update((at, bit) for at in _dynamic_headers(shifted, of_code=bit > 0))
    return sorted(place for place in found if place[0] < _STRETCH)


def _dynamic_headers(stretch: bytes, *, of_code: bool) -> Iterator[int]:
    kraft = _kraft_sums()
    for match in _header_pattern(of_code).finditer(stretch):
        at = match.start()
        bits = int.from_bytes(stretch[at : at + _HEADER], "little") >> 13
        lengths = (bits >> 4) & ((1 << 3 * ((bits & 15) + 4)) - 1)
        total = kraft[lengths & 4095] + kraft[lengths >> 12 & 4095] + kraft[lengths >> 24 & 4095]
        # The code that spells the block's code lengths must be complete.
        if total + kraft[lengths >> 36 & 4095] + kraft[lengths >> 48] == 128:
            yield at


@cache
def _header_pattern(of_code: bool) -> re.Pattern[bytes]:
    """Return a pattern for the start of a usual dynamic block.

    `of_code` also asks for the code lengths that are usual for machine code, which lets far fewer places by.
    """

    def one_of(test: Callable[[int], object]) -> bytes:
        return b"[" + b"".join(b"\\x%02x" % byte for byte in range(256) if test(byte)) + b"]"

    not_last_and_dynamic = one_of(lambda byte: byte & 7 == 4 and byte >> 3 <= 29)
    following = one_of(lambda byte: 20 <= byte & 31 <= 29)  # Many distances.
    following += one_of(lambda byte: byte & 1)  # Many code lengths.
    if of_code:
        # Lengths of 5 to 10 bits are common, so their own codes are short.
        following += one_of(lambda byte: 2 <= byte >> 5 <= 5)
        following += one_of(lambda byte: 2 <= byte & 7 <= 6 and 1 <= byte >> 3 & 7 <= 4)
        following += one_of(lambda byte: 2 <= byte >> 1 & 7 <= 5 and 3 <= byte >> 4 & 7 <= 6)
    return re.compile(not_last_and_dynamic + b"(?=" + following + b")")


@cache
def _kraft_sums() -> list[int]:
    """Return the Kraft sum, in 128ths, of every four lengths of 3 bits."""
    weights = [0, *(128 >> length for length in range(1, 8))]
    return [a + b + c + d for a in weights for b in weights for c in weights for d in weights]

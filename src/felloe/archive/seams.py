"""Seams: the places in a deflate stream where a block starts.

Streams can be cut at a seam and joined there. Cheap tests on the bytes propose a seam, and the decoder
itself confirms it, so a miss costs only time. Empty blocks join a byte boundary to a seam at any bit, and
back. Deflate fills each byte from its lowest bit, so a run of bits is an integer and a count (RFC 1951).
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from zlib_ng import zlib_ng

from felloe.archive.deflate import WINDOW
from felloe.archive.inflate import INFLATE_ERRORS, Checkpoint, Inflater, Mark, ReadPacked
from felloe.archive.member import Member
from felloe.blob import CHUNK, RangeBlob, Reader

PROBE_TEXT = b"seam"

# How far from an edit a seam is worth looking for, in unpacked bytes.
_REACH = 16 << 20
# Trying every bit costs eight times as much. A stream with no block in this many bytes has few to find.
_REACH_OF_EVERY_BIT = 1 << 18
_STRETCH = 1 << 12
_HEADER = 11
# Up to here, inflating from the start of the stream is quicker than finding a way in.
_NEAR_START = 2 * CHUNK
# Deflate data inside a stored block reads like the stream itself, but no stored block is this long.
_PAST_STORED_BLOCK = (1 << 16) + 16
# At a mark, ISA-L may have held back literals that it decodes together with the next symbol.
_HELD_BACK = range(3)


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


def inflater_at(read_packed: ReadPacked, seam: Seam, window: bytes) -> Inflater:
    """Return an inflater that begins at a seam. `window` is the content that comes before it."""
    decoder = zlib_ng.decompressobj(-15, zdict=window)
    packed_offset = seam.packed_offset
    if seam.bit:
        decoder.decompress(lead_in(read_packed(packed_offset, 1)[0], seam.bit))
        packed_offset += 1
    return Inflater(read_packed, Checkpoint(seam.offset, packed_offset, decoder))


def window_before(content: Reader, offset: int) -> bytes:
    """Return the content that a block which starts at `offset` may refer back to."""
    start = max(0, offset - WINDOW)
    return content.read(start, offset - start)


def seam_after(member: Member, offset: int, limit: int) -> Seam | None:
    """Return the first seam from `offset` up to `limit`, if one is near. Copying may begin there."""
    for seam in _seams(member, offset, min(limit, offset + _REACH)):
        if seam.offset >= offset:
            return seam
    return None


def block_before(member: Member, offset: int, limit: int) -> tuple[Seam, Seam] | None:
    """Return two seams, of which the second is the last from `offset` back to `limit`, if one is near.

    Copying may end at the second, and inflating may begin at the first.
    """
    span = CHUNK // 4
    while True:
        start = max(limit, offset - span)
        found = list(_seams(member, start, offset))
        if len(found) > 1:
            return found[-2], found[-1]
        if start == limit or span >= _REACH:
            return None
        span *= 4


def _seams(member: Member, start: int, stop: int) -> Iterator[Seam]:
    """Yield a seam before `start` or near it, and then the later ones from `start` to `stop`.

    Only at the later ones is a block known to end, as the padding of a stored block hides where it begins.
    """
    content = member.reader()
    origin = Seam(0, 0) if start <= _NEAR_START or not member.marks else _way_in(member, content, start, stop)
    if origin is None or origin.offset > stop:
        return
    yield origin
    inflater = inflater_at(member.read_packed, origin, window_before(content, origin.offset))
    inflater.skip_to(start)
    decoder, offset = inflater.decoder, inflater.offset
    fed = inflater.packed_offset
    for base, stretch, places in _stretches(member, fed, member.packed_size):
        for at, bit in [*places, (_STRETCH, 0)]:
            offset += _feed(decoder, stretch[fed - base : at])
            fed = base + at
            if offset > stop or decoder.eof:
                return
            rest = _rest_of_block(decoder, stretch[at], bit) if at < min(_STRETCH, len(stretch)) else None
            if rest is not None and origin.offset < offset + rest <= stop:
                yield Seam(offset + rest, base + at, bit)


def _stretches(member: Member, start: int, stop: int) -> Iterator[tuple[int, bytes, list[tuple[int, int]]]]:
    """Yield the offset, the bytes and the candidates of each stretch of the stream from `start` to `stop`."""
    for base in range(start, stop, _STRETCH):
        stretch = member.read_packed(base, _STRETCH + _HEADER)
        bits = range(8 if base - start < _REACH_OF_EVERY_BIT else 1)
        yield base, stretch, _candidates(stretch, bits)


def _way_in(member: Member, content: Reader, start: int, stop: int) -> Seam | None:
    """Find a seam near `start` without inflating what comes before it."""
    packed_range = member.estimate_packed_offset(start), member.estimate_packed_offset(stop)
    for base, _, places in _stretches(member, *packed_range):
        for at, bit in places:
            seam = _locate(member, content, base + at, bit)
            if seam is not None:
                return seam
    return None


def _locate(member: Member, content: Reader, packed_offset: int, bit: int) -> Seam | None:
    """Return the seam at a place in the stream, if a block starts there and its offset is certain.

    How much a block inflates to does not depend on its window. So a run with a blank window up to the
    next mark proposes the offset, and a run with the true window must then give the content.
    """
    index = bisect_left(member.marks, packed_offset + 1, key=lambda mark: mark.packed_offset)
    if index == len(member.marks):
        return None
    mark = member.marks[index]
    try:
        length = _length_up_to(member, Seam(0, packed_offset, bit), mark)
    except INFLATE_ERRORS:
        return None
    for held_back in _HELD_BACK:
        seam = Seam(mark.offset + held_back - length, packed_offset, bit)
        if seam.offset > 0 and _gives_content(member, content, seam):
            return seam
    return None


def _length_up_to(member: Member, seam: Seam, mark: Mark) -> int:
    packed = RangeBlob(member.read_packed, 0, mark.packed_offset)
    inflater = inflater_at(packed.read, seam, bytes(WINDOW))
    inflater.skip_to(member.size)
    return inflater.offset


def _gives_content(member: Member, content: Reader, seam: Seam) -> bool:
    """Return whether the stream from `seam` on gives the content at its offset, and at no offset near it."""
    stop = min(seam.packed_offset + _PAST_STORED_BLOCK, member.packed_size)
    packed = RangeBlob(member.read_packed, 0, stop)
    is_certain = False
    try:
        inflater = inflater_at(packed.read, seam, window_before(content, seam.offset))
        for piece in iter(inflater.next, b""):
            offset = inflater.offset - len(piece)
            if piece != content.read(offset, len(piece)):
                return False
            is_certain = is_certain or _occurs_once(content, piece, offset)
    except INFLATE_ERRORS:
        return False
    if stop == member.packed_size or inflater.decoder.eof:
        is_at_end = (inflater.offset, inflater.packed_offset) == (member.size, member.packed_size)
        return is_at_end and inflater.decoder.eof
    return is_certain


def _occurs_once(content: Reader, piece: bytes, offset: int) -> bool:
    """Return whether `piece` fits only at `offset`. A run of zeros would also fit a byte further on."""
    start = max(0, offset - WINDOW)
    around = content.read(start, offset - start + len(piece) + WINDOW)
    first = around.find(piece)
    return first == offset - start and around.find(piece, first + 1) < 0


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

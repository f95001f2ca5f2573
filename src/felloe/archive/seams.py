"""Finding seams: the places in a deflate stream where a block starts on a byte boundary.

Streams can be cut at a seam and joined there by concatenation. Cheap tests on the bytes propose
a seam, and the decoder itself confirms it, so a miss costs only time.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from felloe.archive.inflate import INFLATE_ERRORS, Inflater, nearest
from felloe.archive.member import Member
from felloe.blob import CHUNK

# How far from an edit a seam is worth looking for, in unpacked bytes.
_REACH = 16 << 20
_STRETCH = 1 << 16
_HEADER = 10
# A whole last block that stores four bytes.
_PROBE_TEXT = b"seam"
_PROBE = b"\x01\x04\x00\xfb\xff" + _PROBE_TEXT


class Seam(NamedTuple):
    """The start of a block, in the content and in the stream."""

    offset: int
    packed_offset: int


def seam_after(member: Member, offset: int, limit: int) -> Seam | None:
    """Return the first seam from `offset` up to `limit`, if one is near."""
    return next(_seams(member, offset, min(limit, offset + _REACH)), None)


def seam_before(member: Member, offset: int, limit: int) -> Seam | None:
    """Return the last seam from `offset` back to `limit`, if one is near."""
    stop, span = offset, CHUNK // 2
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
    for base in range(inflater.packed_offset, member.packed_size, _STRETCH):
        stretch = member.read_packed(base, _STRETCH + _HEADER)
        fed = 0
        for at in [*_candidates(stretch), _STRETCH]:
            offset += _feed(decoder, stretch[fed:at])
            fed = at
            if offset > stop or decoder.eof:
                return
            if at < _STRETCH and _is_between_blocks(decoder):
                yield Seam(offset, base + at)


def _feed(decoder: Any, data: bytes) -> int:
    count = 0
    while not decoder.eof:
        piece = decoder.decompress(data, CHUNK)
        count += len(piece)
        data = decoder.unconsumed_tail
        if not data and len(piece) < CHUNK:
            break
    return count


def _is_between_blocks(decoder: Any) -> bool:
    """Only a decoder that awaits a block header, with no bits in hand, reads the probe as it is meant.

    That also rules out deflate data lying inside a stored block.
    """
    trial = decoder.copy()
    try:
        return bool(trial.decompress(_PROBE) == _PROBE_TEXT and trial.eof and not trial.unused_data)
    except INFLATE_ERRORS:
        return False


def _candidates(stretch: bytes) -> list[int]:
    dynamic, kraft = _dynamic_header_tests()
    found = {match.end() for match in re.finditer(b"\0\0\xff\xff", stretch)}
    for match in re.finditer(b"\0(?=....)", stretch, re.DOTALL):
        at = match.start()
        if stretch[at + 1] ^ stretch[at + 3] == stretch[at + 2] ^ stretch[at + 4] == 0xFF:
            found.add(at)
    for match in dynamic.finditer(stretch):
        at = match.start()
        bits = int.from_bytes(stretch[at : at + _HEADER], "little") >> 13
        lengths = (bits >> 4) & ((1 << 3 * ((bits & 15) + 4)) - 1)
        total = kraft[lengths & 4095] + kraft[lengths >> 12 & 4095] + kraft[lengths >> 24 & 4095]
        # The code that spells the block's code lengths must be complete.
        if total + kraft[lengths >> 36 & 4095] + kraft[lengths >> 48] == 128:
            found.add(at)
    return sorted(at for at in found if at < _STRETCH)


@cache
def _dynamic_header_tests() -> tuple[re.Pattern[bytes], list[int]]:
    """A pattern for the start of a usual dynamic block, and the Kraft sums of four 3-bit lengths."""

    def one_of(values: Iterator[int]) -> bytes:
        return b"[" + b"".join(b"\\x%02x" % value for value in values) + b"]"

    not_last_and_dynamic = one_of(byte for byte in range(256) if byte & 7 == 4 and byte >> 3 <= 29)
    many_distances = one_of(byte for byte in range(256) if 20 <= byte & 31 <= 29)
    many_lengths = one_of(byte for byte in range(256) if byte & 1)
    weights = [0, *(128 >> length for length in range(1, 8))]
    kraft = [a + b + c + d for a in weights for b in weights for c in weights for d in weights]
    return re.compile(not_last_and_dynamic + b"(?=" + many_distances + many_lengths + b")"), kraft

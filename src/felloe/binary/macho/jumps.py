"""The addresses that dyld calls in a slice, and whether there is code at each. They count from its header."""

import struct
from collections.abc import Iterator

from felloe.binary.bounded import read_exactly
from felloe.binary.jumps import Jump
from felloe.binary.macho import layout as macho
from felloe.blob import Reader

_INITIALISER_POINTERS, _TERMINATOR_POINTERS, _INITIALISER_OFFSETS = 0x9, 0xA, 0x16
_MOST_SLOTS = 1 << 16
# In a chained fixup these mark a symbol or a signed pointer. A plain target is in the low bits.
_CHAINED_FLAGS, _CHAINED_TARGET = 3 << 62, 0xFFFFFFFF


def stray_jumps(reader: Reader) -> Iterator[Jump]:
    """Yield the addresses that dyld calls, and at which the slice that `reader` holds has no code."""
    layout = macho.MachOLayout(reader)
    text = layout.segment(b"__TEXT")
    if text is None:
        return
    code = _code_ranges(layout, text.address)
    for jump in _jumps(layout, text.address):
        if not any(jump.address in each for each in code):
            yield jump


def _code_ranges(layout: macho.MachOLayout, base: int) -> list[range]:
    """Return the addresses that hold code. An executable segment's sections decide, if it has any."""
    ranges = []
    for segment in layout.segments:
        if not segment.is_executable:
            continue
        shift = segment.address - base - segment.offset
        sections = [section for section in segment.sections if section.has_code]
        for section in sections:
            ranges.append(range(shift + section.offset, shift + section.offset + section.size))
        if not sections:
            ranges.append(range(shift + max(segment.offset, layout.commands_end), shift + segment.end))
    return ranges


def _jumps(layout: macho.MachOLayout, base: int) -> Iterator[Jump]:
    word = "Q" if layout.is_64_bit else "I"
    main = layout.find(macho.LC_MAIN)
    if main:
        yield Jump("entry point", main.fields("Q")[0])
    routines = layout.find(macho.LC_ROUTINES_64 if layout.is_64_bit else macho.LC_ROUTINES)
    if routines:
        yield Jump("initialiser", routines.fields(word)[0] - base)
    for segment in layout.segments:
        for section in segment.sections:
            if section.type == _INITIALISER_OFFSETS:
                yield from (Jump("initialiser", offset) for offset in _slots(layout, section, "I"))
            elif section.type == _INITIALISER_POINTERS:
                yield from (Jump("initialiser", each) for each in _targets(layout, section, base))
            elif section.type == _TERMINATOR_POINTERS:
                yield from (Jump("terminator", each, True) for each in _targets(layout, section, base))


def _targets(layout: macho.MachOLayout, section: macho.MachOSection, base: int) -> Iterator[int]:
    """Yield where a section's pointers lead, apart from those that are bound to a symbol."""
    is_chained = layout.find(macho.LC_DYLD_CHAINED_FIXUPS) is not None
    for value in _slots(layout, section, "Q" if layout.is_64_bit else "I"):
        if value and not is_chained:
            yield value - base
        # One format counts from the header and another from 0. With such a base, both read the same.
        elif is_chained and layout.is_64_bit and not value & _CHAINED_FLAGS and not base & _CHAINED_TARGET:
            yield value & _CHAINED_TARGET


def _slots(layout: macho.MachOLayout, section: macho.MachOSection, code: str) -> tuple[int, ...]:
    count = min(section.size // struct.calcsize(code), _MOST_SLOTS)
    table = struct.Struct(f"{layout.order}{count}{code}")
    return table.unpack(read_exactly(layout.reader, section.offset, table.size, "an array of functions"))

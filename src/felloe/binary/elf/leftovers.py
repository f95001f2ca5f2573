"""Recognising the segments that repeated runs of patchelf leave behind, which `strip` would misalign."""

import struct

from felloe.binary.elf import layout as elf

# What patchelf's versions write over a table that they have moved.
_BLANKS = (set(b"X"), set(b"Z"))
_LARGEST = 32 << 20


def is_abandoned(layout: elf.Layout, load: elf.Segment) -> bool:
    """Tell whether patchelf has emptied a segment. Having no section is no proof, so its content counts."""
    if load.type != elf.PT_LOAD or not load.file_size == load.memory_size <= _LARGEST:
        return False
    if _is_referred_to(layout, load):
        return False
    rest = _without_section_headers(layout, layout.reader.read(load.offset, load.file_size))
    return set(rest) - {0} in _BLANKS


def _is_referred_to(layout: elf.Layout, load: elf.Segment) -> bool:
    if not layout.sections or load.offset <= layout.header.phoff < load.end:
        return True
    starts = [section.address for section in layout.sections if section.flags & elf.SHF_ALLOC]
    starts += [other.address for other in layout.segments if other != load and other.memory_size]
    return any(map(load.covers, starts))


def _without_section_headers(layout: elf.Layout, data: bytes) -> bytearray:
    """Each run also leaves a copy of the section header table, which it does not blank."""
    opening = struct.Struct(layout.order + "II")
    openings = {opening.pack(section.name, section.type) for section in layout.sections if section.type}
    step = 8 if layout.wide else 4
    rest, at = bytearray(), 0
    while at < len(data):
        if data[at : at + opening.size] in openings:
            at += layout.encoding.section.size
        else:
            rest += data[at : at + step]
            at += step
    return rest

"""Which parts of an ELF file can move or be overwritten, to make way for a longer program header table.

A table cannot move if the file's own code takes its address, since that address is fixed when the file is
linked. Only x86-64 code is searched for this. The segments that repeated runs of patchelf leave behind hold
nothing, and `strip` would misalign them.
"""

import struct
from collections.abc import Collection, Iterator, Sequence

from felloe.binary.elf import layout as elf
from felloe.blob import CHUNK

# Within this many bytes of code, the upper half of a displacement to one place takes at most three values.
_WINDOW = 1 << 16
# The bits of a ModRM byte that mean "relative to the next instruction".
_MODRM_MASK, _RIP_RELATIVE = 0xC7, 0x05
# An instruction may end with a constant of one of these sizes, after its displacement.
_CONSTANT_SIZES = (0, 1, 4)

# The tables that only a dynamic entry points to.
TABLE_TAGS = {
    elf.SHT_HASH: elf.DT_HASH,
    elf.SHT_GNU_HASH: elf.DT_GNU_HASH,
    elf.SHT_DYNSYM: elf.DT_SYMTAB,
    elf.SHT_STRTAB: elf.DT_STRTAB,
    elf.SHT_VERSYM: elf.DT_VERSYM,
    elf.SHT_VERNEED: elf.DT_VERNEED,
    elf.SHT_VERDEF: elf.DT_VERDEF,
}
MOVABLE_SEGMENTS = (elf.PT_INTERP, elf.PT_NOTE, elf.PT_GNU_PROPERTY)
_RELOCATION_TAGS = {elf.DT_RELA: elf.DT_RELASZ, elf.DT_JMPREL: elf.DT_PLTRELSZ}
# The toolchain writes these, and no code names them.
_STANDARD_NOTES = (".note.gnu.", ".note.ABI-tag", ".note.package", ".note.go.", ".note.android.")
_LONGEST_SEARCHED_NOTE = 4096
_SMALLEST_PAGE = 4096

# What patchelf's versions write over a table that they have moved.
_BLANKS = (set(b"X"), set(b"Z"))
_LARGEST = 32 << 20


def refers_to(layout: elf.ElfLayout, addresses: range) -> bool | None:
    """Tell whether code or a relocation refers to one of a few `addresses`. None if that cannot be told."""
    if layout.architecture != "x86_64":
        return None
    pointer = addresses.start.to_bytes(8, "little")
    for section in layout.sections:
        if section.type == elf.SHT_RELA and any(pointer in part for _, part in _parts(layout, section)):
            return True
    for place in _code(layout):
        for address, code in _parts(layout, place):
            # A program with fixed addresses spells them out.
            if layout.header.type == elf.ET_EXEC and pointer[:4] in code:
                return True
            if _has_relative_reference(code, address, addresses):
                return True
    return False


def _code(layout: elf.ElfLayout) -> list[elf.ElfSection] | list[elf.ElfSegment]:
    if layout.sections:
        return [section for section in layout.sections if section.flags & elf.SHF_EXECINSTR]
    return [load for load in layout.loads if load.flags & elf.PF_X]


def _parts(layout: elf.ElfLayout, place: elf.ElfSection | elf.ElfSegment) -> Iterator[tuple[int, bytes]]:
    """Yield the address and bytes of each chunk. They overlap, so that no value is cut in two."""
    end = min(place.end, layout.reader.size)
    for offset in range(place.offset, end, CHUNK):
        yield place.address + offset - place.offset, layout.reader.read(offset, min(CHUNK + 8, end - offset))


def _has_relative_reference(code: bytes, address: int, targets: range) -> bool:
    for window in range(0, len(code), _WINDOW):
        largest = targets.stop - (address + window)
        smallest = targets.start - (address + window + _WINDOW + 8)
        for upper_half in range(smallest >> 16, (largest >> 16) + 1):
            needle = (upper_half & 0xFFFF).to_bytes(2, "little")
            found = code.find(needle, window + 2, window + _WINDOW + 3)
            while found >= 0:
                if _is_reference_at(code, found - 2, address, targets):
                    return True
                found = code.find(needle, found + 1, window + _WINDOW + 3)
    return False


def _is_reference_at(code: bytes, position: int, address: int, targets: range) -> bool:
    if not position or code[position - 1] & _MODRM_MASK != _RIP_RELATIVE:
        return False
    displacement = int.from_bytes(code[position : position + 4], "little", signed=True)
    target = address + position + 4 + displacement
    return any(target + size in targets for size in _CONSTANT_SIZES)


def tag_of(layout: elf.ElfLayout, section: elf.ElfSection) -> int | None:
    """Return the dynamic tag that holds the address of exactly this section, if there is one."""
    if section.type in TABLE_TAGS:
        tag = TABLE_TAGS[section.type]
        return tag if layout.tags.get(tag) == section.address else None
    if section.type == elf.SHT_RELA:
        for tag, size_tag in _RELOCATION_TAGS.items():
            if (layout.tags.get(tag), layout.tags.get(size_tag)) == (section.address, section.size):
                return tag
    return None


def is_movable(layout: elf.ElfLayout, section: elf.ElfSection, *, relocations: bool = False) -> bool:
    """Tell whether only headers point to a section. Relocation tables count only with `relocations`."""
    if section.type in TABLE_TAGS or (relocations and section.type == elf.SHT_RELA):
        return tag_of(layout, section) is not None
    if not section.flags & elf.SHF_ALLOC:
        return False
    interpreter = layout.segment(elf.PT_INTERP)
    if interpreter and (interpreter.offset, interpreter.end) == (section.offset, section.end):
        return True
    return section.type == elf.SHT_NOTE


def is_read_in_place(layout: elf.ElfLayout, index: int) -> bool:
    """Tell whether the file's code reads a note of its own, which must then not be overwritten."""
    section = layout.sections[index]
    if section.type != elf.SHT_NOTE or layout.section_names[index].startswith(_STANDARD_NOTES):
        return False
    size = min(section.size, _LONGEST_SEARCHED_NOTE)
    return refers_to(layout, range(section.address, section.address + size)) is not False


def first_segment_limit(layout: elf.ElfLayout) -> int:
    """Return the offset to which the first segment could grow, over the padding that follows it."""
    first, *others = layout.loads
    if first.memory_size != first.file_size or not others:
        return first.end
    next_page = others[0].address // _SMALLEST_PAGE * _SMALLEST_PAGE
    limits = [first.offset + next_page - first.address, *(load.offset for load in others)]
    limits += [section.offset for section in layout.sections if section.end > first.end]
    return max(first.end, min(limits))


def ranges_in_the_way(
    layout: elf.ElfLayout,
    segments: Sequence[elf.ElfSegment],
    wanted: range,
    leaving: Collection[int] = (),
    *,
    relocations: bool = False,
) -> list[range] | None:
    """Return what must move to free the bytes `wanted`, or None if they hold something that cannot.

    `leaving` are the indexes of sections that move anyway.
    """
    header = layout.header
    loads = [segment for segment in segments if segment.type == elf.PT_LOAD]
    is_loaded = any(load.offset < wanted.start and wanted.stop <= load.end for load in loads)
    section_table = range(header.shoff, header.shoff + len(layout.sections) * header.shentsize)
    if not layout.sections or not is_loaded or _overlap(wanted, section_table):
        return None
    staying = {index: section for index, section in enumerate(layout.sections) if index not in leaving}
    spans = [(segment.offset, segment.end) for segment in segments if segment.type in MOVABLE_SEGMENTS]
    spans += [(section.offset, section.end) for section in staying.values()]
    ranges: list[range] = []
    for start, stop in sorted(spans):
        if stop <= max(start, wanted.start):
            continue
        if ranges and start < ranges[-1].stop:
            # Whatever shares a segment with something that moves goes with it.
            ranges[-1] = range(ranges[-1].start, max(ranges[-1].stop, stop))
        elif start < wanted.stop:
            ranges.append(range(start, stop))
    for index, section in staying.items():
        place = range(section.offset, section.end)
        if not any(_overlap(place, moved) for moved in ranges):
            continue
        if not is_movable(layout, section, relocations=relocations):
            return None
        if _overlap(place, wanted) and is_read_in_place(layout, index):
            return None
    return ranges


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def is_abandoned(layout: elf.ElfLayout, load: elf.ElfSegment) -> bool:
    """Tell whether patchelf has emptied a segment. Having no section is no proof, so its content counts."""
    if load.type != elf.PT_LOAD or not load.file_size == load.memory_size <= _LARGEST:
        return False
    if _is_referred_to(layout, load):
        return False
    rest = _without_section_headers(layout, layout.reader.read(load.offset, load.file_size))
    return set(rest) - {0} in _BLANKS


def _is_referred_to(layout: elf.ElfLayout, load: elf.ElfSegment) -> bool:
    if not layout.sections or load.offset <= layout.header.phoff < load.end:
        return True
    starts = [section.address for section in layout.sections if section.flags & elf.SHF_ALLOC]
    starts += [other.address for other in layout.segments if other != load and other.memory_size]
    return any(map(load.covers, starts))


def _without_section_headers(layout: elf.ElfLayout, data: bytes) -> bytearray:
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

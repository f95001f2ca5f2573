"""What lies in the way of a longer program header table, and whether it can move."""

from collections.abc import Collection, Sequence

from felloe.binary.elf import layout as elf
from felloe.binary.elf.references import refers_to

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


def tag_of(layout: elf.Layout, section: elf.Section) -> int | None:
    """Return the dynamic tag that holds the address of exactly this section, if there is one."""
    if section.type in TABLE_TAGS:
        tag = TABLE_TAGS[section.type]
        return tag if layout.tags.get(tag) == section.address else None
    if section.type == elf.SHT_RELA:
        for tag, size_tag in _RELOCATION_TAGS.items():
            if (layout.tags.get(tag), layout.tags.get(size_tag)) == (section.address, section.size):
                return tag
    return None


def is_movable(layout: elf.Layout, section: elf.Section, *, relocations: bool = False) -> bool:
    """Tell whether only headers point to a section. Relocation tables count only with `relocations`."""
    if section.type in TABLE_TAGS or (relocations and section.type == elf.SHT_RELA):
        return tag_of(layout, section) is not None
    if not section.flags & elf.SHF_ALLOC:
        return False
    interpreter = layout.segment(elf.PT_INTERP)
    if interpreter and (interpreter.offset, interpreter.end) == (section.offset, section.end):
        return True
    return section.type == elf.SHT_NOTE


def is_read_in_place(layout: elf.Layout, index: int) -> bool:
    """Tell whether the file's code reads a note of its own, which must then not be overwritten."""
    section = layout.sections[index]
    if section.type != elf.SHT_NOTE or layout.section_names[index].startswith(_STANDARD_NOTES):
        return False
    size = min(section.size, _LONGEST_SEARCHED_NOTE)
    return refers_to(layout, range(section.address, section.address + size)) is not False


def first_segment_limit(layout: elf.Layout) -> int:
    """Return the offset to which the first segment could grow, over the padding that follows it."""
    first, *others = layout.loads
    if first.memory_size != first.file_size or not others:
        return first.end
    next_page = others[0].address // _SMALLEST_PAGE * _SMALLEST_PAGE
    limits = [first.offset + next_page - first.address, *(load.offset for load in others)]
    limits += [section.offset for section in layout.sections if section.end > first.end]
    return max(first.end, min(limits))


def ranges_in_the_way(
    layout: elf.Layout,
    segments: Sequence[elf.Segment],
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

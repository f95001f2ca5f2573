"""Taking the debug data and the symbol table out of a library or a program. What is loaded stays as it is."""

import struct
from collections.abc import Iterator
from dataclasses import replace

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.elf.holes import Cuts
from felloe.binary.elf.reader import read_elf
from felloe.blob import Blob, EditedBlob, Patch, PatchedBlob, Piece, Zeros, is_same_content, ranges_outside
from felloe.errors import FormatError

_DEBUG_NAMES = (".debug", ".zdebug", ".gnu.debuglto_", ".gdb_index", ".stab")
_SHT_REL, _SHT_SYMTAB_SHNDX = 9, 18
_SHF_INFO_LINK = 0x40
_FIRST_RESERVED_INDEX = 0xFF00
_NO_SECTION = elf.ElfSection(*[0] * 10)


def strippable_size(binary: Blob) -> int:
    """Return about how many bytes `strip_elf` would take off a file."""
    layout = elf.ElfLayout(binary.reader())
    return sum(layout.sections[index].size for index in _strippable(layout)) if _cuts(layout).ranges else 0


def strip_elf(binary: Blob) -> Blob:
    """Return `binary` without its debug data and symbol table, or itself if that would not make it smaller.

    Unlike `strip`, it lays nothing out anew, so it is safe on a file that patchelf has edited.
    Raises FormatError.
    """
    layout = elf.ElfLayout(binary.reader())
    cuts = _cuts(layout)
    if not cuts.ranges:
        return binary
    encoding, header = layout.encoding, layout.header
    sections, numbers = _remaining_sections(layout, cuts)
    end = cuts.new_offset(binary.size)
    table_at = align_up(end, 8)
    header = header._replace(shoff=table_at, shnum=len(sections), shstrndx=numbers[header.shstrndx])
    segments = [segment._replace(offset=cuts.new_offset(segment.offset)) for segment in layout.segments]
    try:
        headers = (0, encoding.header.pack(*header)), (header.phoff, encoding.pack_segments(segments))
        pieces: list[Piece] = list(ranges_outside(range(binary.size), cuts.ranges))
        pieces += [Zeros(table_at - end), encoding.pack_sections(sections)]
        stripped = EditedBlob(PatchedBlob(binary, Patch(headers)), pieces)
    except (struct.error, OverflowError, ValueError) as error:
        raise FormatError(f"its headers hold impossible values ({error})") from error
    fault = next(_differences(binary, stripped), None)
    if fault is not None:
        raise FormatError(f"stripping it would change more than its symbols: {fault}")
    return stripped if stripped.size < binary.size else binary


def _strippable(layout: elf.ElfLayout) -> set[int]:
    """Return the indexes of the sections that only a debugger or a profiler reads."""
    header, sections = layout.header, layout.sections
    # A payload that was appended is found by its offset.
    if not 0 < header.shstrndx < header.shnum < _FIRST_RESERVED_INDEX or layout.trailer_size:
        return set()
    unloaded = {}
    for index, section in enumerate(sections):
        is_mapped = any(each.offset < section.end and section.offset < each.end for each in layout.segments)
        if not section.flags & elf.SHF_ALLOC and not is_mapped and index != header.shstrndx:
            unloaded[index] = section
    found = set()
    for index, section in unloaded.items():
        if layout.section_names[index].startswith(_DEBUG_NAMES):
            found.add(index)
        elif section.type == elf.SHT_SYMTAB:
            found |= {index, section.link}.intersection(unloaded)
    for index, section in unloaded.items():
        if section.type in (elf.SHT_RELA, _SHT_REL, _SHT_SYMTAB_SHNDX) and section.link in found:
            found.add(index)
    return found


def _cuts(layout: elf.ElfLayout) -> Cuts:
    """Return the ranges to cut out. Whatever follows one keeps its alignment."""
    header, going = layout.header, _strippable(layout)
    if not going:
        return Cuts([])
    # The program headers keep their offset, from which the kernel works out their address.
    fixed_end = max(layout.encoding.header.size, header.phoff + header.phnum * header.phentsize)
    staying = [(range(fixed_end), 1)]
    for segment in layout.segments:
        if segment.file_size or segment.type == elf.PT_LOAD:
            staying.append((range(segment.offset, segment.end), segment.align))
    for index, section in enumerate(layout.sections):
        if index not in going and section.end > section.offset:
            staying.append((range(section.offset, section.end), section.align))
    starts = [layout.sections[index].offset for index in going]
    cuts = []
    for gap in ranges_outside(range(layout.reader.size), [place for place, _ in staying]):
        if any(start in gap for start in (*starts, header.shoff)):
            step = max([1, *(align for place, align in staying if place.start >= gap.stop)])
            if len(gap) >= step:
                cuts.append(range(gap.start, gap.start + len(gap) // step * step))
    is_worthwhile = sum(map(len, cuts)) > (len(layout.sections) + 1) * header.shentsize
    return Cuts(cuts if is_worthwhile else [])


def _remaining_sections(layout: elf.ElfLayout, cuts: Cuts) -> tuple[list[elf.ElfSection], dict[int, int]]:
    """Return the new section headers, and the new index of each section that stays."""
    going, last_in_use = _strippable(layout), _last_section_with_a_symbol(layout)
    listed = [index for index in range(len(layout.sections)) if index not in going or index < last_in_use]
    numbers = {index: number for number, index in enumerate(listed) if index not in going}
    sections = []
    for index in listed:
        section = layout.sections[index]
        if index in going:
            # It leaves a gap, since the loaded symbols name later sections by their indexes.
            section = _NO_SECTION
        elif section.type in (elf.SHT_RELA, _SHT_REL) or section.flags & _SHF_INFO_LINK:
            section = section._replace(info=numbers.get(section.info, 0))
        sections.append(
            section._replace(offset=cuts.new_offset(section.offset), link=numbers.get(section.link, 0))
        )
    return sections, numbers


def _last_section_with_a_symbol(layout: elf.ElfLayout) -> int:
    indexes = {0}
    entry = struct.Struct(layout.order + ("6xH16x" if layout.wide else "14xH"))
    for section in layout.sections:
        if section.type == elf.SHT_DYNSYM:
            table = read_exactly(
                layout.reader, section.offset, section.size // entry.size * entry.size, "the symbols"
            )
            indexes.update(index for (index,) in entry.iter_unpack(table))
    return max(index for index in indexes if index < _FIRST_RESERVED_INDEX)


def _differences(before: Blob, after: Blob) -> Iterator[str]:
    """Yield each way in which the loader would see another file."""
    old, new = elf.ElfLayout(before.reader()), elf.ElfLayout(after.reader())
    old_facts, new_facts = read_elf(old.reader), read_elf(new.reader)
    yield from set(new_facts.layout_faults) - set(old_facts.layout_faults)
    if (
        replace(new_facts, device_sections=old_facts.device_sections, layout_faults=old_facts.layout_faults)
        != old_facts
    ):
        yield "its names, needs or symbols"
    header = old.header
    headers = [
        range(old.encoding.header.size),
        range(header.phoff, header.phoff + header.phnum * header.phentsize),
    ]
    for was, now in zip(old.segments, new.segments, strict=True):
        shift = now.offset - was.offset
        if was._replace(offset=now.offset) != now or (was.type == elf.PT_LOAD and shift % max(was.align, 1)):
            yield f"the segment at {was.address:#x}"
        for part in ranges_outside(range(was.offset, was.end), headers):
            if not is_same_content(before, part.start, after, part.start + shift, len(part)):
                yield f"the memory at {was.address:#x}"

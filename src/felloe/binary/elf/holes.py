"""Cutting runs of zero pages out of a shared library, and checking that it still loads as the same memory.

No address changes. The segment that held a run is split after it. The first part keeps the run as memory
beyond its size in the file, which glibc's loader fills with zeros. Each part and each hole gets a section,
because `strip` lays a file out again from its sections.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.elf.movable import MOVABLE_SEGMENTS, first_segment_limit, is_movable, is_read_in_place
from felloe.binary.elf.reader import Elf, read_elf
from felloe.binary.elf.rearrangement import Rearrangement
from felloe.blob import Blob, EditedBlob, Patch, PatchedBlob, Piece, Zeros, is_same_content, ranges_outside
from felloe.errors import FormatError

HOLE_SECTION = ".hole"
# The loader keeps a record of each segment on its stack, and a hole takes two of a process's mappings.
MOST_SEGMENTS = 1024
_LARGEST_PAGE = 1 << 16
# One for the tables that make way, and two for later edits.
_SPARE_SLOTS = 3
_MOST_SECTIONS = 0xFF00


def can_have_holes(binary: object, platform_tags: Iterable[str]) -> bool:
    """Tell whether a file of a wheel with these tags will be mapped by glibc's loader.

    musl does not fill a read-only hole with zeros. The kernel limits the segments of a program.
    """
    if not isinstance(binary, Elf) or binary.role != "library" or binary.interpreter:
        return False
    needs_musl = any(name == "libc.so" or "musl" in name for name in binary.needed)
    return not needs_musl and not any("musllinux" in tag for tag in platform_tags)


def cut_holes(library: Blob, zero_runs: Iterable[range]) -> Blob:
    """Return `library` without the whole pages of `zero_runs`, as far as that makes it smaller."""
    layout = elf.ElfLayout(library.reader())
    header = layout.header
    has_plain_tables = layout.wide and 0 < header.shstrndx < header.shnum < _MOST_SECTIONS - 2 * MOST_SEGMENTS
    if not has_plain_tables or layout.trailer_size:
        return library
    page = _page_size(layout)
    cuts = _worthwhile(layout, _whole_pages(layout, zero_runs, page))
    if not cuts:
        return library
    try:
        patch = Rearrangement(layout).clear_header_room(header.phnum + len(cuts) + _SPARE_SLOTS)
        if patch is None:
            return library
        smaller = _cut(PatchedBlob(library, patch), cuts, page)
    except (struct.error, OverflowError, ValueError) as error:
        raise FormatError(f"its headers hold impossible values ({error})") from error
    return smaller if smaller.size < library.size else library


def _page_size(layout: elf.ElfLayout) -> int:
    """Return the largest page that the library must still load with."""
    page = 4096
    if layout.architecture != "x86_64":
        page = max(page, min(_LARGEST_PAGE, *(load.align for load in layout.loads)))
    return max(page, *(section.align for section in layout.sections if section.flags & elf.SHF_ALLOC), 0)


def _whole_pages(layout: elf.ElfLayout, zero_runs: Iterable[range], page: int) -> list[range]:
    """Return the pages of each run that lie inside one section, and that only one segment describes."""
    sections = [section for section in layout.sections if section.type == elf.SHT_PROGBITS]
    sections.sort(key=lambda section: (section.offset, section.size))
    others = [segment for segment in layout.segments if segment.type != elf.PT_LOAD]
    cuts = []
    for run in zero_runs:
        index = bisect_right(sections, run.start, key=lambda section: section.offset) - 1
        if len(run) < page or index < 0:
            continue
        section = sections[index]
        # A byte stays on either side, so that no part is empty.
        start = align_up(max(run.start, section.offset + 1), page)
        stop = min(run.stop, section.end - 1) // page * page
        if start >= stop or any(other.offset < stop and start < other.end for other in others):
            continue
        loads = [load for load in layout.loads if load.offset < stop and start < load.end]
        if len(loads) == 1 and _holds(loads[0], section) and (section.address - section.offset) % page == 0:
            cuts.append(range(start, stop))
    return cuts


def _holds(load: elf.ElfSegment, section: elf.ElfSection) -> bool:
    is_inside = load.offset <= section.offset and section.end <= load.end
    return is_inside and load.address - load.offset == section.address - section.offset


def _worthwhile(layout: elf.ElfLayout, cuts: list[range]) -> list[range]:
    """Choose the largest cuts, up to where the tables that their headers displace outweigh them."""
    encoding = layout.encoding
    if not cuts or layout.loads[0].offset:
        return []
    limit = first_segment_limit(layout)
    cuts = sorted(cuts, key=len, reverse=True)[: max(0, MOST_SEGMENTS - len(layout.segments))]
    in_the_way = [index for index, section in enumerate(layout.sections) if section.end > section.offset]
    in_the_way.sort(key=lambda index: layout.sections[index].offset, reverse=True)
    best_count = best_gain = gain = 0
    for count, cut in enumerate(cuts, 1):
        slots = len(layout.segments) + count + _SPARE_SLOTS
        table_end = encoding.header.size + slots * encoding.segment_size
        if table_end > limit:
            break
        gain += len(cut) - 2 * encoding.section.size
        while in_the_way and layout.sections[in_the_way[-1]].offset < table_end:
            index = in_the_way.pop()
            section = layout.sections[index]
            if not is_movable(layout, section, relocations=True) or is_read_in_place(layout, index):
                return sorted(cuts[:best_count], key=lambda cut: cut.start)
            gain -= section.size
        if gain > best_gain:
            best_count, best_gain = count, gain
    return sorted(cuts[:best_count], key=lambda cut: cut.start)


class Cuts:
    """Ranges that leave a file, in order."""

    def __init__(self, ranges: list[range]) -> None:
        self.ranges = ranges
        self._removed = [0, *accumulate(map(len, ranges))]

    def new_offset(self, offset: int) -> int:
        """Return where a byte lies afterwards. One that has left stands for the next that stays."""
        index = bisect_right(self.ranges, offset, key=lambda cut: cut.start)
        if index and offset in self.ranges[index - 1]:
            return self.ranges[index - 1].start - self._removed[index - 1]
        return offset - self._removed[index]

    def inside(self, start: int, stop: int) -> list[range]:
        first = bisect_right(self.ranges, start, key=lambda cut: cut.start)
        return self.ranges[first : bisect_right(self.ranges, stop, key=lambda cut: cut.stop)]


def _cut(library: Blob, ranges: list[range], page: int) -> Blob:
    """Make the cuts in a library that has room for their program headers."""
    layout = elf.ElfLayout(library.reader())
    encoding, header = layout.encoding, layout.header
    cuts = Cuts(ranges)
    segments = _split_segments(layout, cuts, page)

    names_section = layout.sections[header.shstrndx]
    names = read_exactly(layout.reader, names_section.offset, names_section.size, "the section names")
    hole_name = HOLE_SECTION.encode() + b"\0"
    if hole_name not in names:
        names += hole_name
    sections = _split_sections(layout, cuts, names.index(hole_name))

    # Both tables are written anew at the end. The old section headers go, if nothing follows them.
    old_table_end = header.shoff + header.shnum * header.shentsize
    end = library.size
    if old_table_end == end and all(segment.end <= header.shoff for segment in layout.segments):
        end = header.shoff
    names_at = cuts.new_offset(end)
    sections[header.shstrndx] = names_section._replace(offset=names_at, size=len(names))
    table_at = align_up(names_at + len(names), 8)
    header = header._replace(phnum=len(segments), shoff=table_at, shnum=len(sections))
    head = encoding.header.pack(*header) + encoding.pack_segments(segments)

    pieces: list[Piece] = []
    position = 0
    for cut in ranges:
        pieces.append(range(position, cut.start))
        position = cut.stop
    pieces += [range(position, end), names, Zeros(table_at - names_at - len(names))]
    pieces.append(encoding.pack_sections(sections))
    return EditedBlob(PatchedBlob(library, Patch(((0, head),))), pieces)


def _split_segments(layout: elf.ElfLayout, cuts: Cuts, page: int) -> list[elf.ElfSegment]:
    segments = []
    for segment in layout.segments:
        if segment.type == elf.PT_LOAD:
            # The cuts are whole pages, so offsets and addresses now agree only modulo the page size.
            segment = segment._replace(align=min(segment.align, page))
            for cut in cuts.inside(segment.offset, segment.end):
                file_size, memory_size = cut.start - segment.offset, cut.stop - segment.offset
                segments.append(segment._replace(file_size=file_size, memory_size=memory_size))
                segment = segment._replace(
                    offset=cut.stop,
                    address=segment.address + memory_size,
                    physical=segment.physical + memory_size,
                    file_size=segment.file_size - memory_size,
                    memory_size=segment.memory_size - memory_size,
                )
        segments.append(segment)
    table_size = len(segments) * layout.encoding.segment_size
    for index, segment in enumerate(segments):
        if segment.type == elf.PT_PHDR:
            segment = segment._replace(file_size=table_size, memory_size=table_size)
        segments[index] = segment._replace(offset=cuts.new_offset(segment.offset))
    return segments


def _split_sections(layout: elf.ElfLayout, cuts: Cuts, hole_name: int) -> list[elf.ElfSection]:
    """The new sections come last, so that the indexes in symbols and links stay true."""
    sections, added = [], []
    for section in layout.sections:
        parts = []
        for cut in cuts.inside(section.offset, section.end):
            size = cut.start - section.offset
            parts.append(section._replace(size=size))
            hole = section._replace(name=hole_name, type=elf.SHT_NOBITS, size=len(cut))
            parts.append(hole._replace(offset=cut.start, address=section.address + size))
            done = size + len(cut)
            section = section._replace(
                offset=cut.stop, address=section.address + done, size=section.size - done
            )
        parts.append(section)
        sections.append(parts[0])
        added += parts[1:]
    return [section._replace(offset=cuts.new_offset(section.offset)) for section in sections + added]


def load_differences(before: Blob, after: Blob) -> Iterator[str]:
    """Yield each way in which `after` differs from `before`, other than in headers and where tables lie."""
    old, new = elf.ElfLayout(before.reader()), elf.ElfLayout(after.reader())
    old_facts, new_facts = read_elf(old.reader), read_elf(new.reader)
    yield from set(new_facts.layout_faults) - set(old_facts.layout_faults)
    comparable = replace(new_facts, page_size=old_facts.page_size, layout_faults=old_facts.layout_faults)
    if replace(comparable, device_sections=old_facts.device_sections) != old_facts:
        yield "its names, needs or symbols changed"

    old_memory, new_memory = _memory(before, old), _memory(after, new)
    headers = _header_addresses(new)
    moved: dict[int, int] = {}
    for name, section, now in zip(old.section_names, old.sections, new.sections, strict=False):
        if not section.flags & elf.SHF_ALLOC:
            if not is_same_content(before, section.offset, after, now.offset, section.end - section.offset):
                yield f"{name} changed"
        elif now.address != section.address:
            moved[section.address] = now.address
            is_intact = is_same_content(old_memory, section.address, new_memory, now.address, section.size)
            if not is_intact or not is_movable(old, section, relocations=True):
                yield f"{name} moved"
        elif section.end > section.offset and section.address in headers:
            yield f"the program headers overwrote {name}"
    yield from _header_differences(old, new, moved)
    yield from _memory_differences(old, new, old_memory, new_memory)


def _header_differences(old: elf.ElfLayout, new: elf.ElfLayout, moved: dict[int, int]) -> Iterator[str]:
    if len(old.dynamic) != len(new.dynamic):
        yield "its dynamic entries changed"
    for (tag, value), entry in zip(old.dynamic, new.dynamic, strict=False):
        if entry not in ((tag, value), (tag, moved.get(value))):
            yield f"the dynamic entry {tag:#x} changed"
    if _fixed_segments(old) != _fixed_segments(new):
        yield "a segment other than PT_LOAD changed"


def _memory_differences(
    old: elf.ElfLayout, new: elf.ElfLayout, old_memory: EditedBlob, new_memory: EditedBlob
) -> Iterator[str]:
    rewritten = [_header_addresses(new)]
    dynamic = old.segment(elf.PT_DYNAMIC)
    if dynamic:
        rewritten.append(range(dynamic.address, dynamic.address + dynamic.file_size))
    for load in old.loads:
        # patchelf puts the section headers in a segment.
        if load.offset <= old.header.shoff < load.end:
            address = load.address + old.header.shoff - load.offset
            rewritten.append(range(address, address + len(old.sections) * old.header.shentsize))

    for load in old.loads:
        place = range(load.address, load.address + load.memory_size)
        parts = [part for part in new.loads if part.address in place]
        if not parts and not _holds_a_section(old, place):
            # Another editor had left it unused.
            continue
        if {part.flags for part in parts} != {load.flags}:
            yield f"the permissions at {load.address:#x} changed"
        if sum(part.memory_size for part in parts) < load.memory_size:
            yield f"the segment at {load.address:#x} shrank"
        for span in ranges_outside(range(load.address, load.address + load.file_size), rewritten):
            if not _is_same_memory(old_memory, new_memory, span):
                yield f"the memory between {span.start:#x} and {span.stop:#x} changed"


def _header_addresses(layout: elf.ElfLayout) -> range:
    """Return where the ELF header, and the program headers that follow it, are loaded."""
    base, header = layout.loads[0].address, layout.header
    return range(base, base + header.phoff + header.phnum * header.phentsize)


def loaded_view(before: Blob, after: Blob) -> Blob:
    """Return what `after` puts in memory, arranged at the offsets that those bytes have in `before`."""
    old = elf.ElfLayout(before.reader())
    memory = _memory(after, elf.ElfLayout(after.reader()))
    pieces: list[Piece] = []
    position = 0
    for load in sorted(old.loads, key=lambda load: load.offset):
        start = max(load.offset, position)
        address = load.address + start - load.offset
        if start < load.end and load.address + load.file_size <= memory.size:
            pieces += [Zeros(start - position), range(address, address + load.end - start)]
            position = load.end
    return EditedBlob(memory, pieces)


def _memory(file: Blob, layout: elf.ElfLayout) -> EditedBlob:
    """Return the bytes that the loader maps, each at its address."""
    pieces: list[Piece] = []
    position = 0
    for load in layout.loads:
        if load.address < position or load.memory_size < load.file_size or load.end > file.size:
            raise FormatError("its segments overlap or are out of order")
        pieces += [Zeros(load.address - position), range(load.offset, load.end)]
        pieces.append(Zeros(load.memory_size - load.file_size))
        position = load.address + load.memory_size
    return EditedBlob(file, pieces)


def _is_same_memory(old: EditedBlob, new: EditedBlob, place: range) -> bool:
    """Compare span by span, so that only what has another source is read."""
    if place.stop > new.size:
        return False
    starts = {
        span.position for memory in (old, new) for span in memory.spans_between(place.start, place.stop)
    }
    edges = [*sorted(starts), place.stop]
    return all(is_same_content(old, start, new, start, stop - start) for start, stop in pairwise(edges))


def _fixed_segments(layout: elf.ElfLayout) -> list[tuple[int, int, int]]:
    unfixed = (elf.PT_NULL, elf.PT_LOAD, elf.PT_PHDR, *MOVABLE_SEGMENTS)
    fixed = [segment for segment in layout.segments if segment.type not in unfixed]
    return [(segment.type, segment.address, segment.memory_size) for segment in fixed]


def _holds_a_section(layout: elf.ElfLayout, place: range) -> bool:
    return any(section.flags & elf.SHF_ALLOC and section.address in place for section in layout.sections)

"""Making room in an ELF file for longer tables, by appending one segment.

The program header table stays where it is, as old kernels and `strip` need, and grows over tables
that only headers point to. Those move to the new segment. Code and data never move.
"""

import struct
from dataclasses import replace

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.elf.movable import (
    MOVABLE_SEGMENTS,
    first_segment_limit,
    is_abandoned,
    ranges_in_the_way,
    tag_of,
)
from felloe.blob import CHUNK, Patch
from felloe.errors import FormatError

_LARGEST_PAGE = 1 << 16
_LARGEST_PADDING = 4 << 30
# So that later edits find room in a dynamic section that had to move.
_SPARE_ENTRIES = 6


def dynamic_capacity(layout: elf.ElfLayout) -> int:
    """Return how many entries the dynamic section can hold where it is, besides its terminator."""
    dynamic = layout.segment(elf.PT_DYNAMIC)
    assert dynamic is not None
    return dynamic.file_size // layout.encoding.dynamic.size - 1


class Rearrangement:
    """Collects changes to one file's headers and tables, and turns them into a patch."""

    def __init__(self, layout: elf.ElfLayout) -> None:
        self._layout = layout
        self._encoding = layout.encoding
        self._header = layout.header
        self._segments = list(layout.segments)
        self._sections = list(layout.sections)
        self._tags: dict[int, int] = {}
        self._writes: list[tuple[int, bytes]] = []
        self._tail = bytearray()
        # An appended payload stays at the very end, so the tail goes before it.
        self._end = layout.reader.size - layout.trailer_size
        # The tail's place in the file, and what is added to an offset in it to give an address.
        self._tail_start = self._end
        self._shift = 0
        # Where the string table's copy lies, once it has moved to the tail.
        self._strings_offset: int | None = None

    def overwrite(self, offset: int, data: bytes) -> None:
        """Write `data` at `offset`. If the table there moves, the change moves with it."""
        self._writes.append((offset, data))

    def clear_executable_stack(self) -> None:
        """Ask for a stack that is not executable."""
        self._segments = [segment for segment in self._segments if segment.type != elf.PT_GNU_STACK]
        old = self._layout.segment(elf.PT_GNU_STACK) or elf.ElfSegment(elf.PT_GNU_STACK, 0, 0, 0, 0, 0, 0, 16)
        self._segments.append(old._replace(flags=elf.PF_R | elf.PF_W))

    def finish(self, entries: list[tuple[int, int]], added_strings: bytes) -> Patch:
        """Return the patch that gives the file these dynamic entries and these further strings."""
        layout = self._layout
        entry_size = self._encoding.dynamic.size
        fits = len(entries) <= dynamic_capacity(layout)
        self._drop_unused_segments()
        has_slots = len(self._segments) <= self._header.phnum
        if fits and has_slots and (not added_strings or self._strings_end_the_file()):
            if added_strings:
                self._extend_last_segment(added_strings)
        else:
            dynamic_size = 0 if fits else (len(entries) + 1 + _SPARE_ENTRIES) * entry_size
            self._append_segment(dynamic_size, added_strings)

        self._tags[elf.DT_STRSZ] = len(layout.strings) + len(added_strings)
        self._write_dynamic(entries, in_place=fits)
        self._write_headers()
        return self._patch()

    def clear_header_room(self, slots: int) -> Patch | None:
        """Return a patch after which the program headers follow the ELF header, with room for `slots`.

        That count must include one for the segment that this may add. None if the room cannot be made.
        """
        layout = self._layout
        start = self._encoding.header.size
        self._drop_unused_segments()
        wanted = range(start, start + slots * self._encoding.segment_size)
        first = layout.loads[0]
        if first.end < wanted.stop <= first_segment_limit(layout) and first in self._segments:
            size = wanted.stop - first.offset
            self._segments[self._segments.index(first)] = first._replace(file_size=size, memory_size=size)
        displaced = ranges_in_the_way(layout, self._segments, wanted, relocations=True)
        if displaced is None:
            return None
        if self._header.phoff != start:
            self._bring_table_back(start)
        if displaced:
            self._choose_place(holds_table=False)
            self._move_all(displaced)
            self._add_load(elf.PF_R)
            self._write_dynamic(layout.dynamic, in_place=True)
        self._write_headers()
        return self._patch()

    def _drop_unused_segments(self) -> None:
        self._segments = [
            segment
            for segment in self._segments
            if segment.type != elf.PT_NULL and not is_abandoned(self._layout, segment)
        ]

    def _bring_table_back(self, offset: int) -> None:
        """Undo another editor's move of the program headers, and drop a segment that held only them."""
        layout = self._layout
        for load in layout.loads[1:]:
            holds_table = load.offset <= layout.header.phoff < load.end
            is_table_only = load.memory_size == layout.header.phnum * layout.header.phentsize
            if holds_table and is_table_only and load in self._segments:
                self._segments.remove(load)
        self._header = self._header._replace(phoff=offset)

    def _write_dynamic(self, entries: list[tuple[int, int]], *, in_place: bool) -> None:
        entry = self._encoding.dynamic
        table = b"".join(entry.pack(tag, self._tags.get(tag, value)) for tag, value in entries)
        dynamic = next(segment for segment in self._segments if segment.type == elf.PT_DYNAMIC)
        if in_place:
            terminators = max(1, len(self._layout.dynamic) + 1 - len(entries))
            offset = self._layout.offset_of(dynamic.address, "the dynamic section")
        else:
            terminators, offset = 1, dynamic.offset
        self.overwrite(offset, table + bytes(entry.size * terminators))

    def _strings_end_the_file(self) -> bool:
        layout, last = self._layout, self._layout.loads[-1]
        strings_end = layout.tags[elf.DT_STRTAB] + len(layout.strings)
        return (
            last.end == self._end
            and last.file_size == last.memory_size
            and strings_end == last.address + last.file_size
            and last.address == max(load.address for load in layout.loads)
        )

    def _extend_last_segment(self, added: bytes) -> None:
        """A second edit grows the first one's segment rather than adding another."""
        last = self._layout.loads[-1]
        size = last.file_size + len(added)
        self._segments[self._segments.index(last)] = last._replace(file_size=size, memory_size=size)
        self._tail += added
        for index in self._sections_at(self._layout.tags[elf.DT_STRTAB], elf.SHT_STRTAB):
            self._sections[index] = self._sections[index]._replace(
                size=len(self._layout.strings) + len(added)
            )

    def _append_segment(self, dynamic_size: int, added_strings: bytes) -> None:
        layout = self._layout
        dynamic = layout.segment(elf.PT_DYNAMIC)
        assert dynamic is not None
        string_sections = self._sections_at(layout.tags[elf.DT_STRTAB], elf.SHT_STRTAB)
        dynamic_sections = self._sections_at(dynamic.address, elf.SHT_DYNAMIC) if dynamic_size else []
        leaving = {*string_sections, *dynamic_sections}
        self._drop_emptied_segments(leaving)
        displaced = self._make_slots(leaving)
        table_moves = displaced is None

        self._choose_place(holds_table=table_moves)
        if table_moves:
            table_size = (len(self._segments) + 1) * self._encoding.segment_size
            self._header = self._header._replace(phoff=self._append(bytes(table_size), 8))
        self._move_all(displaced or [])
        self._drop_emptied_segments(leaving)
        if dynamic_size:
            self._place_dynamic(dynamic, dynamic_sections, dynamic_size)
        # The strings come last, where the next edit can add to them.
        strings = layout.strings + added_strings
        at = self._strings_offset = self._append(strings, 1)
        self._tags[elf.DT_STRTAB] = at + self._shift
        for index in string_sections:
            self._sections[index] = self._sections[index]._replace(
                offset=at, address=at + self._shift, size=len(strings)
            )

        self._add_load(elf.PF_R | elf.PF_W if dynamic_size else elf.PF_R)

    def _add_load(self, flags: int) -> None:
        address, size = self._tail_start + self._shift, len(self._tail)
        after = max(index for index, segment in enumerate(self._segments) if segment.type == elf.PT_LOAD)
        load = elf.ElfSegment(
            elf.PT_LOAD, flags, self._tail_start, address, address, size, size, self._alignment()
        )
        self._segments.insert(after + 1, load)

    def _alignment(self) -> int:
        return max(4096, *(load.align for load in self._layout.loads))

    def _choose_place(self, *, holds_table: bool) -> None:
        """Put the tail above every other segment, on pages of its own, and agreeing with its offset."""
        modulus = max(self._alignment(), _LARGEST_PAGE)
        layout = self._layout
        lowest = align_up(max(load.address + load.memory_size for load in layout.loads), modulus)
        self._tail_start = align_up(self._end, 16)
        self._shift = lowest + self._tail_start % modulus - self._tail_start
        if holds_table and layout.segment(elf.PT_INTERP):
            # Old kernels assume that the table is as far from its offset as the first segment is.
            self._shift = layout.loads[0].address - layout.loads[0].offset
            self._tail_start = max(self._tail_start, lowest - self._shift)
            if self._tail_start - self._end > _LARGEST_PADDING:
                raise FormatError("it has no room for another program header")

    def _make_slots(self, leaving: set[int]) -> list[range] | None:
        """Find room for one more program header. Returns the ranges in the way, or None to move the table."""
        header = self._header
        short = len(self._segments) + 1 - header.phnum
        if short <= 0:
            return []
        end = header.phoff + header.phnum * self._encoding.segment_size
        wanted = range(end, end + short * self._encoding.segment_size)
        displaced = ranges_in_the_way(self._layout, self._segments, wanted, leaving)
        if displaced is not None:
            return displaced
        # The loader needs no PT_NOTE, least of all one that PT_GNU_PROPERTY repeats, nor a library's PT_PHDR.
        repeated = self._layout.segment(elf.PT_GNU_PROPERTY)
        expendable = [segment for segment in self._segments if segment.type == elf.PT_NOTE]
        expendable.sort(key=lambda note: not repeated or note.offset != repeated.offset)
        if not self._layout.segment(elf.PT_INTERP):
            expendable[:0] = [segment for segment in self._segments if segment.type == elf.PT_PHDR]
        if len(expendable) < short:
            return None
        for segment in expendable[:short]:
            self._segments.remove(segment)
        return []

    def _move_all(self, ranges: list[range]) -> None:
        if ranges:
            # llvm-strip misaligns a segment that starts exactly where PT_INTERP does.
            self._append(bytes(8), 1)
        for moved in ranges:
            self._move(moved.start, moved.stop)

    def _move(self, first: int, last: int) -> None:
        table = bytearray(read_exactly(self._layout.reader, first, last - first, "a table"))
        for offset, data in self._writes:
            if first <= offset <= last - len(data):
                table[offset - first : offset - first + len(data)] = data
        self._append(bytes(first % 8), 8)
        distance = self._append(bytes(table), 1) - first
        for index, section in enumerate(self._sections):
            if first <= section.offset < section.end <= last:
                offset = section.offset + distance
                self._sections[index] = section._replace(offset=offset, address=offset + self._shift)
                tag = tag_of(self._layout, section)
                if tag is not None:
                    self._tags[tag] = offset + self._shift
        for index, segment in enumerate(self._segments):
            if segment.type in MOVABLE_SEGMENTS and first <= segment.offset < segment.end <= last:
                self._segments[index] = self._at(segment, segment.offset + distance, segment.file_size)

    def _place_dynamic(self, old: elf.ElfSegment, sections: list[int], size: int) -> None:
        at = self._append(bytes(size), 16)
        self._segments[self._segments.index(old)] = self._at(old, at, size)
        for index in sections:
            self._sections[index] = self._sections[index]._replace(
                offset=at, address=at + self._shift, size=size
            )
            self._move_symbols(index, old.address, at + self._shift)

    def _move_symbols(self, section_index: int, old_address: int, new_address: int) -> None:
        """Keep `_DYNAMIC` true, for debuggers and for the rare file that exports it."""
        layout, encoding = self._layout, self._encoding
        size = encoding.symbol_size
        needle = struct.pack(layout.order + layout.word, old_address)
        step = CHUNK // size * size
        for old, new in zip(layout.sections, self._sections, strict=True):
            if old.type not in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
                continue
            for start in range(0, old.size, step):
                length = min(step, old.size - start) // size * size
                table = read_exactly(layout.reader, old.offset + start, length, "symbols")
                found = table.find(needle)
                while found >= 0:
                    offset = found - found % size
                    symbol = encoding.unpack_symbol(table, offset)
                    if (symbol.section, symbol.value) == (section_index & 0xFFFF, old_address):
                        moved = encoding.pack_symbol(symbol._replace(value=new_address))
                        self.overwrite(new.offset + start + offset, moved)
                    found = table.find(needle, offset + size)

    def _drop_emptied_segments(self, leaving: set[int]) -> None:
        """`strip` misaligns a segment that holds no section, such as an earlier editor's for the strings."""
        staying = [
            section
            for index, section in enumerate(self._sections)
            if section.flags & elf.SHF_ALLOC and index not in leaving and section.size
        ]
        left = [self._layout.sections[index] for index in leaving]

        def holds(load: elf.ElfSegment, others: list[elf.ElfSection]) -> bool:
            return any(load.covers(other.address) for other in others)

        for load in self._layout.loads[1:]:
            holds_table = load.offset <= self._header.phoff < load.end
            if load in self._segments and holds(load, left) and not holds(load, staying) and not holds_table:
                self._segments = [
                    segment
                    for segment in self._segments
                    if segment != load
                    and not (segment.type == elf.PT_GNU_RELRO and load.covers(segment.address))
                ]

    def _write_headers(self) -> None:
        layout, encoding = self._layout, self._encoding
        header = self._header._replace(phnum=len(self._segments))
        size = header.phnum * encoding.segment_size
        for index, segment in enumerate(self._segments):
            if segment.type == elf.PT_PHDR:
                if header.phoff != layout.header.phoff:
                    address = self._address_of(header.phoff)
                    segment = segment._replace(offset=header.phoff, address=address, physical=address)
                self._segments[index] = segment._replace(file_size=size, memory_size=size)
        if self._segments != layout.segments or header.phoff != layout.header.phoff:
            self.overwrite(header.phoff, encoding.pack_segments(self._segments))

        table_end = header.shoff + len(self._sections) * encoding.section.size
        if self._tail and layout.trailer_size and table_end == self._end:
            # Some programs take their payload to start where the section headers end.
            header = header._replace(shoff=self._append(encoding.pack_sections(self._sections), 8))
        else:
            for index, (old, new) in enumerate(zip(layout.sections, self._sections, strict=True)):
                if old != new:
                    self.overwrite(header.shoff + index * encoding.section.size, encoding.section.pack(*new))
        if self._segments != layout.segments or header != layout.header:
            self.overwrite(0, encoding.header.pack(*header))

    def _address_of(self, offset: int) -> int:
        if offset >= self._tail_start:
            return offset + self._shift
        load = next(load for load in self._layout.loads if load.offset <= offset < load.end)
        return load.address + offset - load.offset

    def _patch(self) -> Patch:
        merged: list[tuple[int, bytearray]] = []
        for at, data in sorted(self._writes, key=lambda write: write[0]):
            if at >= self._tail_start:
                self._tail[at - self._tail_start : at - self._tail_start + len(data)] = data
            elif at + len(data) > self._end:
                raise FormatError("one of its tables runs past its end")
            elif merged and at <= merged[-1][0] + len(merged[-1][1]):
                start, run = merged[-1]
                run[at - start : at - start + len(data)] = data
            else:
                merged.append((at, bytearray(data)))
        overwrites = tuple((at, bytes(run)) for at, run in merged)
        trailer = self._layout.trailer_size if self._tail else 0
        patch = Patch(overwrites, bytes(self._tail), self._tail_start - self._end, trailer)
        return self._with_repeated_strings(patch)

    def _with_repeated_strings(self, patch: Patch) -> Patch:
        """Note where the tail repeats the string table, which takes megabytes in a C++ library."""
        layout = self._layout
        if self._strings_offset is None:
            return patch
        in_tail = self._strings_offset - self._tail_start
        if not patch.tail.startswith(layout.strings, in_tail):
            return patch
        start = layout.offset_of(layout.tags[elf.DT_STRTAB], "the string table")
        return replace(patch, repeated=range(start, start + len(layout.strings)), repeated_at=in_tail)

    def _append(self, data: bytes, alignment: int) -> int:
        self._tail += bytes(-len(self._tail) % alignment)
        at = self._tail_start + len(self._tail)
        self._tail += data
        return at

    def _at(self, segment: elf.ElfSegment, offset: int, size: int) -> elf.ElfSegment:
        address = offset + self._shift
        return segment._replace(
            offset=offset, address=address, physical=address, file_size=size, memory_size=size
        )

    def _sections_at(self, address: int, kind: int) -> list[int]:
        return [
            index
            for index, section in enumerate(self._sections)
            if section.type == kind and section.flags & elf.SHF_ALLOC and section.address == address
        ]

"""Making room in an ELF file for longer tables, by appending one segment.

The program header table stays where it is, as old kernels and `strip` need, and grows over tables
that only headers point to. Those move to the new segment. Code and data never move.
"""

import struct

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.elf.leftovers import is_abandoned
from felloe.blob import CHUNK, Patch
from felloe.errors import FormatError

_LARGEST_PAGE = 1 << 16
_LARGEST_PADDING = 4 << 30
# So that later edits find room in a dynamic section that had to move.
_SPARE_ENTRIES = 6
_TABLE_TAGS = {
    elf.SHT_HASH: elf.DT_HASH,
    elf.SHT_GNU_HASH: elf.DT_GNU_HASH,
    elf.SHT_DYNSYM: elf.DT_SYMTAB,
    elf.SHT_STRTAB: elf.DT_STRTAB,
    elf.SHT_VERSYM: elf.DT_VERSYM,
    elf.SHT_VERNEED: elf.DT_VERNEED,
    elf.SHT_VERDEF: elf.DT_VERDEF,
}
_MOVABLE_SEGMENTS = (elf.PT_INTERP, elf.PT_NOTE, elf.PT_GNU_PROPERTY)


class Rearrangement:
    def __init__(self, layout: elf.Layout) -> None:
        self._layout = layout
        self._header = layout.header
        self._segments = list(layout.segments)
        self._sections = list(layout.sections)
        self._tags: dict[int, int] = {}
        self._writes: list[tuple[int, bytes]] = []
        self._tail = bytearray()
        # The tail's place in the file, and what is added to an offset in it to give an address.
        self._tail_start = layout.reader.size
        self._shift = 0

    def overwrite(self, offset: int, data: bytes) -> None:
        self._writes.append((offset, data))

    def clear_executable_stack(self) -> None:
        self._segments = [segment for segment in self._segments if segment.type != elf.PT_GNU_STACK]
        old = self._layout.segment(elf.PT_GNU_STACK) or elf.Segment(elf.PT_GNU_STACK, 0, 0, 0, 0, 0, 0, 16)
        self._segments.append(old._replace(flags=elf.PF_R | elf.PF_W))

    def finish(self, entries: list[tuple[int, int]], added_strings: bytes) -> Patch:
        """The patch that gives the file these dynamic entries and these further strings."""
        layout = self._layout
        dynamic = layout.segment(elf.PT_DYNAMIC)
        assert dynamic is not None
        fits = (len(entries) + 1) * elf.DYNAMIC.size <= dynamic.file_size
        self._segments = [s for s in self._segments if s.type != elf.PT_NULL and not is_abandoned(layout, s)]
        has_slots = len(self._segments) <= self._header.phnum
        if fits and has_slots and (not added_strings or self._strings_end_the_file()):
            if added_strings:
                self._extend_last_segment(added_strings)
        else:
            dynamic_size = 0 if fits else (len(entries) + 1 + _SPARE_ENTRIES) * elf.DYNAMIC.size
            self._append_segment(dynamic_size, added_strings)

        self._tags[elf.DT_STRSZ] = len(layout.strings) + len(added_strings)
        table = b"".join(elf.DYNAMIC.pack(tag, self._tags.get(tag, value)) for tag, value in entries)
        table += bytes(elf.DYNAMIC.size * max(1, len(layout.dynamic) + 1 - len(entries) if fits else 1))
        moved = next(segment for segment in self._segments if segment.type == elf.PT_DYNAMIC)
        self.overwrite(
            layout.offset_of(dynamic.address, "the dynamic section") if fits else moved.offset, table
        )
        self._write_headers()
        return self._patch()

    def _strings_end_the_file(self) -> bool:
        layout, last = self._layout, self._layout.loads[-1]
        strings_end = layout.tags[elf.DT_STRTAB] + len(layout.strings)
        return (
            last.end == layout.reader.size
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

        alignment = max(4096, *(load.align for load in layout.loads))
        self._choose_place(max(alignment, _LARGEST_PAGE), holds_table=table_moves)
        if table_moves:
            self._header = self._header._replace(phoff=self._append(bytes((len(self._segments) + 1) * 56), 8))
        # llvm-strip misaligns a segment that starts exactly where PT_INTERP does.
        self._append(bytes(8 if displaced else 0), 1)
        for first, last in displaced or ():
            self._move(first, last)
        self._drop_emptied_segments(leaving)
        if dynamic_size:
            self._place_dynamic(dynamic, dynamic_sections, dynamic_size)
        # The strings come last, where the next edit can add to them.
        strings = layout.strings + added_strings
        at = self._append(strings, 1)
        self._tags[elf.DT_STRTAB] = at + self._shift
        for index in string_sections:
            self._sections[index] = self._sections[index]._replace(
                offset=at, address=at + self._shift, size=len(strings)
            )

        flags = elf.PF_R | (elf.PF_W if dynamic_size else 0)
        address, size = self._tail_start + self._shift, len(self._tail)
        after = max(index for index, segment in enumerate(self._segments) if segment.type == elf.PT_LOAD)
        load = elf.Segment(elf.PT_LOAD, flags, self._tail_start, address, address, size, size, alignment)
        self._segments.insert(after + 1, load)

    def _choose_place(self, modulus: int, *, holds_table: bool) -> None:
        """Above every other segment, on pages of its own, and agreeing with its offset."""
        layout = self._layout
        lowest = align_up(max(load.address + load.memory_size for load in layout.loads), modulus)
        self._tail_start = align_up(layout.reader.size, 16)
        self._shift = lowest + self._tail_start % modulus - self._tail_start
        if holds_table and layout.segment(elf.PT_INTERP):
            # Old kernels assume that the table is as far from its offset as the first segment is.
            self._shift = layout.loads[0].address - layout.loads[0].offset
            self._tail_start = max(self._tail_start, lowest - self._shift)
            if self._tail_start - layout.reader.size > _LARGEST_PADDING:
                raise FormatError("it has no room for another program header")

    def _make_slots(self, leaving: set[int]) -> list[tuple[int, int]] | None:
        """Find room for one more program header. Returns the ranges in the way, or None to move the table."""
        header = self._header
        short = len(self._segments) + 1 - header.phnum
        if short <= 0:
            return []
        end = header.phoff + header.phnum * elf.SEGMENT.size
        displaced = self._ranges_to_move(end, end + short * elf.SEGMENT.size, leaving)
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

    def _ranges_to_move(self, start: int, stop: int, leaving: set[int]) -> list[tuple[int, int]] | None:
        """What must move to free these bytes, or None if they hold something that cannot."""
        header = self._header
        inside_load = any(load.offset <= header.phoff and stop <= load.end for load in self._layout.loads)
        section_table_end = header.shoff + len(self._sections) * elf.SECTION.size
        if not self._sections or not inside_load or (header.shoff < stop and start < section_table_end):
            return None
        spans = [
            (segment.offset, segment.end) for segment in self._segments if segment.type in _MOVABLE_SEGMENTS
        ]
        tables = [(s.offset, s.end) for index, s in enumerate(self._sections) if index not in leaving]
        ranges: list[tuple[int, int]] = []
        # Whatever shares a segment with something that moves goes with it.
        for first, last in sorted(span for span in spans + tables if span[0] < span[1] and span[1] > start):
            if ranges and first < ranges[-1][1]:
                ranges[-1] = (ranges[-1][0], max(ranges[-1][1], last))
            elif first < stop:
                ranges.append((first, last))
        for index, section in enumerate(self._sections):
            moves = any(section.offset < last and first < section.end for first, last in ranges)
            if moves and index not in leaving and not self._is_movable(section):
                return None
        return ranges

    def _is_movable(self, section: elf.Section) -> bool:
        interpreter = self._layout.segment(elf.PT_INTERP)
        if section.type in _TABLE_TAGS:
            return self._layout.tags.get(_TABLE_TAGS[section.type]) == section.address
        is_interpreter = interpreter is not None and (interpreter.offset, interpreter.end) == (
            section.offset,
            section.end,
        )
        return bool(section.flags & elf.SHF_ALLOC) and (section.type == elf.SHT_NOTE or is_interpreter)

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
                if section.type in _TABLE_TAGS:
                    self._tags[_TABLE_TAGS[section.type]] = offset + self._shift
        for index, segment in enumerate(self._segments):
            if segment.type in _MOVABLE_SEGMENTS and first <= segment.offset < segment.end <= last:
                self._segments[index] = self._at(segment, segment.offset + distance, segment.file_size)

    def _place_dynamic(self, old: elf.Segment, sections: list[int], size: int) -> None:
        at = self._append(bytes(size), 16)
        self._segments[self._segments.index(old)] = self._at(old, at, size)
        for index in sections:
            self._sections[index] = self._sections[index]._replace(
                offset=at, address=at + self._shift, size=size
            )
            self._move_symbols(struct.pack("<HQ", index & 0xFFFF, old.address), at + self._shift)

    def _move_symbols(self, section_and_value: bytes, address: int) -> None:
        """Keep `_DYNAMIC` true, for debuggers and for the rare file that exports it."""
        step = CHUNK // 24 * 24
        for old, new in zip(self._layout.sections, self._sections, strict=True):
            if old.type not in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
                continue
            for start in range(0, old.size, step):
                symbols = read_exactly(
                    self._layout.reader, old.offset + start, min(step, old.size - start), "symbols"
                )
                at = -1
                while (at := symbols.find(section_and_value, at + 1)) >= 0:
                    if at % 24 == 6:
                        self.overwrite(new.offset + start + at + 2, struct.pack("<Q", address))

    def _drop_emptied_segments(self, leaving: set[int]) -> None:
        """`strip` misaligns a segment that holds no section, such as an earlier editor's for the strings."""
        staying = [
            section
            for index, section in enumerate(self._sections)
            if section.flags & elf.SHF_ALLOC and index not in leaving and section.size
        ]
        left = [self._layout.sections[index] for index in leaving]

        def holds(load: elf.Segment, others: list[elf.Section]) -> bool:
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
        header, count = self._header, len(self._segments)
        size = count * elf.SEGMENT.size
        for index, segment in enumerate(self._segments):
            if segment.type == elf.PT_PHDR:
                if header.phoff != self._layout.header.phoff:
                    segment = self._at(segment, header.phoff, size)
                self._segments[index] = segment._replace(file_size=size, memory_size=size)
        if self._segments != self._layout.segments:
            self.overwrite(0, elf.HEADER.pack(*header._replace(phnum=count)))
            self.overwrite(header.phoff, b"".join(elf.SEGMENT.pack(*segment) for segment in self._segments))
        for index, (old, new) in enumerate(zip(self._layout.sections, self._sections, strict=True)):
            if old != new:
                self.overwrite(header.shoff + index * elf.SECTION.size, elf.SECTION.pack(*new))

    def _patch(self) -> Patch:
        merged: list[tuple[int, bytearray]] = []
        for at, data in sorted(self._writes, key=lambda write: write[0]):
            if at >= self._tail_start:
                self._tail[at - self._tail_start : at - self._tail_start + len(data)] = data
            elif at + len(data) > self._layout.reader.size:
                raise FormatError("one of its tables runs past its end")
            elif merged and at <= merged[-1][0] + len(merged[-1][1]):
                start, run = merged[-1]
                run[at - start : at - start + len(data)] = data
            else:
                merged.append((at, bytearray(data)))
        overwrites = tuple((at, bytes(run)) for at, run in merged)
        return Patch(overwrites, bytes(self._tail), self._tail_start - self._layout.reader.size)

    def _append(self, data: bytes, alignment: int) -> int:
        self._tail += bytes(-len(self._tail) % alignment)
        at = self._tail_start + len(self._tail)
        self._tail += data
        return at

    def _at(self, segment: elf.Segment, offset: int, size: int) -> elf.Segment:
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

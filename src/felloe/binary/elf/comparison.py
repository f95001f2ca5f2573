"""Checking that a library with holes loads as the same memory as the library without them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from felloe.binary.elf import layout as elf
from felloe.binary.elf.reader import read_elf
from felloe.binary.elf.room import MOVABLE_SEGMENTS, is_movable
from felloe.blob import Blob, EditedBlob, Piece, Zeros, is_same_content, ranges_outside
from felloe.errors import FormatError


def load_differences(before: Blob, after: Blob) -> Iterator[str]:
    """Yield each way in which `after` differs from `before`, other than in headers and where tables lie."""
    old, new = elf.Layout(before.reader()), elf.Layout(after.reader())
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


def _header_differences(old: elf.Layout, new: elf.Layout, moved: dict[int, int]) -> Iterator[str]:
    if len(old.dynamic) != len(new.dynamic):
        yield "its dynamic entries changed"
    for (tag, value), entry in zip(old.dynamic, new.dynamic, strict=False):
        if entry not in ((tag, value), (tag, moved.get(value))):
            yield f"the dynamic entry {tag:#x} changed"
    if _fixed_segments(old) != _fixed_segments(new):
        yield "a segment other than PT_LOAD changed"


def _memory_differences(
    old: elf.Layout, new: elf.Layout, old_memory: EditedBlob, new_memory: EditedBlob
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


def _header_addresses(layout: elf.Layout) -> range:
    """Return where the ELF header, and the program headers that follow it, are loaded."""
    base, header = layout.loads[0].address, layout.header
    return range(base, base + header.phoff + header.phnum * header.phentsize)


def loaded_view(before: Blob, after: Blob) -> Blob:
    """Return what `after` puts in memory, arranged at the offsets that those bytes have in `before`."""
    old = elf.Layout(before.reader())
    memory = _memory(after, elf.Layout(after.reader()))
    pieces: list[Piece] = []
    position = 0
    for load in sorted(old.loads, key=lambda load: load.offset):
        start = max(load.offset, position)
        address = load.address + start - load.offset
        if start < load.end and load.address + load.file_size <= memory.size:
            pieces += [Zeros(start - position), range(address, address + load.end - start)]
            position = load.end
    return EditedBlob(memory, pieces)


def _memory(file: Blob, layout: elf.Layout) -> EditedBlob:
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


def _fixed_segments(layout: elf.Layout) -> list[tuple[int, int, int]]:
    unfixed = (elf.PT_NULL, elf.PT_LOAD, elf.PT_PHDR, *MOVABLE_SEGMENTS)
    fixed = [segment for segment in layout.segments if segment.type not in unfixed]
    return [(segment.type, segment.address, segment.memory_size) for segment in fixed]


def _holds_a_section(layout: elf.Layout, place: range) -> bool:
    return any(section.flags & elf.SHF_ALLOC and section.address in place for section in layout.sections)

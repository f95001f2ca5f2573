"""The wrappers through which a library registers its containers with the CUDA or HIP runtime.

A wrapper states no length, so a container that has one can shrink in place. Code that reaches a container
in any other way may hold its length or checksum.
"""

import struct

from felloe.binary.bounded import read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.gpu.sections import DataSection, data_sections
from felloe.blob import Reader

# CUDA's and HIP's.
_MAGICS = (0x466243B1, 0x48495046)
# Magic, version, the container's address, a second pointer.
_WRAPPER = struct.Struct("<IIQ8x")
_POINTER_OFFSET = 8
_RELOCATION = "QQq"
_SYMBOL = "8xQ8x"


def wrapped_offsets(reader: Reader) -> frozenset[int]:
    """Return the offsets in a 64-bit ELF or PE file that its wrappers point to. Raises FormatError."""
    sections = data_sections(reader)
    pointers: dict[int, int] = {}
    for section in sections:
        if section.is_for_wrappers:
            pointers |= _stored_pointers(reader, section)
    if pointers and reader.read(0, 4) == elf.ELF_MAGIC:
        layout = elf.ElfLayout(reader)
        if not layout.wide or not layout.loads:
            return frozenset()
        pointers |= _relocated_pointers(layout, pointers)
    offsets = set()
    for address in pointers.values():
        for section in sections:
            if section.address <= address < section.address + section.size:
                offsets.add(section.offset + address - section.address)
                break
    return frozenset(offsets)


def _stored_pointers(reader: Reader, section: DataSection) -> dict[int, int]:
    """Map the address of each wrapper's pointer to the value that the file holds there."""
    table = read_exactly(reader, section.offset, section.size, "the table of GPU wrappers")
    pointers = {}
    # Linkers may pad between the wrappers of two object files.
    for offset in range(0, len(table) - _WRAPPER.size + 1, 8):
        magic, version, address = _WRAPPER.unpack_from(table, offset)
        if magic in _MAGICS and version in (1, 2):
            pointers[section.address + offset + _POINTER_OFFSET] = address
    return pointers


def _relocated_pointers(layout: elf.ElfLayout, pointers: dict[int, int]) -> dict[int, int]:
    """Return the values that the loader gives to those of `pointers` that have a relocation."""
    if elf.DT_RELA not in layout.tags:
        return {}
    what = "the relocations"
    start = layout.offset_of(layout.tags[elf.DT_RELA], what)
    entry = struct.Struct(layout.order + _RELOCATION)
    size = layout.tags.get(elf.DT_RELASZ, 0) // entry.size * entry.size
    values = {}
    for place, info, addend in entry.iter_unpack(read_exactly(layout.reader, start, size, what)):
        if place in pointers:
            values[place] = _symbol_value(layout, info >> 32) + addend
    return values


def _symbol_value(layout: elf.ElfLayout, index: int) -> int:
    if not index:
        return 0
    what = "the dynamic symbols"
    table = layout.offset_of(layout.tags.get(elf.DT_SYMTAB, 0), what)
    return layout.table(_SYMBOL, table + index * struct.calcsize(_SYMBOL), 1, what)[0][0]

"""The data sections of an ELF or PE file, in which GPU code may lie, and the wrappers in them.

Through a wrapper, a library registers a container with the CUDA or HIP runtime. A wrapper states no length,
so a container that has one can shrink in place. Code that reaches a container in any other way may hold its
length or checksum.
"""

import struct
from typing import NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.pe.image import PeImage
from felloe.blob import Reader

# PE names are cut to eight letters, so these are compared as prefixes.
_GPU_CODE = (".nv_fatb", "__nv_rel", ".hip_fat")
_WRAPPERS = (".nvFatBi", ".hipFatB")
_PACK_REFERENCE = (".rocm_kpack_ref", ".kpackrf")
_PE_EXECUTABLE = 0x20000000

# CUDA's and HIP's.
_MAGICS = (0x466243B1, 0x48495046)
# Magic, version, the container's address, a second pointer.
_WRAPPER = struct.Struct("<IIQ8x")
_POINTER_OFFSET = 8
_RELOCATION = "QQq"
_SYMBOL = "8xQ8x"


class DataSection(NamedTuple):
    """A section that holds no host code."""

    name: str
    offset: int
    # The bytes that it has in the file.
    size: int
    # As the file's own pointers give it.
    address: int

    @property
    def is_for_gpu_code(self) -> bool:
        """Whether a compiler made it for containers and nothing else."""
        return self.name.startswith(_GPU_CODE)

    @property
    def is_for_wrappers(self) -> bool:
        """Whether it holds the records through which containers are registered with the runtime."""
        return self.name.startswith(_WRAPPERS)

    @property
    def is_pack_reference(self) -> bool:
        """Whether it says where the file's kernel packs are."""
        return self.name in _PACK_REFERENCE


def data_sections(reader: Reader) -> list[DataSection]:
    """Return the data sections of an ELF or PE file in the file's order, each cut to the file's end."""
    if reader.read(0, 4) == elf.ELF_MAGIC:
        sections = _elf_sections(elf.ElfLayout(reader))
    else:
        sections = _pe_sections(reader)
    trimmed = []
    for section in sorted(sections, key=lambda section: section.offset):
        size = max(0, min(section.size, reader.size - section.offset))
        trimmed.append(section._replace(size=size))
    return trimmed


def _elf_sections(layout: elf.ElfLayout) -> list[DataSection]:
    if not layout.sections:
        return [DataSection("segment", load.offset, load.file_size, load.address) for load in layout.loads]
    sections = []
    for name, section in zip(layout.section_names, layout.sections, strict=True):
        found = DataSection(name, section.offset, section.end - section.offset, section.address)
        is_loaded_data = section.flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR) == elf.SHF_ALLOC
        is_plain_data = is_loaded_data and section.type == elf.SHT_PROGBITS and not name.startswith(".eh_")
        if is_plain_data or found.is_for_gpu_code or found.is_pack_reference:
            sections.append(found)
    return sections


def _pe_sections(reader: Reader) -> list[DataSection]:
    image = PeImage(reader)
    (base,) = struct.unpack_from("<24xQ" if image.is_64_bit else "<28xI", image.optional)
    sections = []
    for section in image.sections:
        if not section.flags & _PE_EXECUTABLE:
            name = section.name.rstrip(b"\0").decode("latin-1")
            size = min(section.file_size, section.memory_end - section.address)
            sections.append(DataSection(name, section.offset, size, base + section.address))
    return sections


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

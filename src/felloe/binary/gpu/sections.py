"""The data sections of an ELF or PE file, in which GPU code may lie."""

import struct
from typing import NamedTuple

from felloe.binary.elf import layout as elf
from felloe.binary.pe.image import PeImage
from felloe.blob import Reader

# PE names are cut to eight letters, so these are compared as prefixes.
_GPU_CODE = (".nv_fatb", "__nv_rel", ".hip_fat")
_WRAPPERS = (".nvFatBi", ".hipFatB")
_PACK_REFERENCE = (".rocm_kpack_ref", ".kpackrf")
_PE_EXECUTABLE = 0x20000000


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

"""The target of a GPU ELF file: an NVIDIA cubin or an AMD code object."""

import re

from felloe.binary.elf import layout as elf

_OLD_CUBIN_IS_SPECIFIC = 0x800
# Code objects before version 4 give their target only as a number in the header.
_AMDGPU_MACHINES = {
    0x28: "gfx801",
    0x29: "gfx802",
    0x2A: "gfx803",
    0x2B: "gfx810",
    0x2C: "gfx900",
    0x2D: "gfx902",
    0x2E: "gfx904",
    0x2F: "gfx906",
    0x30: "gfx908",
    0x31: "gfx909",
    0x32: "gfx90c",
    0x33: "gfx1010",
    0x34: "gfx1011",
    0x35: "gfx1012",
    0x36: "gfx1030",
    0x37: "gfx1031",
    0x38: "gfx1032",
    0x39: "gfx1033",
    0x3D: "gfx1035",
    0x3E: "gfx1034",
    0x3F: "gfx90a",
    0x40: "gfx940",
    0x41: "gfx1100",
    0x42: "gfx1013",
    0x43: "gfx1150",
    0x44: "gfx1103",
    0x45: "gfx1036",
    0x46: "gfx1101",
    0x47: "gfx1102",
    0x48: "gfx1200",
    0x4A: "gfx1151",
    0x4B: "gfx941",
    0x4C: "gfx942",
    0x4E: "gfx1201",
    0x4F: "gfx950",
}


def code_object_target(layout: elf.ElfLayout) -> str:
    """Return the target that a GPU ELF file was built for, or "" if it does not say."""
    if layout.architecture == "cuda":
        return _cubin_target(layout)
    if layout.architecture == "amdgpu":
        return _amdgpu_target(layout)
    return ""


def _cubin_target(layout: elf.ElfLayout) -> str:
    flags, abi = layout.header.flags, layout.header.ident[8]
    if abi >= 8:
        return f"sm_{flags >> 8 & 0xFF}{_cubin_suffix(layout)}"
    suffix = "a" if flags & _OLD_CUBIN_IS_SPECIFIC else ""
    return f"sm_{flags & 0xFF}{suffix}"


def _cubin_suffix(layout: elf.ElfLayout) -> str:
    """Newer cubins keep the `a` or `f` of their target only in the assembler's recorded options."""
    for name, section in zip(layout.section_names, layout.sections, strict=True):
        if name == ".note.nv.tkinfo":
            options = layout.reader.read(section.offset, min(section.size, 4096))
            match = re.search(rb"-arch sm_\d+([af])", options)
            return match[1].decode() if match else ""
    return ""


def _amdgpu_target(layout: elf.ElfLayout) -> str:
    flags, abi = layout.header.flags, layout.header.ident[8]
    name = _AMDGPU_MACHINES.get(flags & 0xFF) or _amdgpu_name_in_notes(layout)
    if not name or abi < 2:
        return name
    for feature, setting in (("sramecc", flags >> 10 & 3), ("xnack", flags >> 8 & 3)):
        # 0 and 1 mean "not supported" and "either way".
        if setting == 2:
            name += f":{feature}-"
        elif setting == 3:
            name += f":{feature}+"
    return name


def _amdgpu_name_in_notes(layout: elf.ElfLayout) -> str:
    """The metadata note names the target near its end."""
    notes = [section for section in layout.sections if section.type == elf.SHT_NOTE]
    for note in notes[:4]:
        tail = layout.reader.read(max(note.offset, note.end - 4096), 4096)
        match = re.search(rb"amdhsa--(gfx[0-9a-z-]{1,99})", tail)
        if match:
            return match[1].decode()
    return ""

"""A tiny library that gives another one a second name. Wheels hold no links, and a copy would load twice."""

import struct

from felloe.binary import elf_layout as elf
from felloe.binary.bounded import align_up
from felloe.blob import Reader

_PAGE = 1 << 16
_SECTION_NAMES = b"\0.hash\0.dynsym\0.dynstr\0.dynamic\0.shstrtab\0"


def alias_library(real: Reader, needed: str, search_path: str = "$ORIGIN") -> bytes | None:
    """A library for `real`'s machine that only needs `needed`; `dlsym` on it reaches the real one's symbols.

    None unless `real` is 64-bit little-endian.
    """
    model = elf.Layout(real)
    if not model.wide or model.order != "<":
        return None
    strings = (
        b"\0" + b"\0".join(text.encode("utf-8", "surrogateescape") for text in (needed, search_path)) + b"\0"
    )
    hash_at = elf.HEADER.size + 3 * elf.SEGMENT.size
    hash_table = struct.pack("<4I", 1, 1, 0, 0)
    symbols_at = hash_at + len(hash_table)
    strings_at = symbols_at + 24
    dynamic_at = align_up(strings_at + len(strings), 8)
    entries = [
        (elf.DT_NEEDED, 1),
        (elf.DT_RPATH, strings.index(b"\0", 1) + 1),
        (elf.DT_HASH, hash_at),
        (elf.DT_SYMTAB, symbols_at),
        (elf.DT_SYMENT, 24),
        (elf.DT_STRTAB, strings_at),
        (elf.DT_STRSZ, len(strings)),
        (elf.DT_NULL, 0),
    ]
    dynamic = b"".join(elf.DYNAMIC.pack(*entry) for entry in entries)
    names_at = dynamic_at + len(dynamic)
    sections_at = align_up(names_at + len(_SECTION_NAMES), 8)

    writable = elf.PF_R | elf.PF_W
    segments = [
        elf.Segment(elf.PT_LOAD, writable, 0, 0, 0, names_at, names_at, _PAGE),
        elf.Segment(
            elf.PT_DYNAMIC, writable, dynamic_at, dynamic_at, dynamic_at, len(dynamic), len(dynamic), 8
        ),
        elf.Segment(elf.PT_GNU_STACK, writable, 0, 0, 0, 0, 0, 16),
    ]
    name, loaded = _SECTION_NAMES.index, elf.SHF_ALLOC
    sections = [
        elf.Section(0, elf.SHT_NULL, 0, 0, 0, 0, 0, 0, 0, 0),
        elf.Section(name(b".hash"), elf.SHT_HASH, loaded, hash_at, hash_at, len(hash_table), 2, 0, 8, 4),
        elf.Section(name(b".dynsym"), elf.SHT_DYNSYM, loaded, symbols_at, symbols_at, 24, 3, 1, 8, 24),
        elf.Section(
            name(b".dynstr"), elf.SHT_STRTAB, loaded, strings_at, strings_at, len(strings), 0, 0, 1, 0
        ),
        elf.Section(
            name(b".dynamic"),
            elf.SHT_DYNAMIC,
            loaded | elf.SHF_WRITE,
            dynamic_at,
            dynamic_at,
            len(dynamic),
            3,
            0,
            8,
            16,
        ),
        elf.Section(name(b".shstrtab"), elf.SHT_STRTAB, 0, 0, names_at, len(_SECTION_NAMES), 0, 0, 1, 0),
    ]
    header = model.header._replace(
        type=elf.ET_DYN,
        entry=0,
        phoff=elf.HEADER.size,
        phnum=len(segments),
        shoff=sections_at,
        shentsize=elf.SECTION.size,
        shnum=len(sections),
        shstrndx=len(sections) - 1,
    )
    image = elf.HEADER.pack(*header) + b"".join(elf.SEGMENT.pack(*segment) for segment in segments)
    image = (image + hash_table + bytes(24) + strings).ljust(dynamic_at, b"\0") + dynamic + _SECTION_NAMES
    return image.ljust(sections_at, b"\0") + b"".join(elf.SECTION.pack(*section) for section in sections)

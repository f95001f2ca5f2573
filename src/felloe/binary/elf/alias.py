"""A small library that gives another one a second name. Wheels hold no links, and a copy would load twice.

It needs the real library, so `dlsym` on it reaches the real symbols. For `-l` it may also list those symbols:
linkers read the symbol table, while loaders go through the hash table, which is left empty.
"""

import struct
from collections.abc import Iterator

from felloe.binary.bounded import align_up
from felloe.binary.elf import layout as elf
from felloe.blob import Reader

_PAGE = 1 << 16
_SYMBOL = struct.Struct("<IBBHQQ")
_ABSOLUTE, _FUNCTION, _INDIRECT_FUNCTION, _GLOBAL = 0xFFF1, 2, 10, 1
_NAMES = b"\0.hash\0.dynsym\0.dynstr\0.dynamic\0.alias\0.shstrtab\0"
_DYNSYM, _DYNSTR, _EMPTY = 2, 3, 5


def alias_library(
    real: Reader, needed: str, search_path: str, soname: str = "", *, linkable: bool
) -> bytes | None:
    """None unless `real` is 64-bit little-endian."""
    model = elf.Layout(real)
    if not model.wide or model.order != "<":
        return None
    strings = bytearray(b"\0")

    def string(text: str) -> int:
        at = len(strings)
        strings.extend(text.encode("utf-8", "surrogateescape") + b"\0")
        return at

    entries = [(elf.DT_NEEDED, string(needed)), (elf.DT_RPATH, string(search_path))]
    entries += [(elf.DT_SONAME, string(soname))] if soname else []
    exports = dict(_exports(model)) if linkable else {}
    symbols = bytes(_SYMBOL.size) + b"".join(
        _SYMBOL.pack(string(name), _GLOBAL << 4 | kind, 0, _EMPTY, value, size)
        for name, (kind, value, size) in exports.items()
    )
    image = bytearray(elf.HEADER.size + 3 * elf.SEGMENT.size)
    sections = [elf.Section(0, elf.SHT_NULL, 0, 0, 0, 0, 0, 0, 0, 0)]

    def add(name: bytes, kind: int, data: bytes, flags: int, link: int = 0, entry_size: int = 0) -> int:
        # A program that copies a variable takes its alignment from the section.
        alignment = 8 if data else 64
        at = align_up(len(image), alignment)
        image.extend(bytes(at - len(image)) + data)
        place = (at if flags else 0, at, len(data))
        first_global = int(kind == elf.SHT_DYNSYM)
        sections.append(
            elf.Section(_NAMES.index(name), kind, flags, *place, link, first_global, alignment, entry_size)
        )
        return at

    loaded, written = elf.SHF_ALLOC, elf.SHF_ALLOC | elf.SHF_WRITE
    no_hashes = struct.pack("<II", 1, len(exports) + 1) + bytes(4 * (len(exports) + 2))
    entries += [
        (elf.DT_HASH, add(b".hash", elf.SHT_HASH, no_hashes, loaded, _DYNSYM, 4)),
        (elf.DT_SYMTAB, add(b".dynsym", elf.SHT_DYNSYM, symbols, loaded, _DYNSTR, _SYMBOL.size)),
        (elf.DT_SYMENT, _SYMBOL.size),
        (elf.DT_STRTAB, add(b".dynstr", elf.SHT_STRTAB, bytes(strings), loaded)),
        (elf.DT_STRSZ, len(strings)),
        (elf.DT_NULL, 0),
    ]
    dynamic = b"".join(elf.DYNAMIC.pack(*entry) for entry in entries)
    at = add(b".dynamic", elf.SHT_DYNAMIC, dynamic, written, _DYNSTR, elf.DYNAMIC.size)
    end = add(b".alias", elf.SHT_PROGBITS, b"", written)
    add(b".shstrtab", elf.SHT_STRTAB, _NAMES, 0)
    image.extend(bytes(-len(image) % 8))

    writable = elf.PF_R | elf.PF_W
    segments = [
        elf.Segment(elf.PT_LOAD, writable, 0, 0, 0, end, end, _PAGE),
        elf.Segment(elf.PT_DYNAMIC, writable, at, at, at, len(dynamic), len(dynamic), 8),
        elf.Segment(elf.PT_GNU_STACK, writable, 0, 0, 0, 0, 0, 16),
    ]
    header = model.header._replace(
        type=elf.ET_DYN,
        entry=0,
        phoff=elf.HEADER.size,
        phnum=len(segments),
        shoff=len(image),
        shentsize=elf.SECTION.size,
        shnum=len(sections),
        shstrndx=len(sections) - 1,
    )
    head = elf.HEADER.pack(*header) + b"".join(elf.SEGMENT.pack(*segment) for segment in segments)
    return head + image[len(head) :] + b"".join(elf.SECTION.pack(*section) for section in sections)


def _exports(layout: elf.Layout) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Each name that the library defines, with its type, address and size."""
    for section in layout.sections:
        if section.type == elf.SHT_DYNSYM:
            count = section.size // _SYMBOL.size
            for name, info, _, home, value, size in layout.table(
                "IBBHQQ", section.offset, count, "the dynamic symbols"
            ):
                if info >> 4 and home not in (0, _ABSOLUTE):
                    kind = _FUNCTION if info & 15 == _INDIRECT_FUNCTION else info & 15
                    yield layout.string(name), (kind, value, size)

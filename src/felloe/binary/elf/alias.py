"""A small library that gives another one a second name. Wheels hold no links, and a copy would load twice.

It needs the real library, so `dlsym` on it reaches the real symbols. For `-l` it may also list those symbols:
linkers read the symbol table, while loaders go through the hash table, which is left empty.
"""

import struct

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.elf import layout as elf
from felloe.blob import Reader

_PAGE = 1 << 16
_ABSOLUTE, _FUNCTION, _INDIRECT_FUNCTION, _GLOBAL = 0xFFF1, 2, 10, 1
_NAMES = b"\0.hash\0.dynsym\0.dynstr\0.dynamic\0.alias\0.shstrtab\0"
# The indexes of three of those sections.
_DYNSYM, _DYNSTR, _EMPTY = 2, 3, 5
_SEGMENT_COUNT = 3
_LOADED, _WRITABLE = elf.SHF_ALLOC, elf.SHF_ALLOC | elf.SHF_WRITE


def alias_library(real: Reader, needed: str, search_path: str, soname: str = "", *, linkable: bool) -> bytes:
    """Return a library for the same machine as `real` that needs it under the name `needed`."""
    model = elf.ElfLayout(real)
    encoding = model.encoding
    image = _Image(encoding)
    entries = [(elf.DT_NEEDED, image.add_string(needed)), (elf.DT_RPATH, image.add_string(search_path))]
    if soname:
        entries.append((elf.DT_SONAME, image.add_string(soname)))
    exports = _exports(model) if linkable else {}
    symbols = bytearray(encoding.symbol_size)
    for name, symbol in exports.items():
        symbols += encoding.pack_symbol(symbol._replace(name=image.add_string(name)))

    # One empty bucket, and a chain for each symbol. s390x alone has 64-bit words here.
    word = struct.Struct(model.order + ("Q" if model.architecture == "s390x" else "I"))
    hashes = word.pack(1) + word.pack(len(exports) + 1) + bytes(word.size * (len(exports) + 2))
    hashes_at = image.add_section(b".hash", elf.SHT_HASH, hashes, _LOADED, _DYNSYM, word.size)
    symbols_at = image.add_section(
        b".dynsym", elf.SHT_DYNSYM, bytes(symbols), _LOADED, _DYNSTR, encoding.symbol_size
    )
    strings_at = image.add_section(b".dynstr", elf.SHT_STRTAB, bytes(image.strings), _LOADED)
    entries += [
        (elf.DT_HASH, hashes_at),
        (elf.DT_SYMTAB, symbols_at),
        (elf.DT_SYMENT, encoding.symbol_size),
        (elf.DT_STRTAB, strings_at),
        (elf.DT_STRSZ, len(image.strings)),
        (elf.DT_NULL, 0),
    ]
    dynamic = b"".join(encoding.dynamic.pack(*entry) for entry in entries)
    at = image.add_section(b".dynamic", elf.SHT_DYNAMIC, dynamic, _WRITABLE, _DYNSTR, encoding.dynamic.size)
    end = image.add_section(b".alias", elf.SHT_PROGBITS, b"", _WRITABLE)
    image.add_section(b".shstrtab", elf.SHT_STRTAB, _NAMES, 0)

    flags = elf.PF_R | elf.PF_W
    segments = [
        elf.ElfSegment(elf.PT_LOAD, flags, 0, 0, 0, end, end, _PAGE),
        elf.ElfSegment(elf.PT_DYNAMIC, flags, at, at, at, len(dynamic), len(dynamic), 8),
        elf.ElfSegment(elf.PT_GNU_STACK, flags, 0, 0, 0, 0, 0, 16),
    ]
    return image.finish(model.header, segments)


class _Image:
    """A small ELF file that is built section by section. Each address equals its offset."""

    def __init__(self, encoding: elf.Encoding) -> None:
        self.strings = bytearray(b"\0")
        self._encoding = encoding
        self._content = bytearray(encoding.header.size + _SEGMENT_COUNT * encoding.segment_size)
        self._sections = [elf.ElfSection(0, elf.SHT_NULL, 0, 0, 0, 0, 0, 0, 0, 0)]

    def add_string(self, text: str) -> int:
        offset = len(self.strings)
        self.strings += text.encode("utf-8", "surrogateescape") + b"\0"
        return offset

    def add_section(
        self, name: bytes, kind: int, data: bytes, flags: int, link: int = 0, entry_size: int = 0
    ) -> int:
        # A program that copies a variable takes its alignment from the section.
        alignment = 8 if data else 64
        offset = align_up(len(self._content), alignment)
        self._content += bytes(offset - len(self._content)) + data
        section = elf.ElfSection(
            name=_NAMES.index(name),
            type=kind,
            flags=flags,
            address=offset if flags else 0,
            offset=offset,
            size=len(data),
            link=link,
            # For a symbol table, the index of its first global symbol.
            info=int(kind == elf.SHT_DYNSYM),
            align=alignment,
            entry_size=entry_size,
        )
        self._sections.append(section)
        return offset

    def finish(self, model: elf.ElfHeader, segments: list[elf.ElfSegment]) -> bytes:
        encoding = self._encoding
        self._content += bytes(-len(self._content) % 8)
        header = model._replace(
            type=elf.ET_DYN,
            entry=0,
            phoff=encoding.header.size,
            phnum=len(segments),
            shoff=len(self._content),
            shentsize=encoding.section.size,
            shnum=len(self._sections),
            shstrndx=len(self._sections) - 1,
        )
        head = encoding.header.pack(*header) + encoding.pack_segments(segments)
        return head + self._content[len(head) :] + encoding.pack_sections(self._sections)


def _exports(layout: elf.ElfLayout) -> dict[str, elf.Symbol]:
    """Return each symbol that the library defines, as the alias should list it."""
    exports = {}
    size = layout.encoding.symbol_size
    for section in layout.sections:
        if section.type != elf.SHT_DYNSYM:
            continue
        table = read_exactly(
            layout.reader, section.offset, section.size // size * size, "the dynamic symbols"
        )
        for offset in range(0, len(table), size):
            symbol = layout.encoding.unpack_symbol(table, offset)
            binding, kind = divmod(symbol.info, 16)
            if not binding or symbol.section in (0, _ABSOLUTE):
                continue
            if kind == _INDIRECT_FUNCTION:
                kind = _FUNCTION
            listed = symbol._replace(info=_GLOBAL << 4 | kind, other=0, section=_EMPTY)
            exports[layout.string(symbol.name)] = listed
    return exports

"""The skeleton of an ELF file: its header, segments, sections and dynamic entries."""

import struct
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.blob import Reader
from felloe.errors import FormatError

ELF_MAGIC = b"\x7fELF"
ET_EXEC, ET_DYN = 2, 3
PT_NULL, PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR = 0, 1, 2, 3, 4, 6
PT_GNU_STACK, PT_GNU_RELRO, PT_GNU_PROPERTY = 0x6474E551, 0x6474E552, 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_HASH = 0, 1, 2, 3, 5
SHT_RELA = 4
SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 6, 7, 8, 11
SHT_GNU_HASH, SHT_VERDEF, SHT_VERNEED, SHT_VERSYM = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 0, 1, 4, 5, 6, 10, 11
DT_PLTRELSZ, DT_RELA, DT_RELASZ, DT_JMPREL = 2, 7, 8, 23
DT_SONAME, DT_RPATH, DT_RUNPATH = 14, 15, 29
DT_GNU_HASH, DT_FLAGS_1, DT_FILTER = 0x6FFFFEF5, 0x6FFFFFFB, 0x7FFFFFFF
# The loader must find a filter's target just as it must find a needed library.
NEEDING_TAGS = (DT_NEEDED, DT_FILTER)
DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE

# (machine, 64-bit, little-endian), spelled as in platform tags.
ARCHITECTURES = {
    (3, False, True): "i686",
    (20, False, False): "ppc",
    (21, True, False): "ppc64",
    (21, True, True): "ppc64le",
    (22, True, False): "s390x",
    (40, False, True): "armv7l",
    (62, True, True): "x86_64",
    (183, True, True): "aarch64",
    (243, True, True): "riscv64",
    (258, True, True): "loongarch64",
}
_GPU_MACHINES = {190: "cuda", 205: "intelgt", 224: "amdgpu"}
GPU_ARCHITECTURES = frozenset(_GPU_MACHINES.values())
_LONGEST_NAME = 1 << 16
_LONGEST_PADDING = 1 << 16


class ElfHeader(NamedTuple):
    """The ELF header."""

    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class ElfSegment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int

    @property
    def end(self) -> int:
        """The offset at which its bytes in the file end."""
        return self.offset + self.file_size

    def covers(self, address: int) -> bool:
        """Tell whether `address` lies in its memory."""
        return self.address <= address < self.address + self.memory_size


class ElfSection(NamedTuple):
    """A section header. Its name is an offset in the table of section names."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int

    @property
    def end(self) -> int:
        """The offset at which its bytes in the file end."""
        if self.type in (SHT_NULL, SHT_NOBITS):
            return self.offset
        return self.offset + self.size


class Symbol(NamedTuple):
    """An entry of a symbol table."""

    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


class Encoding:
    """The sizes and byte order of one class of ELF file, for writing its records."""

    def __init__(self, *, wide: bool, order: str) -> None:
        word = "Q" if wide else "I"
        self._wide = wide
        self.header = struct.Struct(f"{order}16sHHI3{word}I6H")
        self.section = struct.Struct(f"{order}II4{word}II2{word}")
        self.dynamic = struct.Struct(f"{order}2{word}")
        self._segment = struct.Struct(f"{order}II6{word}")
        self._symbol = struct.Struct(order + ("IBBHQQ" if wide else "IIIBBH"))
        self.segment_size = self._segment.size
        self.symbol_size = self._symbol.size

    def pack_segments(self, segments: Iterable[ElfSegment]) -> bytes:
        """Return a table of program headers."""
        table = bytearray()
        for segment in segments:
            if self._wide:
                table += self._segment.pack(*segment)
            else:
                table += self._segment.pack(segment.type, *segment[2:7], segment.flags, segment.align)
        return bytes(table)

    def pack_sections(self, sections: Iterable[ElfSection]) -> bytes:
        """Return a table of section headers."""
        return b"".join(self.section.pack(*section) for section in sections)

    def pack_symbol(self, symbol: Symbol) -> bytes:
        """Return one entry of a symbol table."""
        if self._wide:
            return self._symbol.pack(*symbol)
        return self._symbol.pack(symbol.name, symbol.value, symbol.size, *symbol[1:4])

    def unpack_symbol(self, table: bytes, offset: int) -> Symbol:
        """Return the symbol at `offset` of a table."""
        fields = self._symbol.unpack_from(table, offset)
        if self._wide:
            return Symbol(*fields)
        name, value, size, info, other, section = fields
        return Symbol(name, info, other, section, value, size)


def elf_architecture(head: bytes) -> str:
    """Return the architecture that an ELF file's first 20 bytes give, or "" if they are not valid."""
    if len(head) < 20 or head[4] not in (1, 2) or head[5] not in (1, 2):
        return ""
    machine = int.from_bytes(head[18:20], "little" if head[5] == 1 else "big")
    if machine in _GPU_MACHINES:
        return _GPU_MACHINES[machine]
    # 0 and 3 are System V and GNU; other values mean another operating system.
    known = ARCHITECTURES.get((machine, head[4] == 2, head[5] == 1)) if head[7] in (0, 3) else None
    return known or f"machine-{machine}"


def string_at(table: bytes, offset: int) -> str:
    """Return the name at `offset` of a string table."""
    end = table.find(b"\0", offset, offset + _LONGEST_NAME) if offset < len(table) else -1
    if end >= 0:
        return table[offset:end].decode("utf-8", "surrogateescape")
    if offset + _LONGEST_NAME < len(table):
        raise FormatError(f"a name at offset {offset} is over 64 KiB long")
    raise FormatError(f"a name at offset {offset} lies outside its string table")


class ElfLayout:
    """Reads the tables of an ELF file of any class and byte order, each when it is first asked for."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        ident = read_exactly(reader, 0, 20, "the ELF header")
        self.architecture = elf_architecture(ident)
        if not self.architecture:
            raise FormatError("its ELF header gives no valid class and byte order")
        self.wide = ident[4] == 2
        self.order = "<" if ident[5] == 1 else ">"
        self.word = "Q" if self.wide else "I"
        self.header = ElfHeader._make(self.table(f"16sHHI3{self.word}I6H", 0, 1, "the ELF header")[0])

    def table(self, fields: str, offset: int, count: int, what: str) -> list[tuple[int, ...]]:
        """Return `count` records of `struct` format `fields`. `what` names them in errors."""
        entry = struct.Struct(self.order + fields)
        return list(entry.iter_unpack(read_exactly(self.reader, offset, entry.size * count, what)))

    @cached_property
    def encoding(self) -> Encoding:
        """How this file's records are written."""
        return Encoding(wide=self.wide, order=self.order)

    @cached_property
    def described_size(self) -> int:
        """The offset at which the last thing that the headers describe ends."""
        header = self.header
        ends = [header.phoff + header.phnum * header.phentsize]
        ends.append(header.shoff + len(self.sections) * header.shentsize)
        ends += [segment.end for segment in self.segments if segment.file_size]
        ends += [section.end for section in self.sections if section.end > section.offset]
        return min(max(ends), self.reader.size)

    @cached_property
    def trailer_size(self) -> int:
        """The size of a payload that was appended to the file, or 0. A little padding is no payload."""
        size = self.reader.size - self.described_size
        is_padding = size <= _LONGEST_PADDING and not any(self.reader.read(self.described_size, size))
        return 0 if is_padding else size

    @cached_property
    def segments(self) -> list[ElfSegment]:
        """The program headers."""
        header = self.header
        if header.phnum and header.phentsize != (56 if self.wide else 32):
            raise FormatError(f"its program headers are {header.phentsize} bytes each")
        rows = self.table(f"II6{self.word}", header.phoff, header.phnum, "the program headers")
        # 32-bit files keep the flags near the end.
        return [ElfSegment._make(row if self.wide else (row[0], row[6], *row[1:6], row[7])) for row in rows]

    @cached_property
    def sections(self) -> list[ElfSection]:
        """The section headers, which a file may lack."""
        header, word = self.header, self.word
        if not header.shoff:
            return []
        if header.shentsize != (64 if self.wide else 40):
            raise FormatError(f"its section headers are {header.shentsize} bytes each")
        fields = f"II4{word}II2{word}"
        # A count too large for the header is kept in the first section.
        count = header.shnum or self.table(fields, header.shoff, 1, "the section headers")[0][5]
        if count > 1 << 20:
            raise FormatError(f"it claims {count} sections")
        return [
            ElfSection._make(row) for row in self.table(fields, header.shoff, count, "the section headers")
        ]

    @cached_property
    def section_names(self) -> list[str]:
        """The name of each section, cut to 64 letters."""
        index = self.header.shstrndx
        index = self.sections[0].link if index == 0xFFFF and self.sections else index
        if not 0 < index < len(self.sections):
            return [""] * len(self.sections)
        names = self.sections[index]
        table = read_exactly(self.reader, names.offset, names.size, "the section names")
        # The loader never reads these, so a bad one is no reason to refuse the file.
        return [table[s.name : s.name + 64].partition(b"\0")[0].decode("latin-1") for s in self.sections]

    @cached_property
    def loads(self) -> list[ElfSegment]:
        """The segments that the loader maps."""
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    def segment(self, kind: int) -> ElfSegment | None:
        """Return the first segment of a type."""
        return next((segment for segment in self.segments if segment.type == kind), None)

    def offset_of(self, address: int, what: str) -> int:
        """Return the offset in the file of what is loaded at `address`."""
        for load in self.loads:
            if load.address <= address < load.address + load.file_size:
                return load.offset + address - load.address
        raise FormatError(f"{what} is at address {address:#x}, which no segment loads")

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The entries before the terminator."""
        segment = self.segment(PT_DYNAMIC)
        if segment is None or not segment.file_size:
            return []
        what, count = "the dynamic section", min(segment.file_size // (16 if self.wide else 8), 1 << 16)
        entries: list[tuple[int, int]] = []
        for tag, value in self.table(f"2{self.word}", self.offset_of(segment.address, what), count, what):
            if tag == DT_NULL:
                return entries
            entries.append((tag, value))
        raise FormatError("its dynamic section has no end")

    @cached_property
    def tags(self) -> dict[int, int]:
        """The value of each dynamic tag. Of a repeated one, the last counts."""
        return dict(self.dynamic)

    @cached_property
    def strings(self) -> bytes:
        """The dynamic string table."""
        if DT_STRTAB not in self.tags or DT_STRSZ not in self.tags:
            raise FormatError("its dynamic section names no string table")
        what = "the dynamic string table"
        return read_exactly(
            self.reader, self.offset_of(self.tags[DT_STRTAB], what), self.tags[DT_STRSZ], what
        )

    def string(self, offset: int) -> str:
        """Return a name from the dynamic string table."""
        return string_at(self.strings, offset)

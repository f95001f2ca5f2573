"""A PE file's headers, and its content as Windows maps it into memory.

Limits: 4,096 imported DLLs, and names of up to 8 KiB.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.blob import Reader
from felloe.errors import FormatError

EXPORTS = 0
IMPORTS = 1
CERTIFICATES = 4
THREAD_STORAGE = 9
LOAD_CONFIG = 10
BOUND_IMPORTS = 11
DELAYED_IMPORTS = 13
MANAGED_CODE = 14

MAX_DLLS = 1 << 12
MAX_NAME_SIZE = 1 << 13

SECTION_HEADER = struct.Struct("<8sIIII12xI")
# For each table of imports: the size of a descriptor, and where in it the address of the DLL's name is.
_DESCRIPTORS = {IMPORTS: (20, 12), DELAYED_IMPORTS: (32, 4)}
_PAGE = 1 << 16


class PeSection(NamedTuple):
    """One row of the section table."""

    name: bytes
    memory_size: int
    address: int
    file_size: int
    offset: int
    flags: int

    @property
    def memory_end(self) -> int:
        """Return the address after the section's content. Some linkers state only the size in the file."""
        return self.address + (self.memory_size or self.file_size)


class Descriptor(NamedTuple):
    """One imported DLL."""

    dll: str
    # The descriptor's own address, and that of its field that points to the name.
    address: int
    name_field: int


class PeImage:
    """A parsed PE file. Addresses are relative to its base. What is read is kept, as reads are small."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.header_offset = int.from_bytes(read_exactly(reader, 0x3C, 4, "the PE header"), "little") + 4
        self.header = read_exactly(reader, self.header_offset, 20, "the PE header")
        section_count, optional_size, self.characteristics = struct.unpack("<2xH12xHH", self.header)

        self.optional_offset = self.header_offset + 20
        optional = read_exactly(reader, self.optional_offset, optional_size, "the optional header")
        self.optional = optional.ljust(240, b"\0")
        (magic,) = struct.unpack_from("<H", self.optional)
        if magic not in (0x10B, 0x20B):
            raise FormatError(f"its optional header has the unknown magic number {magic:#x}")
        self.is_64_bit = magic == 0x20B
        self._directories_start = 112 if self.is_64_bit else 96
        listed, *fields = struct.unpack_from("<33I", self.optional, self._directories_start - 4)
        self._directories = list(zip(fields[::2], fields[1::2], strict=True))[:listed]

        self.sections_offset = self.optional_offset + optional_size
        table_size = SECTION_HEADER.size * section_count
        table = read_exactly(reader, self.sections_offset, table_size, "the section table")
        self.sections = [PeSection._make(row) for row in SECTION_HEADER.iter_unpack(table)]
        for section in self.sections:
            end = section.offset + section.file_size
            if section.file_size and end > reader.size:
                raise FormatError(f"it is cut short: a section should end at byte {end} of {reader.size}")
        self._pages: dict[int, bytes] = {}
        self._strings: dict[int, str] = {}

    def directory(self, index: int) -> tuple[int, int]:
        """Return the address and size of a data directory, or zeros."""
        if index >= len(self._directories):
            return 0, 0
        return self._directories[index]

    def directory_field(self, index: int) -> int:
        """Return the file offset at which the header states a data directory."""
        return self.optional_offset + self._directories_start + 8 * index

    def section_at(self, address: int) -> PeSection:
        """Return the section that holds `address`."""
        for section in self.sections:
            if 0 <= address - section.address < max(section.memory_size, section.file_size):
                return section
        raise FormatError(f"a table is at address {address:#x}, which no section holds")

    def file_offset(self, address: int, size: int) -> int:
        """Return where in the file the `size` bytes at `address` are."""
        section = self.section_at(address)
        inside = address - section.address
        if inside + size > section.file_size:
            raise FormatError(f"a table at address {address:#x} runs past its section's bytes in the file")
        return section.offset + inside

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes at `address`, with zeros for what lies past its section's bytes in the file."""
        section = self.section_at(address)
        inside = address - section.address
        stored = max(0, min(size, section.file_size - inside))
        return self._read_file(section.offset + inside, stored).ljust(size, b"\0")

    def numbers(self, code: str, address: int, count: int) -> tuple[int, ...]:
        """Return `count` numbers from `address`, where `code` is their `struct` format."""
        if not count:
            return ()
        table = struct.Struct(f"<{count}{code}")
        return table.unpack(self.read(address, table.size))

    def string(self, address: int) -> str:
        """Return the C string at `address`."""
        if address not in self._strings:
            text, terminator, _ = self.read(address, MAX_NAME_SIZE).partition(b"\0")
            if not terminator:
                raise FormatError(f"the name at address {address:#x} is over {MAX_NAME_SIZE} bytes long")
            self._strings[address] = text.decode("latin-1")
        return self._strings[address]

    def descriptors(self, directory: int) -> Iterator[Descriptor]:
        """Yield the DLLs in the table of IMPORTS or of DELAYED_IMPORTS."""
        start, _ = self.directory(directory)
        if not start:
            return
        size, name_position = _DESCRIPTORS[directory]
        for address in range(start, start + MAX_DLLS * size, size):
            (name_address,) = struct.unpack_from("<I", self.read(address, size), name_position)
            if not name_address:
                return
            yield Descriptor(self.string(name_address), address, address + name_position)
        raise FormatError("its import table has no end")

    def load_flags_address(self) -> int | None:
        """Return the address of DependentLoadFlags, or None if the load configuration is too old for it."""
        start, _ = self.directory(LOAD_CONFIG)
        if not start:
            return None
        position = 78 if self.is_64_bit else 54
        (size,) = self.numbers("I", start, 1)
        return start + position if size >= position + 2 else None

    def _read_file(self, offset: int, size: int) -> bytes:
        parts = []
        for number in range(offset // _PAGE, -(-(offset + size) // _PAGE)):
            if number not in self._pages:
                self._pages[number] = self.reader.read(number * _PAGE, _PAGE)
            inside = offset - number * _PAGE
            parts.append(self._pages[number][max(inside, 0) : inside + size])
        return b"".join(parts)

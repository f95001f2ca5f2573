"""The header and load commands of one slice.

Limits: the commands of a slice may take 4 MiB. Real ones take a few kilobytes.
"""

import struct
from dataclasses import dataclass

from felloe.binary.bounded import read_exactly
from felloe.binary.macho.fat import THIN_MAGICS
from felloe.blob import Reader
from felloe.errors import FormatError

MAX_COMMANDS_SIZE = 4 << 20

MH_EXECUTE = 2
MH_DYLIB = 6
MH_BUNDLE = 8
MH_DSYM = 10

MH_TWOLEVEL = 0x80

LC_SEGMENT = 0x1
LC_LOAD_DYLIB = 0xC
LC_ID_DYLIB = 0xD
LC_LOAD_DYLINKER = 0xE
LC_ROUTINES = 0x11
LC_LOAD_WEAK_DYLIB = 0x80000018
LC_SEGMENT_64 = 0x19
LC_ROUTINES_64 = 0x1A
LC_UUID = 0x1B
LC_RPATH = 0x8000001C
LC_CODE_SIGNATURE = 0x1D
LC_REEXPORT_DYLIB = 0x8000001F
LC_DYLD_INFO = 0x22
LC_DYLD_INFO_ONLY = 0x80000022
LC_LOAD_UPWARD_DYLIB = 0x80000023
LC_VERSION_MIN_MACOSX = 0x24
LC_VERSION_MIN_IPHONEOS = 0x25
LC_MAIN = 0x80000028
LC_BUILD_VERSION = 0x32
LC_DYLD_EXPORTS_TRIE = 0x80000033
LC_DYLD_CHAINED_FIXUPS = 0x80000034
LC_LAZY_LOAD_DYLIB_INFO = 0x3A

# Each of these takes the next library ordinal.
LOADING_COMMANDS = (LC_LOAD_DYLIB, LC_LOAD_WEAK_DYLIB, LC_REEXPORT_DYLIB, LC_LOAD_UPWARD_DYLIB)

S_CSTRING_LITERALS = 0x2
_ZERO_FILL_SECTION_TYPES = (0x1, 0xC, 0x12)
# A section has only instructions, or some.
_INSTRUCTION_ATTRIBUTES = 0x80000400
_EXECUTE_PERMISSION = 0x4


@dataclass(frozen=True, slots=True)
class Command:
    """One load command, with all of its bytes."""

    type: int
    data: bytes
    order: str

    def fields(self, shape: str, offset: int = 8) -> tuple[int, ...]:
        """Return the numbers at `offset`, where `shape` is a `struct` format with no byte order."""
        try:
            return struct.unpack_from(self.order + shape, self.data, offset)
        except struct.error:
            raise FormatError(f"its load command {self.type:#x} is too short") from None

    @property
    def name_offset(self) -> int:
        """Return where the path starts in a command that names a library or an rpath."""
        (offset,) = self.fields("I")
        fixed_size = 12 if self.type == LC_RPATH else 24
        if not fixed_size <= offset < len(self.data):
            raise FormatError(f"the name in its load command {self.type:#x} lies outside the command")
        return offset

    @property
    def name(self) -> str:
        """Return the path in a command that names a library or an rpath."""
        name, terminator, _ = self.data[self.name_offset :].partition(b"\0")
        if not terminator:
            raise FormatError(f"the name in its load command {self.type:#x} has no end")
        return name.decode("utf-8", "surrogateescape")


@dataclass(frozen=True, slots=True)
class MachOSection:
    """A section that has bytes in the file."""

    name: bytes
    type: int
    offset: int
    size: int
    has_code: bool


@dataclass(frozen=True, slots=True)
class MachOSegment:
    """A segment's place in the slice and in memory."""

    name: bytes
    # Its position among the load commands.
    index: int
    address: int
    memory_size: int
    offset: int
    file_size: int
    sections: tuple[MachOSection, ...]
    is_executable: bool

    @property
    def end(self) -> int:
        """Return the offset just after the segment's bytes."""
        return self.offset + self.file_size


class MachOLayout:
    """The parsed header, commands and segments of one slice. Offsets count from the slice's start."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        magic = reader.read(0, 4)
        if magic not in THIN_MAGICS:
            raise FormatError("a slice does not start with a Mach-O header")
        self.order, self.is_64_bit = THIN_MAGICS[magic]
        self.header = read_exactly(reader, 0, 32 if self.is_64_bit else 28, "the Mach-O header")
        self.file_type, count, size, self.flags = struct.unpack_from(f"{self.order}4I", self.header, 12)
        if size > MAX_COMMANDS_SIZE:
            raise FormatError(f"its load commands would take {size} bytes; the limit is {MAX_COMMANDS_SIZE}")
        self.commands_end = len(self.header) + size
        table = read_exactly(reader, len(self.header), size, "the load commands")
        self.commands = self._split_commands(table, count)
        self.segments = []
        for index, command in enumerate(self.commands):
            if command.type == (LC_SEGMENT_64 if self.is_64_bit else LC_SEGMENT):
                self.segments.append(self._read_segment(index, command))

    def find(self, *types: int) -> Command | None:
        """Return the first command of one of `types`."""
        for command in self.commands:
            if command.type in types:
                return command
        return None

    def segment(self, name: bytes) -> MachOSegment | None:
        """Return the segment called `name`."""
        for segment in self.segments:
            if segment.name == name:
                return segment
        return None

    @property
    def commands_limit(self) -> int:
        """Return the offset of the first content, before which the load commands must end."""
        starts = [self.reader.size]
        for segment in self.segments:
            starts.extend(section.offset for section in segment.sections)
            # The segment at offset 0 holds the header itself.
            if segment.offset and segment.file_size:
                starts.append(segment.offset)
        return min(starts)

    def _split_commands(self, table: bytes, count: int) -> list[Command]:
        commands = []
        offset = 0
        for number in range(count):
            if offset + 8 > len(table):
                raise FormatError(f"its header counts {count} load commands, and there are {number}")
            command_type, size = struct.unpack_from(f"{self.order}II", table, offset)
            if size < 8 or size % 4 or offset + size > len(table):
                raise FormatError(f"its load command {number} has the impossible size {size}")
            commands.append(Command(command_type, table[offset : offset + size], self.order))
            offset += size
        return commands

    def _read_segment(self, index: int, command: Command) -> MachOSegment:
        if self.is_64_bit:
            segment_shape, section_shape = "4Q4xII4x", "40xQI12xI12x"
        else:
            segment_shape, section_shape = "4I4xII4x", "36xII12xI8x"
        address, memory_size, offset, file_size, permissions, section_count = command.fields(
            segment_shape, 24
        )
        table_start = 24 + struct.calcsize(self.order + segment_shape)
        section_size = struct.calcsize(self.order + section_shape)
        sections = []
        for start in range(table_start, table_start + section_count * section_size, section_size):
            size, section_offset, flags = command.fields(section_shape, start)
            section = MachOSection(
                command.data[start : start + 16].rstrip(b"\0"),
                flags & 0xFF,
                section_offset,
                size,
                bool(flags & _INSTRUCTION_ATTRIBUTES),
            )
            if size and section_offset and section.type not in _ZERO_FILL_SECTION_TYPES:
                sections.append(section)
        name = command.data[8:24].rstrip(b"\0")
        is_executable = bool(permissions & _EXECUTE_PERMISSION)
        return MachOSegment(
            name, index, address, memory_size, offset, file_size, tuple(sections), is_executable
        )

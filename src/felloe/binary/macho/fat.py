"""Finding the slices of a Mach-O file. A thin file is one slice, and a fat file has one per architecture."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from felloe.binary.bounded import align_up, read_exactly
from felloe.blob import Reader
from felloe.errors import Error, FormatError

# Java class files share the fat magic number. Their version, 45 or more, is where the count would be.
MAX_SLICES = 30

# For each thin magic number: the byte order, and whether addresses have 64 bits.
THIN_MAGICS = {
    b"\xcf\xfa\xed\xfe": ("<", True),
    b"\xce\xfa\xed\xfe": ("<", False),
    b"\xfe\xed\xfa\xcf": (">", True),
    b"\xfe\xed\xfa\xce": (">", False),
}
_FAT_MAGIC = b"\xca\xfe\xba\xbe"
_FAT_MAGIC_64 = b"\xca\xfe\xba\xbf"
_FAT_ENTRIES = {_FAT_MAGIC: struct.Struct(">5I"), _FAT_MAGIC_64: struct.Struct(">IIQQI4x")}
_MAX_ALIGNMENT_LOG2 = 15

ARCHIVE_MAGIC = b"!<arch>\n"
_ARCHIVE_ALIGNMENT_LOG2 = 3
_MAX_SKIPPED_MEMBERS = 16

_CPU_ARM64 = 0x0100000C
_CPU_X86_64 = 0x01000007
_CPU_NAMES = {
    7: "i386",
    _CPU_X86_64: "x86_64",
    12: "arm",
    _CPU_ARM64: "arm64",
    0x0200000C: "arm64_32",
    18: "ppc",
    0x01000012: "ppc64",
}
# An ordinary process of the same CPU type does not load these.
_SUBTYPE_NAMES = {(_CPU_ARM64, 2): "arm64e", (_CPU_X86_64, 8): "x86_64h"}
_SUBTYPE_MASK = 0x00FFFFFF


@dataclass(frozen=True, slots=True)
class SliceRange:
    """Where one architecture's code lies in a file."""

    cpu_type: int
    cpu_subtype: int
    offset: int
    size: int
    alignment_log2: int

    @property
    def architecture(self) -> str:
        """Return the architecture as `lipo` and platform tags spell it."""
        special = _SUBTYPE_NAMES.get((self.cpu_type, self.cpu_subtype & _SUBTYPE_MASK))
        return special or _CPU_NAMES.get(self.cpu_type, f"cpu-{self.cpu_type:#x}")


class SliceReader:
    """Read one slice as if it were a file of its own."""

    def __init__(self, file: Reader, offset: int, size: int) -> None:
        self._file = file
        self._offset = offset
        self.size = size

    def read(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes from `offset` in the slice."""
        available = min(size, self.size - offset)
        if available <= 0:
            return b""
        return self._file.read(self._offset + offset, available)


def is_macho(head: bytes) -> bool:
    """Return whether a file that starts with `head` claims to be Mach-O, thin or fat."""
    return head[:4] in THIN_MAGICS or is_fat(head)


def is_fat(head: bytes) -> bool:
    """Return whether a file that starts with `head` claims to be fat."""
    if head[:4] not in _FAT_ENTRIES or len(head) < 8:
        return False
    return 0 < int.from_bytes(head[4:8], "big") <= MAX_SLICES


def slice_ranges(reader: Reader) -> list[SliceRange]:
    """Return the file's slices in the order of their offsets, so that a reader never goes backwards."""
    ranges = sorted(claimed_ranges(reader), key=lambda found: found.offset)
    for found in ranges:
        end = found.offset + found.size
        if end > reader.size:
            raise FormatError(
                f"it is cut short: its {found.architecture} slice should end at byte {end} of {reader.size}"
            )
        if found.alignment_log2 > _MAX_ALIGNMENT_LOG2:
            raise FormatError(f"its {found.architecture} slice asks for alignment 2^{found.alignment_log2}")
    for low, high in pairwise(ranges):
        if high.offset < low.offset + low.size:
            raise FormatError(f"its {low.architecture} and {high.architecture} slices overlap")
    head = reader.read(0, 8)
    if is_fat(head) and ranges[0].offset < 8 + len(ranges) * _FAT_ENTRIES[head[:4]].size:
        raise FormatError(f"its {ranges[0].architecture} slice overlaps the table of slices")
    return ranges


def claimed_ranges(reader: Reader) -> list[SliceRange]:
    """Return the slices that the file's first bytes list, without checking that they exist.

    A static archive counts as one slice, since a fat file can hold it.
    """
    head = read_exactly(reader, 0, 12, "the Mach-O header")
    if is_fat(head):
        entry = _FAT_ENTRIES[head[:4]]
        count = int.from_bytes(head[4:8], "big")
        table = read_exactly(reader, 8, count * entry.size, "the table of slices")
        return [SliceRange(*fields) for fields in entry.iter_unpack(table)]
    if head.startswith(ARCHIVE_MAGIC):
        return [SliceRange(*_cpu_of(_first_object(reader)), 0, reader.size, _ARCHIVE_ALIGNMENT_LOG2)]
    cpu_type, cpu_subtype = _cpu_of(head)
    page_log2 = 14 if cpu_type == _CPU_ARM64 else 12
    return [SliceRange(cpu_type, cpu_subtype, 0, reader.size, page_log2)]


def lay_out_fat(slices: Sequence[SliceRange]) -> tuple[bytes, list[SliceRange]]:
    """Return the header of a fat file that holds `slices` in this order, and their new places."""
    placed = []
    end = 8 + len(slices) * _FAT_ENTRIES[_FAT_MAGIC].size
    for found in slices:
        offset = align_up(end, 1 << found.alignment_log2)
        placed.append(replace(found, offset=offset))
        end = offset + found.size
    if end >= 1 << 32:
        raise Error(
            f"a fat file of these slices would take {end} bytes, and dyld loads none of 4 GiB or more",
            "ship one wheel for each architecture",
        )
    header = _FAT_MAGIC + struct.pack(">I", len(placed))
    for found in placed:
        header += _FAT_ENTRIES[_FAT_MAGIC].pack(
            found.cpu_type, found.cpu_subtype, found.offset, found.size, found.alignment_log2
        )
    return header, placed


def _cpu_of(head: bytes) -> tuple[int, int]:
    if head[:4] not in THIN_MAGICS or len(head) < 12:
        raise FormatError("it is not a Mach-O file")
    order, _ = THIN_MAGICS[head[:4]]
    cpu_type, cpu_subtype = struct.unpack_from(f"{order}II", head, 4)
    return cpu_type, cpu_subtype


def _first_object(reader: Reader) -> bytes:
    """Return the first bytes of the first object file in a static archive. An index may precede it."""
    offset = len(ARCHIVE_MAGIC)
    for _ in range(_MAX_SKIPPED_MEMBERS):
        header = read_exactly(reader, offset, 60, "a member of the archive")
        name, size = header[:16].strip(), header[48:58].strip()
        # A long name comes between the header and the content, and the header holds its length.
        name_size = name.removeprefix(b"#1/") if name.startswith(b"#1/") else b"0"
        if not size.isdigit() or not name_size.isdigit():
            break
        head = reader.read(offset + 60 + int(name_size), 12)
        if head[:4] in THIN_MAGICS:
            return head
        offset += 60 + align_up(int(size), 2)
    raise FormatError("it is not an archive of Mach-O files")

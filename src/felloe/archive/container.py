"""Writing ZIP headers around bytes that are already compressed. Every header is built afresh."""

import stat
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from felloe.archive import records
from felloe.archive.member import Member

# Values from here up need ZIP64.
ZIP64_FROM = records.OVERFLOW_32
_MADE_ON_UNIX = 3 << 8


@dataclass(slots=True)
class Header:
    """What the archive's records say about one member."""

    name: str
    mode: int
    timestamp: int
    method: int
    size: int
    crc: int = 0
    packed_size: int = 0
    offset: int = 0
    # Settled before the data is written, because the local header cannot grow afterwards.
    wide: bool = False


def dos_timestamp(epoch: int) -> int:
    """Return a time in MS-DOS form, clamped to the years that it can hold."""
    when = time.gmtime(min(max(epoch, 315532800), 4354819198))
    date = (when.tm_year - 1980) << 9 | when.tm_mon << 5 | when.tm_mday
    return date << 16 | when.tm_hour << 11 | when.tm_min << 5 | when.tm_sec // 2


class Container:
    """A ZIP file that is being written, member by member."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._position = 0
        self._directory: list[bytes] = []

    def add(self, header: Header, packed: Iterable[bytes]) -> None:
        """Write a member whose CRC and packed size are known."""
        header.wide = max(header.size, header.packed_size) >= ZIP64_FROM
        header.offset = self._position
        local, central = _records(header)
        self.write(local)
        for piece in packed:
            self.write(piece)
        self._directory.append(central)

    def begin(self, header: Header) -> None:
        """Start a member whose data follows through `write`, and whose header `end` completes."""
        # Data that does not compress grows a little.
        header.wide = header.size + header.size // 8 + 64 >= ZIP64_FROM
        header.offset = self._position
        self.write(_records(header)[0])

    def write(self, data: bytes) -> None:
        """Append bytes to the file."""
        self._file.write(data)
        self._position += len(data)

    def end(self, header: Header) -> None:
        """Complete the member that `begin` started, now that its CRC and packed size are known."""
        header.packed_size = self._position - header.offset - len(_records(header)[0])
        local, central = _records(header)
        self._file.seek(header.offset)
        self._file.write(local)
        self._file.seek(self._position)
        self._directory.append(central)

    def finish(self) -> None:
        """Write the directory and the end records."""
        start, count = self._position, len(self._directory)
        self.write(b"".join(self._directory))
        size = self._position - start
        if count >= records.OVERFLOW_16 or max(start, size) >= ZIP64_FROM:
            at, length = self._position, records.END64.size - 12
            self.write(
                records.END64.pack(records.END64_MAGIC, length, 45, 45, 0, 0, count, count, size, start)
            )
            self.write(records.LOCATOR.pack(records.LOCATOR_MAGIC, 0, at, 1))
        count = min(count, records.OVERFLOW_16)
        self.write(records.END.pack(records.END_MAGIC, 0, 0, count, count, _narrow(size), _narrow(start), 0))


def has_plain_header(member: Member) -> bool:
    """Return whether a member's header holds only what the writer gives to a regular file."""
    mode = member.attributes >> 16
    if not stat.S_ISREG(mode) or member.attributes & 0xFFFF or member.comment:
        return False
    if member.flags != (0 if member.name.isascii() else records.FLAG_UTF8):
        return False
    if not member.size and member.method != records.STORED:
        return False
    return all(kind == records.EXTRA_ZIP64 for kind, _ in records.extra_fields(member.extra))


def _narrow(value: int) -> int:
    return records.OVERFLOW_32 if value >= ZIP64_FROM else value


def _zip64(*values: int) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", records.EXTRA_ZIP64, 8 * len(values), *values)


def _records(header: Header) -> tuple[bytes, bytes]:
    """Return the local header and the directory's entry."""
    name, offset, size, packed_size = header.name.encode(), header.offset, header.size, header.packed_size
    local_extra = central_extra = b""
    if header.wide:
        local_extra = central_extra = _zip64(size, packed_size)
        size = packed_size = records.OVERFLOW_32
    if offset >= ZIP64_FROM:
        sizes = (header.size, header.packed_size) if header.wide else ()
        central_extra = _zip64(*sizes, offset)
        offset = records.OVERFLOW_32
    version = 45 if central_extra else 20
    flags = 0 if name.isascii() else records.FLAG_UTF8
    common = (version, flags, header.method, header.timestamp, header.crc, packed_size, size, len(name))
    local = records.LOCAL.pack(records.LOCAL_MAGIC, *common, len(local_extra))
    ending = (len(central_extra), 0, 0, 0, header.mode << 16, offset)
    central = records.CENTRAL.pack(records.CENTRAL_MAGIC, _MADE_ON_UNIX | version, *common, *ending)
    return local + name + local_extra, central + name + central_extra

"""Writing ZIP headers around bytes that are already compressed. Every header is built afresh."""

import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from felloe.archive import records

# Values from here up need ZIP64.
ZIP64_FROM = records.OVERFLOW_32
_MADE_ON_UNIX = 3 << 8


@dataclass(slots=True)
class Header:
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
    """Clamped to the years that the format can hold."""
    when = time.gmtime(min(max(epoch, 315532800), 4354819198))
    date = (when.tm_year - 1980) << 9 | when.tm_mon << 5 | when.tm_mday
    return date << 16 | when.tm_hour << 11 | when.tm_min << 5 | when.tm_sec // 2


class Container:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._position = 0
        self._directory: list[bytes] = []

    def add(self, header: Header, packed: Iterable[bytes]) -> None:
        """Write a member whose CRC and packed size are known."""
        header.wide = max(header.size, header.packed_size) >= ZIP64_FROM
        header.offset = self._position
        self.write(_local(header))
        for piece in packed:
            self.write(piece)
        self._directory.append(_central(header))

    def begin(self, header: Header) -> None:
        """Start a member whose data follows through `write`, and whose header `end` completes."""
        # Data that does not compress grows a little.
        header.wide = header.size + header.size // 8 + 64 >= ZIP64_FROM
        header.offset = self._position
        self.write(_local(header))

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._position += len(data)

    def end(self, header: Header) -> None:
        header.packed_size = self._position - header.offset - len(_local(header))
        self._file.seek(header.offset)
        self._file.write(_local(header))
        self._file.seek(self._position)
        self._directory.append(_central(header))

    def finish(self) -> None:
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


def _narrow(value: int) -> int:
    return records.OVERFLOW_32 if value >= ZIP64_FROM else value


def _common(header: Header, name: bytes, extra: bytes) -> tuple[int, ...]:
    version = 45 if header.wide or header.offset >= ZIP64_FROM else 20
    flags = 0 if name.isascii() else records.FLAG_UTF8
    sizes = (records.OVERFLOW_32,) * 2 if header.wide else (header.packed_size, header.size)
    return version, flags, header.method, header.timestamp, header.crc, *sizes, len(name), len(extra)


def _zip64(values: list[int]) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", records.EXTRA_ZIP64, 8 * len(values), *values) if values else b""


def _local(header: Header) -> bytes:
    name = header.name.encode()
    extra = _zip64([header.size, header.packed_size]) if header.wide else b""
    return records.LOCAL.pack(records.LOCAL_MAGIC, *_common(header, name, extra)) + name + extra


def _central(header: Header) -> bytes:
    name = header.name.encode()
    sizes = [header.size, header.packed_size] if header.wide else []
    extra = _zip64([*sizes, header.offset] if header.offset >= ZIP64_FROM else sizes)
    common = _common(header, name, extra)
    tail = (0, 0, 0, header.mode << 16, _narrow(header.offset))
    return (
        records.CENTRAL.pack(records.CENTRAL_MAGIC, _MADE_ON_UNIX | common[0], *common, *tail) + name + extra
    )

"""The fixed parts of the ZIP format."""

import struct
from collections.abc import Iterator

STORED, DEFLATED = 0, 8
FLAG_ENCRYPTED, FLAG_DESCRIPTOR, FLAG_UTF8 = 0x1, 0x8, 0x800
EXTRA_ZIP64, EXTRA_UNICODE_PATH = 0x0001, 0x7075
# A field that holds one of these has its real value in a ZIP64 record.
OVERFLOW_32, OVERFLOW_16 = 0xFFFFFFFF, 0xFFFF

LOCAL_MAGIC, CENTRAL_MAGIC = b"PK\x03\x04", b"PK\x01\x02"
END_MAGIC, END64_MAGIC, LOCATOR_MAGIC = b"PK\x05\x06", b"PK\x06\x06", b"PK\x06\x07"

# magic, version needed, flags, method, time and date, CRC, packed size, size, name length, extra length
LOCAL = struct.Struct("<4sHHHIIIIHH")
# magic, version made by, then as LOCAL, then comment length, disk, internal and external attributes, offset
CENTRAL = struct.Struct("<4sHHHHIIIIHHHHHII")
# magic, disk, directory's disk, entries here, entries, directory size, directory offset, comment length
END = struct.Struct("<4sHHHHIIH")
# magic, record length, versions made by and needed, then as END without the comment
END64 = struct.Struct("<4sQHHIIQQQQ")
# magic, disk, offset of END64, number of disks
LOCATOR = struct.Struct("<4sIQI")


def extra_fields(extra: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and content of each extra field."""
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        yield kind, extra[at + 4 : at + 4 + length]
        at += 4 + length


def widen(values: tuple[int, ...], extra: bytes) -> tuple[int, ...]:
    """Replace each overflow marker among (size, packed size, offset) by its ZIP64 value."""
    field = next((data for kind, data in extra_fields(extra) if kind == EXTRA_ZIP64), b"")
    wide = iter(struct.unpack_from(f"<{len(field) // 8}Q", field))
    return tuple(next(wide, value) if value == OVERFLOW_32 else value for value in values)

"""Reads that a damaged file cannot make short or huge."""

from felloe.blob import Reader
from felloe.errors import FormatError

LARGEST_TABLE = 256 << 20


def read_exactly(reader: Reader, offset: int, size: int, what: str) -> bytes:
    """Return `size` bytes at `offset`. Raises FormatError, naming `what`, if they are absent or too many."""
    if offset < 0 or size < 0 or offset + size > reader.size:
        raise FormatError(f"it is cut short: {what} should end at byte {offset + size} of {reader.size}")
    if size > LARGEST_TABLE:
        raise FormatError(f"{what} would take {size} bytes, and the limit is {LARGEST_TABLE}")
    return reader.read(offset, size)


def align_up(value: int, alignment: int) -> int:
    """Return the least multiple of `alignment` that is not below `value`."""
    return -(-value // alignment) * alignment

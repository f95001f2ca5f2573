"""ZIP as bytes: reading, writing, parallel deflate and the reuse of compressed ranges."""

from felloe.archive.member import SMALL, Checking, DamageError, Member, read_together
from felloe.archive.reader import Archive, strict_breaches
from felloe.archive.records import FLAG_DESCRIPTOR
from felloe.archive.spool import Spool
from felloe.archive.writer import Item, Writer, dos_timestamp, has_plain_header

__all__ = [
    "FLAG_DESCRIPTOR",
    "SMALL",
    "Archive",
    "Checking",
    "DamageError",
    "Item",
    "Member",
    "Spool",
    "Writer",
    "dos_timestamp",
    "has_plain_header",
    "read_together",
    "strict_breaches",
]

"""ZIP as bytes: reading, writing, parallel deflate and the reuse of compressed ranges."""

from felloe.archive.container import dos_timestamp, has_plain_header
from felloe.archive.member import SMALL, Member
from felloe.archive.reader import Archive
from felloe.archive.records import FLAG_DESCRIPTOR
from felloe.archive.spool import Spool
from felloe.archive.strict import strict_breaches
from felloe.archive.writer import Item, Writer

__all__ = [
    "FLAG_DESCRIPTOR",
    "SMALL",
    "Archive",
    "Item",
    "Member",
    "Spool",
    "Writer",
    "dos_timestamp",
    "has_plain_header",
    "strict_breaches",
]

"""The ZIP rules that PyPI and uv enforce and Python's zipfile does not."""

from collections.abc import Iterator

from felloe.archive import records
from felloe.archive.member import Member
from felloe.archive.reader import Archive


def strict_breaches(archive: Archive) -> Iterator[tuple[str, str]]:
    """Yield (member name or "", what is wrong). Data descriptors are left to the caller: uv takes them."""
    for irregularity in archive.irregularities:
        yield "", irregularity
    for member in archive.members:
        for breach in _member_breaches(archive, member):
            yield member.name, breach


def _member_breaches(archive: Archive, member: Member) -> Iterator[str]:
    header = archive.read(member.offset, records.LOCAL.size)
    magic, _, flags, method, _, crc, packed_size, size, name_length, extra_length = records.LOCAL.unpack(
        header
    )
    if magic != records.LOCAL_MAGIC:
        return
    rest = archive.read(member.offset + records.LOCAL.size, name_length + extra_length)
    name, extra = rest[:name_length], rest[name_length:]
    if name != member.raw_name:
        yield f"its local header calls it {name.decode(errors='replace')!r}"
    if member.name.encode() != member.raw_name:
        yield "its name is not UTF-8"
    if not member.name.isprintable() and any(ord(letter) < 32 or letter == "\x7f" for letter in member.name):
        yield "its name holds a control character"
    if member.comment:
        yield "it has a comment"
    if method != member.method:
        yield f"its local header gives method {method}, and the directory {member.method}"
    overflowed = records.OVERFLOW_32 in (size, packed_size)
    if overflowed:
        yield from _extra_breaches(extra, (16,))
    elif flags & records.FLAG_DESCRIPTOR:
        yield from _extra_breaches(extra, (0, 16))
    else:
        yield from _extra_breaches(extra, (0,))
    yield from _extra_breaches(member.extra, (0, 8, 16, 24, 28))
    gap = member.limit - (member.offset + records.LOCAL.size + len(rest) + member.packed_size)
    if flags & records.FLAG_DESCRIPTOR:
        if gap not in (12, 16, 20, 24):
            yield "its data descriptor is missing or malformed"
        return
    local = (crc, *records.widen((size, packed_size), extra))
    central = (member.crc, member.size, member.packed_size)
    if local != central:
        yield f"its local header gives CRC, size and packed size {local}, and the directory {central}"
    if gap > 0:
        yield f"{gap} stray bytes follow it"


def _extra_breaches(extra: bytes, zip64_lengths: tuple[int, ...]) -> Iterator[str]:
    if not extra:
        return
    fields = list(records.extra_fields(extra))
    for kind, label in ((records.EXTRA_ZIP64, "ZIP64"), (records.EXTRA_UNICODE_PATH, "Unicode path")):
        if sum(found == kind for found, _ in fields) > 1:
            yield f"it has more than one {label} field"
    for kind, data in fields:
        if kind == records.EXTRA_ZIP64 and len(data) not in zip64_lengths:
            yield f"it has a ZIP64 field of {len(data)} bytes that its header does not call for"

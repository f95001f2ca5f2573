"""Reading a ZIP archive's directory, and the rules that PyPI and uv enforce and zipfile does not."""

import os
from collections.abc import Iterator
from pathlib import Path

from felloe.archive import records
from felloe.archive.files import SharedFile
from felloe.archive.member import Member
from felloe.archive.unpacked import UnpackedCopies
from felloe.errors import Error, FormatError

MOST_MEMBERS = 1_000_000
LARGEST_DIRECTORY = 256 << 20
LARGEST_UNPACKED = 256 << 30


class Archive:
    """An open ZIP file. Its members may be read from any thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            file = path.open("rb", buffering=0)
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}", "check the path") from error
        self._file = SharedFile(file, str(path))
        self.size = os.fstat(file.fileno()).st_size
        self._copies = UnpackedCopies(self.size)
        try:
            # Breaches of the strict rules that only the end records show.
            self.irregularities: list[str] = []
            self.members = self._read_directory(*self._read_end())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the file, and drop the inflated copies of its members."""
        self._copies.close()
        self._file.close()

    def read(self, offset: int, size: int) -> bytes:
        """Return bytes of the archive itself."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        data = self._file.read(offset, size)
        if len(data) != size:
            raise Error(f"{self.path} changed while it was being read", "run again once it is complete")
        return data

    def _read_end(self) -> tuple[int, int, int, int]:
        """Return the directory's entry count, position and size, and how many bytes precede the archive."""
        tail_start = max(0, self.size - records.END.size - 0xFFFF)
        tail = self.read(tail_start, self.size)
        at = tail.rfind(records.END_MAGIC, 0, max(0, len(tail) - records.END.size + len(records.END_MAGIC)))
        if at < 0:
            cut_short = self.read(0, 4) == records.LOCAL_MAGIC
            raise self._invalid("it is cut short" if cut_short else "it has no ZIP directory")
        _, disk, _, _, count, size, offset, comment_length = records.END.unpack_from(tail, at)
        surplus = len(tail) - at - records.END.size - comment_length
        if surplus > 0:
            self.irregularities.append(f"{surplus} bytes follow its end")
        elif surplus < 0:
            self.irregularities.append(f"{-surplus} bytes are cut from its end")
        end = tail_start + at
        if end >= records.LOCATOR.size:
            magic, _, end64, _ = records.LOCATOR.unpack(
                self.read(end - records.LOCATOR.size, records.LOCATOR.size)
            )
            if magic == records.LOCATOR_MAGIC:
                record = self.read(end64, records.END64.size)
                if len(record) < records.END64.size or not record.startswith(records.END64_MAGIC):
                    raise self._invalid("its ZIP64 end record is missing")
                _, length, _, _, disk, _, _, count, size, offset = records.END64.unpack(record)
                if length != records.END64.size - 12:
                    self.irregularities.append("its ZIP64 end record carries extensible data")
                end = end64
        if disk:
            raise self._invalid("it is one part of a split archive")
        if count > MOST_MEMBERS or size > LARGEST_DIRECTORY:
            raise self._too_large(f"its directory lists {count} members in {size} bytes", "members")
        if offset + size > end:
            raise self._invalid("its directory lies outside it")
        return count, end - size, size, end - size - offset

    def _read_directory(self, count: int, start: int, size: int, prefix: int) -> list[Member]:
        directory = self.read(start, size)
        members: list[Member] = []
        at = 0
        while at < size:
            if len(members) == MOST_MEMBERS:
                raise self._too_large(f"it has over {MOST_MEMBERS} members", "members")
            member, at = self._read_entry(directory, at)
            member.offset += prefix
            members.append(member)
        if count != len(members):
            self.irregularities.append(f"its end record counts {count} members, and it has {len(members)}")
        unpacked = sum(member.size for member in members)
        if unpacked > LARGEST_UNPACKED:
            raise self._too_large(f"it unpacks to {unpacked} bytes", "size")
        limit = start
        for member in sorted(members, key=lambda member: member.offset, reverse=True):
            if member.offset + records.LOCAL.size + member.packed_size > limit:
                raise self._invalid(f"{member.name} overlaps what follows it")
            member.limit, limit = limit, member.offset
        if limit:
            self.irregularities.append(f"{limit} bytes come before its first member")
        return members

    def _read_entry(self, directory: bytes, at: int) -> tuple[Member, int]:
        if len(directory) - at < records.CENTRAL.size or not directory.startswith(records.CENTRAL_MAGIC, at):
            raise self._invalid("its directory is damaged")
        member = Member(self.read, self._copies)
        (
            _magic,
            _made_by,
            _needs_version,
            member.flags,
            member.method,
            member.timestamp,
            member.crc,
            member.packed_size,
            member.size,
            name_length,
            extra_length,
            comment_length,
            _disk,
            _internal_attributes,
            member.attributes,
            member.offset,
        ) = records.CENTRAL.unpack_from(directory, at)
        name_at = at + records.CENTRAL.size
        extra_at = name_at + name_length
        comment_at = extra_at + extra_length
        member.raw_name = directory[name_at:extra_at]
        member.extra = directory[extra_at:comment_at]
        member.comment = directory[comment_at : comment_at + comment_length]
        try:
            # Archivers such as zip write UTF-8 without setting the flag.
            member.name = member.raw_name.decode()
        except UnicodeDecodeError:
            member.name = member.raw_name.decode("cp437")
        if member.extra:
            narrow = (member.size, member.packed_size, member.offset)
            member.size, member.packed_size, member.offset = records.widen(narrow, member.extra)
        return member, comment_at + comment_length

    def _invalid(self, why: str) -> FormatError:
        return FormatError(f"{self.path} is not a valid ZIP archive: {why}", "download or build it again")

    def _too_large(self, how: str, what: str) -> FormatError:
        limit = f"{MOST_MEMBERS:,} members" if what == "members" else f"{LARGEST_UNPACKED >> 30} GiB unpacked"
        return FormatError(f"{self.path} is too large: {how}", f"felloe's limit is {limit}; split the wheel")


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

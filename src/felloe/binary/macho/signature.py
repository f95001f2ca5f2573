"""Reading, checking and writing the code signature of one slice.

A signature holds a hash of every page before it, and the kernel kills a process that touches a page
whose hash is wrong. An ad hoc signature has no certificate, so anyone can write one. Certificates are
recognised and never verified.

Limits: a signature may take 256 MiB and hold 64 parts, and a page is 4 to 64 KiB.
"""

import hashlib
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from felloe.binary.bounded import read_exactly
from felloe.binary.macho import layout as macho
from felloe.blob import CHUNK, Reader
from felloe.errors import FormatError

MAX_PARTS = 64

SHA1 = 1
SHA256 = 2
# For each hash type: the algorithm, and how many bytes of its digest are stored.
_HASHES = {SHA1: ("sha1", 20), SHA256: ("sha256", 32), 3: ("sha256", 20), 4: ("sha384", 48)}

_SUPER_BLOB_MAGIC = 0xFADE0CC0
_DIRECTORY_MAGIC = 0xFADE0C02
_DIRECTORY_VERSION = 0x20400
_DIRECTORY_HEAD = struct.Struct(">9I4B")
_DIRECTORY_REST = struct.Struct(">16x4Q")
_EMPTY_REQUIREMENTS = struct.pack(">3I", 0xFADE0C01, 12, 0)
_EMPTY_CERTIFICATES = struct.pack(">2I", 0xFADE0B01, 8)

_DIRECTORY_SLOT = 0
_REQUIREMENTS_SLOT = 2
_RESOURCES_SLOT = 3
_ENTITLEMENT_SLOTS = (5, 7)
_ALTERNATE_DIRECTORY_SLOTS = range(0x1000, 0x1005)
_CERTIFICATES_SLOT = 0x10000

_AD_HOC_FLAG = 0x2
_MAIN_PROGRAM_FLAG = 0x1


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeDirectory:
    """The page hashes of one hash type."""

    identifier: bytes
    flags: int
    hash_type: int
    page_size: int
    # The hashes cover the slice up to here.
    code_limit: int
    page_hashes: bytes
    # Where `page_hashes` lies in the slice.
    page_hashes_offset: int
    # The hashes of things other than pages, by slot. Unused slots are left out.
    special_hashes: Mapping[int, bytes]

    @property
    def hash_size(self) -> int:
        """Return how many bytes each hash takes."""
        return _HASHES[self.hash_type][1]


@dataclass(frozen=True, slots=True, kw_only=True)
class Signature:
    """A slice's signature. There is more than one directory if it has more than one hash type."""

    offset: int
    directories: tuple[CodeDirectory, ...]
    parts: Mapping[int, bytes]

    @property
    def is_ad_hoc(self) -> bool:
        """Return whether no certificate vouches for the hashes, so that they may be changed."""
        return all(directory.flags & _AD_HOC_FLAG for directory in self.directories)

    @property
    def seals_resources(self) -> bool:
        """Return whether it also covers the other files of a framework or an application."""
        return any(_RESOURCES_SLOT in directory.special_hashes for directory in self.directories)

    @property
    def entitlements(self) -> dict[int, bytes]:
        """Return the parts that grant a program its entitlements, by slot."""
        return {slot: self.parts[slot] for slot in _ENTITLEMENT_SLOTS if slot in self.parts}


def signature_range(layout: macho.MachOLayout) -> tuple[int, int] | None:
    """Return the offset and size of the room that the slice has for a signature."""
    command = layout.find(macho.LC_CODE_SIGNATURE)
    if command is None:
        return None
    offset, size = command.fields("2I")
    if offset < layout.commands_limit:
        raise FormatError("its signature overlaps its header")
    if offset + size > layout.reader.size:
        raise FormatError(
            f"it is cut short: its signature should end at byte {offset + size} of {layout.reader.size}"
        )
    return offset, size


def read_signature(reader: Reader) -> Signature | None:
    """Return the signature of the slice that `reader` holds, or None if it has none.

    Raises FormatError if the signature is malformed. The page hashes are not checked.
    """
    place = signature_range(macho.MachOLayout(reader))
    if place is None:
        return None
    offset, size = place
    data = read_exactly(reader, offset, size, "the signature")
    try:
        return _parse_signature(data, offset)
    except struct.error:
        raise FormatError("its signature is cut short") from None


def stale_pages(reader: Reader, signature: Signature) -> list[int]:
    """Return the offset of each page that does not match its hash. This reads the whole slice."""
    stale = set()
    for directory, actual in zip(signature.directories, current_hashes(reader, signature), strict=True):
        for page in differing_pages(directory, actual):
            stale.add(page * directory.page_size)
    return sorted(stale)


def current_hashes(reader: Reader, signature: Signature) -> list[bytes]:
    """Return, for each of the signature's directories, the page hashes that it ought to hold."""
    kinds = [(directory.hash_type, directory.page_size) for directory in signature.directories]
    return _hash_pages(reader, signature.offset, kinds)


def differing_pages(directory: CodeDirectory, actual: bytes) -> list[int]:
    """Return the number of each page whose hash in `directory` is not the one in `actual`."""
    if directory.page_hashes == actual:
        return []
    size = directory.hash_size
    pages = []
    for start in range(0, len(actual), size):
        if directory.page_hashes[start : start + size] != actual[start : start + size]:
            pages.append(start // size)
    return pages


@dataclass(frozen=True, slots=True, kw_only=True)
class AdHocSigner:
    """Write an ad hoc signature in the form that `codesign --sign -` does."""

    identifier: bytes
    # The signature's own offset: it covers everything before itself.
    code_limit: int
    text_offset: int
    text_size: int
    is_program: bool = False
    page_size: int = 4096
    hash_types: tuple[int, ...] = (SHA256,)
    entitlements: Mapping[int, bytes] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """Return the signature's size. The header states it, so it is needed before any page is hashed."""
        page_count = -(-self.code_limit // self.page_size)
        placeholders = [bytes(page_count * _HASHES[hash_type][1]) for hash_type in self.hash_types]
        return len(self._assemble(placeholders))

    def sign(self, reader: Reader) -> bytes:
        """Return the signature of the slice that `reader` holds."""
        kinds = [(hash_type, self.page_size) for hash_type in self.hash_types]
        return self._assemble(_hash_pages(reader, self.code_limit, kinds))

    def _assemble(self, page_hashes: Sequence[bytes]) -> bytes:
        hashed_parts = {_REQUIREMENTS_SLOT: _EMPTY_REQUIREMENTS, **self.entitlements}
        parts = {**hashed_parts, _CERTIFICATES_SLOT: _EMPTY_CERTIFICATES}
        slots = (_DIRECTORY_SLOT, *_ALTERNATE_DIRECTORY_SLOTS)
        for slot, hash_type, hashes in zip(slots, self.hash_types, page_hashes, strict=False):
            parts[slot] = self._directory(hash_type, hashes, hashed_parts)
        index = b""
        body = b""
        body_offset = 12 + 8 * len(parts)
        for slot in sorted(parts):
            index += struct.pack(">II", slot, body_offset + len(body))
            body += parts[slot]
        return struct.pack(">3I", _SUPER_BLOB_MAGIC, body_offset + len(body), len(parts)) + index + body

    def _directory(self, hash_type: int, page_hashes: bytes, hashed_parts: Mapping[int, bytes]) -> bytes:
        hash_size = _HASHES[hash_type][1]
        special_count = max(hashed_parts)
        # Special slots count backwards from the first page's hash.
        special_hashes = b""
        for slot in range(special_count, 0, -1):
            if slot in hashed_parts:
                special_hashes += _digest(hash_type, hashed_parts[slot])
            else:
                special_hashes += bytes(hash_size)
        identifier_offset = _DIRECTORY_HEAD.size + _DIRECTORY_REST.size
        hashes_offset = identifier_offset + len(self.identifier) + 1 + len(special_hashes)
        head = _DIRECTORY_HEAD.pack(
            _DIRECTORY_MAGIC,
            hashes_offset + len(page_hashes),
            _DIRECTORY_VERSION,
            _AD_HOC_FLAG,
            hashes_offset,
            identifier_offset,
            special_count,
            len(page_hashes) // hash_size,
            self.code_limit,
            hash_size,
            hash_type,
            0,
            self.page_size.bit_length() - 1,
        )
        text_flags = _MAIN_PROGRAM_FLAG if self.is_program else 0
        rest = _DIRECTORY_REST.pack(0, self.text_offset, self.text_size, text_flags)
        return head + rest + self.identifier + b"\0" + special_hashes + page_hashes


def _parse_signature(data: bytes, offset: int) -> Signature:
    magic, length, count = struct.unpack_from(">3I", data)
    if magic != _SUPER_BLOB_MAGIC:
        raise FormatError(f"its signature starts with {magic:#010x}, and not {_SUPER_BLOB_MAGIC:#010x}")
    if count > MAX_PARTS:
        raise FormatError(f"its signature has {count} parts; the limit is {MAX_PARTS}")
    parts = {}
    directories = []
    free_from = 12 + 8 * count
    index = [struct.unpack_from(">II", data, 12 + 8 * number) for number in range(count)]
    for slot, start in sorted(index, key=lambda entry: entry[1]):
        (size,) = struct.unpack_from(">I", data, start + 4)
        if start < free_from or size < 8 or start + size > min(length, len(data)):
            raise FormatError(f"part {slot:#x} of its signature is out of place")
        free_from = start + size
        parts[slot] = data[start : start + size]
        if slot == _DIRECTORY_SLOT or slot in _ALTERNATE_DIRECTORY_SLOTS:
            directories.append(_parse_directory(parts[slot], offset + start))
    if _DIRECTORY_SLOT not in parts:
        raise FormatError("its signature has no code directory")
    for directory in directories:
        if directory.code_limit != offset:
            raise FormatError(f"its signature covers {directory.code_limit} bytes, and {offset} precede it")
        for slot, expected in directory.special_hashes.items():
            if slot in parts and _digest(directory.hash_type, parts[slot]) != expected:
                raise FormatError(f"part {slot} of its signature does not match its hash")
    return Signature(offset=offset, directories=tuple(directories), parts=parts)


def _parse_directory(data: bytes, offset: int) -> CodeDirectory:
    fields = _DIRECTORY_HEAD.unpack_from(data)
    magic, _, _, flags, hashes_offset, identifier_offset, special_count, page_count, code_limit = fields[:9]
    hash_size, hash_type, _, page_size_log2 = fields[9:]
    if magic != _DIRECTORY_MAGIC:
        raise FormatError(f"its code directory starts with {magic:#010x}")
    if hash_type not in _HASHES or hash_size != _HASHES[hash_type][1]:
        raise FormatError(f"its signature has hashes of the unknown type {hash_type} and size {hash_size}")
    if not 12 <= page_size_log2 <= 16:
        raise FormatError(f"its signature has pages of 2^{page_size_log2} bytes")
    page_size = 1 << page_size_log2
    if page_count != -(-code_limit // page_size):
        raise FormatError(f"its signature has {page_count} page hashes for {code_limit} bytes")
    hashes_end = hashes_offset + page_count * hash_size
    specials_offset = hashes_offset - special_count * hash_size
    if special_count > MAX_PARTS or specials_offset < _DIRECTORY_HEAD.size or hashes_end > len(data):
        raise FormatError("the hashes in its signature are out of place")
    special_hashes = {}
    for slot in range(1, special_count + 1):
        start = hashes_offset - slot * hash_size
        if any(data[start : start + hash_size]):
            special_hashes[slot] = data[start : start + hash_size]
    return CodeDirectory(
        identifier=data[identifier_offset:].partition(b"\0")[0],
        flags=flags,
        hash_type=hash_type,
        page_size=page_size,
        code_limit=code_limit,
        page_hashes=data[hashes_offset:hashes_end],
        page_hashes_offset=offset + hashes_offset,
        special_hashes=special_hashes,
    )


def _hash_pages(reader: Reader, limit: int, kinds: Sequence[tuple[int, int]]) -> list[bytes]:
    """Hash the pages below `limit` in one pass, for each pair of hash type and page size in `kinds`."""
    results = [bytearray() for _ in kinds]
    for chunk_offset in range(0, limit, CHUNK):
        chunk = memoryview(reader.read(chunk_offset, min(CHUNK, limit - chunk_offset)))
        for result, (hash_type, page_size) in zip(results, kinds, strict=True):
            algorithm, size = _HASHES[hash_type]
            hash_function = getattr(hashlib, algorithm)
            for start in range(0, len(chunk), page_size):
                result += hash_function(chunk[start : start + page_size]).digest()[:size]
    return [bytes(result) for result in results]


def _digest(hash_type: int, data: bytes) -> bytes:
    algorithm, size = _HASHES[hash_type]
    return hashlib.new(algorithm, data).digest()[:size]

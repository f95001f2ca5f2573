"""Clang's offload bundle, which HIP uses: a list of entries, then their aligned contents."""

import re
import struct
from collections.abc import Sequence

from felloe.binary.bounded import align_up
from felloe.binary.gpu.records import Container, Image
from felloe.blob import Piece, Reader, Zeros
from felloe.errors import FormatError

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
# The list of entries must lie within this many bytes of the bundle's start.
LONGEST_LIST = 1 << 16
_COUNT = struct.Struct("<Q")
# Offset, size, length of the id that follows.
_ENTRY = struct.Struct("<3Q")
_LARGEST_ALIGNMENT = 4096
# An id is KIND-TRIPLE-TARGET. A generic target has dashes of its own.
_ID = re.compile(rb"[a-z0-9]+-[!-~]*")
_TARGET = re.compile(r"-(gfx\d[\w:+-]{0,99}|sm_\d{2,3}[af]?|amdgcnspirv)$")


def read_bundle(reader: Reader, start: int, limit: int) -> Container:
    """Read the bundle at `start`, which must end by `limit`."""
    try:
        # The list nearly always fits here, and reading on into the images may mean inflating them.
        images, size = parse_entries(reader.read(start, min(_LARGEST_ALIGNMENT, limit - start)))
    except FormatError:
        images, size = parse_entries(reader.read(start, min(LONGEST_LIST, limit - start)))
    if start + size > limit:
        raise FormatError("the offload bundle runs past the end of its section")
    return Container("bundle", start, size, images)


def parse_entries(head: bytes) -> tuple[tuple[Image, ...], int]:
    """Return the images that the start of a bundle lists, and the size of the whole bundle."""
    damaged = FormatError("the offload bundle has a damaged list of entries")
    position = len(BUNDLE_MAGIC) + _COUNT.size
    if len(head) < position or not head.startswith(BUNDLE_MAGIC):
        raise damaged
    (count,) = _COUNT.unpack_from(head, len(BUNDLE_MAGIC))
    images = []
    for _ in range(count):
        if position + _ENTRY.size > len(head):
            raise damaged
        offset, size, id_size = _ENTRY.unpack_from(head, position)
        position += _ENTRY.size
        entry_id = head[position : position + id_size]
        if len(entry_id) != id_size or not _ID.fullmatch(entry_id):
            raise damaged
        position += id_size
        images.append(_image(entry_id.decode(), offset, size))
    if not images or any(image.size and image.offset < position for image in images):
        raise damaged
    ends = [image.offset + image.size for image in images]
    return tuple(images), max(position, *ends)


def rebuild_bundle(container: Container, kept: Sequence[Image]) -> list[Piece]:
    """Return the pieces of a bundle with only `kept`, aligned as before."""
    head, moved = lay_out(container.images, kept)
    pieces: list[Piece] = [head]
    position = len(head)
    for old, new in zip(kept, moved, strict=True):
        start = container.offset + old.offset
        pieces += [Zeros(new.offset - position), range(start, start + old.size)]
        position = new.offset + new.size
    return pieces


def lay_out(images: Sequence[Image], kept: Sequence[Image]) -> tuple[bytes, list[Image]]:
    """Return the list of entries for a bundle of `kept`, and those images at their new offsets."""
    alignment = _LARGEST_ALIGNMENT
    while any(image.size and image.offset % alignment for image in images):
        alignment //= 2
    head = BUNDLE_MAGIC + _COUNT.pack(len(kept))
    position = len(head) + sum(_ENTRY.size + len(image.name) for image in kept)
    moved = []
    for image in kept:
        position = align_up(position, alignment)
        moved.append(image._replace(offset=position))
        head += _ENTRY.pack(position, image.size, len(image.name)) + image.name.encode()
        position += image.size
    return head, moved


def _image(entry_id: str, offset: int, size: int) -> Image:
    if entry_id.startswith("host-"):
        return Image("host", "", offset, size, entry_id)
    match = _TARGET.search(entry_id)
    if match is None or not size:
        return Image("unknown", "", offset, size, entry_id)
    if match[1] == "amdgcnspirv":
        return Image("portable", match[1], offset, size, entry_id)
    return Image("machine", match[1], offset, size, entry_id)

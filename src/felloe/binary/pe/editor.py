"""Renaming the DLLs that a PE file imports, without shifting a byte.

An import descriptor points at its DLL's name, so the new names go wherever there is room and the
descriptors are repointed. The first of these that works is used:

1. the unused bytes at the end of a data section;
2. a new section at the end of the file, if the section table has room for another row;
3. a longer copy of the last section, if that has 64 MiB or less, at the end of the file.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.pe import image as pe
from felloe.binary.pe.reader import Pe, read_pe
from felloe.blob import Patch, PatchedReader, Reader
from felloe.errors import Error, FormatError

MAX_COPIED_SECTION_SIZE = 64 << 20

_INITIALIZED_DATA = 0x40
_DISCARDABLE = 0x02000000
_EXECUTABLE = 0x20000000
_READABLE = 0x40000000
# Other tools take everything in these sections for GPU code or for resources.
_GPU_SECTIONS = (b".nv", b".hip")
_RESERVED_SECTIONS = (*_GPU_SECTIONS, b".rsrc")
_NEW_SECTION_NAME = b".felloe"
_MAX_SECTIONS = 96
_MAX_DLL_NAME_SIZE = 255
_MAX_PADDING = 1 << 16

# Offsets in the optional header.
_ALIGNMENTS = 32
_SIZE_OF_IMAGE = 56
_SIZE_OF_HEADERS = 60
_CHECKSUM = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class PeEdit:
    """What to change in a DLL or program."""

    # Applies to imports and delay imports. The old names match in any letter case.
    rename_needed: Mapping[str, str] = field(default_factory=dict)
    # DependentLoadFlags override the folders that `os.add_dll_directory` adds.
    clear_load_flags: bool = False


class NoRoomForNamesError(Error):
    """The file has no place for the new names. Its DLLs can still be bundled under their own."""


def edit_pe(reader: Reader, before: Pe, edit: PeEdit) -> tuple[Patch, Pe] | None:
    """Return the patch that makes the edit and the facts read back from it, or None if nothing changes.

    An Authenticode signature would no longer hold, so an edited file is left unsigned. A checksum that
    was right stays right.
    """
    renames = {old.lower(): new for old, new in edit.rename_needed.items()}
    image = pe.PeImage(reader)
    new_names = {}
    for directory in (pe.IMPORTS, pe.DELAYED_IMPORTS):
        for descriptor in image.descriptors(directory):
            new_name = renames.get(descriptor.dll.lower(), descriptor.dll)
            if new_name != descriptor.dll:
                new_names[descriptor.name_field] = _encode_name(new_name)
    clears_flags = edit.clear_load_flags and before.load_flags != 0
    if not new_names and not clears_flags:
        return None
    try:
        patch = _Editor(image).build_patch(new_names, clears_flags)
    except struct.error as error:
        raise FormatError(f"its headers hold impossible values ({error})") from error
    after = read_pe(PatchedReader(reader, patch))
    if set(after.needed) != {renames.get(name.lower(), name) for name in before.needed}:
        raise FormatError("it did not read back as intended after the edit: names differ")
    return patch, after


def _encode_name(name: str) -> bytes:
    """Return a DLL's name as a C string. The reader decodes names as Latin-1, which keeps their bytes."""
    if not 0 < len(name) <= _MAX_DLL_NAME_SIZE or "\0" in name or max(name) > "\xff":
        raise Error(
            f"{name!r} cannot be the name of an imported DLL",
            f"use 1 to {_MAX_DLL_NAME_SIZE} ASCII characters",
        )
    return name.encode("latin-1") + b"\0"


class _Editor:
    """Collects the overwrites and the tail of one edit."""

    def __init__(self, image: pe.PeImage) -> None:
        self._image = image
        self._reader = image.reader
        self._sections = list(image.sections)
        self._overwrites: dict[int, bytes] = {}
        self._section_alignment, self._file_alignment = struct.unpack_from("<II", image.optional, _ALIGNMENTS)
        # The tail is these bytes of the file, as edited, followed by `_tail_names`.
        self._tail_copy = range(0)
        self._tail_names = b""

    def build_patch(self, new_names: Mapping[int, bytes], clears_flags: bool) -> Patch:
        """Return the patch. `new_names` maps the address of a descriptor's name field to the new name."""
        image = self._image
        names = list(dict.fromkeys(new_names.values()))
        addresses = self._place_in_slack(names)
        if addresses is None:
            addresses = self._place_in_tail(names)
        for name_field, name in new_names.items():
            self._overwrites[image.file_offset(name_field, 4)] = struct.pack("<I", addresses[name])
        flags_address = image.load_flags_address()
        if clears_flags and flags_address is not None:
            self._overwrites[image.file_offset(flags_address, 2)] = bytes(2)
        # Bound imports are a cache of addresses, filed under the old names.
        for directory in (pe.CERTIFICATES, pe.BOUND_IMPORTS):
            if any(image.directory(directory)):
                self._overwrites[image.directory_field(directory)] = bytes(8)
        self._write_section_table()

        patch = self._patch(b"")
        if self._tail_names:
            copied = PatchedReader(self._reader, patch).read(self._tail_copy.start, len(self._tail_copy))
            tail = copied + self._tail_names
            patch = self._patch(tail.ljust(align_up(len(tail), self._file_alignment), b"\0"))
        (checksum,) = struct.unpack_from("<I", image.optional, _CHECKSUM)
        if not checksum:
            return patch
        new_checksum = _updated_checksum(checksum, self._reader, patch)
        self._overwrites[image.optional_offset + _CHECKSUM] = struct.pack("<I", new_checksum)
        return self._patch(patch.tail)

    def _patch(self, tail: bytes) -> Patch:
        overwrites = sorted(self._overwrites.items())
        for (offset, data), (next_offset, _) in pairwise([*overwrites, (self._reader.size, b"")]):
            if offset + len(data) > next_offset:
                raise FormatError("its headers and import tables overlap")
        padding = self._tail_offset - self._reader.size if tail else 0
        return Patch(tuple(overwrites), tail, padding)

    @property
    def _tail_offset(self) -> int:
        return align_up(self._reader.size, self._file_alignment)

    def _place_in_slack(self, names: list[bytes]) -> dict[bytes, int] | None:
        """Put each name after a section's content. Returns None, with nothing changed, if one has no room."""
        sections = list(self._sections)
        slack = {index: self._slack(section) for index, section in enumerate(sections)}
        addresses = {}
        overwrites = {}
        for name in names:
            index = next((index for index, size in slack.items() if size >= len(name)), None)
            if index is None:
                return None
            section = sections[index]
            addresses[name] = section.memory_end
            overwrites[section.offset + section.memory_size] = name
            sections[index] = section._replace(memory_size=section.memory_size + len(name))
            slack[index] -= len(name)
        self._sections = sections
        self._overwrites |= overwrites
        return addresses

    def _slack(self, section: pe.PeSection) -> int:
        """Return how many unused bytes, stored in the file and mapped, follow a data section's content."""
        wanted = _READABLE | _INITIALIZED_DATA
        if section.flags & (wanted | _EXECUTABLE | _DISCARDABLE) != wanted:
            return 0
        if not section.memory_size or section.name.startswith(_RESERVED_SECTIONS):
            return 0
        # Staying within the section's last page keeps it short of the next section.
        mapped_size = align_up(section.memory_size, self._section_alignment or 1)
        size = min(section.file_size, mapped_size, section.memory_size + _MAX_PADDING) - section.memory_size
        if size <= 0 or any(self._reader.read(section.offset + section.memory_size, size)):
            return 0
        return size

    def _place_in_tail(self, names: list[bytes]) -> dict[bytes, int]:
        self._check_can_grow()
        self._tail_names = b"".join(names)
        last_index = max(range(len(self._sections)), key=lambda index: self._sections[index].address)
        last = self._sections[last_index]
        if self._has_room_for_a_section():
            start = align_up(last.memory_end, self._section_alignment)
            size = len(self._tail_names)
            flags = _READABLE | _INITIALIZED_DATA
            file_size = align_up(size, self._file_alignment)
            self._sections.append(
                pe.PeSection(_NEW_SECTION_NAME, size, start, file_size, self._tail_offset, flags)
            )
        else:
            start = last.memory_end
            content_size = start - last.address
            if content_size > MAX_COPIED_SECTION_SIZE or last.name.startswith(_GPU_SECTIONS):
                raise _no_room("its section table is full, and its last section cannot be extended")
            self._tail_copy = range(last.offset, last.offset + min(content_size, last.file_size))
            # The part that Windows would fill with zeros now lies before the names, so it is stored too.
            self._tail_names = bytes(content_size - len(self._tail_copy)) + self._tail_names
            size = len(self._tail_copy) + len(self._tail_names)
            self._sections[last_index] = last._replace(
                memory_size=size,
                file_size=align_up(size, self._file_alignment),
                offset=self._tail_offset,
                flags=last.flags & ~_DISCARDABLE | _READABLE | _INITIALIZED_DATA,
            )
        image_size = align_up(start + sum(map(len, names)), self._section_alignment)
        self._overwrites[self._image.optional_offset + _SIZE_OF_IMAGE] = struct.pack("<I", image_size)
        addresses = {}
        for name in names:
            addresses[name] = start
            start += len(name)
        return addresses

    def _check_can_grow(self) -> None:
        # With smaller sections than pages, Windows wants each section's offset to equal its address.
        if self._section_alignment < 4096 or not 0 < self._file_alignment <= _MAX_PADDING:
            raise _no_room("its sections are full, and their alignment allows no more")
        known_end = self._end_of_known_content()
        appended_size = self._reader.size - known_end
        if appended_size > _MAX_PADDING or any(self._reader.read(known_end, _MAX_PADDING)):
            raise _no_room("its sections are full, and it ends with data that it may look for at its end")

    def _end_of_known_content(self) -> int:
        """Return where the last thing ends that the headers point to."""
        ends = [section.offset + section.file_size for section in self._sections]
        # This directory alone is stated as a file offset.
        ends.append(sum(self._image.directory(pe.CERTIFICATES)))
        symbols_offset, symbol_count = struct.unpack_from("<II", self._image.header, 8)
        if symbols_offset:
            strings_offset = symbols_offset + 18 * symbol_count
            ends.append(strings_offset + int.from_bytes(self._reader.read(strings_offset, 4), "little"))
        return max(ends)

    def _has_room_for_a_section(self) -> bool:
        start = self._image.sections_offset + pe.SECTION_HEADER.size * len(self._sections)
        (headers_size,) = struct.unpack_from("<I", self._image.optional, _SIZE_OF_HEADERS)
        limit = min([headers_size, *(section.offset for section in self._sections if section.file_size)])
        if len(self._sections) >= _MAX_SECTIONS or start + pe.SECTION_HEADER.size > limit:
            return False
        return not any(read_exactly(self._reader, start, pe.SECTION_HEADER.size, "the section table"))

    def _write_section_table(self) -> None:
        old_sections = self._image.sections
        for index, section in enumerate(self._sections):
            if index >= len(old_sections) or section != old_sections[index]:
                offset = self._image.sections_offset + pe.SECTION_HEADER.size * index
                self._overwrites[offset] = pe.SECTION_HEADER.pack(*section)
        if len(self._sections) != len(old_sections):
            self._overwrites[self._image.header_offset + 2] = struct.pack("<H", len(self._sections))


def _no_room(reason: str) -> NoRoomForNamesError:
    return NoRoomForNamesError(
        f"it has no room for the new names of its DLLs: {reason}",
        "keep those DLLs' names with --no-mangle",
    )


def _updated_checksum(checksum: int, reader: Reader, patch: Patch) -> int:
    """Return the checksum after `patch`, from the changed bytes alone.

    It is the file's size plus the sum of its 16-bit words modulo 65535, where 0 is written as 65535.
    """
    total = checksum - reader.size
    for offset, data in patch.overwrites:
        total += _word_sum(offset, data) - _word_sum(offset, reader.read(offset, len(data)))
    tail_offset = reader.size + patch.padding
    total += _word_sum(tail_offset, patch.tail)
    return (total % 0xFFFF or 0xFFFF) + tail_offset + len(patch.tail)


def _word_sum(offset: int, data: bytes) -> int:
    # 65536 is 1 modulo 65535, so a long number leaves the same remainder as the sum of its words.
    return (int.from_bytes(data, "little") << 8 * (offset % 2)) % 0xFFFF

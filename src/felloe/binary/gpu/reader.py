"""Finding the GPU code in a file."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import stringzilla

from felloe.binary.elf import layout as elf
from felloe.binary.gpu.bundle import BUNDLE_MAGIC, COMPRESSED_MAGIC, read_bundle, read_compressed_bundle
from felloe.binary.gpu.code_object import code_object_target
from felloe.binary.gpu.fatbin import FATBIN_MAGIC, read_fatbin
from felloe.binary.gpu.pack import PACK_MAGIC, parse_pack_reference, read_pack
from felloe.binary.gpu.records import Container, DeviceCode, GpuImage, PackReference, Unreadable
from felloe.binary.gpu.sections import DataSection, data_sections
from felloe.binary.pe.reader import pe_architecture
from felloe.blob import CHUNK, Reader
from felloe.errors import FormatError

_READERS: dict[bytes, Callable[[Reader, int, int], Container]] = {
    FATBIN_MAGIC: read_fatbin,
    BUNDLE_MAGIC: read_bundle,
    COMPRESSED_MAGIC: read_compressed_bundle,
}
# Text may begin with the two short names too, but not with a small version number after them.
_GPU_FILE = re.compile(
    b"|".join(
        (FATBIN_MAGIC, BUNDLE_MAGIC, COMPRESSED_MAGIC + b"[\x01-\x0f]\0", PACK_MAGIC + b"[\x01-\x0f]\0")
    )
)
_FIRST_WINDOW = 256
# Linkers and bundlers leave a few bytes other than zeros between containers.
_MOST_STRAY_BYTES = 64
_MOST_FALSE_STARTS = 4096


@dataclass(frozen=True, slots=True)
class GpuFile:
    """A fat binary, offload bundle or kernel pack that is a file of its own."""


def is_gpu_file(head: bytes) -> bool:
    """Tell whether a file that starts with `head` is a container."""
    return _GPU_FILE.match(head) is not None


def read_device_code(reader: Reader) -> DeviceCode:
    """Find all GPU code in an ELF file, a PE file or a container file. Any other file has none.

    Every data section is searched. What cannot be read is listed in the result, and never raised.
    """
    head = reader.read(0, 32)
    try:
        if head.startswith(elf.ELF_MAGIC) and elf.elf_architecture(head) in elf.GPU_ARCHITECTURES:
            return _read_code_object(reader)
        if head.startswith(elf.ELF_MAGIC) or (head.startswith(b"MZ") and pe_architecture(reader)):
            return _read_host_file(reader)
        if not is_gpu_file(head):
            return DeviceCode()
        if head.startswith(PACK_MAGIC):
            return DeviceCode((read_pack(reader),))
    except FormatError as error:
        return DeviceCode(unreadable=(Unreadable(0, reader.size, "", error.message),))
    search = _Search(reader)
    search.scan(DataSection("", 0, reader.size, 0), expects_code=True)
    return DeviceCode(tuple(search.containers), tuple(search.unreadable))


def read_pack_reference(reader: Reader) -> PackReference | None:
    """Return where an ELF or PE file looks for kernel packs, reading only its headers and that section.

    Raises FormatError if the reference is damaged.
    """
    if not reader.read(0, 4).startswith((b"\x7fELF", b"MZ")):
        return None
    return _pack_reference(reader, data_sections(reader))


def read_container(reader: Reader, offset: int, limit: int) -> Container:
    """Read the container at `offset`, which must end by `limit`. Raises FormatError."""
    head = reader.read(offset, len(FATBIN_MAGIC))
    if offset == 0 and head.startswith(PACK_MAGIC):
        return read_pack(reader)
    for magic, read in _READERS.items():
        if head == magic[: len(FATBIN_MAGIC)]:
            return read(reader, offset, limit)
    raise FormatError(f"no container starts at byte {offset}")


def _pack_reference(reader: Reader, sections: list[DataSection]) -> PackReference | None:
    for section in sections:
        if section.is_pack_reference:
            return parse_pack_reference(reader, section.offset, section.size)
    return None


def _read_code_object(reader: Reader) -> DeviceCode:
    target = code_object_target(elf.ElfLayout(reader))
    image = GpuImage("machine" if target else "unknown", target, 0, reader.size)
    return DeviceCode((Container("code-object", 0, reader.size, (image,)),))


def _read_host_file(reader: Reader) -> DeviceCode:
    sections = data_sections(reader)
    reference = _pack_reference(reader, sections)
    search = _Search(reader)
    searched_to = 0
    for section in sections:
        # Moving kernels to packs frees whole pages only, and leaves scraps of bundles around them.
        holds_scraps = reference is not None and section.name.startswith(".hip_fat")
        if section.size and section.offset >= searched_to and not holds_scraps:
            search.scan(section, expects_code=section.is_for_gpu_code)
            searched_to = section.offset + section.size
    has_gpu_section = any(section.is_for_gpu_code for section in sections)
    is_empty = not search.containers and not search.unreadable
    was_moved_out = reference is not None or (has_gpu_section and is_empty)
    return DeviceCode(tuple(search.containers), tuple(search.unreadable), reference, was_moved_out)


class _Search:
    """Collects the containers of one file, section by section."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.containers: list[Container] = []
        self.unreadable: list[Unreadable] = []

    def scan(self, section: DataSection, *, expects_code: bool) -> None:
        """Search a section. Unless it `expects_code`, what only starts like a container is other data."""
        position, end = section.offset, section.offset + section.size
        false_starts = 0
        # Where the last container ended, and the first fault since then.
        gap_start, fault = position, ""
        while position < end:
            start, stray_bytes = self._next_magic(position, end, count_stray=expects_code)
            if stray_bytes > _MOST_STRAY_BYTES:
                fault = fault or "it is in no format that felloe knows"
            if start == end:
                break
            try:
                container = read_container(self._reader, start, end)
            except FormatError as error:
                if expects_code:
                    fault = fault or error.message
                false_starts += 1
                if false_starts > _MOST_FALSE_STARTS:
                    fault = f"over {_MOST_FALSE_STARTS} places start like a container and are none"
                    break
                position = start + len(FATBIN_MAGIC)
                continue
            if fault:
                self.unreadable.append(Unreadable(gap_start, start - gap_start, section.name, fault))
            self.containers.append(container._replace(section=section.name))
            position = start + container.size
            gap_start, fault = position, ""
        if fault:
            self.unreadable.append(Unreadable(gap_start, end - gap_start, section.name, fault))

    def _next_magic(self, position: int, end: int, *, count_stray: bool) -> tuple[int, int]:
        """Return where a container may start next, or `end`, and how many bytes before it are not zero."""
        stray_bytes = 0
        # The next container usually follows at once, so the window starts small.
        window_size = _FIRST_WINDOW
        while position < end:
            window = self._reader.read(position, min(window_size + len(BUNDLE_MAGIC), end - position))
            # A magic that starts in the overlap is left to the next window.
            skipped = min(window_size, len(window))
            is_found = False
            for magic in _READERS:
                index = stringzilla.find(window, magic, 0, skipped + len(magic) - 1)
                if index >= 0:
                    skipped, is_found = index, True
            if count_stray:
                stray_bytes += skipped - window.count(0, 0, skipped)
            position += skipped
            if is_found:
                break
            window_size = min(8 * window_size, CHUNK)
        return position, stray_bytes

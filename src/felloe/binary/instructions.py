"""The code of an ELF or PE file: the constants in its instructions, and the addresses that they refer to.

Nothing is disassembled from its start. A search finds a place, and only the bytes around it are decoded.
"""

import re
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from felloe.binary.elf import layout as elf
from felloe.binary.pe.image import PeImage
from felloe.binary.strings import chunks_of, places_of
from felloe.blob import Reader

_PE_EXECUTABLE = 0x20000000


class CodeSection(NamedTuple):
    """A part of a file that holds instructions."""

    offsets: range
    # As the file's own pointers give it.
    address: int


class InstructionSet(Protocol):
    """How one kind of processor holds constants and addresses in its code."""

    def needles(self, text: bytes) -> set[bytes]:
        """Return bytes of which the code holds some if one of its constants holds `text`."""

    def constants(self, code: bytes, at: int) -> set[bytes]:
        """Return the constants of the instructions near the needle at `at`, as they are stored in memory."""

    def loaded_addresses(self, code: bytes, at: int, start: int) -> set[int]:
        """Return the addresses of the constants that are loaded near `at`. `start` is the code's address."""

    def references(self, code: bytes, own: range, start: int, address: int) -> Iterator[int]:
        """Yield the places in `own` at which an instruction uses `address`."""


# The instructions that build one string lie this close together.
_REACH = 384
# What follows an opcode to name a place in memory: a register, perhaps an index, and perhaps an offset.
_X86_PLACE = (
    rb"(?:[\x00-\x03\x06\x07]|[\x04\x40-\x43\x45-\x47].|\x44..|[\x05\x80-\x83\x85-\x87].{4}|\x84.{5})"
)
_X86_MOVES = [
    re.compile(rb"(?=%b)" % pattern, re.DOTALL)
    for pattern in (
        rb"[\x48\x49][\xb8-\xbf](.{8})",
        rb"[\xb8-\xbf](.{4})",
        rb"\xc7%b(.{4})" % _X86_PLACE,
        rb"\x66[\x40-\x4f]?\xc7%b(.{2})" % _X86_PLACE,
        rb"\xc6%b(.)" % _X86_PLACE,
    )
]
_X86_FROM_HERE = rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]"
_X86_LOADS = rb"\x10\x12\x16\x28\x6e\x6f\x7e\x8b\xb7"
_X86_LOAD = re.compile(rb"(?=[%b]%b(.{4}))" % (_X86_LOADS, _X86_FROM_HERE), re.DOTALL)
# A load, or `lea`.
_X86_USE = re.compile(rb"[%b\x8d]%b" % (_X86_LOADS, _X86_FROM_HERE))
# Within this much code, the upper half of the distance to an address takes only two values.
_X86_STRETCH = 1 << 16


class _X86:
    """x86 stores a constant's bytes as they are, and an address as its distance from the instruction."""

    def needles(self, text: bytes) -> set[bytes]:
        return {text}

    def constants(self, code: bytes, at: int) -> set[bytes]:
        near = code[max(0, at - _REACH) : at + _REACH]
        constants = set()
        for move in _X86_MOVES:
            constants.update(move.findall(near))
        return constants

    def loaded_addresses(self, code: bytes, at: int, start: int) -> set[int]:
        addresses = set()
        for load in _X86_LOAD.finditer(code, max(0, at - _REACH), at + _REACH):
            addresses.add(start + load.end(1) + int.from_bytes(load[1], "little", signed=True))
        return addresses

    def references(self, code: bytes, own: range, start: int, address: int) -> Iterator[int]:
        for first in range(own.start, min(own.stop, len(code)), _X86_STRETCH):
            stretch = code[first : first + _X86_STRETCH + 8]
            longest = address - start - first
            for upper in {longest >> 16, (longest >> 16) - 1}:
                for at in places_of(stretch, range(len(stretch)), struct.pack("<H", upper & 0xFFFF)):
                    distance = int.from_bytes(stretch[at - 2 : at + 2], "little", signed=True)
                    if distance == longest - at - 2 and at >= 4 and _X86_USE.match(stretch, at - 4):
                        yield first + at


_MOVZ, _MOVK, _MOVE_MASK = 0x52800000, 0x72800000, 0x7F800000
_ADD, _ADD_MASK = 0x91000000, 0xFFC00000
_ADRP, _ADRP_MASK = 0x90000000, 0x9F000000
_PAGE_BITS = 12


class _Arm64:
    """aarch64 builds a constant two bytes at a time, and an address from its page and the rest."""

    def needles(self, text: bytes) -> set[bytes]:
        needles = set()
        # The text starts at an even or an odd place of its constant.
        for start in (0, 1):
            pair = int.from_bytes(text[start : start + 2], "little")
            for position in range(4):
                needles.add(struct.pack("<I", _MOVZ | position << 21 | pair << 5)[1:3])
        return needles

    def constants(self, code: bytes, at: int) -> set[bytes]:
        if at % 4 != 1 or at + 2 >= len(code) or code[at + 2] & 0x5F != _MOVZ >> 24:
            return set()
        constants = set()
        registers: dict[int, bytearray] = {}
        for word in _words(code, at - 1 - _REACH, at - 1 + _REACH):
            if word & _MOVE_MASK not in (_MOVZ, _MOVK):
                continue
            register, position = word & 31, (word >> 21 & 3) * 2
            if word & _MOVE_MASK == _MOVZ or register not in registers:
                registers[register] = bytearray(8)
            registers[register][position : position + 2] = struct.pack("<H", word >> 5 & 0xFFFF)
            constants.add(bytes(registers[register]))
        return constants

    def loaded_addresses(self, code: bytes, at: int, start: int) -> set[int]:
        return set()

    def references(self, code: bytes, own: range, start: int, address: int) -> Iterator[int]:
        add = _ADD | address % (1 << _PAGE_BITS) << 10
        for at in places_of(code, own, struct.pack("<I", add)[2:]):
            word = int.from_bytes(code[at - 2 : at + 2], "little")
            if at % 4 != 2 or word >> 10 != add >> 10:
                continue
            first = max(0, at - 2 - _REACH)
            for index, earlier in enumerate(_words(code, first, at - 2)):
                sets_register = earlier & _ADRP_MASK == _ADRP and earlier & 31 == word >> 5 & 31
                pages = (address >> _PAGE_BITS) - ((start + first + 4 * index) >> _PAGE_BITS)
                if sets_register and (earlier >> 5 & 0x7FFFF) << 2 | earlier >> 29 & 3 == pages & 0x1FFFFF:
                    yield at


def _words(code: bytes, start: int, stop: int) -> tuple[int, ...]:
    part = code[max(0, start) : stop]
    return struct.unpack_from(f"<{len(part) // 4}I", part)


def instruction_set(architecture: str) -> InstructionSet | None:
    """Return the decoder for an architecture as platform tags spell it, if there is one."""
    if architecture in ("x86_64", "amd64", "i686", "win32"):
        return _X86()
    if architecture in ("aarch64", "arm64"):
        return _Arm64()
    return None


def code_sections(reader: Reader) -> list[CodeSection]:
    """Return the code of an ELF or PE file, in the file's order. A file of another format has none."""
    head = reader.read(0, 4)
    places = []
    if head == elf.ELF_MAGIC:
        layout = elf.ElfLayout(reader)
        for section in layout.sections:
            if section.flags & elf.SHF_EXECINSTR:
                places.append((section.offset, section.end, section.address))
        if not layout.sections:
            places = [(load.offset, load.end, load.address) for load in layout.loads if load.flags & elf.PF_X]
    elif head.startswith(b"MZ"):
        image = PeImage(reader)
        (base,) = struct.unpack_from("<24xQ" if image.is_64_bit else "<28xI", image.optional)
        for row in image.sections:
            if row.flags & _PE_EXECUTABLE:
                places.append((row.offset, row.offset + row.file_size, base + row.address))
    sections = []
    end_of_last = 0
    for start, stop, address in sorted(places):
        # Only a damaged file has sections that overlap.
        if start >= end_of_last:
            end_of_last = min(stop, reader.size)
            sections.append(CodeSection(range(start, end_of_last), address))
    return sections


def code_chunks(reader: Reader) -> Iterator[tuple[int, bytes, range]]:
    """Yield each chunk of a file's code with a margin: its address, the bytes, and the chunk's own part."""
    for section in code_sections(reader):
        for offset, code, own in chunks_of(reader, section.offsets):
            yield section.address + offset - section.offsets.start, code, own


def referenced(reader: Reader, instructions: InstructionSet, addresses: Collection[int]) -> set[int]:
    """Return those of `addresses` that the file's code uses."""
    found: set[int] = set()
    for start, code, own in code_chunks(reader):
        for address in addresses:
            if address not in found and any(instructions.references(code, own, start, address)):
                found.add(address)
        if len(found) == len(addresses):
            break
    return found

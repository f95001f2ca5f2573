"""What a Windows DLL or program says about how it is loaded."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.binary.host import HostBinary
from felloe.binary.target import System
from felloe.blob import Reader
from felloe.errors import FormatError

# Spelled as in platform tags.
_MACHINES = {0x14C: "win32", 0x8664: "amd64", 0xAA64: "arm64"}
_IMPORTS, _CERTIFICATES, _LOAD_CONFIG, _DELAYED_IMPORTS = 1, 4, 10, 13
_DEVICE_SECTIONS = (b".hip_fat", b".nv_fatb")
_MOST_IMPORTS = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Pe(HostBinary):
    """What a DLL or a Windows program says about how it is loaded."""

    system = System.WINDOWS

    # Those of `needed` that are loaded at the first call, by a search that ignores added folders.
    delayed: tuple[str, ...]
    signed: bool
    # DependentLoadFlags: if not 0, they replace the search order for this file's imports.
    load_flags: int
    linker_version: tuple[int, int]

    @property
    def needs_run_bits(self) -> bool:
        return False

    @property
    def deferred_needs(self) -> tuple[str, ...]:
        return self.delayed


class _Section(NamedTuple):
    name: bytes
    memory_size: int
    address: int
    file_size: int
    offset: int


def pe_architecture(reader: Reader) -> str:
    """Empty if the file is not PE."""
    pointer = reader.read(0x3C, 4)
    signature = reader.read(int.from_bytes(pointer, "little"), 6) if len(pointer) == 4 else b""
    if len(signature) < 6 or not signature.startswith(b"PE\0\0"):
        return ""
    machine = int.from_bytes(signature[4:], "little")
    return _MACHINES.get(machine, f"machine-{machine}")


def read_pe(reader: Reader) -> Pe:
    start = int.from_bytes(reader.read(0x3C, 4), "little") + 4
    count, optional_size, traits = struct.unpack(
        "<2xH12xHH", read_exactly(reader, start, 20, "the PE header")
    )
    optional = read_exactly(reader, start + 20, optional_size, "the optional header").ljust(240, b"\0")
    magic, major, minor = struct.unpack_from("<HBB", optional)
    if magic not in (0x10B, 0x20B):
        raise FormatError(f"its optional header has the unknown magic number {magic:#x}")
    wide = magic == 0x20B
    listed, *fields = struct.unpack_from("<33I", optional, 108 if wide else 92)
    directories = dict(enumerate(fields[: 2 * listed : 2]))
    table = read_exactly(reader, start + 20 + optional_size, 40 * count, "the section table")
    image = _Image(reader, [_Section._make(row) for row in struct.iter_unpack("<8sIIII16x", table)])

    load_flags = 0
    if config := directories.get(_LOAD_CONFIG):
        at = 78 if wide else 54
        data = image.read(config, at + 2)
        if int.from_bytes(data[:4], "little") >= at + 2:
            load_flags = int.from_bytes(data[at:], "little")
    imports = tuple(image.names(directories.get(_IMPORTS, 0), "<12xI4x"))
    delayed = tuple(
        name for name in image.names(directories.get(_DELAYED_IMPORTS, 0), "<4xI24x") if name not in imports
    )
    return Pe(
        architecture=pe_architecture(reader),
        role="library" if traits & 0x2000 else "program",
        needed=tuple(dict.fromkeys(imports + delayed)),
        delayed=delayed,
        signed=bool(directories.get(_CERTIFICATES)),
        load_flags=load_flags,
        linker_version=(major, minor),
        device_sections=tuple((s.offset, s.file_size) for s in image.sections if s.name in _DEVICE_SECTIONS),
    )


class _Image:
    def __init__(self, reader: Reader, sections: list[_Section]) -> None:
        self._reader = reader
        self.sections = sections
        for section in sections:
            if section.file_size and (end := section.offset + section.file_size) > reader.size:
                raise FormatError(f"it is cut short: a section should end at byte {end} of {reader.size}")

    def read(self, address: int, size: int) -> bytes:
        for section in self.sections:
            if 0 <= (inside := address - section.address) < max(section.memory_size, section.file_size):
                stored = max(0, min(size, section.file_size - inside))
                return self._reader.read(section.offset + inside, stored).ljust(size, b"\0")
        raise FormatError(f"a table is at address {address:#x}, which no section holds")

    def names(self, address: int, fields: str) -> Iterator[str]:
        """The DLL names in a table of import descriptors."""
        if not address:
            return
        table = self.read(address, _MOST_IMPORTS * struct.calcsize(fields))
        for (name,) in struct.iter_unpack(fields, table):
            if not name:
                return
            yield self.read(name, 260).partition(b"\0")[0].decode("latin-1")
        raise FormatError("its import table has no end")

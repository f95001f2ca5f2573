"""Which GPU targets a file holds code for, and how many of its bytes each takes."""

import re
import struct
import sys
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from felloe.binary.bounded import read_exactly
from felloe.binary.elf import layout as elf
from felloe.blob import BytesBlob, Reader
from felloe.errors import FormatError

_BUNDLE, _COMPRESSED_BUNDLE, _FATBIN = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB", b"\x50\xed\x55\xba"
_MAGIC = re.compile(b"|".join((_BUNDLE, _COMPRESSED_BUNDLE + b"[\x01-\x03]\0", _FATBIN)))
# A bundle's list of entries lies within this many bytes of its start.
_BUNDLE_HEAD = 1 << 16
_PTX, _SASS = 1, 2
_ARCHITECTURE_SPECIFIC, _FAMILY_SPECIFIC = 1 << 20, 1 << 21
# Code objects before version 4 give their target only as a number in the header.
_AMDGPU_MACHINES = {
    0x28: "gfx801",
    0x29: "gfx802",
    0x2A: "gfx803",
    0x2B: "gfx810",
    0x2C: "gfx900",
    0x2D: "gfx902",
    0x2E: "gfx904",
    0x2F: "gfx906",
    0x30: "gfx908",
    0x31: "gfx909",
    0x32: "gfx90c",
    0x33: "gfx1010",
    0x34: "gfx1011",
    0x35: "gfx1012",
    0x36: "gfx1030",
    0x37: "gfx1031",
    0x38: "gfx1032",
    0x39: "gfx1033",
    0x3D: "gfx1035",
    0x3E: "gfx1034",
    0x3F: "gfx90a",
    0x40: "gfx940",
    0x41: "gfx1100",
    0x42: "gfx1013",
    0x43: "gfx1150",
    0x44: "gfx1103",
    0x45: "gfx1036",
    0x46: "gfx1101",
    0x47: "gfx1102",
    0x48: "gfx1200",
    0x4A: "gfx1151",
    0x4B: "gfx941",
    0x4C: "gfx942",
    0x4E: "gfx1201",
    0x4F: "gfx950",
}


@dataclass(frozen=True, slots=True)
class GpuFile:
    """An offload bundle or fat binary that lies in a file of its own."""


def is_gpu_file(head: bytes) -> bool:
    return _MAGIC.match(head) is not None


def container_targets(reader: Reader, ranges: Iterable[tuple[int, int]]) -> Counter[str]:
    """The targets in ranges (offset, size) that each hold a run of bundles or fat binaries."""
    targets: Counter[str] = Counter()
    for offset, size in ranges:
        end = min(offset + size, reader.size)
        while offset < end:
            window = reader.read(offset, min(4096, end - offset))
            if not (match := _MAGIC.search(window)):
                offset += max(1, len(window) - len(_BUNDLE))
                continue
            offset += match.start()
            read = _fatbin if match[0] == _FATBIN else _bundle if match[0] == _BUNDLE else _compressed_bundle
            found, length = read(reader, offset)
            if offset + length > end:
                raise FormatError(f"the GPU code at byte {offset} runs past its section")
            targets.update(found)
            offset += length
    return targets


def code_object_target(reader: Reader) -> str | None:
    """The target of a GPU ELF file."""
    layout = elf.Layout(reader)
    flags, abi = layout.header.flags, layout.header.ident[8]
    if layout.architecture == "cuda":
        return (
            f"sm_{flags >> 8 & 0xFF}{_cubin_suffix(layout)}"
            if abi >= 8
            else f"sm_{flags & 0xFF}{'a' * bool(flags & 0x800)}"
        )
    if layout.architecture != "amdgpu":
        return None
    name = _AMDGPU_MACHINES.get(flags & 0xFF)
    if name is None:
        notes = [section for section in layout.sections if section.type == elf.SHT_NOTE][:4]
        tails = (reader.read(max(note.offset, note.end - 4096), 4096) for note in notes)
        match = re.search(rb"amdhsa--(gfx[0-9a-z-]+)", b"".join(tails))
        return (match and match[1].decode() + _amdgpu_features(flags)) or None
    return name + (_amdgpu_features(flags) if abi >= 2 else "")


def _amdgpu_features(flags: int) -> str:
    settings = (("sramecc", flags >> 10 & 3), ("xnack", flags >> 8 & 3))
    return "".join(f":{feature}{'-+'[value - 2]}" for feature, value in settings if value >= 2)


def _cubin_suffix(layout: elf.Layout) -> str:
    """Newer cubins keep the `a` or `f` of their target only in the assembler's recorded options."""
    for name, section in zip(layout.section_names, layout.sections, strict=True):
        if name == ".note.nv.tkinfo":
            match = re.search(
                rb"-arch sm_\d+([af])", layout.reader.read(section.offset, min(section.size, 4096))
            )
            return match[1].decode() if match else ""
    return ""


def _bundle(reader: Reader, start: int) -> tuple[Counter[str], int]:
    at = start + len(_BUNDLE)
    (count,) = struct.unpack("<Q", read_exactly(reader, at, 8, "an offload bundle"))
    at += 8
    targets: Counter[str] = Counter()
    length = 0
    for _ in range(count):
        offset, size, id_size = struct.unpack("<3Q", read_exactly(reader, at, 24, "an offload bundle"))
        if at + 24 + id_size - start > _BUNDLE_HEAD:
            raise FormatError(f"the offload bundle at byte {start} has a damaged list of entries")
        name = read_exactly(reader, at + 24, id_size, "an offload bundle").decode("latin-1")
        at += 24 + id_size
        length = max(length, offset + size)
        # The id is KIND-TRIPLE-TARGET; a generic target has dashes of its own.
        if size and (match := re.search(r"-(gfx\d.*|sm_\d+[af]?|amdgcnspirv)$", name)):
            targets[match[1]] += size
    return targets, max(length, at - start)


def _compressed_bundle(reader: Reader, start: int) -> tuple[Counter[str], int]:
    """Only the list of entries is unpacked. Each target is charged its share of the packed size."""
    head = reader.read(start, 32).ljust(32, b"\0")
    version, method = struct.unpack_from("<HH", head, 4)
    header_size = {1: 20, 2: 24, 3: 32}[version]
    stated = 0 if version == 1 else int.from_bytes(head[8 : 12 if version == 2 else 16], "little")
    decoder, errors = _decoder(method)
    at, unpacked = start + header_size, b""
    try:
        # Version 1 states no size, so it has to be unpacked to its end.
        while not decoder.eof and (not stated or len(unpacked) < _BUNDLE_HEAD):
            data = getattr(decoder, "unconsumed_tail", b"")
            if not data and getattr(decoder, "needs_input", True):
                data = reader.read(at, 1 << 16)
                at += len(data)
                if not data:
                    raise FormatError(f"the compressed bundle at byte {start} is cut short")
            unpacked += decoder.decompress(data, _BUNDLE_HEAD)[: _BUNDLE_HEAD - len(unpacked)]
    except errors as error:
        raise FormatError(f"the compressed bundle at byte {start} is damaged: {error}") from error
    length = stated or at - len(decoder.unused_data) - start
    if not unpacked.startswith(_BUNDLE) or length < header_size:
        raise FormatError(f"the compressed bundle at byte {start} holds no bundle")
    sizes, _ = _bundle(BytesBlob(unpacked), 0)
    return Counter({target: max(1, length * size // sizes.total()) for target, size in sizes.items()}), length


def _decoder(method: int) -> tuple[Any, type[Exception]]:
    if method == 0:
        return zlib.decompressobj(), zlib.error
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor(), zstd.ZstdError


def _fatbin(reader: Reader, start: int) -> tuple[Counter[str], int]:
    header_size, size = struct.unpack("<6xHQ", read_exactly(reader, start, 16, "a fat binary"))
    targets: Counter[str] = Counter()
    at, end = start + header_size, start + header_size + size
    while at < end:
        entry = read_exactly(reader, at, 48, "a fat binary's entry")
        kind, entry_header, payload, number, flags = struct.unpack("<H2xIQ12xI8xQ", entry)
        if entry_header < 48:
            raise FormatError(f"the fat binary at byte {start} has a damaged entry")
        suffix = "a" if flags & _ARCHITECTURE_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
        if kind in (_PTX, _SASS):
            targets[f"{'sm' if kind == _SASS else 'compute'}_{number}{suffix}"] += entry_header + payload
        at += entry_header + payload
    return targets, max(16, end - start)

"""What a Windows DLL or program says about how it is loaded, and what makes Windows refuse it."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from felloe.binary.bounded import align_up
from felloe.binary.host import HostBinary, System
from felloe.binary.pe.image import CERTIFICATES, DELAYED_IMPORTS, IMPORTS, PeImage
from felloe.binary.pe.symbols import PeExports
from felloe.blob import Reader
from felloe.errors import FormatError

# Spelled as in platform tags.
_MACHINES = {0x14C: "win32", 0x8664: "amd64", 0xAA64: "arm64"}
_DEVICE_SECTIONS = (b".hip_fat", b".nv_fatb")
_IS_DLL = 0x2000

_EXECUTABLE_IMAGE, _FORCE_INTEGRITY = 0x2, 0x80
_I386, _ARM = 0x14C, 0x1C4


@dataclass(frozen=True, slots=True, kw_only=True)
class Pe(HostBinary):
    """What a DLL or a Windows program says about how it is loaded."""

    system = System.WINDOWS

    # Those of `needed` that are loaded at the first call, by a search that ignores added folders.
    delayed: tuple[str, ...]
    # The DLLs that its exports are forwarded to. Those names cannot be edited, so the DLLs must keep them.
    forwarded: tuple[str, ...]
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


def pe_architecture(reader: Reader) -> str:
    """Return the architecture that the file's header states, or "" if the file is not PE."""
    pointer = reader.read(0x3C, 4)
    if len(pointer) < 4:
        return ""
    signature = reader.read(int.from_bytes(pointer, "little"), 6)
    if len(signature) < 6 or not signature.startswith(b"PE\0\0"):
        return ""
    machine = int.from_bytes(signature[4:], "little")
    return _MACHINES.get(machine, f"machine-{machine}")


def read_pe(reader: Reader) -> Pe:
    """Read a PE file's headers and imports. Raises FormatError if the file is damaged."""
    architecture = pe_architecture(reader)
    image = PeImage(reader)
    load_flags = 0
    flags_address = image.load_flags_address()
    if flags_address is not None:
        (load_flags,) = image.numbers("H", flags_address, 1)
    imports = [descriptor.dll for descriptor in image.descriptors(IMPORTS)]
    at_once = {name.lower() for name in imports}
    delayed = [each.dll for each in image.descriptors(DELAYED_IMPORTS) if each.dll.lower() not in at_once]
    device_sections = [section for section in image.sections if section.name in _DEVICE_SECTIONS]
    certificate_offset, _ = image.directory(CERTIFICATES)
    return Pe(
        architecture=architecture,
        role="library" if image.characteristics & _IS_DLL else "program",
        needed=tuple(dict.fromkeys(imports + delayed)),
        delayed=tuple(delayed),
        forwarded=_forwarded_dlls(image),
        signed=certificate_offset != 0,
        load_flags=load_flags,
        linker_version=(image.optional[2], image.optional[3]),
        device_sections=tuple((section.offset, section.file_size) for section in device_sections),
    )


def _forwarded_dlls(image: PeImage) -> tuple[str, ...]:
    try:
        forwarders = PeExports(image).forwarders()
    except FormatError:
        # Windows loads a file whose exports are damaged. The check of symbols reports it.
        return ()
    return tuple(dict.fromkeys(forwarder.dll for forwarder in forwarders))


def header_refusals(reader: Reader) -> Iterator[str]:
    """Yield each rule of the PE format that the file breaks, and that the loader insists on."""
    image = PeImage(reader)
    (machine,) = struct.unpack_from("<H", image.header)
    alignment, image_size, dll_traits = struct.unpack_from("<I20xI10xH", image.optional, 32)
    if not image.characteristics & _EXECUTABLE_IMAGE:
        yield "it is not marked as an executable image, as after a link that failed"
    if image.is_64_bit == (machine in (_I386, _ARM)):
        yield "its optional header is for another word size than its machine"
    if dll_traits & _FORCE_INTEGRITY and not image.directory(CERTIFICATES)[1]:
        yield "it was linked with /INTEGRITYCHECK, and is not signed"
    if not alignment or alignment & (alignment - 1):
        yield f"its section alignment, {alignment:#x}, is no power of two"
        return
    for low, high in pairwise(image.sections):
        if high.address != align_up(low.memory_end, alignment):
            yield f"its sections at {low.address:#x} and {high.address:#x} are not adjacent"
            return
    if image.sections and image.sections[-1].memory_end > align_up(image_size, alignment):
        yield "its last section ends beyond the size that it states"

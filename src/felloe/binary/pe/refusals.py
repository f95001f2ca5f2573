"""What in a DLL's headers makes Windows refuse it."""

import struct
from collections.abc import Iterator
from itertools import pairwise

from felloe.binary.bounded import align_up
from felloe.binary.pe.image import CERTIFICATES, Image
from felloe.blob import Reader

_EXECUTABLE_IMAGE, _FORCE_INTEGRITY = 0x2, 0x80
_I386, _ARM = 0x14C, 0x1C4


def header_refusals(reader: Reader) -> Iterator[str]:
    """Yield each rule of the PE format that the file breaks, and that the loader insists on."""
    image = Image(reader)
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

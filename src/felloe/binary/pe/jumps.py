"""The addresses that Windows calls in a PE file, and whether there is code at each."""

import struct
from collections.abc import Iterator

from felloe.binary.jumps import Jump
from felloe.binary.pe.image import MANAGED_CODE, THREAD_STORAGE, PeImage
from felloe.blob import Reader

_EXECUTABLE_SECTION = 0x20000000
_NX_COMPATIBLE = 0x100
_MOST_CALLBACKS = 1 << 10


def stray_jumps(reader: Reader) -> Iterator[Jump]:
    """Yield the addresses that Windows calls, and at which the file has no code."""
    image = PeImage(reader)
    (dll_traits,) = struct.unpack_from("<H", image.optional, 70)
    # Windows may let a 32-bit file run its data, unless the file says that it does not.
    may_run_data = not image.is_64_bit and not dll_traits & _NX_COMPATIBLE
    code = []
    for section in image.sections:
        if section.flags & _EXECUTABLE_SECTION or may_run_data:
            code.append(range(section.address, max(section.memory_end, section.address + section.file_size)))
    for jump in _jumps(image):
        if not any(jump.address in each for each in code):
            yield jump


def _jumps(image: PeImage) -> Iterator[Jump]:
    (entry,) = struct.unpack_from("<I", image.optional, 16)
    # A DLL need not have an entry point, and that of a .NET assembly is not used.
    if entry and not image.directory(MANAGED_CODE)[0]:
        yield Jump("entry point", entry)
    directory, _ = image.directory(THREAD_STORAGE)
    if not directory:
        return
    word, word_size = ("Q", 8) if image.is_64_bit else ("I", 4)
    # These addresses, unlike the others, include the image's base.
    (base,) = struct.unpack_from(f"<{word}", image.optional, 32 - word_size)
    callbacks = image.numbers(word, directory, 4)[3]
    if not callbacks:
        return
    for index in range(_MOST_CALLBACKS):
        (callback,) = image.numbers(word, callbacks - base + index * word_size, 1)
        if not callback:
            return
        yield Jump("TLS callback", callback - base)

"""Finding out whether a file's own code takes the address of one of its tables.

Such an address is fixed when the file is linked, so the code would go on reading the old place if the table
moved. Only x86-64 code is searched.
"""

from collections.abc import Iterator

from felloe.binary.elf import layout as elf
from felloe.blob import CHUNK

# Within this many bytes of code, the upper half of a displacement to one place takes at most three values.
_WINDOW = 1 << 16
# The bits of a ModRM byte that mean "relative to the next instruction".
_MODRM_MASK, _RIP_RELATIVE = 0xC7, 0x05
# An instruction may end with a constant of one of these sizes, after its displacement.
_CONSTANT_SIZES = (0, 1, 4)


def refers_to(layout: elf.Layout, addresses: range) -> bool | None:
    """Tell whether code or a relocation refers to one of a few `addresses`. None if that cannot be told."""
    if layout.architecture != "x86_64":
        return None
    pointer = addresses.start.to_bytes(8, "little")
    for section in layout.sections:
        if section.type == elf.SHT_RELA and any(pointer in part for _, part in _parts(layout, section)):
            return True
    for place in _code(layout):
        for address, code in _parts(layout, place):
            # A program with fixed addresses spells them out.
            if layout.header.type == elf.ET_EXEC and pointer[:4] in code:
                return True
            if _has_relative_reference(code, address, addresses):
                return True
    return False


def _code(layout: elf.Layout) -> list[elf.Section] | list[elf.Segment]:
    if layout.sections:
        return [section for section in layout.sections if section.flags & elf.SHF_EXECINSTR]
    return [load for load in layout.loads if load.flags & elf.PF_X]


def _parts(layout: elf.Layout, place: elf.Section | elf.Segment) -> Iterator[tuple[int, bytes]]:
    """Yield the address and bytes of each chunk. They overlap, so that no value is cut in two."""
    end = min(place.end, layout.reader.size)
    for offset in range(place.offset, end, CHUNK):
        yield place.address + offset - place.offset, layout.reader.read(offset, min(CHUNK + 8, end - offset))


def _has_relative_reference(code: bytes, address: int, targets: range) -> bool:
    for window in range(0, len(code), _WINDOW):
        largest = targets.stop - (address + window)
        smallest = targets.start - (address + window + _WINDOW + 8)
        for upper_half in range(smallest >> 16, (largest >> 16) + 1):
            needle = (upper_half & 0xFFFF).to_bytes(2, "little")
            found = code.find(needle, window + 2, window + _WINDOW + 3)
            while found >= 0:
                if _is_reference_at(code, found - 2, address, targets):
                    return True
                found = code.find(needle, found + 1, window + _WINDOW + 3)
    return False


def _is_reference_at(code: bytes, position: int, address: int, targets: range) -> bool:
    if not position or code[position - 1] & _MODRM_MASK != _RIP_RELATIVE:
        return False
    displacement = int.from_bytes(code[position : position + 4], "little", signed=True)
    target = address + position + 4 + displacement
    return any(target + size in targets for size in _CONSTANT_SIZES)

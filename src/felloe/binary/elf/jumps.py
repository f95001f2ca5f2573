"""The addresses that the loader calls in an ELF file, and whether there is code at each.

A slot of an array that is filled from a symbol is passed over, since another file may define that.
"""

from bisect import bisect_left
from collections.abc import Iterator

from felloe.binary.elf import layout as elf
from felloe.binary.jumps import Jump
from felloe.blob import Reader

_DT_INIT, _DT_FINI, _DT_RELR, _DT_RELACOUNT = 12, 13, 36, 0x6FFFFFF9
_FUNCTIONS = (("DT_INIT", _DT_INIT, False), ("DT_FINI", _DT_FINI, True))
# Each array's name, the tags of its address and size, and whether it is for the exit.
_ARRAYS = (
    ("DT_PREINIT_ARRAY", 32, 33, False),
    ("DT_INIT_ARRAY", 25, 27, False),
    ("DT_FINI_ARRAY", 26, 28, True),
)
_MOST_SLOTS = 1 << 16
_PPC64_ABI_MASK, _PPC64_ELF_V2 = 3, 2


def stray_jumps(reader: Reader, *, is_program: bool) -> Iterator[Jump]:
    """Yield the addresses that the loader calls, and at which the file has no code."""
    layout = elf.ElfLayout(reader)
    # Other processors have kinds of function pointer of their own.
    if layout.architecture not in elf.ARCHITECTURES.values():
        return
    code = _code_ranges(layout)
    for jump in _jumps(layout, is_program):
        address = _first_instruction(layout, jump.address)
        if address is not None and not any(address in each for each in code):
            yield jump


def _jumps(layout: elf.ElfLayout, is_program: bool) -> Iterator[Jump]:
    tags = layout.tags
    # A library that can also be run may look like a program. Without an entry point, it is none.
    if is_program and layout.header.entry:
        yield Jump("entry point", layout.header.entry)
    for name, tag, is_at_exit in _FUNCTIONS:
        if tags.get(tag):
            yield Jump(name, tags[tag], is_at_exit)
    for name, address_tag, size_tag, is_at_exit in _ARRAYS:
        count = min(tags.get(size_tag, 0) // (8 if layout.wide else 4), _MOST_SLOTS)
        if count and address_tag in tags:
            for address in _pointers(layout, tags[address_tag], count):
                yield Jump(f"function in {name}", address, is_at_exit)


def _first_instruction(layout: elf.ElfLayout, pointer: int) -> int | None:
    """Return where a function's code starts, or None if that is known only once the file is loaded."""
    if layout.architecture == "armv7l":
        # The lowest bit selects the Thumb instructions.
        return pointer & ~1
    has_descriptors = layout.header.flags & _PPC64_ABI_MASK != _PPC64_ELF_V2
    if layout.architecture == "ppc64" and has_descriptors and _is_in_file(layout, pointer):
        return next(iter(_pointers(layout, pointer, 1)), None)
    return pointer


def _is_in_file(layout: elf.ElfLayout, address: int) -> bool:
    return any(0 <= address - load.address < load.file_size for load in layout.loads)


def _code_ranges(layout: elf.ElfLayout) -> list[range]:
    """Return the addresses that hold code.

    An executable segment may also hold the headers and constants, so its sections decide if it has any.
    """
    header = layout.header
    ranges = []
    for load in layout.loads:
        if not load.flags & elf.PF_X:
            continue
        end = load.address + load.file_size
        sections = [
            each for each in layout.sections if each.flags & elf.SHF_ALLOC and load.covers(each.address)
        ]
        code = [section for section in sections if section.flags & elf.SHF_EXECINSTR]
        for section in code:
            ranges.append(range(section.address, min(section.address + section.size, end)))
        if not code:
            start = load.address
            if load.offset == 0 and header.phoff == header.ehsize:
                start += header.phoff + header.phnum * header.phentsize
            ranges.append(range(start, end))
    return ranges


def _pointers(layout: elf.ElfLayout, address: int, count: int) -> list[int]:
    """Return the addresses in the file itself that `count` slots hold once it is relocated."""
    tags = layout.tags
    is_in_place = layout.header.type == elf.ET_EXEC or elf.DT_RELA not in tags or _DT_RELR in tags
    values = _relative_addends(layout, address, count)
    if is_in_place and not values:
        what = "an array of functions"
        values = list(layout.table(f"{count}{layout.word}", layout.offset_of(address, what), 1, what)[0])
    # Old toolchains mark an array's ends with these.
    markers = (0, (1 << (64 if layout.wide else 32)) - 1)
    return [value for value in values if value not in markers]


def _relative_addends(layout: elf.ElfLayout, address: int, count: int) -> list[int]:
    """Return what relative relocations put into some slots.

    Linkers put those first and sort them, so a few reads find them among a large library's million.
    """
    total = layout.tags.get(_DT_RELACOUNT, 0)
    if not total or elf.DT_RELA not in layout.tags:
        return []
    what, word_size = "the relocations", 8 if layout.wide else 4
    table = layout.offset_of(layout.tags[elf.DT_RELA], what)
    total = min(total, layout.tags.get(elf.DT_RELASZ, 0) // (3 * word_size), layout.reader.size)

    def rows(first: int, number: int) -> list[tuple[int, ...]]:
        return layout.table(f"3{layout.word}", table + first * 3 * word_size, number, what)

    first = bisect_left(range(total), address, key=lambda index: rows(index, 1)[0][0])
    slots = range(address, address + count * word_size)
    return [addend for slot, _, addend in rows(first, min(count, total - first)) if slot in slots]

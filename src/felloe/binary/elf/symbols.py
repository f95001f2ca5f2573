"""What an ELF file imports, and the symbol versions that it needs and defines."""

import struct
from collections.abc import Iterator
from itertools import compress
from operator import not_
from typing import NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.binary.elf import layout as elf
from felloe.errors import FormatError

_WEAK_VERSION, _WEAK_SYMBOL = 2, 2
# A version's index has 15 bits, which bounds every honest chain.
_MOST_VERSIONS = 1 << 15


class VersionNeed(NamedTuple):
    file: str
    # Where the record's `file` field lies, for an editor.
    file_field: int
    version: str
    number: int
    weak: bool


def version_needs(layout: elf.Layout) -> list[VersionNeed]:
    """Return each version that the file needs, with the library that should define it."""
    if elf.DT_VERNEED not in layout.tags:
        return []
    needs: list[VersionNeed] = []
    first = layout.offset_of(layout.tags[elf.DT_VERNEED], "the version needs")
    for at, (_, _, file, aux, _) in _chain(layout, "HHIII", first):
        for _, (_, flags, number, name, _) in _chain(layout, "IHHII", at + aux):
            weak = bool(flags & _WEAK_VERSION)
            needs.append(VersionNeed(layout.string(file), at + 4, layout.string(name), number & 0x7FFF, weak))
            if len(needs) > _MOST_VERSIONS:
                raise FormatError("its version needs have no end")
    return needs


def version_names(layout: elf.Layout) -> dict[int, str]:
    """Return the versions that the file defines, by the index that its symbols refer to them with."""
    if elf.DT_VERDEF not in layout.tags:
        return {}
    first = layout.offset_of(layout.tags[elf.DT_VERDEF], "the version definitions")
    names = {}
    for at, (_, _, index, _, _, aux, _) in _chain(layout, "HHHHIII", first):
        (name,) = layout.table("I", at + aux, 1, "a version definition")[0]
        names[index] = layout.string(name)
    return names


def version_definitions(layout: elf.Layout) -> frozenset[str]:
    """Return the names of the versions that the file defines."""
    return frozenset(version_names(layout).values())


def imported_symbols(layout: elf.Layout, needs: list[VersionNeed]) -> tuple[dict[str, str], frozenset[str]]:
    """Return each symbol taken from elsewhere, with its version or ""; and which of them are weak."""
    count = _symbol_count(layout) if elf.DT_SYMTAB in layout.tags else 0
    if not count:
        return {}, frozenset()
    # Name and info: the other fields are skipped.
    entry = struct.Struct(layout.order + ("IB19x" if layout.wide else "I8xB3x"))
    what = "the dynamic symbols"
    at = layout.offset_of(layout.tags[elf.DT_SYMTAB], what)
    table = read_exactly(layout.reader, at, count * entry.size, what)
    numbers = (0,) * count
    if elf.DT_VERSYM in layout.tags:
        at = layout.offset_of(layout.tags[elf.DT_VERSYM], "the symbol versions")
        numbers = layout.table(f"{count}H", at, 1, "the symbol versions")[0]
    versions = {need.number: need.version for need in needs}
    # Nearly all symbols are definitions, so they are sifted without a Python loop.
    sections = memoryview(table).cast("H")[3 if layout.wide else 7 :: entry.size // 2]
    chosen = set(compress(range(count), map(not_, sections)))
    # A program's copy of a library's variable is defined, yet needs a version.
    chosen.update(compress(range(count), map(versions.__contains__, numbers)))
    fields = ((*entry.unpack_from(table, index * entry.size), numbers[index]) for index in sorted(chosen))
    rows = [(layout.string(name), info, number) for name, info, number in fields if name]
    imports = {name: versions.get(number & 0x7FFF, "") for name, _, number in rows}
    return imports, frozenset(name for name, info, _ in rows if info >> 4 == _WEAK_SYMBOL)


def _chain(layout: elf.Layout, fields: str, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records whose last field is the distance to the next."""
    for _ in range(_MOST_VERSIONS):
        record = layout.table(fields, at, 1, "a version record")[0]
        yield at, record
        if not record[-1]:
            return
        at += record[-1]
    raise FormatError("its version records have no end")


def _symbol_count(layout: elf.Layout) -> int:
    for section in layout.sections:
        if section.type == elf.SHT_DYNSYM:
            return section.size // (24 if layout.wide else 16)
    for tag in (elf.DT_HASH, elf.DT_GNU_HASH):
        if tag in layout.tags:
            # The second word is the symbol count, or the count of unhashed ones, which imports are.
            return layout.table(
                "II", layout.offset_of(layout.tags[tag], "the hash table"), 1, "the hash table"
            )[0][1]
    return 0

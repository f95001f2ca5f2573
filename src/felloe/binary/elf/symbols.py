"""What an ELF file imports and exports, and the symbol versions that it needs and defines.

Exports are looked up through the file's hash table, as the loader does. A large library exports 100,000 names
of which one extension needs a few hundred, so no name is decoded until it is asked for. Each table may take
up to 256 MiB.
"""

import struct
import sys
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from operator import not_
from typing import Literal, NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.binary.elf import layout as elf
from felloe.blob import Reader
from felloe.errors import FormatError

_WEAK_VERSION, _WEAK_SYMBOL = 2, 2
# A version's index has 15 bits, which bounds every honest chain.
_MOST_VERSIONS = 1 << 15

_UNDEFINED, _ABSOLUTE = 0, 0xFFF1
_GLOBAL, _WEAK, _UNIQUE = 1, 2, 10
_SECTION_TYPE, _FILE_TYPE, _THREAD_LOCAL_TYPE = 3, 4, 6
# A plain function, and one that is chosen as the library loads.
_FUNCTION_TYPES = (2, 10)
_INTERNAL, _HIDDEN = 1, 2
_NOT_DEFAULT = 0x8000
# The tags of the address and the size of each table of relocations.
_DT_RELA, _DT_RELASZ, _DT_REL, _DT_RELSZ, _DT_JMPREL, _DT_PLTRELSZ, _DT_PLTREL = 7, 8, 17, 18, 23, 2, 20
_WORD_MASK = 0xFFFFFFFF


class VersionNeed(NamedTuple):
    file: str
    # Where the record's `file` field lies, for an editor.
    file_field: int
    version: str
    number: int
    weak: bool


def version_needs(layout: elf.ElfLayout) -> list[VersionNeed]:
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


def version_names(layout: elf.ElfLayout) -> dict[int, str]:
    """Return the versions that the file defines, by the index that its symbols refer to them with."""
    if elf.DT_VERDEF not in layout.tags:
        return {}
    first = layout.offset_of(layout.tags[elf.DT_VERDEF], "the version definitions")
    names = {}
    for at, (_, _, index, _, _, aux, _) in _chain(layout, "HHHHIII", first):
        (name,) = layout.table("I", at + aux, 1, "a version definition")[0]
        names[index] = layout.string(name)
    return names


def version_definitions(layout: elf.ElfLayout) -> frozenset[str]:
    """Return the names of the versions that the file defines."""
    return frozenset(version_names(layout).values())


def imported_symbols(
    layout: elf.ElfLayout, needs: list[VersionNeed]
) -> tuple[dict[str, str], frozenset[str]]:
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
    imports, weak = {}, set()
    for index in sorted(chosen):
        name_offset, info = entry.unpack_from(table, index * entry.size)
        if name_offset:
            name = elf.string_at(layout.strings, name_offset)
            imports[name] = versions.get(numbers[index] & 0x7FFF, "")
            if info >> 4 == _WEAK_SYMBOL:
                weak.add(name)
    return imports, frozenset(weak)


def _chain(layout: elf.ElfLayout, fields: str, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records whose last field is the distance to the next."""
    for _ in range(_MOST_VERSIONS):
        record = layout.table(fields, at, 1, "a version record")[0]
        yield at, record
        if not record[-1]:
            return
        at += record[-1]
    raise FormatError("its version records have no end")


def _symbol_count(layout: elf.ElfLayout) -> int:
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


class Definition(NamedTuple):
    """One definition of a name. A library may have several, of different versions."""

    # Empty if it has none.
    version: str
    # The version's position in the library: 2 is the oldest, and 0 or 1 means no version.
    version_index: int
    # It is what a new link would choose: `name@@version`, or a name without a version.
    is_default: bool
    is_weak: bool


class Export(NamedTuple):
    """One exported symbol, with all that a linker or a loader takes from it but its address."""

    name: str
    definition: Definition
    kind: Literal["function", "data", "thread-local"] = "function"
    size: int = 0


class _Symbol(NamedTuple):
    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


@lru_cache(maxsize=1 << 16)
def gnu_hash(name: bytes) -> int:
    """Return the hash of DT_GNU_HASH, which reads the bytes as digits in base 33."""
    value = 5381
    for start in range(0, len(name), 512):
        piece = name[start : start + 512]
        # Each half of a byte is a valid digit, so int() can do the loop, ten times as fast as Python.
        halves = piece.hex()
        digits = 16 * int(halves[::2], 33) + int(halves[1::2], 33)
        value = (value * pow(33, len(piece), 1 << 32) + digits) & _WORD_MASK
    return value


@lru_cache(maxsize=1 << 16)
def sysv_hash(name: bytes) -> int:
    """Return the hash of DT_HASH."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


class ElfExports:
    """The symbols that one library or program offers to others. Raises FormatError if they are damaged."""

    def __init__(self, reader: Reader) -> None:
        # The tables are copied out, since a reader of a wheel's member may hold all of that member.
        layout = elf.ElfLayout(reader)
        self._is_wide = layout.wide
        self._entry = struct.Struct(layout.order + ("IBBHQQ" if layout.wide else "IIIBBH"))
        self._table: _GnuTable | _SysvTable | None = None
        if elf.DT_GNU_HASH in layout.tags:
            self._table = _GnuTable(layout)
        elif elf.DT_HASH in layout.tags:
            self._table = _SysvTable(layout)
        self._count = self._table.symbol_count if self._table else 0
        self._symbols = self._strings = b""
        self._version_indexes: array[int] | None = None
        self._version_names = version_names(layout)
        if not self._count:
            return
        if elf.DT_SYMTAB not in layout.tags:
            raise FormatError("it has a hash table and no symbols")
        what = "the dynamic symbols"
        offset = layout.offset_of(layout.tags[elf.DT_SYMTAB], what)
        self._symbols = read_exactly(reader, offset, self._count * self._entry.size, what)
        self._strings = layout.strings
        if elf.DT_VERSYM in layout.tags:
            what = "the symbol versions"
            offset = layout.offset_of(layout.tags[elf.DT_VERSYM], what)
            self._version_indexes = _read_array(layout, "H", offset, self._count, what)

    def definitions(self, name: str) -> list[Definition]:
        """Return each definition of `name` that the loader can find."""
        if self._table is None:
            return []
        encoded = name.encode("utf-8", "surrogateescape")
        found = []
        for index in self._table.candidates(encoded):
            symbol = self._symbol(index)
            if _is_exported(symbol) and self._strings.startswith(encoded + b"\0", symbol.name):
                found.append(self._definition(index, symbol))
        return found

    def __contains__(self, name: str) -> bool:
        return bool(self.definitions(name))

    def names_containing(self, text: str) -> Iterator[str]:
        """Yield the exported names that hold `text`, without decoding the others."""
        strings, needle = self._strings, text.encode("utf-8", "surrogateescape")
        at = strings.find(needle)
        while at >= 0:
            name = elf.string_at(self._strings, strings.rfind(b"\0", 0, at) + 1)
            if name in self:
                yield name
            at = strings.find(needle, strings.index(b"\0", at) + 1)

    def names(self) -> Iterator[str]:
        """Yield every exported name. This is the slow way."""
        for index in range(self._count):
            symbol = self._symbol(index)
            if symbol.name and _is_exported(symbol):
                yield elf.string_at(self._strings, symbol.name)

    def exports(self) -> Iterator[Export]:
        """Yield every exported function and variable. This is slow too."""
        for index in range(self._count):
            symbol = self._symbol(index)
            name = elf.string_at(self._strings, symbol.name)
            # Each version has a symbol of its own name, which nothing refers to.
            if not name or not _is_exported(symbol) or name in self._version_names.values():
                continue
            kind: Literal["function", "data", "thread-local"] = "data"
            if symbol.info & 15 in _FUNCTION_TYPES:
                kind = "function"
            elif symbol.info & 15 == _THREAD_LOCAL_TYPE:
                kind = "thread-local"
            yield Export(name, self._definition(index, symbol), kind, symbol.size)

    def _symbol(self, index: int) -> _Symbol:
        fields = self._entry.unpack_from(self._symbols, index * self._entry.size)
        if self._is_wide:
            return _Symbol(*fields)
        name, value, size, info, other, section = fields
        return _Symbol(name, info, other, section, value, size)

    def _definition(self, index: int, symbol: _Symbol) -> Definition:
        is_weak = symbol.info >> 4 == _WEAK
        if self._version_indexes is None:
            return Definition("", 0, True, is_weak)
        stored = self._version_indexes[index]
        number = stored & ~_NOT_DEFAULT
        # Version 1 is the file's own name, which no symbol can ask for.
        version = self._version_names.get(number, "") if number > 1 else ""
        return Definition(version, number, not stored & _NOT_DEFAULT, is_weak)


def relocation_infos(layout: elf.ElfLayout) -> set[tuple[int, int]]:
    """Return the symbol's index and the type of each dynamic relocation."""
    tags = layout.tags
    tables = [
        (_DT_RELA, _DT_RELASZ, True),
        (_DT_REL, _DT_RELSZ, False),
        (_DT_JMPREL, _DT_PLTRELSZ, tags.get(_DT_PLTREL) == _DT_RELA),
    ]
    word_size, type_bits = (8, 32) if layout.wide else (4, 8)
    infos: set[int] = set()
    for address_tag, size_tag, has_addends in tables:
        if address_tag in tags and tags.get(size_tag):
            what = "the relocations"
            offset = layout.offset_of(tags[address_tag], what)
            words = _read_array(layout, layout.word, offset, tags[size_tag] // word_size, what)
            infos.update(words[1 :: 3 if has_addends else 2])
    return {divmod(info, 1 << type_bits) for info in infos}


def relocated_names(reader: Reader) -> set[str]:
    """Return the symbols that some relocation refers to. The loader looks up no others."""
    layout = elf.ElfLayout(reader)
    tags = layout.tags
    indexes = {index for index, _ in relocation_infos(layout) if index}
    if not indexes or elf.DT_SYMTAB not in tags:
        return set()
    what, words_per_symbol = "the dynamic symbols", 6 if layout.wide else 4
    offset = layout.offset_of(tags[elf.DT_SYMTAB], what)
    symbols = _read_array(layout, "I", offset, (max(indexes) + 1) * words_per_symbol, what)
    return {layout.string(symbols[index * words_per_symbol]) for index in indexes}


def _is_exported(symbol: _Symbol) -> bool:
    binding, kind, visibility = symbol.info >> 4, symbol.info & 15, symbol.other & 3
    if symbol.section == _UNDEFINED or binding not in (_GLOBAL, _WEAK, _UNIQUE):
        return False
    if kind in (_SECTION_TYPE, _FILE_TYPE) or visibility in (_INTERNAL, _HIDDEN):
        return False
    return symbol.value != 0 or symbol.section == _ABSOLUTE or kind == _THREAD_LOCAL_TYPE


def _read_array(layout: elf.ElfLayout, code: str, offset: int, count: int, what: str) -> "array[int]":
    numbers = array(code)
    numbers.frombytes(read_exactly(layout.reader, offset, count * numbers.itemsize, what))
    if (layout.order == "<") != (sys.byteorder == "little"):
        numbers.byteswap()
    return numbers


class _GnuTable:
    """DT_GNU_HASH: a Bloom filter, buckets, and for each defined symbol its hash."""

    def __init__(self, layout: elf.ElfLayout) -> None:
        what = "the GNU hash table"
        offset = layout.offset_of(layout.tags[elf.DT_GNU_HASH], what)
        bucket_count, self._first, filter_size, self._shift = _read_array(layout, "I", offset, 4, what)
        self._bits = 64 if layout.wide else 32
        self._filter = _read_array(layout, layout.word, offset + 16, filter_size, what)
        offset += 16 + filter_size * self._bits // 8
        self._buckets = _read_array(layout, "I", offset, bucket_count, what)
        offset += 4 * bucket_count
        self.symbol_count = 0
        last_chain = max(self._buckets, default=0)
        if not last_chain:
            return
        if not filter_size or min(filter(None, self._buckets)) < self._first:
            raise FormatError(f"{what} is not consistent")
        # The table states no length: it ends with the chain that starts last.
        self._hashes = _read_array(layout, "I", offset, last_chain - self._first + 1, what)
        while not self._hashes[-1] & 1:
            self._hashes += _read_array(layout, "I", offset + 4 * len(self._hashes), 1, what)
        self.symbol_count = self._first + len(self._hashes)

    def candidates(self, name: bytes) -> list[int]:
        """Return the index of each symbol whose name has the same hash."""
        if not self.symbol_count:
            return []
        value, bits = gnu_hash(name), self._bits
        word = self._filter[value // bits & len(self._filter) - 1]
        if not word >> value % bits & word >> (value >> self._shift) % bits & 1:
            return []
        indexes = []
        index = self._buckets[value % len(self._buckets)]
        while index:
            stored = self._hashes[index - self._first]
            if stored | 1 == value | 1:
                indexes.append(index)
            index = 0 if stored & 1 else index + 1
        return indexes


class _SysvTable:
    """DT_HASH: buckets, and for each symbol the next one in its bucket."""

    def __init__(self, layout: elf.ElfLayout) -> None:
        what = "the hash table"
        offset = layout.offset_of(layout.tags[elf.DT_HASH], what)
        code, size = ("Q", 8) if layout.architecture == "s390x" else ("I", 4)
        bucket_count, self.symbol_count = _read_array(layout, code, offset, 2, what)
        words = _read_array(layout, code, offset + 2 * size, bucket_count + self.symbol_count, what)
        self._buckets, self._next = words[:bucket_count], words[bucket_count:]
        if max(words, default=0) >= max(self.symbol_count, 1):
            raise FormatError(f"{what} names a symbol that does not exist")

    def candidates(self, name: bytes) -> list[int]:
        """Return the index of each symbol in the name's bucket."""
        if not self._buckets:
            return []
        indexes: list[int] = []
        index = self._buckets[sysv_hash(name) % len(self._buckets)]
        while index:
            indexes.append(index)
            if len(indexes) > self.symbol_count:
                raise FormatError("a chain of its hash table has no end")
            index = self._next[index]
        return indexes

"""The symbols that a slice imports and exports, from the tables that dyld itself reads.

Limits: a table may take 256 MiB, and a symbol's name 1 MiB. The names read from one table may add up
to 512 MiB. Files for Mac OS X 10.5 and older have neither table, and give None.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from felloe.binary.bounded import read_exactly
from felloe.binary.macho import layout as macho
from felloe.blob import Reader
from felloe.errors import FormatError

# Library ordinals that name no dependency.
SELF = 0
# -1 stands for the main program.
FLAT_LOOKUP = -2
WEAK_LOOKUP = -3

MAX_NAME_SIZE = 1 << 20
MAX_TOTAL_NAME_SIZE = 512 << 20

_SET_ORDINAL_IMMEDIATE = 0x10
_SET_ORDINAL_ULEB = 0x20
_SET_ORDINAL_SPECIAL = 0x30
_SET_SYMBOL = 0x40
_THREADED = 0xD0
_BINDING_OPCODES = (0x90, 0xA0, 0xB0, 0xC0)
# How many LEB128 numbers follow each opcode that says where or how to bind.
_OPERAND_COUNTS = {0x00: 0, 0x50: 0, 0x60: 1, 0x70: 1, 0x80: 1, 0x90: 0, 0xA0: 1, 0xB0: 0, 0xC0: 2}
_WEAK_IMPORT_FLAG = 0x1

# For each format of a chained import: its shape, the ordinal's width, and where the name's offset starts.
_CHAINED_FORMATS = {1: ("<I", 8, 9), 2: ("<I4x", 8, 9), 3: ("<Q8x", 16, 32)}


@dataclass(frozen=True, slots=True)
class ImportedSymbol:
    """A symbol that dyld binds. C names start with an underscore."""

    name: str
    # A position in the slice's dependencies counting from 1, or one of the special ordinals.
    ordinal: int
    # A weak import may be missing.
    weak: bool = False


class ExportTrie:
    """The names that a slice exports. Looking one up does not decode the others."""

    def __init__(self, trie: bytes) -> None:
        self._trie = trie

    def __contains__(self, name: str) -> bool:
        if not self._trie:
            return False
        rest = name.encode("utf-8", "surrogateescape")
        node = 0
        visited = set()
        # Apple's linker may reach a name that is the start of another through an edge with no label.
        while rest or not self._is_export(node):
            if node in visited:
                raise FormatError("its export trie has a loop")
            visited.add(node)
            for label, child in self._edges(node):
                if rest.startswith(label):
                    rest = rest[len(label) :]
                    node = child
                    break
            else:
                return False
        return True

    def names(self) -> Iterator[str]:
        """Yield every exported name."""
        if not self._trie:
            return
        pending = [(b"", 0)]
        visited = {0}
        total_size = 0
        while pending:
            prefix, node = pending.pop()
            if self._is_export(node):
                yield prefix.decode("utf-8", "surrogateescape")
            for label, child in self._edges(node):
                if child in visited:
                    raise FormatError("its export trie has a loop")
                visited.add(child)
                total_size = _count_name(total_size, len(prefix) + len(label))
                pending.append((prefix + label, child))

    def _is_export(self, node: int) -> bool:
        details_size, _ = _read_uleb(self._trie, node)
        return details_size > 0

    def _edges(self, node: int) -> Iterator[tuple[bytes, int]]:
        details_size, offset = _read_uleb(self._trie, node)
        offset += details_size
        if offset >= len(self._trie):
            raise FormatError("a node of its export trie is cut short")
        count = self._trie[offset]
        offset += 1
        for _ in range(count):
            label, offset = _read_string(self._trie, offset)
            child, offset = _read_uleb(self._trie, offset)
            yield label, child


def read_exports(reader: Reader) -> ExportTrie | None:
    """Return the exports of the slice that `reader` holds, or None if it has no export trie."""
    layout = macho.MachOLayout(reader)
    trie = layout.find(macho.LC_DYLD_EXPORTS_TRIE)
    dyld_info = layout.find(macho.LC_DYLD_INFO, macho.LC_DYLD_INFO_ONLY)
    if trie is not None:
        offset, size = trie.fields("2I")
    elif dyld_info is not None:
        offset, size = dyld_info.fields("2I", 40)
    else:
        return None
    return ExportTrie(read_exactly(reader, offset, size, "the export trie"))


def read_imports(reader: Reader) -> list[ImportedSymbol] | None:
    """Return the imports of the slice that `reader` holds, each once, or None if it has no table of them."""
    layout = macho.MachOLayout(reader)
    ranges = _import_tables(layout)
    if ranges is None:
        return None
    decode = _chained_imports if layout.find(macho.LC_DYLD_CHAINED_FIXUPS) else _bound_symbols
    imports: dict[ImportedSymbol, None] = {}
    for offset, size in ranges:
        imports |= dict.fromkeys(decode(read_exactly(reader, offset, size, "a table of imports")))
    library_count = sum(command.type in macho.LOADING_COMMANDS for command in layout.commands)
    for symbol in imports:
        if not WEAK_LOOKUP <= symbol.ordinal <= library_count:
            raise FormatError(f"it binds {symbol.name} to library {symbol.ordinal} of {library_count}")
    return list(imports)


def may_import(layout: macho.MachOLayout, names: Iterable[str]) -> set[str]:
    """Return those of `names` that the slice's tables of imports spell out, without decoding the tables."""
    ranges = _import_tables(layout)
    if ranges is None:
        return set(names)
    tables = [read_exactly(layout.reader, offset, size, "a table of imports") for offset, size in ranges]
    return {name for name in names if any(f"{name}\0".encode() in table for table in tables)}


def _import_tables(layout: macho.MachOLayout) -> list[tuple[int, ...]] | None:
    """Return the offset and size of the chained fixups, or else of each table of bind opcodes."""
    fixups = layout.find(macho.LC_DYLD_CHAINED_FIXUPS)
    if fixups is not None:
        return [fixups.fields("2I")]
    dyld_info = layout.find(macho.LC_DYLD_INFO, macho.LC_DYLD_INFO_ONLY)
    if dyld_info is not None:
        # The table between these two lists weak definitions, for which the slice has a fallback.
        return [dyld_info.fields("2I", 16), dyld_info.fields("2I", 32)]
    return None


def _chained_imports(table: bytes) -> Iterator[ImportedSymbol]:
    if len(table) < 28:
        raise FormatError("its chained fixups are cut short")
    imports_offset, names_offset, count, import_format, names_format = struct.unpack_from("<5I", table, 8)
    if import_format not in _CHAINED_FORMATS or names_format != 0:
        raise FormatError(f"its chained fixups have the unknown formats {import_format} and {names_format}")
    shape, ordinal_bits, name_shift = _CHAINED_FORMATS[import_format]
    imports_end = imports_offset + count * struct.calcsize(shape)
    if imports_end > len(table):
        raise FormatError("the imports of its chained fixups are cut short")
    ordinal_range = 1 << ordinal_bits
    total_size = 0
    for (word,) in struct.iter_unpack(shape, table[imports_offset:imports_end]):
        ordinal = word % ordinal_range
        # The top fifteen values are the negative, special ordinals.
        if ordinal > ordinal_range - 16:
            ordinal -= ordinal_range
        name, _ = _read_string(table, names_offset + (word >> name_shift))
        total_size = _count_name(total_size, len(name))
        yield ImportedSymbol(name.decode("utf-8", "surrogateescape"), ordinal, bool(word & ordinal_range))


def _bound_symbols(table: bytes) -> Iterator[ImportedSymbol]:
    """Run a bind program, keeping track of the symbol and library and not of the addresses."""
    name = ""
    ordinal = SELF
    weak = False
    # One symbol is bound at many addresses in a row, and is reported for the first.
    reported = False
    offset = 0
    while offset < len(table):
        opcode = table[offset] & 0xF0
        immediate = table[offset] & 0x0F
        offset += 1
        if opcode in _OPERAND_COUNTS:
            for _ in range(_OPERAND_COUNTS[opcode]):
                _, offset = _read_uleb(table, offset)
            if opcode in _BINDING_OPCODES and not reported:
                reported = True
                yield ImportedSymbol(name, ordinal, weak)
            continue
        reported = False
        if opcode == _SET_ORDINAL_IMMEDIATE:
            ordinal = immediate
        elif opcode == _SET_ORDINAL_ULEB:
            ordinal, offset = _read_uleb(table, offset)
        elif opcode == _SET_ORDINAL_SPECIAL:
            ordinal = immediate - 16 if immediate else SELF
        elif opcode == _SET_SYMBOL:
            raw_name, offset = _read_string(table, offset)
            name = raw_name.decode("utf-8", "surrogateescape")
            weak = bool(immediate & _WEAK_IMPORT_FLAG)
        elif opcode == _THREADED:
            if immediate == 0:
                _, offset = _read_uleb(table, offset)
        else:
            raise FormatError(f"its bind table has the unknown opcode {opcode:#x}")


def _read_uleb(data: bytes, offset: int) -> tuple[int, int]:
    """Return the LEB128 number at `offset`, and the offset after it."""
    value = 0
    for position, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return value, offset + position + 1
    raise FormatError("a number in its symbol tables has no end")


def _read_string(data: bytes, offset: int) -> tuple[bytes, int]:
    """Return the C string at `offset`, and the offset after it."""
    end = data.find(b"\0", offset, offset + MAX_NAME_SIZE)
    if end < 0:
        raise FormatError(f"a symbol's name does not end within its table or within {MAX_NAME_SIZE} bytes")
    return data[offset:end], end + 1


def _count_name(total_size: int, size: int) -> int:
    """Add a name's size to a total. Names share their bytes, so a small table can spell out a great deal."""
    if total_size + size > MAX_TOTAL_NAME_SIZE:
        raise FormatError(f"its symbols' names add up to more than the limit of {MAX_TOTAL_NAME_SIZE} bytes")
    return total_size + size

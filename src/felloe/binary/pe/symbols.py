"""The symbols that a Windows DLL or program imports and exports.

Limits: 4,096 imported DLLs, 65,536 exports, 262,144 imported symbols, and names of up to 8 KiB.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from felloe.binary.bounded import read_exactly
from felloe.blob import Reader
from felloe.errors import FormatError

_EXPORTS, _IMPORTS, _DELAYED_IMPORTS = 0, 1, 13
_MOST_DLLS, _MOST_EXPORTS, _MOST_SYMBOLS, _LONGEST_NAME = 1 << 12, 1 << 16, 1 << 18, 1 << 13
_PAGE = 1 << 16

# A name, or an ordinal.
PeSymbol = str | int


class DllImports(NamedTuple):
    """What a file takes from one DLL."""

    dll: str
    symbols: tuple[PeSymbol, ...]
    # They are bound at their first call, and not when the file is loaded.
    delayed: bool


class Forwarder(NamedTuple):
    """An export that stands for another DLL's."""

    # With its suffix, which the file usually leaves off.
    dll: str
    symbol: PeSymbol


def read_imports(reader: Reader) -> list[DllImports]:
    """Return the ordinary imports, then the delay-loaded ones, in the file's order."""
    image = _Image(reader)
    imports = []
    for lookup_table, name, address_table in image.descriptors(_IMPORTS, "<I8xII"):
        # Some linkers write no lookup table; the address table then starts out with the same content.
        symbols = image.imported_symbols(lookup_table or address_table)
        imports.append(DllImports(image.string(name), symbols, delayed=False))
    for _, name, lookup_table in image.descriptors(_DELAYED_IMPORTS, "<II8xI12x"):
        imports.append(DllImports(image.string(name), image.imported_symbols(lookup_table), delayed=True))
    return imports


class PeExports:
    """The exports of one file. Names are decoded only as a search passes them."""

    def __init__(self, reader: Reader) -> None:
        self._image = image = _Image(reader)
        start, size = image.directory(_EXPORTS)
        # An address inside the export directory is that of a forwarder's text.
        self._forwarders = range(start, start + size)
        header = image.read(start, 40) if start else bytes(40)
        self._first_ordinal, count, named, addresses, names, indexes = struct.unpack("<16x6I", header)
        if max(count, named) > _MOST_EXPORTS:
            raise FormatError(f"it claims {max(count, named)} exports, and the limit is {_MOST_EXPORTS}")
        self._addresses = image.numbers("I", addresses, count)
        self._names = image.numbers("I", names, named)
        self._indexes = image.numbers("H", indexes, named)

    def __contains__(self, symbol: PeSymbol) -> bool:
        return bool(self._address(symbol))

    def forwarder(self, symbol: PeSymbol) -> Forwarder | None:
        """Return what `symbol` is forwarded to, or None if it is this file's own or is not exported."""
        address = self._address(symbol)
        if not address or address not in self._forwarders:
            return None
        return _parse_forwarder(self._image.string(address))

    def forwarders(self) -> list[Forwarder]:
        """Return the target of every forwarded export."""
        addresses = [address for address in self._addresses if address in self._forwarders]
        return [_parse_forwarder(self._image.string(address)) for address in addresses]

    def names(self) -> Iterator[str]:
        """Yield every exported name."""
        return iter(self._decoded_names)

    def names_containing(self, text: str) -> Iterator[str]:
        """Yield the exported names that hold `text`."""
        return (name for name in self._decoded_names if text in name)

    @cached_property
    def _decoded_names(self) -> list[str]:
        return [self._image.string(address) for address in self._names]

    def _address(self, symbol: PeSymbol) -> int:
        if isinstance(symbol, int):
            index = symbol - self._first_ordinal
        else:
            # The names are sorted, and Windows too searches them by halves.
            position = bisect_left(self._names, symbol, key=self._image.string)
            if position == len(self._names) or self._image.string(self._names[position]) != symbol:
                return 0
            index = self._indexes[position]
        return self._addresses[index] if 0 <= index < len(self._addresses) else 0


def _parse_forwarder(text: str) -> Forwarder:
    dll, _, symbol = text.rpartition(".")
    if "." not in dll:
        dll += ".dll"
    ordinal = symbol.removeprefix("#")
    if symbol.startswith("#") and ordinal.isascii() and ordinal.isdecimal() and len(ordinal) <= 5:
        return Forwarder(dll, int(ordinal))
    return Forwarder(dll, symbol)


class _Image:
    """A file as it is mapped into memory. What has been read is kept, since the reads are many and small."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        start = int.from_bytes(read_exactly(reader, 0x3C, 4, "the PE header"), "little") + 4
        count, optional_size = struct.unpack("<2xH12xH2x", read_exactly(reader, start, 20, "the PE header"))
        optional = read_exactly(reader, start + 20, optional_size, "the optional header").ljust(240, b"\0")
        self._wide = optional.startswith(b"\x0b\x02")
        listed, *fields = struct.unpack_from("<33I", optional, 108 if self._wide else 92)
        self._directories = list(zip(fields[::2], fields[1::2], strict=True))[:listed]
        table = read_exactly(reader, start + 20 + optional_size, 40 * count, "the section table")
        self._sections = list(struct.iter_unpack("<8xIIII16x", table))
        self._pages: dict[int, bytes] = {}
        self._strings: dict[int, str] = {}
        self._symbols_read = 0

    def directory(self, index: int) -> tuple[int, int]:
        """Return the address and size of a data directory, or zeros."""
        return self._directories[index] if index < len(self._directories) else (0, 0)

    def read(self, address: int, size: int) -> bytes:
        for memory_size, start, file_size, offset in self._sections:
            inside = address - start
            if 0 <= inside < max(memory_size, file_size):
                stored = max(0, min(size, file_size - inside))
                return self._read_file(offset + inside, stored).ljust(size, b"\0")
        raise FormatError(f"a table is at address {address:#x}, which no section holds")

    def numbers(self, code: str, address: int, count: int) -> tuple[int, ...]:
        if not count:
            return ()
        table = struct.Struct(f"<{count}{code}")
        return table.unpack(self.read(address, table.size))

    def string(self, address: int) -> str:
        if address not in self._strings:
            text, terminator, _ = self.read(address, _LONGEST_NAME).partition(b"\0")
            if not terminator:
                raise FormatError(f"the name at address {address:#x} is over {_LONGEST_NAME} bytes long")
            self._strings[address] = text.decode("latin-1")
        return self._strings[address]

    def descriptors(self, directory: int, fields: str) -> Iterator[tuple[int, ...]]:
        """Yield the records of an import table. The second field is the DLL's name, and 0 in the last."""
        address, _ = self.directory(directory)
        if not address:
            return
        record = struct.Struct(fields)
        for index in range(_MOST_DLLS):
            values = record.unpack(self.read(address + index * record.size, record.size))
            if not values[1]:
                return
            yield values
        raise FormatError("its import table has no end")

    def imported_symbols(self, address: int) -> tuple[PeSymbol, ...]:
        size = 8 if self._wide else 4
        by_ordinal = 1 << (8 * size - 1)
        symbols: list[PeSymbol] = []
        while address:
            entry = int.from_bytes(self.read(address + len(symbols) * size, size), "little")
            if not entry:
                break
            # Two bytes of hint come before a name.
            symbols.append(entry & 0xFFFF if entry & by_ordinal else self.string(entry + 2))
            self._symbols_read += 1
            if self._symbols_read > _MOST_SYMBOLS:
                raise FormatError(f"it imports more than {_MOST_SYMBOLS} symbols, which is the limit")
        return tuple(symbols)

    def _read_file(self, offset: int, size: int) -> bytes:
        parts = []
        for number in range(offset // _PAGE, -(-(offset + size) // _PAGE)):
            if number not in self._pages:
                self._pages[number] = self._reader.read(number * _PAGE, _PAGE)
            inside = offset - number * _PAGE
            parts.append(self._pages[number][max(inside, 0) : inside + size])
        return b"".join(parts)

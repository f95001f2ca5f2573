"""The symbols that a Windows DLL or program imports and exports.

Limits: 4,096 imported DLLs, 65,536 exports, 262,144 imported symbols, and names of up to 8 KiB.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from felloe.binary.pe.image import DELAYED_IMPORTS, EXPORTS, IMPORTS, PeImage
from felloe.blob import Reader
from felloe.errors import FormatError

_MOST_EXPORTS = 1 << 16
_MOST_SYMBOLS = 1 << 18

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
    image = PeImage(reader)
    tables = []
    for descriptor in image.descriptors(IMPORTS):
        lookup_table, _, _, _, address_table = image.numbers("I", descriptor.address, 5)
        # Some linkers write no lookup table; the address table then starts out with the same content.
        tables.append((descriptor.dll, lookup_table or address_table, False))
    for descriptor in image.descriptors(DELAYED_IMPORTS):
        *_, lookup_table = image.numbers("I", descriptor.address, 5)
        tables.append((descriptor.dll, lookup_table, True))
    imports = []
    allowance = _MOST_SYMBOLS
    for dll, table, delayed in tables:
        symbols = _imported_symbols(image, table, allowance)
        allowance -= len(symbols)
        imports.append(DllImports(dll, symbols, delayed))
    return imports


class PeExports:
    """The exports of one file. Names are decoded only as a search passes them."""

    def __init__(self, source: Reader | PeImage) -> None:
        self._image = image = source if isinstance(source, PeImage) else PeImage(source)
        start, size = image.directory(EXPORTS)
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


def _imported_symbols(image: PeImage, table: int, allowance: int) -> tuple[PeSymbol, ...]:
    size = 8 if image.is_64_bit else 4
    by_ordinal = 1 << (8 * size - 1)
    symbols: list[PeSymbol] = []
    while table:
        entry = int.from_bytes(image.read(table + len(symbols) * size, size), "little")
        if not entry:
            break
        if len(symbols) == allowance:
            raise FormatError(f"it imports more than {_MOST_SYMBOLS} symbols, which is the limit")
        # Two bytes of hint come before a name.
        symbols.append(entry & 0xFFFF if entry & by_ordinal else image.string(entry + 2))
    return tuple(symbols)

"""Libraries whose names differ only in their endings, and which of them define the same symbols."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from felloe.platforms import Installed, Node
from felloe.verify.symbol_tables import SymbolTables

# The linker's own symbols, and the C++ library's templates.
_IN_EVERY_LIBRARY = re.compile(r"_[^Z]|_Z\w{0,4}S[ta]|_Z\w{0,3}9__gnu")
_SAMPLE = 500
# Up to this many libraries, comparing each two costs less than listing all their symbols.
_FEW = 32


class Lookalikes:
    """The libraries of one wheel that may be variants of each other by their names."""

    def __init__(self, libraries: list[Installed], symbols: SymbolTables) -> None:
        self.libraries = libraries
        self._symbols = symbols
        self._by_name: dict[str, list[Installed]] = {}
        for library in libraries:
            self._by_name.setdefault(library.name, []).append(library)

    def named_otherwise(self, node: Node) -> Iterator[Installed]:
        """Yield the libraries whose file name is not that of `node`."""
        for name, libraries in self._by_name.items():
            if name != node.name:
                yield from libraries

    def sharing_symbols_with(self, node: Node) -> Iterator[Installed]:
        """Yield at least the libraries that define the same as `node`, some perhaps twice."""
        if len(self.libraries) <= _FEW:
            yield from self.libraries
            return
        for symbol in self._rarest(node):
            yield from self._by_symbol.get(symbol, ())
        for symbol in _own_symbols(node, self._symbols):
            yield from self._by_rare_symbol.get(symbol, ())

    def _rarest(self, node: Node) -> list[str]:
        """Return the rarer half of a library's sample. Whatever has most of the sample has one of them."""
        sample = _sample(node, self._symbols)
        sample.sort(key=lambda symbol: len(self._by_symbol.get(symbol, ())))
        return sample[: (len(sample) + 1) // 2]

    @cached_property
    def _by_symbol(self) -> dict[str, list[Installed]]:
        by_symbol: dict[str, list[Installed]] = {}
        for library in self.libraries:
            for symbol in _own_symbols(library, self._symbols):
                by_symbol.setdefault(symbol, []).append(library)
        return by_symbol

    @cached_property
    def _by_rare_symbol(self) -> dict[str, list[Installed]]:
        by_symbol: dict[str, list[Installed]] = {}
        for library in self.libraries:
            for symbol in self._rarest(library):
                by_symbol.setdefault(symbol, []).append(library)
        return by_symbol


def define_the_same(one: Node, other: Node, symbols: SymbolTables) -> bool:
    """Return whether most of one library's symbols are the other's too, so that only one can load."""
    for first, second in ((one, other), (other, one)):
        exports = symbols.exports(second)
        if symbols.exports(first) is None or exports is None:
            return False
        sample = _sample(first, symbols)
        if sample and 2 * sum(name in exports for name in sample) > len(sample):
            return True
    return False


def _sample(node: Node, symbols: SymbolTables) -> list[str]:
    return list(islice(_own_symbols(node, symbols), _SAMPLE))


def _own_symbols(node: Node, symbols: SymbolTables) -> Iterator[str]:
    exports = symbols.exports(node)
    if exports is not None:
        yield from (name for name in exports.names() if not _IN_EVERY_LIBRARY.match(name))

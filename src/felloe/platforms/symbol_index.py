"""Telling which of many files may define a symbol, without asking each."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from felloe.errors import Error
from felloe.platforms.graph import Node
from felloe.platforms.platform import Exports

# Up to this many files, or this many searches, asking each file costs less than listing its symbols.
_FEW = 32
# A file with this many symbols is asked, and not listed.
_MOST_LISTED = 1000


class SymbolIndex:
    """Narrows the search for symbols among `files`, which may still grow at its end."""

    def __init__(self, files: Sequence[Node], exports: Callable[[Node], Exports | None]) -> None:
        self._files = files
        self._exports = exports
        self._searches = 0
        self._listed = 0
        # Both hold positions in `files`.
        self._by_symbol: dict[str, list[int]] = {}
        self._unlisted: list[int] = []

    def candidates(self, symbols: Iterable[str]) -> Sequence[Node]:
        """Return the files in their order, perhaps without some that define none of `symbols`."""
        self._searches += 1
        if min(self._searches, len(self._files)) <= _FEW:
            return self._files
        for position in range(self._listed, len(self._files)):
            self._list(position)
        self._listed = len(self._files)
        positions = set(self._unlisted)
        for symbol in symbols:
            positions.update(self._by_symbol.get(symbol, ()))
        return [self._files[position] for position in sorted(positions)]

    def _list(self, position: int) -> None:
        try:
            exports = self._exports(self._files[position])
            names = [] if exports is None else list(islice(exports.names(), _MOST_LISTED))
        except Error:
            # Whoever asks this file meets the error.
            self._unlisted.append(position)
            return
        if len(names) == _MOST_LISTED:
            self._unlisted.append(position)
            return
        for name in names:
            self._by_symbol.setdefault(name, []).append(position)

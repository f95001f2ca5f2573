"""How Windows binds imports: each names its DLL, which may forward it to another."""

from collections.abc import Collection, Iterable

from felloe.binary import HostBinary
from felloe.binary.pe.symbols import PeExports, PeSymbol, read_imports
from felloe.blob import Blob
from felloe.platforms.binding import Import, LoadOrder


class PeBinder:
    """The rules of Windows."""

    def read_exports(self, blob: Blob, binary: HostBinary) -> PeExports:
        """Return what the file defines."""
        return PeExports(blob.reader())

    def read_imports(self, blob: Blob, binary: HostBinary) -> list[Import]:
        """Return what the file needs."""
        return [_as_import(dll, symbol, delayed) for dll, symbol, delayed in _imports(blob)]

    def unbound(self, blob: Blob, binary: HostBinary, order: LoadOrder) -> list[Import]:
        """Return the imports that their DLL lacks, or forwards to a DLL that lacks them."""
        return [
            _as_import(dll, symbol, delayed)
            for dll, symbol, delayed in _imports(blob)
            if _is_absent(dll, symbol, order)
        ]

    def in_use(self, blob: Blob, symbols: Iterable[Import]) -> list[Import]:
        """Return all of `symbols`: Windows binds every import."""
        return list(symbols)

    def system_library_of(self, symbol: str) -> str | None:
        """Return None: a file cannot import from a DLL without naming it."""
        return None

    def system_may_define(self, symbol: str, libraries: Collection[str]) -> bool:
        """Return False: a symbol is only ever looked for in the DLL that its import names."""
        return False


def _imports(blob: Blob) -> list[tuple[str, PeSymbol, bool]]:
    imports = []
    for dll, symbols, delayed in read_imports(blob.reader()):
        imports += [(dll, symbol, delayed) for symbol in symbols]
    return imports


def _as_import(dll: str, symbol: PeSymbol, delayed: bool) -> Import:
    name = f"#{symbol}" if isinstance(symbol, int) else symbol
    return Import(name, library=dll, is_delayed=delayed)


def _is_absent(dll: str, symbol: PeSymbol, order: LoadOrder) -> bool:
    followed = set()
    while (dll.lower(), symbol) not in followed:
        followed.add((dll.lower(), symbol))
        exports = order.named(dll)
        if exports is None:
            return False
        assert isinstance(exports, PeExports)
        if symbol not in exports:
            return True
        forwarder = exports.forwarder(symbol)
        if forwarder is None:
            return False
        dll, symbol = forwarder
    # The forwarders form a ring.
    return True

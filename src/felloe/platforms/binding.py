"""Binding a binary's undefined symbols: what each system's model of it takes and returns."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

from felloe.binary import HostBinary
from felloe.blob import Blob


class Import(NamedTuple):
    """A symbol without which a binary does not load, or fails at a call. Weak ones are left out."""

    # As the C compiler's other formats spell it: without Mach-O's underscore. An ordinal is "#7".
    name: str
    version: str = ""
    # The needed library that the file expects it from. Empty if any library may define it.
    library: str = ""
    # It is bound at the first call, so the file loads without it.
    is_delayed: bool = False


class Exports(Protocol):
    """The symbols that one file defines, spelled as in `Import`."""

    def __contains__(self, name: str, /) -> bool: ...

    def names(self) -> Iterator[str]:
        """Yield every name."""

    def names_containing(self, text: str) -> Iterator[str]:
        """Yield the names that hold `text`."""


class LoadOrder(Protocol):
    """The files that are loaded together with one binary. Their tables are read when first asked for."""

    def __iter__(self) -> Iterator[Exports]:
        """Yield the exports of each file that was given, in the order in which the loader searches them."""

    def named(self, library: str) -> Exports | None:
        """Return the exports of the file that answers a needed name, or None if it was not given."""


class Binder(Protocol):
    """One system's rules for symbols. Each method raises FormatError for tables that it cannot read."""

    def read_exports(self, blob: Blob, binary: HostBinary) -> Exports:
        """Return what the file defines."""

    def read_imports(self, blob: Blob, binary: HostBinary) -> list[Import]:
        """Return what the file needs."""

    def unbound(self, blob: Blob, binary: HostBinary, order: LoadOrder) -> list[Import]:
        """Return the imports that `order` fails to bind.

        One that is expected from a library that was not given is not among them: nothing is known of it.
        """

    def in_use(self, blob: Blob, symbols: Iterable[Import]) -> list[Import]:
        """Return those of the file's `symbols` that the loader really looks up. It is asked only of few."""

    def system_library_of(self, symbol: str) -> str | None:
        """Return the system's library that surely defines a symbol, for a file that is not linked to it."""

    def system_may_define(self, symbol: str, libraries: Collection[str]) -> bool:
        """Return whether the C library, or one of the system's `libraries`, may define the symbol."""

"""What a command module declares about its operands, and what it is given to run."""

from collections.abc import Iterable, Mapping
from typing import Generic, Literal, TypeVar

import msgspec

from felloe.errors import SettingsError

T = TypeVar("T")


class Operand(msgspec.Struct, frozen=True):
    """A positional argument. `count` is as in argparse: one, `?` for at most one, `*` or `+` for several."""

    metavar: str
    count: Literal["?", "*", "+"] | None = None
    help: str | None = None


class Invocation(msgspec.Struct, Generic[T], frozen=True):
    """One run of a command: its options from every source, and its operands in the order typed."""

    options: T
    operands: list[str]
    # The fields that were set on the command line, each with the flag as it was typed.
    typed: Mapping[str, str]
    # The fields that were set by any source.
    given: frozenset[str]
    # The command as it was typed, which may be another tool's word for it.
    command: str = ""
    # Its arguments, in the order typed.
    words: tuple[str, ...] = ()

    def refuse_typed(self, fields: Iterable[str], when: str) -> None:
        """Refuse a typed flag that would have no effect. A saved one may be for other runs, so it passes."""
        for name in fields:
            if name in self.typed:
                flag = self.typed[name]
                raise SettingsError(f"{flag} has no effect {when}", f"leave out {flag}")

"""What a command declares about its operands, what it is given to run, and the files that those name."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import takewhile
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

from felloe.errors import SettingsError

T = TypeVar("T")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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
    # For `felloe run`, the words after `--`.
    program: tuple[str, ...] = ()

    def refuse_typed(self, fields: Iterable[str], when: str) -> None:
        """Refuse a typed flag that would have no effect. A saved one may be for other runs, so it passes."""
        for name in fields:
            if name in self.typed:
                flag = self.typed[name]
                raise SettingsError(f"{flag} has no effect {when}", f"leave out {flag}")


def parse_age(flag: str, text: str) -> timedelta:
    """Return the value of a flag that takes an age, such as 12h or 30d."""
    match = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhdw])|0", text.strip().lower())
    if not match:
        raise SettingsError(f"{flag} is {text!r}", "write an age such as 12h or 30d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]] if match[1] else 0)


def wheel_paths(operands: Iterable[str]) -> list[Path]:
    """Return the files that the operands name, each once.

    A folder stands for the wheels in it. Globs are expanded here, because shells on Windows do not.
    """
    paths: list[Path] = []
    for operand in operands:
        is_glob = any(character in operand for character in "*?[")
        if os.path.isdir(operand):
            found = sorted(Path(operand).glob("*.whl"))
        elif is_glob and not os.path.exists(operand):
            found = sorted(map(Path, glob.glob(operand)))
        else:
            found = [Path(operand)]
        if not found:
            raise SettingsError(f"there is no wheel at {operand}", "check the path, or build the wheel first")
        paths += found
    return list(dict.fromkeys(paths))


def check_not_expanded(
    flag: str, values: Sequence[str], words: Sequence[str], operands: Sequence[str]
) -> Iterator[str]:
    """Raise SettingsError if the shell has expanded a glob after a flag that takes one wheel.

    The first file is then one of the flag's `values`, and the others have become operands.
    Yields a warning where they may just as well be meant as operands.
    """
    for index, value in enumerate(words[1:], start=1):
        # Other tools' commands take a flag's first letters for the flag.
        is_value = value in values and len(words[index - 1]) > len("--") and flag.startswith(words[index - 1])
        following = list(takewhile(operands.__contains__, words[index + 1 :]))
        if not is_value or not following or len(operands) == 1:
            continue
        hint = f"quote the glob, as in {flag} '{Path(value).parent / '*.whl'}', or name the folder"
        stands_apart = len(following) < len(operands)
        if stands_apart or _shared_depth(value, following[0]) > _shared_depth(value, following[-1]):
            raise SettingsError(
                f"{flag} takes one value, so {following[0]} would be an input; the shell seems to have "
                "expanded a glob",
                f"{hint}; if it is an input, put it before the flags",
            )
        if value.endswith(".whl") and Path(value).parent == Path(following[0]).parent:
            yield (
                f"{flag} takes only {value}, and the {len(following)} wheels after it are inputs; "
                f"if some are not, {hint}"
            )


def _shared_depth(one: str, other: str) -> int:
    """Return how many folders hold both files."""
    folders = set(Path(os.path.abspath(one)).parents)
    return len(folders.intersection(Path(os.path.abspath(other)).parents))

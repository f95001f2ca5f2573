"""Noticing a glob after a flag that takes one wheel, which the shell has expanded into operands."""

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from felloe.errors import SettingsError


def check_not_expanded(
    flag: str, values: Sequence[str], words: Sequence[str], operands: Sequence[str]
) -> Iterator[str]:
    """Raise SettingsError if operands that follow one of the flag's `values` came from the same glob.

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
    ones, others = (set(Path(os.path.abspath(path)).parents) for path in (one, other))
    return len(ones & others)

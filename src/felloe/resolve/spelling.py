"""Guessing what was meant, among names that are too many to list."""

from collections.abc import Iterable
from difflib import get_close_matches


def closest(typed: str, known: Iterable[str]) -> str | None:
    """None if no other name is near. Case is ignored, as families are spelt gfx110X."""
    names = {name.lower(): name for name in known if name != typed}
    return next((names[each] for each in get_close_matches(typed.lower(), names, n=1, cutoff=0.75)), None)


def meant(typed: str, known: Iterable[str], otherwise: str) -> str:
    """A hint: the name that was probably meant, or `otherwise`."""
    name = closest(typed, known)
    return f"did you mean {name!r}?" if name else otherwise

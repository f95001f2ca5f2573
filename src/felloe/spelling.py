"""Guessing which name was meant by one that is mistyped."""

from collections.abc import Iterable

# More names than this are too many to list in a hint.
_MOST_LISTED = 40


def closest(typed: str, known: Iterable[str], *, cutoff: float = 0.75) -> str | None:
    """Return the other name in `known` that is most like `typed`, or None if none is near.

    Case is ignored, and `_` counts as `-`. `cutoff` is the least likeness, from 0 to 1.
    """
    import difflib

    names = {_fold(name): name for name in sorted(known) if name != typed}
    near = difflib.get_close_matches(_fold(typed), names, n=1, cutoff=cutoff)
    return names[near[0]] if near else None


def did_you_mean(typed: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """Return a hint for a name that is not one of `known`.

    It gives the nearest name. If none is near, it is `otherwise`, or else a list of the names.
    """
    names = sorted(set(known))
    # With a useful hint to fall back on, a doubtful guess is worse than none.
    nearest = closest(typed, names, cutoff=0.6 if otherwise is None else 0.75)
    if nearest is not None:
        return f"did you mean {nearest!r}?"
    if otherwise is not None:
        return otherwise
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        return f"choose from: {listed} and {len(names) - _MOST_LISTED} more"
    return f"choose from: {listed}"


def _fold(name: str) -> str:
    return name.lower().replace("_", "-")

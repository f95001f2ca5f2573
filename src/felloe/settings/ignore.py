"""The entries of `--ignore CODE[:GLOB]`, and the globs of other flags that matched nothing."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from felloe.errors import SettingsError
from felloe.findings import Finding, Place, all_codes, codes
from felloe.globs import Match, Patterns, matches
from felloe.spelling import did_you_mean

# A comma separates entries, unless it is inside a glob's [brackets].
_SEPARATOR = re.compile(r",(?![^\[]*\])")


class _Entry(NamedTuple):
    code: str
    glob: str

    def __str__(self) -> str:
        return f"{self.code}:{self.glob}" if self.glob else self.code

    def covers(self, code: str, place: Place) -> bool:
        if code != self.code:
            return False
        if not self.glob:
            return True
        # In a set of wheels a place reads "PROJECT:PATH". The glob may leave the project out.
        return matches(str(place), self.glob) or matches(place.path, self.glob)


class IgnoreList:
    """The findings that the user has chosen to ignore. It does not change once it is made.

    `CODE` covers every finding with that code, and `CODE:GLOB` those whose path matches.
    Raises `SettingsError` for a code that is unknown or cannot be ignored.
    """

    def __init__(self, values: Iterable[str] = ()) -> None:
        entries = []
        for value in values:
            for text in _SEPARATOR.split(value):
                if text.strip():
                    entries.append(_parse_entry(text))
        self._entries = tuple(dict.fromkeys(entries))

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def codes(self) -> frozenset[str]:
        """The codes that are ignored for every path."""
        return frozenset(entry.code for entry in self._entries if not entry.glob)

    def covers(self, code: str, place: Place | str = "") -> bool:
        """Return whether a finding with this code and place is ignored."""
        if isinstance(place, str):
            place = Place(place)
        return any(entry.covers(code, place) for entry in self._entries)

    def keep(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings that are not ignored."""
        return [finding for finding in findings if not self.covers(finding.code, finding.place)]

    def unused(self, findings: Iterable[Finding]) -> list[str]:
        """Return the entries that cover none of `findings`, which must include the ignored ones."""
        places: set[tuple[str, Place]] = set()
        for finding in findings:
            places.update((finding.code, place) for place in finding.places)
        unused = []
        for entry in self._entries:
            if not any(entry.covers(code, place) for code, place in places):
                unused.append(str(entry))
        return unused


def _parse_entry(text: str) -> _Entry:
    code, colon, glob = (part.strip() for part in text.partition(":"))
    if code not in all_codes():
        hint = did_you_mean(
            code, all_codes(), "write CODE or CODE:GLOB; a finding shows its code in brackets"
        )
        raise SettingsError(f"there is no finding code {code!r}", hint)
    if code == codes.MEMBER_DAMAGED:
        raise SettingsError(
            "member-damaged cannot be ignored: no other check can run on such a wheel",
            "download or build it again",
        )
    if colon and not glob:
        raise SettingsError(
            f"--ignore {code}: has nothing after the colon",
            f"write {code}:GLOB for some files, or {code} for all",
        )
    return _Entry(code, glob)


def unused_patterns(flags: Iterable[Patterns], matched: Collection[Match]) -> Iterator[Finding]:
    """Yield a warning for each glob of `flags` that is not among `matched`."""
    for patterns in flags:
        for pattern in patterns.unused(matched):
            hint = "a pattern must match a whole name"
            if pattern.endswith(".so"):
                hint += f"; '{pattern}*' would also match numbered names"
            yield codes.PATTERN_UNUSED.at("", f"{patterns.flag} {pattern} matched nothing", hint)

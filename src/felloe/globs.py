"""The one glob dialect of flags, recipes and profiles."""

import fnmatch
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple


@lru_cache(maxsize=4096)
def _literals(pattern: str) -> tuple[str, ...]:
    """Text that every match contains, which rules out most names before anything is compiled."""
    return tuple(filter(None, re.split(r"[*?/]", re.split(r"[\[\\]", pattern.lower(), maxsplit=1)[0])))


@lru_cache(maxsize=4096)
def _compile(pattern: str, ignore_case: bool) -> re.Pattern[str]:
    if not re.search(r"[/\\^]|\[:", pattern):
        # The two agree on such a pattern, and wcmatch is slow to import.
        return re.compile(fnmatch.translate(pattern), re.IGNORECASE if ignore_case else 0)
    from wcmatch import glob

    case = glob.IGNORECASE if ignore_case else glob.CASE
    included, _ = glob.translate(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | case)
    return re.compile("|".join(included) or "(?!)")


def matches(path: str, pattern: str, *, ignore_case: bool = False) -> bool:
    """Whether a glob matches: one with no slash the file name, any other the whole path."""
    subject = path if "/" in pattern else path.rpartition("/")[2]
    lowered = subject.lower()
    for literal in _literals(pattern):
        if literal not in lowered:
            return False
    return _compile(pattern, ignore_case).match(subject) is not None


def matches_any(path: str, patterns: Iterable[str], *, ignore_case: bool = False) -> bool:
    """Whether any of the globs matches."""
    return any(matches(path, pattern, ignore_case=ignore_case) for pattern in patterns)


def split_pattern(pattern: str) -> tuple[str, str]:
    """Return the folders that a glob names literally, and the rest of it."""
    literal = re.split(r"[*?\[]", pattern, maxsplit=1)[0]
    folder = literal.rpartition("/")[0]
    return folder, pattern[len(folder) :].lstrip("/")


def matches_below(path: str, pattern: str, *, ignore_case: bool = False) -> bool:
    """Whether a glob matches the whole of a relative path, even if it has no slash."""
    return matches(f"x/{path}", f"x/{pattern}", ignore_case=ignore_case)


class Match(NamedTuple):
    """A pattern that has matched something, and the flag that it was given to."""

    flag: str
    pattern: str


@dataclass(frozen=True, slots=True)
class Patterns:
    """The globs given to one flag."""

    flag: str = ""
    patterns: tuple[str, ...] = ()
    ignore_case: bool = False

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def match(self, *paths: str) -> bool:
        """Whether any pattern matches any of `paths`."""
        return bool(self.matching(*paths))

    def matching(self, *paths: str) -> frozenset[Match]:
        """Return the patterns that match any of `paths`."""
        return frozenset(
            Match(self.flag, pattern)
            for pattern in self.patterns
            if any(matches(path, pattern, ignore_case=self.ignore_case) for path in paths)
        )

    def unused(self, matched: Collection[Match]) -> list[str]:
        """Return the patterns that are not among `matched`, each once."""
        return [each for each in dict.fromkeys(self.patterns) if Match(self.flag, each) not in matched]

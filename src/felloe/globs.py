"""The one glob dialect of flags, recipes and profiles."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache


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
    """A pattern with no slash is compared with the file name, any other with the whole path."""
    subject = path if "/" in pattern else path.rpartition("/")[2]
    lowered = subject.lower()
    for literal in _literals(pattern):
        if literal not in lowered:
            return False
    return _compile(pattern, ignore_case).match(subject) is not None


def matches_any(path: str, patterns: Iterable[str], *, ignore_case: bool = False) -> bool:
    return any(matches(path, pattern, ignore_case=ignore_case) for pattern in patterns)


class Patterns:
    """The globs given to one flag. Remembers which have matched, so that the rest can be reported."""

    def __init__(self, flag: str, patterns: Iterable[str], *, ignore_case: bool = False) -> None:
        self.flag = flag
        self.patterns = tuple(dict.fromkeys(patterns))
        self._ignore_case = ignore_case
        self._used: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def match(self, *paths: str) -> bool:
        hits = {
            pattern
            for pattern in self.patterns
            if any(matches(path, pattern, ignore_case=self._ignore_case) for path in paths)
        }
        self._used |= hits
        return bool(hits)

    def mark_used(self, patterns: Iterable[str]) -> None:
        self._used.update(patterns)

    def unused(self) -> list[str]:
        return [pattern for pattern in self.patterns if pattern not in self._used]

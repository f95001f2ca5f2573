"""Reporting the globs that matched nothing."""

from collections.abc import Collection, Iterable, Iterator

from felloe.findings.finding import Finding
from felloe.globs import Match, Patterns


def unused_patterns(flags: Iterable[Patterns], matched: Collection[Match]) -> Iterator[Finding]:
    """Yield a warning for each glob of `flags` that is not among `matched`."""
    for patterns in flags:
        for pattern in patterns.unused(matched):
            hint = "a pattern must match a whole name"
            if pattern.endswith(".so"):
                hint += f"; '{pattern}*' would also match numbered names"
            yield Finding("pattern-unused", "warning", "", f"{patterns.flag} {pattern} matched nothing", hint)

"""The libraries that a library must open at run time, as its profile or its exports say."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from felloe.bundle.choosing import Choice, Chooser
from felloe.platforms import InProvider, Loaded, Source
from felloe.sdk import is_exact


class Opened(NamedTuple):
    """A library that is opened at run time, with every name that it must answer to."""

    names: tuple[str, ...]
    choice: Choice


def required_companions(opener: Loaded, chooser: Chooser) -> Iterator[Opened]:
    """Yield an answer for each library that the profiles require of `opener`."""
    if opener.binary.is_alias:
        return
    companions = chooser.catalog.companions(opener.path, opener.binary.soname)
    patterns = [pattern for companion in companions for pattern in companion.opens]
    if not patterns:
        return
    for pattern, spelled in chooser.catalog.opened_names(opener.node.entry.blob, patterns).items():
        yield _answer(pattern, spelled, opener, chooser)


def forwarded(library: Loaded, chooser: Chooser) -> Iterator[Opened]:
    """Yield the libraries that some of this one's exports stand for."""
    for name in chooser.platform.forwards_to(library.node):
        # A target that is absent matters only if that export is used, which the check of symbols finds.
        choice = chooser.choose(name, library, beside=True)
        if choice.found and choice.found.node is not library.node:
            yield Opened((name,), choice)


def _answer(pattern: str, spelled: list[str], opener: Loaded, chooser: Chooser) -> Opened:
    """Answer one glob, given the names that match it among those that the opener spells out."""
    for name in spelled or [pattern.rstrip("*")]:
        left_out = chooser.left_out(name)
        if left_out:
            return Opened((name,), left_out)
    exact = [name for name in spelled if is_exact(name)]
    excluded = None
    for name in dict.fromkeys([*exact, *spelled]):
        choice = chooser.choose(name, opener, beside=True)
        if choice.found:
            return Opened((name,), choice)
        if choice.source is Source.EXCLUDED:
            excluded = Opened((name,), choice)
    if excluded:
        return excluded
    if exact:
        return Opened((exact[0],), Choice(Source.MISSING))
    choice = _any_version(pattern, opener, chooser)
    if choice.found:
        soname = choice.found.binary.soname
        own_name = soname if chooser.catalog.matches(soname, [pattern]) else choice.found.name
        return Opened((posixpath.basename(own_name), *spelled), choice)
    if choice.source is Source.EXCLUDED:
        return Opened((pattern.rstrip("*"),), choice)
    return Opened((pattern,), choice)


def _any_version(pattern: str, opener: Loaded, chooser: Chooser) -> Choice:
    inside = chooser.in_site(pattern)
    if inside:
        return Choice(Source.WHEEL, chooser.resolve_alias(Loaded(inside[0].location, inside[0], opener)))
    if isinstance(opener.node, InProvider):
        return Choice(Source.MISSING)
    first_folder = next(chooser.finder.matching(pattern, opener, beside=True), [])
    choice = Choice(Source.MISSING)
    for found in reversed(first_folder):
        choice = chooser.unless_excluded(found.name, found)
        if choice.found:
            break
    return choice

"""Changes to a site's state: new files, yanks and pruning. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime

from felloe.errors import Error
from felloe.findings import Finding
from felloe.globs import matches
from felloe.index.prune import releases_to_prune
from felloe.index.state import PublishedFile, SiteIndex, State, name_of
from felloe.index.survey import Survey
from felloe.index.wheelhouse import InputFile, describe, digest_of
from felloe.repository.files import VARIANTS_SUFFIX
from felloe.resolve.rules import Rules, parse_requirement
from felloe.resolve.spelling import meant


def add_files(
    state: State, offers: Iterable[tuple[InputFile, str | None]], advance: Callable[[int], None]
) -> dict[str, InputFile]:
    """Add each file to its family. Returns where each path of the site can be copied from."""
    # Some disks and hosts ignore case.
    by_name: dict[str, list[PublishedFile]] = defaultdict(list)
    for entry in state.files:
        by_name[entry.name.lower()].append(entry)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    sources: dict[str, InputFile] = {}
    for offer, family in offers:
        namesakes = by_name[offer.name.text.lower()]
        rivals = [each for each in namesakes if None in (family, each.family) or each.family == family]
        known = next((each for each in rivals if each.family in (None, family)), None)
        if (
            known is None
            or (known.size, known.modified) != (offer.size, offer.modified)
            or known.uploaded == now
        ):
            sha256 = digest_of(offer)
            for rival in (each for each in rivals if each.sha256 != sha256):
                # A variants file grows as variants are added.
                if not rival.name.endswith(VARIANTS_SUFFIX) or rival.uploaded == now:
                    raise _conflict(offer, sources.get(rival.path))
                state.files.remove(rival)
                namesakes.remove(rival)
            if known is None or known.sha256 != sha256:
                known = describe(offer, sha256, family, now)
                state.files.append(known)
                namesakes.append(known)
            known.modified = offer.modified
        advance(offer.size)
        sources[known.path] = offer
    return sources


def _conflict(offer: InputFile, other: InputFile | None) -> Error:
    if other:
        return Error(
            f"{offer.path} and {other.path} have one name but different bytes",
            "remove one; or, if each is in its GPU family's folder, pass --per-family",
        )
    return Error(
        f"{offer.name.text} was published before with other bytes than {offer.path} has",
        "caches and lock files hold the old hash; give the new build another version with `felloe retag`",
    )


def set_yanked(
    state: State, patterns: Iterable[str], reason: str | None, family: str | None
) -> list[Finding]:
    """A pattern is a glob of file names, or a requirement. A `reason` of None takes the yank back."""
    findings = []
    for pattern in patterns:
        matched = [each for each in _matching(state.files, pattern) if family in (None, each.family)]
        for entry in matched:
            entry.yanked = reason
        if not matched:
            names = {name_of(each.name).project for each in state.files}
            typed = re.split(r"[^\w.-]", pattern, maxsplit=1)[0]
            hint = "give a file name, a glob, or a requirement such as torch==2.9.1+rocm7.12.0"
            hint = hint if typed in names else meant(typed, names, hint)
            findings.append(
                Finding("pattern-unused", "warning", "", f"{pattern} matches no published file", hint)
            )
    return findings


def _matching(entries: Sequence[PublishedFile], pattern: str) -> list[PublishedFile]:
    is_glob = pattern.endswith((".whl", ".gz", ".zip")) or ("*" in pattern and not set("<=>") & set(pattern))
    if is_glob:
        return [each for each in entries if matches(each.name, pattern.replace("%2B", "+"))]
    wanted = parse_requirement(pattern)
    names = ((each, name_of(each.name)) for each in entries)
    return [each for each, name in names if name.project == wanted.project and wanted.allows(name.version)]


def prune(state: State, rules: Rules, keep: int, at_hand: Collection[str]) -> None:
    """Pruned files whose paths are `at_hand` are weighed again, so a larger `keep` brings them back."""
    entries = [each for each in state.files if each.stored or each.path in at_hand]
    doomed = {}
    for family in state.indexes:
        index = SiteIndex(family, entries)
        releases = releases_to_prune(Survey(index, index.projects, rules, state.packages), keep)
        doomed[family] = {file.name.text for release in releases for file in release.files}
    for entry in entries:
        homes = [entry.family] if entry.family else state.indexes
        entry.pruned_from = tuple(family for family in homes if entry.name in doomed[family])
        entry.stored = len(entry.pruned_from) < len(homes)

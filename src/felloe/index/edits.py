"""Changes to a site's state: new files, yanks and pruning. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime

from felloe.errors import Error, SettingsError
from felloe.globs import matches
from felloe.index.prune import releases_to_prune
from felloe.index.state import PublishedFile, SiteIndex, State, name_of
from felloe.index.survey import Survey
from felloe.index.wheelhouse import InputFile, describe, digest_of
from felloe.repository import VARIANTS_SUFFIX
from felloe.requirements import parse_requirement
from felloe.resolve import Rules
from felloe.spelling import did_you_mean


def add_files(
    state: State, inputs: Iterable[tuple[InputFile, str | None]], advance: Callable[[int], None]
) -> dict[str, InputFile]:
    """Add each file to its family. Return where each path of the site can be copied from."""
    # Some disks and hosts ignore case.
    by_name: dict[str, list[PublishedFile]] = defaultdict(list)
    for entry in state.files:
        by_name[entry.name.lower()].append(entry)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    sources: dict[str, InputFile] = {}
    for file, family in inputs:
        namesakes = by_name[file.name.text.lower()]
        # A shared file, whose family is None, meets every other in some index.
        rivals = [each for each in namesakes if family is None or each.family in (None, family)]
        known = next((each for each in rivals if each.family in (None, family)), None)
        if known is None or not _is_unchanged(known, file, now):
            sha256 = digest_of(file)
            for rival in rivals:
                if rival.sha256 == sha256:
                    continue
                # A variants file grows as variants are added.
                if not rival.name.endswith(VARIANTS_SUFFIX) or rival.uploaded == now:
                    raise _name_taken(file, sources.get(rival.path))
                state.files.remove(rival)
                namesakes.remove(rival)
            if known is None or known.sha256 != sha256:
                known = describe(file, sha256, family, now)
                state.files.append(known)
                namesakes.append(known)
            known.modified = file.modified
        advance(file.size)
        sources[known.path] = file
    return sources


def _is_unchanged(known: PublishedFile, file: InputFile, now: str) -> bool:
    # One that this very run added came from another folder, whatever its size and time.
    return (known.size, known.modified) == (file.size, file.modified) and known.uploaded != now


def _name_taken(file: InputFile, other: InputFile | None) -> Error:
    if other:
        return Error(
            f"{file.path} and {other.path} have one name but different bytes",
            "remove one; or, if each is in its GPU family's folder, pass --per-family",
        )
    return Error(
        f"{file.name.text} was published before with other bytes than {file.path} has",
        "caches and lock files hold the old hash; give the new build another version with `felloe retag`",
    )


def set_yanked(state: State, patterns: Iterable[str], reason: str | None, family: str | None) -> None:
    """Yank the files that match a glob or a requirement. A `reason` of None takes the yank back."""
    for pattern in patterns:
        matched = [each for each in _matching(state.files, pattern) if family in (None, each.family)]
        for entry in matched:
            entry.yanked = reason
        if matched:
            continue
        projects = {name_of(each.name).project for each in state.files}
        typed = re.split(r"[^\w.-]", pattern, maxsplit=1)[0]
        hint = "give a file name, a glob, or a requirement such as torch==2.9.1+rocm7.12.0"
        if typed not in projects:
            hint = did_you_mean(typed, projects, hint)
        raise SettingsError(f"{pattern} matches no published file", hint)


def _matching(entries: Sequence[PublishedFile], pattern: str) -> list[PublishedFile]:
    has_operator = any(sign in pattern for sign in "<=>")
    if pattern.endswith((".whl", ".gz", ".zip")) or ("*" in pattern and not has_operator):
        return [entry for entry in entries if matches(entry.name, pattern.replace("%2B", "+"))]
    wanted = parse_requirement(pattern)
    matching = []
    for entry in entries:
        name = name_of(entry.name)
        if name.project == wanted.project and wanted.allows(name.version):
            matching.append(entry)
    return matching


def prune(state: State, rules: Rules, keep: int, at_hand: Collection[str]) -> None:
    """Mark all but the `keep` newest builds as pruned.

    Pruned files whose paths are `at_hand` are weighed again, so a larger `keep` brings them back.
    """
    entries = [entry for entry in state.files if entry.stored or entry.path in at_hand]
    pruned_names = {}
    for family in state.indexes:
        index = SiteIndex(family, entries)
        releases = releases_to_prune(Survey(index, index.projects, rules, state.packages), keep)
        pruned_names[family] = {file.name.text for release in releases for file in release.files}
    for entry in entries:
        families = [entry.family] if entry.family else state.indexes
        entry.pruned_from = tuple(family for family in families if entry.name in pruned_names[family])
        entry.stored = len(entry.pruned_from) < len(families)

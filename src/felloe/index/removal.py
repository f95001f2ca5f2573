"""Taking files back: yanking them, and pruning all but the newest builds. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.globs import matches
from felloe.index.state import PublishedFile, SiteIndex, State, name_of
from felloe.index.survey import Survey
from felloe.pytorch.labels import Label
from felloe.pytorch.projects import TORCH_PROJECTS
from felloe.requirements import Dependency, parse_dependency, parse_requirement
from felloe.resolve import Release, Rules
from felloe.spelling import did_you_mean

_NO_VERSION = Version("0")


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
        releases = _releases_to_prune(Survey(index, index.projects, rules, state.packages), keep)
        pruned_names[family] = {file.name.text for release in releases for file in release.files}
    for entry in entries:
        families = [entry.family] if entry.family else state.indexes
        entry.pruned_from = tuple(family for family in families if entry.name in pruned_names[family])
        entry.stored = len(entry.pruned_from) < len(families)


class _Build(NamedTuple):
    """What `--keep` counts: a vendor's whole set for one SDK build, or one release of an extension."""

    # None for a release of an extension, which takes in its wheels for every SDK and torch.
    label: Label | None
    # The anchor's version, where the label does not change from one build to the next.
    version: Version | None
    # The extension. Empty for a vendor's build, which all its projects share.
    project: str = ""


class _Series(NamedTuple):
    """The releases that are counted together. An extension's are, whatever their SDK."""

    project: str
    sdk: str
    is_nightly: bool


def _releases_to_prune(survey: Survey, keep: int) -> set[Release]:
    """Return all but the `keep` newest complete builds, less whatever is newer than a release that stays."""
    members: dict[Release, set[Release]] = defaultdict(set)
    for found in survey.sets:
        members[found.anchor].update(member.release for member in found.all_members())
    extensions = _extensions(survey)
    anchors: dict[_Build, set[Release]] = defaultdict(set)
    series: dict[_Series, set[_Build]] = defaultdict(set)
    for anchor in survey.anchors:
        build = _build_of(anchor, extensions)
        if build is not None:
            anchors[build].add(anchor)
            series[_series_of(anchor, extensions)].add(build)
    kept: set[_Build] = set()
    for builds in series.values():
        kept.update(_builds_to_keep(builds, anchors, members.keys(), keep))

    def releases_of(builds: Iterable[_Build]) -> set[Release]:
        releases = set()
        for build in builds:
            for anchor in anchors[build]:
                releases |= {anchor, *members.get(anchor, ())}
        return releases

    held: set[Release] = set()
    while True:
        dropped = anchors.keys() - kept
        dropped_sets = {build for build in dropped if not build.project}
        pruned = releases_of(dropped_sets)
        # An extension does not take its torch with it.
        for build in dropped - dropped_sets:
            pruned |= anchors[build]
        kept_labels = {build.label for build in kept if not build.project}
        dropped_labels = {build.label for build in dropped_sets} - kept_labels
        pruned.update(release for release in _all_releases(survey) if release.label in dropped_labels)
        pruned = _with_pinned(survey, pruned) - releases_of(kept) - held
        pruned = _without_needed(survey, pruned)
        newer = _newer_than_kept(survey, pruned, extensions)
        # A build whose anchor is still needed stays whole.
        still_needed = {build for build in dropped if not anchors[build] <= pruned}
        if not still_needed and not newer:
            return pruned
        kept |= still_needed
        # Only once the builds are whole is it known which releases would be gone.
        if not still_needed:
            held |= newer


def _builds_to_keep(
    builds: Collection[_Build],
    anchors: Mapping[_Build, set[Release]],
    complete: Collection[Release],
    keep: int,
) -> Iterator[_Build]:
    """Yield the builds of one series, newest first, until `keep` of them have a `complete` anchor."""
    finals = [build.version for build in builds if build.version and not build.version.is_prerelease]
    counted = 0
    for build in _newest_first(builds, anchors):
        if counted == keep:
            return
        # A newer build that is incomplete may still be uploading: it stays, and does not count.
        yield build
        # An extension's sdist, which has no label, is not yet its release.
        built = [anchor for anchor in anchors[build] if anchor.label or anchor.torch_label]
        # Installers pass over a release candidate, so it must not push out the last final release.
        is_candidate = bool(build.project and finals and build.version and build.version > max(finals))
        if not is_candidate and any(anchor in complete for anchor in built):
            counted += 1


def _extensions(survey: Survey) -> set[str]:
    """Return the projects whose releases are counted, and not their SDK builds.

    One whose label names no torch follows a vendor's builds, if the index has those for its SDK.
    """
    rules = survey.catalog.rules
    vendors_sdks = set()
    others = []
    for anchor in survey.anchors:
        label = anchor.label
        if anchor.project in TORCH_PROJECTS or rules.owner(anchor.project):
            vendors_sdks.add(label.sdk if label else "")
        elif not (label and rules.is_backend_sdk(label)):
            others.append(anchor)
    extensions = set()
    for anchor in others:
        stands_alone = anchor.label is not None and anchor.label.sdk not in vendors_sdks
        if stands_alone or survey.catalog[anchor.project].is_extension:
            extensions.add(anchor.project)
    return extensions


def _build_of(anchor: Release, extensions: set[str]) -> _Build | None:
    label = anchor.label
    if anchor.project in extensions:
        is_for_nightly_sdk = label is not None and label.build.is_prerelease
        return _Build(label if is_for_nightly_sdk else None, anchor.public_version, anchor.project)
    if label is None:
        return None
    shares_label = anchor.version.is_devrelease or not label.has_version
    return _Build(label, anchor.public_version if shares_label else None)


def _series_of(release: Release, extensions: set[str]) -> _Series:
    label = release.label
    if label is None or (release.project in extensions and not label.build.is_prerelease):
        return _Series(release.project, "", release.is_nightly)
    return _Series(release.project, label.sdk, release.is_nightly)


def _newest_first(builds: Iterable[_Build], anchors: Mapping[_Build, set[Release]]) -> list[_Build]:
    def age(build: _Build) -> tuple[Version, Version, str, Version]:
        uploaded = max(file.uploaded for anchor in anchors[build] for file in anchor.files)
        label = build.label or Label("")
        return label.order, build.version or _NO_VERSION, uploaded, label.build

    return sorted(builds, key=age, reverse=True)


def _newer_than_kept(survey: Survey, pruned: set[Release], extensions: set[str]) -> set[Release]:
    """Return the newest build of each release that would be gone while an older one of its series stays.

    The nightlies that lead up to one version are one release, of which the last must stay.
    """
    oldest_kept: dict[_Series, Version] = {}
    newest: dict[tuple[_Series, str], Release] = {}
    staying = set()
    for release in _all_releases(survey):
        # The version of an SDK's own package is the SDK build, and old builds are to go.
        owner = survey.catalog.rules.owner(release.project)
        if owner and release.label and release.label.build == release.version:
            continue
        series, version = _series_of(release, extensions), release.public_version
        if release not in pruned:
            staying.add((series, version))
            oldest_kept[series] = min(version, oldest_kept.get(series, version))
        key = series, version.base_version if version.is_devrelease else str(version)
        best = newest.setdefault(key, release)
        if (version, release.age) > (best.public_version, best.age):
            newest[key] = release
    newer = set()
    for (series, _), release in newest.items():
        version = release.public_version
        if (series, version) not in staying and version > oldest_kept.get(series, version):
            newer.add(release)
    return newer


def _with_pinned(survey: Survey, releases: set[Release]) -> set[Release]:
    """Add the unlabelled releases that these pin, directly or not."""
    result = set(releases)
    pending = list(releases)
    while pending:
        for dependency in _dependencies([pending.pop()]):
            if dependency.pin is None:
                continue
            for pinned in survey.catalog[dependency.project].allowed_by(dependency):
                if pinned.label is None and pinned not in result:
                    result.add(pinned)
                    pending.append(pinned)
    return result


def _without_needed(survey: Survey, releases: set[Release]) -> set[Release]:
    """Take out each release without which a remaining one would lack a dependency."""
    result = set(releases)
    staying = [release for release in _all_releases(survey) if release not in result]
    while staying:
        dependencies, staying = _dependencies(staying), []
        for dependency in dependencies:
            project = survey.catalog[dependency.project]
            newest = next(project.allowed_by(dependency), None)
            if newest is not None and all(each in result for each in project.allowed_by(dependency)):
                result.remove(newest)
                staying.append(newest)
    return result


def _dependencies(releases: Iterable[Release]) -> list[Dependency]:
    """Return what the releases need, for every system and extra."""
    texts: set[str] = set()
    for release in releases:
        for file in release.files:
            metadata = release.source.metadata(file)
            texts.update(metadata.requires, metadata.build_requires)
    return [parse_dependency(text) for text in sorted(texts)]


def _all_releases(survey: Survey) -> Iterator[Release]:
    for project in survey.projects:
        yield from survey.catalog[project].releases

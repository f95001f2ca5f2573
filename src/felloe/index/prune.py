"""Which releases go when only the newest builds are kept."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from felloe.index.survey import Survey
from felloe.repository import Dependency, parse_dependency
from felloe.resolve import Label, Release


class _BuildKey(NamedTuple):
    label: Label
    # The anchor's version, where the label does not change from one build to the next.
    version: Version | None


def releases_to_prune(survey: Survey, keep: int) -> set[Release]:
    """Return all but the `keep` newest complete builds. Each SDK's releases and nightlies count apart."""
    members: dict[Release, set[Release]] = defaultdict(set)
    for found in survey.sets:
        members[found.anchor].update(member.release for member in found.all_members())
    anchors: dict[_BuildKey, set[Release]] = defaultdict(set)
    series: dict[tuple[str, str, bool], set[_BuildKey]] = defaultdict(set)
    for anchor in survey.anchors:
        if anchor.label is None:
            continue
        shares_label = anchor.version.is_devrelease or not anchor.label.has_version
        build = _BuildKey(anchor.label, anchor.public_version if shares_label else None)
        anchors[build].add(anchor)
        series[anchor.project, anchor.label.sdk, anchor.is_nightly].add(build)

    kept: set[_BuildKey] = set()
    for builds in series.values():
        complete = 0
        for build in _newest_first(builds, anchors):
            if complete == keep:
                break
            # A newer build that is incomplete may still be uploading: it stays, and does not count.
            kept.add(build)
            if any(anchor in members for anchor in anchors[build]):
                complete += 1

    def releases_of(builds: Iterable[_BuildKey]) -> set[Release]:
        releases = set()
        for build in builds:
            for anchor in anchors[build]:
                releases |= {anchor, *members.get(anchor, ())}
        return releases

    while True:
        dropped = anchors.keys() - kept
        dropped_labels = {build.label for build in dropped} - {build.label for build in kept}
        pruned = releases_of(dropped)
        pruned.update(release for release in _all_releases(survey) if release.label in dropped_labels)
        pruned = _with_pinned(survey, pruned) - releases_of(kept)
        pruned = _without_needed(survey, pruned)
        # A build whose anchor is still needed stays whole.
        still_needed = {build for build in dropped if not anchors[build] <= pruned}
        if not still_needed:
            return pruned
        kept |= still_needed


def _newest_first(builds: Iterable[_BuildKey], anchors: Mapping[_BuildKey, set[Release]]) -> list[_BuildKey]:
    def age(build: _BuildKey) -> tuple[Version, Version, str, Version]:
        uploaded = max(file.uploaded for anchor in anchors[build] for file in anchor.files)
        return build.label.order, build.version or Version("0"), uploaded, build.label.build

    return sorted(builds, key=age, reverse=True)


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
    metadata = {release.source.metadata(file) for release in releases for file in release.files}
    texts = {text for each in metadata for text in (*each.requires, *each.build_requires)}
    return [parse_dependency(text) for text in sorted(texts)]


def _all_releases(survey: Survey) -> Iterator[Release]:
    for project in survey.projects:
        yield from survey.catalog[project].releases

"""Which releases go when only the newest builds are kept."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.version import Version

from felloe.index.survey import Survey, members_of
from felloe.repository.metadata import Dependency, parse_dependency
from felloe.resolve.catalog import Release
from felloe.resolve.labels import Label

# An SDK build and, where that does not change from one build to the next, the anchor's version.
_Build = tuple[Label, Version | None]


def releases_to_prune(survey: Survey, keep: int) -> set[Release]:
    """All but the `keep` newest complete builds. Each SDK's releases and nightlies are counted apart."""
    anchors: dict[_Build, set[Release]] = defaultdict(set)
    members: dict[Release, set[Release]] = defaultdict(set)
    for found in survey.sets:
        members[found.anchor].update(member.release for member in members_of(found))
    series: dict[tuple[str, str, bool], set[_Build]] = defaultdict(set)
    for anchor in survey.anchors:
        if anchor.label:
            per_version = anchor.version.is_devrelease or not anchor.label.has_version
            build = anchor.label, Version(anchor.version.public) if per_version else None
            anchors[build].add(anchor)
            series[anchor.project, anchor.label.sdk, anchor.is_nightly].add(build)

    def newest_first(builds: set[_Build]) -> list[_Build]:
        return sorted(
            builds,
            key=lambda build: (
                build[0].order,
                build[1] or Version("0"),
                max(each.age[2] for each in anchors[build]),
                build[0].build,
            ),
            reverse=True,
        )

    kept: set[_Build] = set()
    for builds in series.values():
        complete = 0
        # A newer build that is incomplete may still be uploading: it stays, and does not count.
        for build in newest_first(builds):
            if complete < keep:
                kept.add(build)
                complete += any(anchor in members for anchor in anchors[build])
    while True:
        spared = {
            each for build in kept for anchor in anchors[build] for each in (anchor, *members.get(anchor, ()))
        }
        dropped = anchors.keys() - kept
        doomed = {
            each
            for build in dropped
            for anchor in anchors[build]
            for each in (anchor, *members.get(anchor, ()))
        }
        labels = {label for label, _ in dropped} - {label for label, _ in kept}
        doomed.update(each for each in _all_releases(survey) if each.label in labels)
        doomed = _with_pinned(survey, doomed) - spared
        _spare_what_is_needed(survey, doomed)
        # A build whose anchor is still needed stays whole.
        revived = {build for build in dropped if not anchors[build] <= doomed}
        if not revived:
            return doomed
        kept |= revived


def _with_pinned(survey: Survey, doomed: set[Release]) -> set[Release]:
    pending = list(doomed)
    while pending:
        for dependency in _dependencies([pending.pop()]):
            if dependency.pin is not None:
                allowed = survey.catalog[dependency.project].allowed_by(dependency)
                pinned = {each for each in allowed if each.label is None} - doomed
                doomed |= pinned
                pending += pinned
    return doomed


def _spare_what_is_needed(survey: Survey, doomed: set[Release]) -> None:
    pending = [release for release in _all_releases(survey) if release not in doomed]
    while pending:
        dependencies, pending = _dependencies(pending), []
        for dependency in dependencies:
            project = survey.catalog[dependency.project]
            if all(each in doomed for each in project.allowed_by(dependency)) and (
                newest := next(project.allowed_by(dependency), None)
            ):
                doomed.remove(newest)
                pending.append(newest)


def _dependencies(releases: Iterable[Release]) -> list[Dependency]:
    """For every system and extra."""
    metadata = {release.source.metadata(file) for release in releases for file in release.files}
    texts = {text for each in metadata for text in (*each.requires, *each.build_requires)}
    return [parse_dependency(text) for text in sorted(texts)]


def _all_releases(survey: Survey) -> Iterator[Release]:
    for project in survey.projects:
        yield from survey.catalog[project].releases

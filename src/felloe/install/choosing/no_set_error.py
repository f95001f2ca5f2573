"""Explaining why no set fits, and what would."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from packaging.version import Version

from felloe.errors import Error
from felloe.install.choosing.search import Search
from felloe.install.target import family_targets
from felloe.pytorch.labels import Label, TorchLabel
from felloe.pytorch.projects import TORCH
from felloe.repository import redact_url
from felloe.requirements import PackageMetadata
from felloe.resolve import PackageBuild, Release, extension_conflict
from felloe.spelling import did_you_mean

_MOST_LISTED = 5
_MOST_VERSIONS = 8
_MOST_NAMED = 12


def describe_rejections(search: Search, verb: str) -> Iterator[str]:
    """Yield a line for each of the first releases that the search passed over."""
    environment = search.destination.environment
    # Those that were at least built for this interpreter tell the most.
    releases = sorted(search.rejected, key=lambda each: not each.file_for(environment, allow_yanked=True))
    for release in releases[:_MOST_LISTED]:
        reason = search.rejected[release].reason
        if reason.startswith(f"{release} "):
            reason = "it" + reason.removeprefix(str(release))
        subject = f"the installed {release}" if release.installed else str(release)
        yield f"{subject} {verb}: {reason}"
    if len(releases) > _MOST_LISTED:
        yield f"and so on, for {len(releases) - _MOST_LISTED} more"


def summarise_failure(search: Search) -> str:
    """Say in one line why an index gave no set."""
    reason = next(describe_rejections(search, "does not fit"), f"it does not have the installed {TORCH}")
    if search.obstacle:
        reason = search.obstacle.reason
    return f"{_name_of(search)} is passed over: {reason}"


def refusal(failed: Sequence[Search], passed_over: Sequence[str]) -> Error:
    """Return the error for a request that no index could meet."""
    serving = [search for search in failed if search.has_anchor or search.rejected]
    # With the installed torch, the links alone were only a first try.
    if len(serving) > 1 and serving[0].index is None and not serving[0].has_anchor:
        serving = serving[1:]
    if not serving:
        return _not_found(failed, passed_over)
    lines = [f"no complete set fits {failed[0].destination.environment}", *passed_over[:_MOST_VERSIONS]]
    hints: list[str] = []
    has_nearest = False
    for search in serving:
        conflicts = [search.obstacle] if search.obstacle else []
        details = [conflict.reason for conflict in conflicts]
        details += describe_rejections(search, "does not fit")
        conflicts += search.rejected.values()
        hints += [conflict.hint for conflict in conflicts[:_MOST_LISTED] if conflict.hint]
        lines.append(f"on {_name_of(search)}")
        lines += [f"  {line}" for line in details]
        nearest = search.nearest()
        if nearest:
            has_nearest = True
            lines.append("the nearest sets that do fit there:")
            hints.append("ask for one of those sets")
        for found in nearest:
            pins = [f"{name}=={found.members[name].release.version}" for name in search.wanted]
            lines.append(f"  {' '.join(pins)}")
    last = serving[-1]
    lines += [f"  {finding.message}" for finding in last.sources.findings()[:_MOST_LISTED]]
    lines += _describe_extensions(last, suggests_torch=not has_nearest)
    hint = hints[0] if hints else "try another --python, --channel or --index-url"
    if last.keeps_torch and last.installed_torch:
        stays = f"{last.installed_torch.build} stays unless you name another version or pass --upgrade"
        hint = f"{hints[0]}; {stays}" if hints else stays
    return Error("\n".join(lines), hint)


def _name_of(search: Search) -> str:
    candidate = search.candidate
    if candidate.mirror:
        return f"{redact_url(candidate.address)} (the mirror in {candidate.mirror.source})"
    if candidate.address:
        return redact_url(candidate.address)
    addresses = [links.address for links in search.sources.set_links]
    return ", ".join(map(redact_url, addresses)) or "what is installed"


def _describe_extensions(search: Search, *, suggests_torch: bool) -> list[str]:
    """Show which torch each extension has wheels for, and the nearest torch that they all share."""
    environment, rules = search.destination.environment, search.target.rules
    wheels: dict[str, list[Release]] = {}
    for name in search.wanted:
        project = search.catalog[name]
        if project.is_extension:
            wheels[name] = []
            for release in project.releases:
                if release.torch_label and release.file_for(environment, allow_sdist=False):
                    wheels[name].append(release)
    if not wheels:
        return []
    lines = [f"the extensions' wheels for {environment}:"]
    for name, releases in wheels.items():
        sdks: dict[str, set[str]] = defaultdict(set)
        for release in sorted(releases, key=lambda release: _torch_label(release).version, reverse=True):
            for_torch = sdks[str(release.torch_label)]
            if release.label:
                for_torch.add(rules.describe(release.label))
        phrases = []
        for torch, titles in sdks.items():
            phrases.append(f"{torch} ({', '.join(sorted(titles))})" if titles else torch)
        if len(phrases) > _MOST_VERSIONS:
            phrases[_MOST_VERSIONS:] = ["and older ones"]
        if phrases:
            lines.append(f"  {name}: torch {', '.join(phrases)}")
        else:
            lines.append(f"  {name}: none; {search.catalog[name].releases[0].why_no_file(environment)}")
    nearest = _nearest_shared_build(search, wheels) if suggests_torch else None
    if nearest:
        lines.append(f"the nearest set by their labels: {_request_for(search, nearest, wheels)}")
    return lines


def _torch_label(release: Release) -> TorchLabel:
    assert release.torch_label is not None
    return release.torch_label


def _nearest_shared_build(search: Search, wheels: dict[str, list[Release]]) -> PackageBuild | None:
    """Return the torch, with its SDK, for which every extension has a wheel and that changes the least."""
    rules = search.target.rules
    tried = [release.installed or _torch_build(release.version, release.label) for release in search.rejected]
    offered = [release for releases in wheels.values() for release in releases]
    versions = {_torch_label(release).version for release in offered}
    labels = {release.label for release in offered}
    if tried:
        versions.add(Version(tried[0].version.public))
        labels.add(tried[0].label)

    def fits_all(torch: PackageBuild) -> bool:
        return all(
            any(extension_conflict(rules, torch, release) is None for release in releases)
            for releases in wheels.values()
        )

    shared = []
    for version, label in product(sorted(versions), sorted(labels - {None} or labels, key=repr)):
        torch = _torch_build(version, label)
        was_tried = any(TorchLabel(version).allows(each.version) and each.label == label for each in tried)
        if not version.is_prerelease and not was_tried and fits_all(torch):
            shared.append(torch)
    if not shared:
        return None
    start = tried[0] if tried else max(shared, key=lambda torch: torch.version)
    return min(shared, key=lambda torch: _distance(torch, start))


def _torch_build(version: Version, label: Label | None) -> PackageBuild:
    return PackageBuild(project=TORCH, version=version, metadata=PackageMetadata(), label=label)


def _distance(torch: PackageBuild, start: PackageBuild) -> tuple[object, ...]:
    """Rank a change: another vendor's SDK is the largest, then another release, then another SDK version."""
    ours, theirs = torch.label or Label(""), start.label or Label("")
    old, new = Version(start.version.public), torch.version
    release_steps = abs(new.major - old.major), abs(new.minor - old.minor)
    is_other_release = not TorchLabel(new).allows(old) or new.micro != old.micro
    sdk_steps = abs(ours.build.major - theirs.build.major), abs(ours.build.minor - theirs.build.minor)
    return ours.sdk != theirs.sdk, release_steps, is_other_release, sdk_steps, new < old


def _request_for(search: Search, torch: PackageBuild, extensions: Iterable[str]) -> str:
    """Return the arguments that ask for a torch and the extensions. The SDK is named if it has to change."""
    words = [f"'torch=={torch.version}.*'", *extensions]
    start = next(iter(search.rejected), None)
    before = (start.installed or start).label if start else None
    if torch.label is None or torch.label == before:
        return " ".join(words)
    if before is None or before.sdk != torch.label.sdk:
        words.append(f"--sdk {torch.label.sdk}")
    if torch.label.has_version:
        words.append(f"--sdk-version {torch.label.build}")
    return " ".join(words)


def _not_found(failed: Sequence[Search], passed_over: Sequence[str]) -> Error:
    named = [search for search in failed if search.index is not None and not search.candidate.mirror]
    first = named[0] if named else failed[0]
    project = first.project
    tried: dict[str, int] = {}
    for search in failed:
        absent = search.index.absent if search.index else {}
        tried |= {url: status for url, status in absent.items() if url.endswith(f"/{project}/")}
    details = [f"{url} answered {status}" for url, status in tried.items()]
    details += [finding.message for finding in first.sources.findings()]
    details += passed_over[:_MOST_VERSIONS]
    if not details:
        details = [f"{_name_of(first)} lists no file of it"]
    mirror = first.sources.default_mirror
    if mirror and not any(search.candidate.mirror for search in failed):
        details.append(f"the mirror in {mirror.source} was not asked, since the index or channel was named")
    hint = "check the address"
    if 403 in tried.values():
        hint += " and any credentials: 403 can mean either"
    return Error("\n  ".join([f"{project} is not on the index", *details]), _advice(first, hint))


def _advice(search: Search, otherwise: str) -> str:
    """Return what to try when the index has no trace of the set."""
    typed, profiles = search.target.request.family, search.target.rules.profiles.values()
    families: set[str] = set()
    for profile in profiles:
        families.update(profile.install.families)
    if search.candidate.is_family:
        otherwise += (
            "; an index with device extras has no folder for a family, and takes --gpu TARGET instead"
        )
        if not typed or any(family_targets(profile, typed) for profile in profiles):
            return otherwise
        return did_you_mean(typed, families, otherwise)
    root = search.index.root if search.index else None
    if root is None:
        return otherwise
    names = {*root.folders, *(file.name.project for file in root.files)} - {search.project}
    if families & names or "felloe:split" in root.meta:
        return f"it has an index for each GPU family, so pass --gpu or --family: {', '.join(sorted(names))}"
    is_short_list = 0 < len(names) <= _MOST_NAMED
    return did_you_mean(search.project, names, None if is_short_list else otherwise)

"""Which indexes to look in: those of a profile's channel, and a site's folders for each GPU."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from felloe.errors import Error, SettingsError
from felloe.globs import matches_any
from felloe.install.coverage import driver_runs_nothing, older_driver, sdk_problem
from felloe.install.request import Request, asked_sdk_version
from felloe.install.target import InstallTarget, family_targets
from felloe.repository import Mirror, RemoteIndex, index_address, join_url, read_split_folders, redact_url
from felloe.resolve import (
    PackageBuild,
    Rules,
    closeness,
    describe_folder,
    extension_conflict,
    slimmed_conflict,
)
from felloe.sdk import FAMILY_PATTERN, Profile, SdkIndex
from felloe.sdk.device_extras import ALL_GPUS
from felloe.sdk.targets import GpuTarget
from felloe.spelling import did_you_mean

# Of the versions that a server lists. Each costs a request.
_MOST_DISCOVERED = 6
_VERSION_FIELD = re.compile(r"\{(version|major|minor)\}")

# Gives the names of the folders at an address.
ListFolders = Callable[[str], Iterable[str]]


@dataclass(frozen=True, slots=True)
class IndexCandidate:
    """Names an index that may hold the set."""

    # Empty where there is none, and only `--find-links` is read.
    address: str
    # Its channel is one of pre-releases.
    pre: bool = False
    # Another family's index has other bytes under the same names.
    is_family: bool = False
    # It is a folder of wheels that were slimmed for some GPUs, or the folder of the whole ones.
    is_split: bool = False
    # The setting of pip or uv that names it.
    mirror: Mirror | None = None
    # It lists no packages itself, and these folders below it, one for each torch, are read in its place.
    torch_folders: tuple[str, ...] = ()


def family_names(target: InstallTarget, profile: Profile | None) -> list[str]:
    """Return the family as it was typed, and then its other spellings and names."""
    typed = target.request.family
    if typed is not None and not re.match(FAMILY_PATTERN, typed):
        raise SettingsError(f"{typed!r} is not the name of a GPU family", "write it like gfx110X-all")
    names = [typed] if typed else []
    if profile is None:
        return names
    families = profile.install.families
    in_use = set(target.gpus_for(profile))
    wanted = in_use
    if typed and not target.given_gpus:
        wanted = set(family_targets(profile, typed))
    respelt = [name for name in families if name.lower() == (typed or "").lower()]
    names += respelt
    if wanted:
        names += [name for name, members in families.items() if wanted <= set(members)]
    if respelt:
        # A former name may have had fewer targets, which is harmless unless one of those is in use.
        names += [name for name, members in families.items() if in_use <= set(members) <= wanted]
    return list(dict.fromkeys(names))


def profile_indexes(
    target: InstallTarget, system: str, list_folders: ListFolders | None = None
) -> tuple[list[IndexCandidate], list[str]]:
    """Return the indexes of the profile's channel that could serve the machine, and why others cannot.

    With `list_folders`, an address that has a version in it stands for each version that its server lists.
    """
    request, profile = target.request, target.require_profile()
    channel = _channel(request, profile)
    asked = asked_sdk_version(request)
    # A nightly's version is enough to ask for the channels that have nightlies.
    wants_pre = request.channel is None and asked is not None and asked.is_prerelease
    indexes = []
    for index in profile.install.indexes:
        is_of_channel = index.channel == channel or (wants_pre and index.pre)
        if is_of_channel and _applies(index, request, asked, system):
            indexes.append(index)
    families = family_names(target, profile)
    if asked is None and driver_runs_nothing(target, system, profile):
        list_folders = None
    found: list[IndexCandidate] = []
    passed_over: list[str] = []
    seen: set[str] = set()
    for index in indexes:
        for version in _versions_to_try(index, indexes, asked, list_folders):
            candidates = [each for each in _expand(index, version, families) if each.address not in seen]
            seen.update(each.address for each in candidates)
            # An index that was asked for by its version is always read. Its builds are still checked.
            objection = None if asked else _objection(index, version, target, profile, system)
            if candidates and objection:
                passed_over.append(objection)
            else:
                found += candidates
    if not found:
        raise _no_index(request, profile, channel, system, passed_over)
    return found, passed_over


def indexes_of_build(target: InstallTarget, system: str, torch: PackageBuild) -> list[IndexCandidate]:
    """Return the indexes that may have the rest of an installed torch's set, the default channel's first."""
    profile = target.rules.profiles.get(torch.label.sdk) if torch.label else None
    if profile is None or torch.label is None or not profile.install.indexes:
        return []
    request = target.request
    version = torch.label.build if torch.label.has_version else None
    is_nightly = torch.version.is_devrelease or torch.label.build.is_prerelease
    channel = _channel(request, profile)
    families = family_names(target, profile)
    found: list[IndexCandidate] = []
    for index in sorted(profile.install.indexes, key=lambda index: index.channel != channel):
        is_of_channel = index.channel == channel if request.channel else index.pre == is_nightly
        has_address = version is not None or not _VERSION_FIELD.search(index.url)
        if is_of_channel and has_address and _applies(index, request, version, system):
            found += _expand(index, version, families)
    return list(dict.fromkeys(found))


def _channel(request: Request, profile: Profile) -> str:
    channels = list(dict.fromkeys(index.channel for index in profile.install.indexes))
    if not channels:
        raise Error(f"the profile {profile.name} names no index", "pass --index-url URL")
    channel = request.channel or ("stable" if "stable" in channels else channels[0])
    if channel not in channels:
        raise SettingsError(f"{profile.label} has no channel {channel!r}", did_you_mean(channel, channels))
    return channel


def _applies(index: SdkIndex, request: Request, asked: Version | None, system: str) -> bool:
    if index.systems and system not in index.systems:
        return False
    if request.family and "{family}" not in index.url:
        return False
    if asked is None or not index.versions:
        return True
    for prefix in index.versions:
        release = Version(prefix).release
        shared = min(len(release), len(asked.release))
        if release[:shared] == asked.release[:shared]:
            return True
    return False


def _versions_to_try(
    index: SdkIndex, siblings: Sequence[SdkIndex], asked: Version | None, list_folders: ListFolders | None
) -> Sequence[Version | None]:
    if not _VERSION_FIELD.search(index.url):
        return [asked]
    # `--sdk-version 13` leaves the minor version to be found.
    is_exact = asked is not None and len(asked.release) > 1
    if is_exact or list_folders is None:
        return [asked] if asked else []
    listed = _listed_versions(index.url, list_folders)
    if asked is not None:
        return [version for version in listed if version.major == asked.major] or [asked]
    known: list[Version] = []
    for sibling in siblings:
        known += map(Version, sibling.versions)
    if known:
        listed = [version for version in listed if version > min(known)]
    return listed[:_MOST_DISCOVERED]


def _listed_versions(url: str, list_folders: ListFolders) -> list[Version]:
    """Return the versions for which the server has a folder, newest first."""
    parent, _, template = url.rstrip("/").rpartition("/")
    if "{" in parent or "{family}" in template:
        return []
    fields = {"version": r"(\d{1,4}(?:\.\d{1,4}){1,2})", "major": r"(\d{1,3})", "minor": r"(\d)"}
    pattern = re.sub(r"\\\{(\w+)\\\}", lambda match: fields[match[1]], re.escape(template))
    versions = set()
    for name in list_folders(index_address(parent)):
        match = re.fullmatch(pattern, name)
        if match:
            versions.add(Version(".".join(match.groups())))
    return sorted(versions, reverse=True)


def _objection(
    index: SdkIndex,
    version: Version | None,
    target: InstallTarget,
    profile: Profile,
    system: str,
) -> str | None:
    versions = [str(version)] if version and _VERSION_FIELD.search(index.url) else index.versions
    gpus = [gpu for gpu in target.gpus_for(profile) if gpu != ALL_GPUS]
    oldest = {str(name): driver for name, driver in index.oldest_driver.items()}.get(system)
    problem = older_driver(target, profile, oldest)
    for gpu in gpus:
        if index.gpus and not matches_any(gpu, index.gpus):
            problem = f"it has no kernels for {gpu}"
            break
    if problem is None and len(versions) == 1:
        problem = sdk_problem(target, system, profile, Version(versions[0]))
    if problem is None:
        return None
    name = f"{profile.label} {', '.join(versions)}" if versions else redact_url(index.url)
    return f"{name} is passed over: {problem}"


def _expand(index: SdkIndex, version: Version | None, families: Sequence[str]) -> Iterator[IndexCandidate]:
    release = version.release if version else ()
    major, minor, patch = (*release, 0, 0, 0)[:3]
    # A vendor's folder for 7.2.0 is 7.2, and so may be that for 7.2.1.
    spellings = [f"{major}.{minor}.{patch}"] if patch else []
    spellings.append(f"{major}.{minor}")
    is_family = "{family}" in index.url
    urls = []
    for spelling in spellings:
        for family in families if is_family else [""]:
            urls.append(index.url.format(family=family, version=spelling, major=major, minor=minor))
    for url in dict.fromkeys(urls):
        yield IndexCandidate(index_address(url), index.pre, is_family)


def _no_index(request: Request, profile: Profile, channel: str, system: str, passed_over: list[str]) -> Error:
    hint = "choose a version with --sdk-version, or an index with --index-url"
    if passed_over:
        hint = "name another version or index, or pass `--gpu all` to install whatever the machine has"
    elif request.family:
        hint = f"no index of that version is laid out by family; pass --gpu TARGET, or {hint}"
    lines = [f"the {channel} channel of {profile.label} has no index for this {system} machine", *passed_over]
    return Error("\n  ".join(lines), hint)


def family_folders(target: InstallTarget, address: str) -> list[IndexCandidate]:
    """Return the folders that the family may have below `address`, the likeliest first."""
    names = family_names(target, target.profile)
    return [IndexCandidate(join_url(address, name), is_family=True) for name in names]


def split_folders(target: InstallTarget, index: RemoteIndex) -> tuple[list[IndexCandidate], list[str]]:
    """Return the folders of `felloe split` that serve every GPU, smallest first, and then `all`.

    Also returns why the others were passed over. Both lists are empty for any other kind of site.
    """
    root = index.root
    if root is None:
        return [], []
    gpus = _gpus_in_sight(target)
    folders = read_split_folders(root)
    names, reasons = [], []
    for folder in sorted(folders, key=lambda folder: (folder.size, folder.name)):
        conflicts = [slimmed_conflict(target.rules, "it", record, gpus) for record in folder.records]
        conflict = next(filter(None, conflicts), None)
        if not gpus:
            reasons = ["no GPU is known, so the whole wheels are taken"]
        elif conflict:
            reasons.append(f"the folder {folder.name} is passed over: {conflict.reason}")
        else:
            names.append(folder.name)
    if not folders and len(gpus) == 1:
        # With no record of what was kept, only a folder of the GPU's very name can be trusted.
        names = [name for name in root.folders if GpuTarget.parse(name).name == gpus[0]]
    if ALL_GPUS in root.folders:
        names.append(ALL_GPUS)
    has_records = bool(folders)
    candidates = []
    for name in dict.fromkeys(names):
        address = join_url(index.address, name)
        candidates.append(IndexCandidate(address, is_family=not has_records, is_split=has_records))
    return candidates, reasons


def torch_folders(rules: Rules, index: RemoteIndex, torch: PackageBuild | None) -> tuple[str, ...]:
    """Return an index's folders that are named after a torch and fit `torch`, the nearest first."""
    builds = []
    for name in index.root.folders if index.root else ():
        build = describe_folder(name, rules)
        if build is not None:
            builds.append((name, build))
    if torch is not None:
        # A folder that names no SDK may hold the CPU build of what the others have kernels for.
        sdk = torch.label.sdk if torch.label else None
        for_sdk = [(name, build) for name, build in builds if build.label and build.label.sdk == sdk]
        builds = [
            (name, build) for name, build in for_sdk or builds if not extension_conflict(rules, torch, build)
        ]
    builds.sort(key=lambda folder: closeness(folder[1].label, folder[1].torch_label), reverse=True)
    return tuple(join_url(index.address, name) for name, _ in builds)


def _gpus_in_sight(target: InstallTarget) -> Sequence[str]:
    """Return every GPU that the wheels may meet, or none if any of them is not known."""
    if target.given_gpus:
        return [] if ALL_GPUS in target.given_gpus else target.given_gpus
    chosen = target.detected_for(target.profile)
    if not chosen:
        return []
    in_sight = list(chosen)
    for gpu in target.machine.gpus:
        # An integrated GPU does not decide the build, but a program may still be sent to it.
        if gpu.vendor == chosen[0].vendor and gpu.visible and gpu.ready:
            in_sight.append(gpu)
    targets = []
    for gpu in in_sight:
        if gpu.target is None:
            return []
        targets += [gpu.target, gpu.runs_as or gpu.target]
    return list(dict.fromkeys(targets))

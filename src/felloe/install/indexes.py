"""Which indexes to look in."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.globs import matches_any
from felloe.hardware import Machine
from felloe.install.request import Request, asked_sdk_version
from felloe.install.target import InstallTarget, family_targets
from felloe.repository.urls import index_address, join_url, redact_url
from felloe.sdk import Profile
from felloe.sdk.indexes import FAMILY_PATTERN, Index
from felloe.settings import suggest


@dataclass(frozen=True, slots=True)
class IndexCandidate:
    address: str
    # Its channel is one of pre-releases.
    pre: bool = False
    # Another family's index has other bytes under the same names.
    is_family: bool = False
    # Tried only if the routes before it have no trace of the set.
    is_guess: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Recommendation:
    """What plain `felloe install` would look for. With no `sdk`, it would refuse, and `reasons` says why."""

    sdk: str | None
    gpus: tuple[str, ...] = ()
    index_url: str | None = None
    reasons: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def recommend(
    machine: Machine, *, sdk: str | os.PathLike[str] | Profile | None = None, channel: str | None = None
) -> Recommendation:
    """Which build suits `machine`, and why. No index is contacted."""
    aim = InstallTarget(Request(sdk=sdk, channel=channel), machine)
    reasons, findings = aim.explain(aim.profile)
    findings = [finding for finding in findings if finding not in machine.findings]
    try:
        found, why = routes(aim, "linux" if machine.system == "wsl" else machine.system)
    except SettingsError:
        raise
    except Error as error:
        return Recommendation(
            sdk=None, reasons=(*reasons, error.message, error.hint or ""), findings=tuple(findings)
        )
    profile = aim.require_profile()
    return Recommendation(
        sdk=profile.name,
        gpus=tuple(aim.targets_for(profile)),
        index_url=redact_url(found[0].address),
        reasons=(*reasons, *why),
        findings=tuple(findings),
    )


def routes(aim: InstallTarget, system: str) -> tuple[list[IndexCandidate], list[str]]:
    """The indexes to try, best first, and the reasons for that order."""
    request = aim.request
    if request.family is not None and not re.match(FAMILY_PATTERN, request.family):
        raise SettingsError(
            f"{request.family!r} is not the name of a GPU family", "write it like gfx110X-all"
        )
    if request.index_url is None:
        return _from_profile(aim, aim.require_profile(), system)
    base = index_address(request.index_url)
    families = _families(aim, aim.profile)
    if request.family is not None:
        return [
            IndexCandidate(join_url(base, name), is_family=True, is_guess=name != families[0])
            for name in families
        ], []
    return [
        IndexCandidate(base),
        *(IndexCandidate(join_url(base, name), is_family=True, is_guess=True) for name in families),
    ], []


def _families(aim: InstallTarget, profile: Profile | None) -> list[str]:
    """The family as it was typed, and then its other spellings and names."""
    typed = aim.request.family
    if profile is None:
        return [typed] if typed else []
    families = profile.install.families
    targets = set(aim.given_gpus or (family_targets(profile, typed) if typed else aim.targets_for(profile)))
    same = [name for name in families if typed and name.lower() == typed.lower()]
    covering = [name for name, members in families.items() if targets and targets <= set(members)]
    # A former name may have had fewer targets, which is harmless unless one of those is in use.
    in_use = set(aim.targets_for(profile))
    former = [name for name, members in families.items() if same and in_use <= set(members) <= targets]
    return list(dict.fromkeys([*filter(None, [typed]), *same, *covering, *former]))


def _from_profile(
    aim: InstallTarget, profile: Profile, system: str
) -> tuple[list[IndexCandidate], list[str]]:
    request = aim.request
    channels = list(dict.fromkeys(index.channel for index in profile.install.indexes))
    if not channels:
        raise Error(f"the profile {profile.name} names no index", "pass --index-url URL")
    channel = request.channel or ("stable" if "stable" in channels else channels[0])
    if channel not in channels:
        raise SettingsError(f"{profile.label} has no channel {channel!r}", suggest(channel, channels))
    asked = asked_sdk_version(request)
    # A nightly's version is enough to ask for the channels that have nightlies.
    wants_pre = request.channel is None and asked is not None and asked.is_prerelease
    found: list[IndexCandidate] = []
    passed_over: list[str] = []
    before: list[str] = []
    for index in profile.install.indexes:
        if (index.channel == channel or (wants_pre and index.pre)) and _applies(
            index, request, asked, system
        ):
            if objection := None if asked else _objection(index, aim, profile, system):
                passed_over.append(objection)
                before += [] if found else [objection]
            else:
                is_family = "{family}" in index.url
                addresses = map(index_address, _expand(index.url, asked, _families(aim, profile)))
                found += [IndexCandidate(address, index.pre, is_family) for address in addresses]
    if not found:
        hint = "choose a version with --sdk-version, or an index with --index-url"
        if request.family and not passed_over:
            hint = f"no index of that version is laid out by family; pass --gpu TARGET, or {hint}"
        lines = "".join(f"\n  {line}" for line in passed_over)
        raise Error(
            f"the {channel} channel of {profile.label} has no index for this {system} machine{lines}", hint
        )
    return list(dict.fromkeys(found)), before


def _applies(index: Index, request: Request, asked: Version | None, system: str) -> bool:
    if (index.systems and system not in index.systems) or (request.family and "{family}" not in index.url):
        return False
    if asked is None:
        return not re.search(r"\{(version|major|minor)\}", index.url)
    # One is the beginning of the other.
    return not index.versions or any(
        all(ours == theirs for ours, theirs in zip(Version(each).release, asked.release, strict=False))
        for each in index.versions
    )


def _objection(index: Index, aim: InstallTarget, profile: Profile, system: str) -> str | None:
    name = f"{profile.label} {', '.join(index.versions)}" if index.versions else redact_url(index.url)
    for target in aim.targets_for(profile) if index.gpus else ():
        if target != "all" and not matches_any(target, index.gpus):
            return f"{name} is passed over: it has no kernels for {target}"
    driver = aim.driver_for(profile) or ""
    oldest = next((version for each, version in index.oldest_driver.items() if each == system), None)
    if oldest and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", driver) and Version(driver) < Version(oldest):
        return f"{name} is passed over: it needs driver {oldest}, and this one is {driver}"
    return None


def _expand(url: str, asked: Version | None, families: Sequence[str]) -> Iterator[str]:
    major, minor, *rest = (*asked.release, 0) if asked else (0, 0)
    # AMD's folder for 7.2.0 is 7.2, and PyTorch's for 7.2.1 is too.
    versions = [f"{major}.{minor}.{rest[0]}"] if rest and rest[0] else []
    for version in (*versions, f"{major}.{minor}"):
        for family in families if "{family}" in url else [""]:
            yield url.format(family=family, version=version, major=major, minor=minor)

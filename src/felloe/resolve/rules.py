"""What makes packages one set: the profiles' labels and members, and the table of versions that pair."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.pytorch.labels import Label, parse_label
from felloe.pytorch.projects import PYTORCH
from felloe.requirements import Dependency, PackageMetadata, parse_dependency, parse_requirement
from felloe.sdk import Profile, built_in_profiles
from felloe.sdk.targets import GpuRules
from felloe.settings import Flag

Pairs = Annotated[
    tuple[str, ...],
    Flag("versions that go together where metadata is silent, as 'torch==2.9.*:torchvision==0.24.*'", "A:B"),
]

_Pair = tuple[Dependency, Dependency]


class Rules:
    """Answers what the profiles and the tables of pairs say about packages.

    `profile` outranks the built-in ones. Each of `pairs` is `LEADER:FOLLOWER`, and outranks all.
    """

    def __init__(self, profile: Profile | None = None, pairs: Iterable[str] = ()) -> None:
        self.profiles = {profile.name: profile} if profile else {}
        for built_in in built_in_profiles():
            self.profiles.setdefault(built_in.name, built_in)
        self._words: dict[str, Profile] = {}
        self._pair_tables = [[parse_pair(text) for text in pairs]]
        self._device_prefixes: list[str] = []
        for each in self.profiles.values():
            letters_of_name = "".join(filter(str.isalpha, each.name))
            for word in each.install.labels or [letters_of_name]:
                self._words.setdefault(word, each)
            self._pair_tables.append(_parse_pair_table(each.install.pairs))
            self._device_prefixes.append(each.install.device_extra.removesuffix("{target}"))
        self._pair_tables.append(_parse_pair_table(PYTORCH.pairs))
        # The projects that any table mentions.
        self.paired = {each.project for table in self._pair_tables for pair in table for each in pair}
        self._labels: dict[str, Label | None] = {}
        self._devices: dict[tuple[str, ...], dict[str, str]] = {}
        self._owners: dict[str, Profile | None] = {}
        self._partners: dict[tuple[str, tuple[int, ...], str], list[Dependency]] = {}

    @cached_property
    def gpu_rules(self) -> GpuRules:
        """Return the profiles' rules for GPU targets."""
        return GpuRules(self.profiles.values())

    def could_use(self, code: str, gpu: str) -> bool:
        """Return whether a GPU could use code for a target, by the rule that slimming keeps code by."""
        return self.gpu_rules.could_use(code, gpu)

    def label(self, project: str, version: Version) -> Label | None:
        """Return the SDK that a version names."""
        local = version.local or ""
        if local not in self._labels:
            self._labels[local] = parse_label(local, self._words)
        label = self._labels[local]
        owner = self.owner(project)
        # The SDK's own packages need no label: their version is its build.
        if owner and owner.install.sdk_package and not (label and label.sdk == owner.name):
            return Label(owner.name, version)
        return label

    def label_from_requirements(self, dependencies: Sequence[Dependency]) -> Label | None:
        """Return the SDK whose packages are required: with `cuda-toolkit==13.0.3`, CUDA 13.0."""
        for profile in self.profiles.values():
            install = profile.install
            for pattern in (install.sdk_package, *install.version_from):
                for dependency in dependencies:
                    version = _stated_version(dependency)
                    if version is None or not _is_among(dependency.project, [pattern]):
                        continue
                    if install.packed_label:
                        version = Version(f"{version.major}.{version.minor}")
                    return Label(profile.name, version)
        for profile in self.profiles.values():
            for dependency in dependencies:
                is_implied = _is_among(dependency.project, profile.install.implied_by)
                if is_implied or self.owner(dependency.project) is profile:
                    return Label(profile.name)
        return None

    def owner(self, project: str) -> Profile | None:
        """Return the profile that counts `project` as part of its SDK."""
        if project not in self._owners:
            owner = None
            for profile in self.profiles.values():
                if _is_among(project, (*profile.install.members, profile.install.sdk_package)):
                    owner = profile
                    break
            self._owners[project] = owner
        return self._owners[project]

    def is_public(self, project: str) -> bool:
        """Return whether a part of the set is also published, by its maker, where ordinary packages are."""
        return any(_is_among(project, profile.install.public) for profile in self.profiles.values())

    def is_host_only(self, label: Label) -> bool:
        """Return whether the label is that of a build for no accelerator."""
        return label.sdk in self.profiles and self.profiles[label.sdk].install.host_only

    @property
    def host_label(self) -> Label | None:
        """Return the label of a build for no accelerator."""
        for profile in self.profiles.values():
            if profile.install.host_only:
                return Label(profile.name)
        return None

    def is_backend_sdk(self, label: Label) -> bool:
        """Return whether torch has no build for this SDK, so that a backend package adds it to any torch."""
        profile = self.profiles.get(label.sdk)
        return profile is None or not (profile.install.host_only or profile.install.runtime.attribute)

    def describe(self, label: Label | None) -> str:
        """Return a label in words, such as "ROCm 7.12.0"."""
        if label is None:
            return "no named SDK"
        title = self.profiles[label.sdk].label if label.sdk in self.profiles else label.sdk
        if label.has_version:
            return f"{title} {label.build}"
        return f"{title} {label.build.local}" if label.build.local else title

    def partners(self, leader: str, version: Version, follower: str) -> list[Dependency]:
        """Return the versions of `follower` that go with this one of `leader`. Empty if no table says."""
        key = leader, version.release, follower
        if key not in self._partners:
            self._partners[key] = self._find_partners(leader, Version(version.base_version), follower)
        return self._partners[key]

    def _find_partners(self, leader: str, version: Version, follower: str) -> list[Dependency]:
        for table in self._pair_tables:
            found = []
            for first, second in table:
                if (first.project, second.project) == (leader, follower) and first.allows(version):
                    found.append(second)
            if found:
                return found
        return []

    def devices(self, metadata: PackageMetadata) -> Mapping[str, str]:
        """Return the device extras that a project declares, by target. One may be `all`."""
        if metadata.extras not in self._devices:
            by_target = {}
            for extra in metadata.extras:
                target = self.device_of(extra)
                if target:
                    by_target[target] = extra
            self._devices[metadata.extras] = by_target
        return self._devices[metadata.extras]

    def device_of(self, extra: str) -> str | None:
        """Return the target that a device extra names, or None for any other extra."""
        # An extra's name goes into commands, and nothing makes a wheel's author keep it valid.
        if not re.fullmatch(r"[a-z0-9-]*[a-z0-9]", extra):
            return None
        for prefix in self._device_prefixes:
            if extra.startswith(prefix):
                return extra.removeprefix(prefix)
        return None


def parse_pair(text: str) -> _Pair:
    """Parse a value of `--pair`."""
    leader, colon, follower = text.partition(":")
    if not colon:
        raise SettingsError(
            f"the pair {text!r} has no colon", "write it like 'torch==2.9.*:torchvision==0.24.*'"
        )
    return parse_requirement(leader), parse_requirement(follower)


def _parse_pair_table(table: Mapping[str, Sequence[str]]) -> list[_Pair]:
    pairs = []
    for leader, followers in table.items():
        pairs += [(parse_dependency(leader), parse_dependency(follower)) for follower in followers]
    return pairs


def _is_among(project: str, patterns: Iterable[str]) -> bool:
    normalised = [re.sub(r"[-_.]+", "-", pattern).lower() for pattern in patterns if pattern]
    return matches_any(project, normalised)


def _stated_version(dependency: Dependency) -> Version | None:
    """Return the version that a requirement fixes, wholly or as in `==13.0.*` and `~=13.0.3`."""
    if dependency.pin is not None:
        return dependency.pin
    for clause in dependency.specifier:
        if clause.operator in ("==", "~="):
            return Version(clause.version.removesuffix(".*"))
    return None

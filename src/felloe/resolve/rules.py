"""What the profiles say makes packages one set: the SDK that each is built for, or is part of."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from packaging.version import Version

from felloe.globs import matches_any
from felloe.pytorch.labels import Label, label_words, parse_label
from felloe.pytorch.projects import VersionPairs
from felloe.requirements import Dependency, PackageMetadata
from felloe.sdk import Profile, all_profiles
from felloe.sdk.device_extras import DeviceExtras, device_target
from felloe.sdk.targets import GpuRules


class Rules:
    """Answers what the profiles and the tables of pairs say about packages.

    `profile` outranks the built-in ones. Each of `pairs` is `LEADER:FOLLOWER`, and outranks all.
    """

    def __init__(self, profile: Profile | None = None, pairs: Iterable[str] = ()) -> None:
        profiles = all_profiles([profile] if profile else [])
        self.profiles = {each.name: each for each in profiles}
        self.pairs = VersionPairs(pairs, profiles)
        self._words = label_words(profiles)
        self._labels: dict[str, Label | None] = {}
        self._devices: dict[tuple[str, ...], DeviceExtras] = {}
        self._owners: dict[str, Profile | None] = {}

    @cached_property
    def gpu_rules(self) -> GpuRules:
        """Return the profiles' rules for GPU targets."""
        return GpuRules(self.profiles.values())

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

    def runtime_required(self, dependencies: Sequence[Dependency]) -> Label | None:
        """Return the oldest SDK that an extension accepts: with `nvidia-cuda-runtime>=13,<14`, CUDA 13."""
        for profile in self.profiles.values():
            patterns = (profile.install.sdk_package, *profile.install.version_from)
            for dependency in dependencies:
                if not _is_among(dependency.project, patterns):
                    continue
                floors = [Version(bound.version) for bound in dependency.specifier if bound.operator == ">="]
                version = _stated_version(dependency) or max(floors, default=None)
                in_name = re.search(r"-[a-z]+(\d\d)$", dependency.project)
                if version is None and in_name:
                    version = Version(in_name[1])
                if version is None:
                    return Label(profile.name)
                # Without that promise, a later minor version is left to the requirement's own range.
                numbers = version.release[: 2 if profile.install.later_minors_fit else 1]
                return Label(profile.name, Version(".".join(map(str, numbers))))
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

    def devices(self, metadata: PackageMetadata) -> DeviceExtras:
        """Return the device extras that a project declares."""
        if metadata.extras not in self._devices:
            self._devices[metadata.extras] = DeviceExtras.among(metadata.extras, self.profiles.values())
        return self._devices[metadata.extras]

    def device_of(self, extra: str) -> str | None:
        """Return the target that a device extra names, or None for any other extra."""
        return device_target(extra, self.profiles.values())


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

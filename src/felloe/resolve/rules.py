"""What makes packages one set: the profiles' labels and members, and the table of versions that pair."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import SettingsError
from felloe.globs import matches
from felloe.repository.metadata import Dependency, PackageMetadata, parse_dependency
from felloe.resolve.labels import Label, parse_label
from felloe.sdk import Profile, built_in_profiles
from felloe.settings import Table, convert, read_toml


class _PyTorch(Table, frozen=True):
    leader: str
    companions: tuple[str, ...]
    tritons: tuple[str, ...]
    label_noise: frozenset[str]
    pairs: dict[str, tuple[str, ...]]


PYTORCH = convert(read_toml(Path(__file__).with_name("pytorch.toml")), _PyTorch, "felloe's table of PyTorch")
TORCH = PYTORCH.leader
TORCH_PROJECTS = frozenset((TORCH, *PYTORCH.companions, *PYTORCH.tritons))

_Pairs = list[tuple[Dependency, Dependency]]


class Rules:
    """`profile` outranks the built-in ones. Each of `pairs` is `LEADER:FOLLOWER`, and outranks all."""

    def __init__(self, profile: Profile | None = None, pairs: Iterable[str] = ()) -> None:
        self.profiles = {profile.name: profile} if profile else {}
        for built_in in built_in_profiles():
            self.profiles.setdefault(built_in.name, built_in)
        self._words = {
            word: each
            for each in reversed(self.profiles.values())
            for word in each.install.labels or ["".join(filter(str.isalpha, each.name))]
        }
        self._tables = [
            [parse_pair(text) for text in pairs],
            *(_rows(each.install.pairs) for each in self.profiles.values()),
            _rows(PYTORCH.pairs),
        ]
        self.paired = {each.project for table in self._tables for row in table for each in row}
        self._device_prefixes = dict.fromkeys(
            each.install.device_extra.removesuffix("{target}") for each in self.profiles.values()
        )
        self._labels: dict[str, Label | None] = {}
        self._devices: dict[tuple[str, ...], dict[str, str]] = {}
        self._owners: dict[str, Profile | None] = {}
        self._partners: dict[tuple[str, tuple[int, ...], str], list[Dependency]] = {}

    def label(self, project: str, version: Version) -> Label | None:
        local = version.local or ""
        if local not in self._labels:
            self._labels[local] = parse_label(local, self._words, PYTORCH.label_noise)
        label, owner = self._labels[local], self.owner(project)
        # The SDK's own packages need no label: their version is its build.
        if owner and owner.install.sdk_package and not (label and label.sdk == owner.name):
            return Label(owner.name, version)
        return label

    def owner(self, project: str) -> Profile | None:
        """The profile that counts `project` as part of its SDK."""
        if project not in self._owners:
            owners = (
                profile
                for profile in self.profiles.values()
                for pattern in (*profile.install.members, profile.install.sdk_package)
                if pattern and matches(project, canonicalize_name(pattern))
            )
            self._owners[project] = next(owners, None)
        return self._owners[project]

    def is_host_only(self, label: Label) -> bool:
        return label.sdk in self.profiles and self.profiles[label.sdk].install.host_only

    def describe(self, label: Label | None) -> str:
        if label is None:
            return "no named SDK"
        title = self.profiles[label.sdk].label if label.sdk in self.profiles else label.sdk
        return f"{title} {label.build if label.has_version else label.build.local or ''}".strip()

    def partners(self, leader: str, version: Version, follower: str) -> list[Dependency]:
        """The versions of `follower` that go with this one of `leader`. Empty if no table says."""
        key = leader, version.release, follower
        if key not in self._partners:
            base = Version(version.base_version)
            rows = (
                [
                    two
                    for one, two in table
                    if (one.project, two.project) == (leader, follower) and one.allows(base)
                ]
                for table in self._tables
            )
            self._partners[key] = next(filter(None, rows), [])
        return self._partners[key]

    def devices(self, metadata: PackageMetadata) -> Mapping[str, str]:
        """The device extras that a project declares, by target. One may be `all`."""
        if (extras := metadata.extras) not in self._devices:
            self._devices[extras] = {target: extra for extra in extras if (target := self.device_of(extra))}
        return self._devices[extras]

    def device_of(self, extra: str) -> str | None:
        prefix = next((prefix for prefix in self._device_prefixes if extra.startswith(prefix)), None)
        # An extra's name goes into commands, and nothing makes a wheel's author keep it valid.
        return extra.removeprefix(prefix) if prefix and re.fullmatch(r"[a-z0-9-]*[a-z0-9]", extra) else None


def agrees(version: Version, partners: Sequence[Dependency]) -> bool:
    """A pre-release counts as the release that it leads to."""
    return any(each.allows(version) or each.allows(Version(version.base_version)) for each in partners)


def parse_requirement(text: str) -> Dependency:
    """A requirement that a user typed."""
    try:
        dependency = parse_dependency(text.strip())
    except ValueError:
        dependency = None
    if dependency is None or dependency.url or text.endswith((".whl", ".tar.gz")):
        # A URL may hold a password.
        raise SettingsError(
            f"{'a URL' if '://' in text else repr(text)} is not a project's name with extras or versions",
            "write it like torch, 'torch>=2.9' or 'rocm[devel]==7.12.0'; an index goes in --index-url",
        )
    return dependency


def _rows(table: Mapping[str, Sequence[str]]) -> _Pairs:
    return [(parse_dependency(one), parse_dependency(two)) for one in table for two in table[one]]


def parse_pair(text: str) -> tuple[Dependency, Dependency]:
    leader, colon, follower = text.partition(":")
    if not colon:
        raise SettingsError(
            f"the pair {text!r} has no colon", "write it like 'torch==2.9.*:torchvision==0.24.*'"
        )
    return parse_requirement(leader), parse_requirement(follower)

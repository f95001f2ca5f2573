"""PyTorch's own projects, and which of their versions go together."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.requirements import Dependency, parse_dependency, parse_requirement
from felloe.sdk import Profile
from felloe.settings import Flag, Table, convert, read_toml


class _Cxx11Abi(Table, frozen=True):
    systems: tuple[str, ...]
    since: str
    earlier_platforms: tuple[str, ...]


class _PyTorch(Table, frozen=True):
    leader: str
    companions: tuple[str, ...]
    tritons: tuple[str, ...]
    label_noise: frozenset[str]
    same_abi: tuple[tuple[str, ...], ...]
    cxx11_abi: _Cxx11Abi
    pairs: dict[str, tuple[str, ...]]


PYTORCH = convert(read_toml(Path(__file__).with_name("pytorch.toml")), _PyTorch, "felloe's table of PyTorch")
TORCH = PYTORCH.leader
TORCH_PROJECTS = frozenset((TORCH, *PYTORCH.companions, *PYTORCH.tritons))

Pairs = Annotated[
    tuple[str, ...],
    Flag(
        "versions that go together where metadata is silent, as 'torch==2.9.*:torchvision==0.24.*'",
        "A:B",
        group="which set",
    ),
]

_Pair = tuple[Dependency, Dependency]


def releases_with_one_abi(torch: Version) -> list[Version]:
    """Return the releases whose C++ ABI is known to be that of `torch`, oldest first and with itself."""
    for releases in PYTORCH.same_abi:
        if torch.public in releases:
            return [Version(release) for release in releases]
    return [Version(torch.public)]


class VersionPairs:
    """Says which versions go together where neither project's metadata limits the other.

    Each of `given` is `LEADER:FOLLOWER`. They outrank the profiles' tables, which outrank PyTorch's.
    """

    def __init__(self, given: Iterable[str], profiles: Iterable[Profile]) -> None:
        self._tables = [[parse_pair(text) for text in given]]
        for profile in profiles:
            self._tables.append(_parse_pair_table(profile.install.pairs))
        self._tables.append(_parse_pair_table(PYTORCH.pairs))
        # The projects that any table mentions.
        self.projects: set[str] = set()
        for table in self._tables:
            for leader, follower in table:
                self.projects |= {leader.project, follower.project}
        self._partners: dict[tuple[str, tuple[int, ...], str], list[Dependency]] = {}

    def partners(self, leader: str, version: Version, follower: str) -> list[Dependency]:
        """Return the versions of `follower` that go with this one of `leader`. Empty if no table says."""
        key = leader, version.release, follower
        if key not in self._partners:
            self._partners[key] = self._find_partners(leader, Version(version.base_version), follower)
        return self._partners[key]

    def _find_partners(self, leader: str, version: Version, follower: str) -> list[Dependency]:
        for table in self._tables:
            found = []
            for first, second in table:
                if (first.project, second.project) == (leader, follower) and first.allows(version):
                    found.append(second)
            if found:
                return found
        return []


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

"""Reading and writing local versions, which name an SDK and the torch that an extension was built for.

Labels are parsed because their order as text is wrong: rocm10 sorts before rocm7, and torch2.10 before 2.8.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from packaging.version import InvalidVersion, Version

from felloe.globs import matches_any
from felloe.pytorch.installed import TorchVersion, parse_version_file
from felloe.pytorch.projects import PYTORCH, releases_with_one_abi
from felloe.sdk import Profile

OR_LATER = "andhigher"

_UNSTATED = Version("0")
_COMMIT = re.compile(r"git.*|g?[0-9a-f]{7,}")
_WORD_AND_NUMBER = re.compile(r"([a-z]+)(\d.*)?")
_SDK_VERSION = re.compile(
    r"""
    (?P<release>\d{1,18}(?:\.\d{1,18}){0,3}?) (?P<pre>(?:a|b|rc)\d{1,18})? (?P<dev>\.dev\d{1,18})?
    # It ends where the next segment is neither a short number nor devN.
    (?= $ | \.(?!\d{1,5}(?:(?:a|b|rc)\d+)?(?:\.|$)|dev\d) | cxx | cp\d | py\d | sm\d | gfx\d )
    """,
    re.VERBOSE,
)
_TORCH_VERSION = re.compile(
    r"""
    (?P<word>(?:py)?torch | (?:(?<![a-z])|(?<=cpu))pt) \.?
    (?P<release>\d{1,4}(?!\d)(?:\.\d{1,2}(?!\d)){0,2})
    (?P<suffix>(?:(?:a|b|rc)\d{1,3}(?!\d))?(?:\.dev\d{1,18})?)
    (?P<or_later>\.?andhigher)?
    """,
    re.VERBOSE,
)
_CXX_ABI = re.compile(r"cxx11\.?abi\.?(?P<value>true|false|[01](?!\d))?|cxx(?P<standard>11|98)(?!\d)")


@dataclass(frozen=True, slots=True)
class Label:
    """Names the SDK that a package was built for."""

    # A profile's name, or the label's own word if no profile claims it.
    sdk: str
    # Zero if the label gives no version. A pre-release's local part tells its builds apart.
    build: Version = _UNSTATED

    @property
    def has_version(self) -> bool:
        """Return whether the label gives the SDK's version."""
        return any(self.build.release)

    @property
    def is_dev(self) -> bool:
        """Return whether the SDK is a build of a developer's commit."""
        return self.build.is_devrelease

    @property
    def order(self) -> Version:
        """Return the version to sort by, which leaves out a commit hash."""
        return Version(self.build.public) if self.is_dev else self.build

    @property
    def date(self) -> str | None:
        """Return the day of a nightly SDK, as YYYY-MM-DD."""
        match = re.search(r"(?<![0-9])(20\d\d)([01]\d)([0-3]\d)$", self.build.public)
        return "-".join(match.groups()) if match else None

    def is_within(self, asked: Version) -> bool:
        """Return whether this is the version asked for. 7.1 is 7.1.x and never 7.12."""
        if asked.local:
            return self.build == asked
        if asked.is_prerelease:
            return Version(self.build.public) == asked
        return _starts_with(self.build.release, asked.release)


@dataclass(frozen=True, slots=True)
class TorchLabel:
    """Names the torch that an extension was built for."""

    # With as many numbers as the label gives: 2.8 is any 2.8.x.
    version: Version
    or_later: bool = False
    # None if the label does not say.
    cxx11_abi: bool | None = None

    def __str__(self) -> str:
        return f"{self.version} or later" if self.or_later else str(self.version)

    def allows(self, torch: Version) -> bool:
        """Return whether the extension was built for this version of torch."""
        if self.or_later:
            return Version(torch.base_version) >= self.version
        if self.version.is_prerelease:
            return Version(torch.public) == self.version
        # A nightly has its release's number, and not its ABI.
        if torch.is_devrelease:
            return False
        return any(_starts_with(each.release, self.version.release) for each in releases_with_one_abi(torch))


def format_label(profile: Profile | None, sdk_version: str | None, torch_release: str) -> str:
    """Return the local version of an extension, such as `cu130torch2.13.0` or `rocm7.2torch2.13.0`.

    `parse_label` and `parse_torch_label` read it back. Without a `profile`, it names only the torch.
    """
    torch = f"torch{torch_release}"
    if profile is None:
        return torch
    word = profile.install.labels[0] if profile.install.labels else profile.name
    numbers = re.findall(r"\d+", sdk_version or "")[:2]
    if not numbers:
        return f"{word}.{torch}"
    separator = "" if profile.install.packed_label else "."
    return word + separator.join(numbers) + torch


def labelled_version(version: Version, stated: TorchVersion | None) -> Version:
    """Return a torch's version with its label, which the default wheels have only in `version.py`."""
    if stated is None or version.local:
        return version
    try:
        return Version(stated.version)
    except InvalidVersion:
        return version


def label_from_version_file(text: str, profiles: Iterable[Profile]) -> Label | None:
    """Return the SDK that the text of a torch's `version.py` shows. Even a build from source has one."""
    values = parse_version_file(text)
    host = None
    states_an_sdk = False
    for profile in profiles:
        runtime = profile.install.runtime
        if profile.install.host_only and host is None:
            host = Label(profile.name)
        if runtime.attribute not in values:
            continue
        states_an_sdk = True
        if values[runtime.attribute]:
            # torch.version.hip is not ROCm's version, which newer builds give as torch.version.rocm.
            variable = runtime.attribute if runtime.is_sdk_version else profile.name
            number = re.match(r"\d{1,9}(\.\d{1,9}){1,2}(?!\d)", values.get(variable, ""))
            return Label(profile.name, Version(number[0])) if number else Label(profile.name)
    # Every SDK's variable is None in a build for the CPU.
    return host if states_an_sdk else None


def expected_cxx11_abi(version: Version, platforms: Sequence[str], system: str | None) -> bool | None:
    """Return whether a wheel of torch has the C++11 ABI, by its version and its platform tags.

    `system` is the value of `sys_platform`, if known. Return None where there is no choice of ABI.
    """
    table = PYTORCH.cxx11_abi
    if system is not None and system not in table.systems:
        return None
    stated = _parse_cxx11_abi(version.local or "")
    if stated is not None:
        return stated
    if version.release >= Version(table.since).release:
        return True
    return any(matches_any(platform, table.earlier_platforms) for platform in platforms)


@lru_cache(maxsize=1 << 12)
def parse_torch_label(local: str | None) -> TorchLabel | None:
    """Read the torch out of a local version such as `cu12torch2.8cxx11abiTRUE` or `pt210cu128`."""
    text = (local or "").lower()
    match = _TORCH_VERSION.search(text)
    if match is None:
        return None
    release = _unpack_torch_version(match["release"], match["word"])
    return TorchLabel(Version(release + match["suffix"]), bool(match["or_later"]), _parse_cxx11_abi(text))


def _parse_cxx11_abi(local: str) -> bool | None:
    """Return whether a local version names libstdc++'s C++11 ABI or the older one, or None if neither."""
    match = _CXX_ABI.search(local)
    if match is None:
        return None
    return match["value"] not in ("false", "0") and match["standard"] != "98"


def _unpack_torch_version(digits: str, word: str) -> str:
    """Put the dots into a version such as 28 or 210."""
    if "." in digits or len(digits) == 1:
        return digits
    # pt210 is 2.10. Other projects write the patch number too: torch260 is 2.6.0, and torch2100 is 2.10.0.
    has_patch = len(digits) == 4 or (word != "pt" and len(digits) == 3 and digits[1] != "1")
    if has_patch:
        return f"{digits[0]}.{digits[1:-1]}.{digits[-1]}"
    return f"{digits[0]}.{digits[1:]}"


def label_words(profiles: Iterable[Profile]) -> dict[str, Profile]:
    """Return each word that marks an SDK in a label, with the first of `profiles` that claims it."""
    words: dict[str, Profile] = {}
    for profile in profiles:
        letters_of_name = "".join(filter(str.isalpha, profile.name))
        for word in profile.install.labels or [letters_of_name]:
            words.setdefault(word, profile)
    return words


def parse_label(local: str, words: Mapping[str, Profile]) -> Label | None:
    """Read the SDK out of a local version.

    `words` is from `label_words`. Any other word with a number after it is taken for an unknown vendor's
    SDK, unless it is known to name none, as `cp312` is.
    """
    without_torch = _CXX_ABI.sub(".", _TORCH_VERSION.sub(".", local))
    segments = [segment for segment in without_torch.split(".") if segment]
    unclaimed = None
    for place, segment in enumerate(segments):
        match = _WORD_AND_NUMBER.fullmatch(segment)
        if match is None:
            continue
        word, number = match.groups()
        rest = segments[place + 1 :]
        if number:
            rest.insert(0, number)
        if word in words:
            profile = words[word]
            # In acme1.2.cpu, the host build is only what the vendor started from.
            if unclaimed and profile.install.host_only:
                return unclaimed
            return Label(profile.name, _parse_sdk_version(rest, packed=profile.install.packed_label))
        is_noise = word in PYTORCH.label_noise or _COMMIT.fullmatch(segment)
        could_name_sdk = number and len(word) > 1 and not is_noise
        if could_name_sdk and unclaimed is None:
            label = Label(word, _parse_sdk_version(rest, packed=False))
            if label.has_version:
                unclaimed = label
    return unclaimed


def _parse_sdk_version(segments: Sequence[str], *, packed: bool) -> Version:
    text = ".".join(segments)
    match = _SDK_VERSION.match(text)
    if match is None:
        return _UNSTATED
    release = match["release"]
    if release.isdigit() and len(release) >= 8:
        # A date tells builds apart, but is no version.
        return Version(f"0+{release}")
    # cu128 and cu92 have a minor version; cu12 has none.
    if packed and release.isdigit() and int(release) >= 50:
        release = f"{release[:-1]}.{release[-1]}"
    suffix = (match["pre"] or "") + (match["dev"] or "")
    if not suffix:
        return Version(release)
    # What follows a pre-release tells its builds apart, as in 10.1.0a20260811.bkc.20260813.
    tail = []
    for segment in text[match.end() :].split(".")[1:]:
        if segment.startswith("git") or segment.rstrip("0123456789") in PYTORCH.label_noise:
            break
        tail.append(segment)
    local = f"+{'.'.join(tail)}" if tail else ""
    return Version(release + suffix + local)


def _starts_with(release: tuple[int, ...], prefix: tuple[int, ...]) -> bool:
    return (*release, 0, 0, 0)[: len(prefix)] == prefix

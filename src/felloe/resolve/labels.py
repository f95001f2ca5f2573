"""Reading the SDK and its build out of a local version, whose order as text is wrong: rocm10 < rocm7."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from felloe.sdk import Profile

_UNSTATED = Version("0")
_COMMIT = re.compile(r"git.*|g?[0-9a-f]{7,}")
_BUILD = re.compile(
    r"(?P<release>\d{1,18}(?:\.\d{1,18}){0,3}?)(?P<pre>(?:a|b|rc)\d{1,18})?(?P<dev>\.dev\d{1,18})?"
    r"(?=$|\.(?!\d{1,5}(?:(?:a|b|rc)\d+)?(?:\.|$)|dev\d)|(?:torch|cxx))"
)


@dataclass(frozen=True, slots=True)
class Label:
    # A profile's name, or the label's own word if no profile claims it.
    sdk: str
    # Zero if the label gives no version. A pre-release's local part tells its builds apart.
    build: Version = _UNSTATED

    @property
    def has_version(self) -> bool:
        return any(self.build.release)

    @property
    def is_dev(self) -> bool:
        return self.build.is_devrelease

    @property
    def order(self) -> Version:
        """Commit hashes have no order."""
        return Version(self.build.public) if self.is_dev else self.build

    @property
    def date(self) -> str | None:
        match = re.search(r"(?<![0-9])(20\d\d)([01]\d)([0-3]\d)$", self.build.public)
        return "-".join(match.groups()) if match else None

    def is_within(self, asked: Version) -> bool:
        """7.1 is 7.1.x and never 7.12. A pre-release names itself."""
        if asked.local:
            return self.build == asked
        if asked.is_prerelease:
            return Version(self.build.public) == asked
        return (*self.build.release, 0, 0, 0)[: len(asked.release)] == asked.release


def parse_label(local: str, words: Mapping[str, Profile], noise: Collection[str]) -> Label | None:
    """`words` maps each word that marks an SDK to its profile."""
    segments = local.split(".")
    unclaimed = None
    for place, segment in enumerate(segments):
        match = re.fullmatch(r"([a-z]+)(\d.*)?", segment)
        if not match:
            continue
        word, rest = match[1], [*filter(None, [match[2]]), *segments[place + 1 :]]
        if word in words:
            profile = words[word]
            label = Label(profile.name, _parse_build(rest, noise, packed=profile.install.packed_label))
            # In acme1.2.cpu, the host build is only what the vendor started from.
            return unclaimed if unclaimed and profile.install.host_only else label
        if (
            not unclaimed
            and match[2]
            and len(word) > 1
            and word not in noise
            and not _COMMIT.fullmatch(segment)
        ):
            label = Label(word, _parse_build(rest, noise, packed=False))
            unclaimed = label if label.has_version else None
    return unclaimed


def _parse_build(segments: Sequence[str], noise: Collection[str], *, packed: bool) -> Version:
    text = ".".join(segments)
    if not (match := _BUILD.match(text)):
        return _UNSTATED
    release = match["release"]
    if release.isdigit() and len(release) >= 8:
        # A date tells builds apart, but is no version.
        return Version(f"0+{release}")
    # cu128 and cu92 have a minor version; cu12 has none.
    if packed and release.isdigit() and int(release) >= 50:
        release = f"{release[:-1]}.{release[-1]}"
    public = f"{release}{match['pre'] or ''}{match['dev'] or ''}"
    tail = []
    for segment in text[match.end() :].split(".")[1:] if public != release else ():
        if segment.startswith("git") or segment.rstrip("0123456789") in noise:
            break
        tail.append(segment)
    return Version(f"{public}+{'.'.join(tail)}" if tail else public)

"""One file of an index, and what its name says."""

import re
from functools import lru_cache
from urllib.parse import unquote, urljoin

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import FormatError
from felloe.wheel import WheelName, WheelTags
from felloe.wheel.gpu_record import GpuRecord

VARIANTS_SUFFIX = "-variants.json"
_LONGEST_NAME = 240
# The strongest comes first.
_DIGEST_LENGTHS = {"sha256": 64, "sha512": 128, "sha384": 96, "sha224": 56, "sha1": 40, "md5": 32}
_HEX = re.compile(r"[0-9a-f]+")
_NAME_CHARACTERS = re.compile(r"[A-Za-z0-9][\w.!+-]*", re.ASCII)
# What a browser adds to a second download.
_COPY_NUMBER = re.compile(r" ?\(\d+\)(?=(\.tar)?\.(whl|gz|zip|json)$)")
_OTHER_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)-(\d[\w.!+]*?)(\.tar\.gz|\.zip|-variants\.json)", re.ASCII)


class FileName(msgspec.Struct, frozen=True):
    """Holds the parsed name of a wheel, an sdist or a variants file."""

    text: str
    project: str
    version: Version
    wheel: WheelTags | None

    @property
    def is_installable(self) -> bool:
        """Return whether pip and uv take it. They pass over variant wheels, whose standard is a draft."""
        if self.wheel is not None:
            return not self.wheel.variant
        return not self.text.endswith(VARIANTS_SUFFIX)


class IndexFile(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """Describes a file as an index lists it."""

    name: FileName
    # As the page has it, less the fragment: servers disagree about + and %2B.
    link: str
    # What a relative link starts from. Few of a page's links are ever followed, so they are joined late.
    base: str = ""
    # As in a link's fragment: sha256=HEX, or several joined by &. They too are parsed late.
    hashes: str = ""
    size: int | None = None
    requires_python: str = ""
    # The reason, which may be empty.
    yanked: str | None = None
    has_sidecar: bool = False
    sidecar_hashes: str = ""
    # A site of felloe's keeps here the metadata of a file that lies elsewhere, with no sidecar beside it.
    metadata_link: str = ""
    uploaded: str = ""
    # What a slimmed wheel serves, if the index says.
    gpu_record: GpuRecord | None = None

    @property
    def url(self) -> str:
        """Return the address of the file."""
        return urljoin(self.base, self.link)

    @property
    def digest(self) -> tuple[str, str] | None:
        """Return the strongest hash that is listed for the file, as an algorithm and a hex digest."""
        return _strongest_digest(self.hashes)

    @property
    def sidecar_digest(self) -> tuple[str, str] | None:
        """Return the strongest hash that is listed for the file's metadata."""
        return _strongest_digest(self.sidecar_hashes)


def _strongest_digest(hashes: str) -> tuple[str, str] | None:
    listed = {}
    for pair in hashes.lower().split("&"):
        algorithm, _, digest = pair.partition("=")
        listed[algorithm] = digest
    for algorithm, length in _DIGEST_LENGTHS.items():
        digest = listed.get(algorithm, "")
        if len(digest) == length and _HEX.fullmatch(digest):
            return algorithm, digest
    return None


@lru_cache(maxsize=1 << 16)
def parse_file_name(text: str) -> FileName | None:
    """Parse the name of a wheel, an sdist or a variants file. Return None for any other."""
    if len(text) > _LONGEST_NAME or not _NAME_CHARACTERS.fullmatch(text):
        return None
    try:
        if text.endswith(".whl"):
            distribution, version, tags = text.split("-", 2)
            return FileName(text, *_parse_release(distribution, version), _parse_tags(tags))
        match = _OTHER_NAME.fullmatch(text)
        if match:
            return FileName(text, canonicalize_name(match[1]), Version(match[2]), None)
    except (FormatError, ValueError):
        pass
    return None


# A page has thousands of names, made of far fewer releases and tags, so each half is parsed once.
@lru_cache(maxsize=1 << 14)
def _parse_release(distribution: str, version: str) -> tuple[str, Version]:
    return _parse_project(distribution), Version(version)


@lru_cache(maxsize=1 << 12)
def _parse_project(distribution: str) -> str:
    return WheelName.parse(f"{distribution}-0-py3-none-any.whl").project


@lru_cache(maxsize=1 << 12)
def _parse_tags(tags: str) -> WheelTags:
    name = WheelName.parse(f"any-0-{tags}")
    return WheelTags(name.build, name.pythons, name.abis, name.platforms, name.variant)


def restored_name(text: str) -> FileName | None:
    """Parse a name that a browser may have saved with `%2B`, or with ` (1)` before the suffix."""
    return parse_file_name(text) or parse_file_name(_COPY_NUMBER.sub("", unquote(text)))

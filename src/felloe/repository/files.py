"""One file of an index, and what its name says."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import FormatError
from felloe.wheel import WheelName

VARIANTS_SUFFIX = "-variants.json"
_LONGEST_NAME = 240
# What a browser adds to a second download.
_COPY_NUMBER = re.compile(r" ?\(\d+\)(?=(\.tar)?\.(whl|gz|zip|json)$)")
_OTHER_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)-(\d[\w.!+]*?)(\.tar\.gz|\.zip|-variants\.json)", re.ASCII)


@dataclass(frozen=True, slots=True)
class FileName:
    text: str
    project: str
    version: Version
    wheel: WheelName | None

    @property
    def is_installable(self) -> bool:
        """pip and uv pass over variant wheels, whose standard is a draft."""
        return not (self.wheel.variant if self.wheel else self.text.endswith(VARIANTS_SUFFIX))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class IndexFile:
    name: FileName
    # As the page has it, less the fragment: servers disagree about + and %2B.
    url: str
    # An algorithm and a hex digest.
    digest: tuple[str, str] | None = None
    size: int | None = None
    requires_python: str = ""
    # The reason, which may be empty.
    yanked: str | None = None
    has_sidecar: bool = False
    sidecar_digest: tuple[str, str] | None = None
    uploaded: str = ""


@lru_cache(maxsize=1 << 16)
def parse_file_name(text: str) -> FileName | None:
    """Read the name of a wheel, an sdist or a variants file. None for any other."""
    if len(text) > _LONGEST_NAME or not re.fullmatch(r"[A-Za-z0-9][\w.!+-]*", text, re.ASCII):
        return None
    try:
        if text.endswith(".whl"):
            wheel = WheelName.parse(text)
            return FileName(text, wheel.project, wheel.version, wheel)
        if match := _OTHER_NAME.fullmatch(text):
            return FileName(text, canonicalize_name(match[1]), Version(match[2]), None)
    except (FormatError, ValueError):
        pass
    return None


def restored_name(text: str) -> FileName | None:
    """Also takes a name as a browser saves it: with `%2B`, or with ` (1)` before the suffix."""
    return parse_file_name(text) or parse_file_name(_COPY_NUMBER.sub("", unquote(text)))

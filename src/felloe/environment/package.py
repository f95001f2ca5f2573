"""A package, with the files that it ships."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

_LICENCE = re.compile(
    r"(?:.*[-_.])?(?:licen[cs]es?|copying|copyright|notice|eula)(?:[-_.].*)?", re.IGNORECASE
)
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".c", ".cpp", ".cmake", ".json", ".dll", ".so")


class Kind(StrEnum):
    """Where the record of a package's files is kept. The values are purl types where there is one."""

    WHEEL = "pypi"
    CONDA = "conda"
    DEB = "deb"
    RPM = "rpm"
    APK = "apk"
    # Nothing records it: the files that lie together are taken for one package.
    FOLDER = "folder"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Package:
    """Paths are absolute, with forward slashes, and may lead through links."""

    kind: Kind
    name: str
    version: str = ""
    purl: str = ""
    # The folder that it was installed into, which other packages may share.
    root: str
    files: tuple[str, ...]
    # From the name that each licence file gets in a wheel to its path.
    licences: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def is_licence(path: str) -> bool:
    """Whether a file's name is that of a licence."""
    name = posixpath.basename(path)
    return _LICENCE.fullmatch(name) is not None and not name.endswith(_SOURCE_SUFFIXES) and ".so." not in name

"""What the user has told pip or uv, as far as felloe's own requests and its choice of a set must obey it.

The installer reads its settings for itself. Nothing here is ever written back to it.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from packaging.version import Version

from felloe.repository.files import parse_file_name
from felloe.repository.network import Network
from felloe.repository.urls import redact_url
from felloe.requirements import Dependency, parse_dependency, requirement_lines
from felloe.text import read_text

Installer = Literal["pip", "uv"]
LimitKind = Literal["constraint", "override", "exclusion"]

_AUTHORITY_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_SHORT_OPTIONS = {"c": "constraint", "r": "requirement", "i": "index-url", "f": "find-links"}
_OPTION = re.compile(
    r"(?:-(?P<short>[crif])|--(?P<long>constraint|requirement|(?:extra-)?index-url|find-links|no-index))"
    r"[\s=]*(?P<value>.*)"
)


@dataclass(frozen=True, slots=True)
class Mirror:
    """Names an index or a page of links from an installer's settings."""

    # It may hold a password.
    location: str = field(repr=False)
    # The variable or the file that names it.
    source: str
    # It replaces the installer's default index, where others only add to that.
    is_default: bool = False
    is_flat: bool = False
    # False for `find-links`, whose files add to those of whichever index has the project.
    is_index: bool = True
    # The installer looks no further if it answers 403, even to a request with no credentials.
    stops_at_403: bool = False
    # The refusals that the user has said mean only that a project is absent.
    ignored_statuses: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Limit:
    """Holds one of the user's constraints, overrides or exclusions."""

    kind: LimitKind
    dependency: Dependency
    # The variable or the file that sets it.
    source: str

    def __str__(self) -> str:
        url = f" @ {redact_url(self.dependency.url)}" if self.dependency.url else ""
        return f"the {self.kind} {self.dependency}{url} in {self.source}"

    def allows(self, version: Version) -> bool:
        """Return whether the installer could take this version of the project."""
        if self.kind == "exclusion":
            return False
        if self.dependency.url is None:
            return self.dependency.allows(version)
        path = redact_url(self.dependency.url).partition("#")[0]
        name = parse_file_name(unquote(path).rpartition("/")[2])
        return name is not None and name.version == version


@dataclass(frozen=True, slots=True)
class IndexOption:
    """Holds a line such as `--index-url URL` in a file of limits. Both installers obey those."""

    # index-url, extra-index-url, find-links or no-index.
    name: str
    location: str = field(repr=False)
    source: Path


@dataclass(frozen=True, kw_only=True)
class InstallerSettings:
    """Holds the settings of one installer, ranked and merged as that installer does it."""

    installer: Installer
    network: Network
    # In the order in which the installer asks them.
    mirrors: tuple[Mirror, ...] = ()
    # A project comes only from the first index that lists it.
    takes_first_index: bool = False
    # The file or variable that switches every index off.
    no_index: str | None = None
    limits: tuple[Limit, ...] = ()
    # The user allows no build from source, or demands one for these projects.
    forbids_builds: bool = False
    source_builds: tuple[str, ...] = ()
    # A setting, with its place, that keeps packages out of the environment that is installed into.
    diversion: str | None = None
    # It has proxies, certificates or logins that the other installer would not read.
    has_network_settings: bool = False

    @property
    def strictness(self) -> tuple[bool, bool, bool]:
        """Return how much would be lost by running the other installer, as a key to sort by."""
        is_closed = bool(self.no_index or self.network.offline)
        return is_closed, bool(self.mirrors or self.limits), self.has_network_settings


def read_limits(
    kind: LimitKind, locations: Iterable[str], start: Path
) -> tuple[list[Limit], list[IndexOption]]:
    """Return the requirements and options in files of limits, and in the files that those include.

    What cannot be read here, such as a file on a server, is left to the installer to enforce or refuse.
    """
    limits: list[Limit] = []
    options: list[IndexOption] = []
    seen = set()

    def read(path: Path) -> None:
        if not os.path.isfile(path) or path.resolve() in seen:
            return
        seen.add(path.resolve())
        for _, statement in requirement_lines(read_text(path)):
            line = _with_variables(statement)
            option = _OPTION.fullmatch(line)
            if option is None:
                limit = parse_limit(kind, line.partition(" --")[0], str(path))
                limits.extend(filter(None, [limit]))
                continue
            name = _SHORT_OPTIONS.get(option["short"], option["long"])
            value = option["value"].strip("'\"")
            if name in ("constraint", "requirement"):
                read(path.parent / value)
            else:
                options.append(IndexOption(name, value, path))

    for location in locations:
        read(start / os.path.expanduser(location))
    return limits, options


def parse_limit(kind: LimitKind, text: str, source: str) -> Limit | None:
    """Return a requirement as a limit, or None for anything else, such as an option."""
    try:
        return Limit(kind, parse_dependency(text.strip()), source)
    except ValueError:
        return None


def _with_variables(line: str) -> str:
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: os.environ.get(name[1]) or name[0], line)


def authorities_from_variables() -> list[str]:
    """Return the files of certificate authorities that the usual variables name."""
    return [os.environ[name] for name in _AUTHORITY_VARIABLES if os.environ.get(name)]


def config_folders(installer: Installer) -> list[Path]:
    """Return the folders of the system's settings for an installer, by the platform's convention."""
    import platformdirs

    folders = platformdirs.site_config_dir(installer, appauthor=False, multipath=True).split(os.pathsep)
    if os.name != "nt":
        folders.append({"pip": "/etc", "uv": "/etc/uv"}[installer])
    return [Path(folder) for folder in folders]

"""What the user has told pip or uv, as far as felloe's own requests and its choice of a set must obey it.

The installer reads its settings for itself. Nothing here is ever written back to it.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from felloe.repository.metadata import Dependency, parse_dependency
from felloe.repository.network import Network
from felloe.text import read_text

Installer = Literal["pip", "uv"]
LimitKind = Literal["constraint", "override", "exclusion"]

_AUTHORITY_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_INCLUDED_FILE = re.compile(r"(?:-[cr]|--constraints?|--requirements?)[\s=]*(.+)")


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
        return f"the {self.kind} {self.dependency} in {self.source}"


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


def read_limits(kind: LimitKind, location: str, start: Path) -> list[Limit]:
    """Return the requirements in a file of constraints, overrides or exclusions, and in those it includes.

    What cannot be read here, such as a file on a server, is left to the installer to enforce or refuse.
    """
    limits = []
    pending = [start / os.path.expanduser(location)]
    seen = set()
    while pending:
        path = pending.pop()
        if not os.path.isfile(path) or path.resolve() in seen:
            continue
        seen.add(path.resolve())
        for line in _requirement_lines(read_text(path)):
            included = _INCLUDED_FILE.fullmatch(line)
            if included:
                pending.append(path.parent / included[1].strip("'\""))
                continue
            limit = parse_limit(kind, line.partition(" --")[0], str(path))
            if limit is not None:
                limits.append(limit)
    return limits


def parse_limit(kind: LimitKind, text: str, source: str) -> Limit | None:
    """Return a requirement as a limit, or None for anything else, such as an option."""
    try:
        return Limit(kind, parse_dependency(text.strip()), source)
    except ValueError:
        return None


def _requirement_lines(text: str) -> Iterator[str]:
    joined = re.sub(r"\\\r?\n", " ", text)
    for line in joined.splitlines():
        without_comment = re.split(r"(?:^|\s)#", line, maxsplit=1)[0]
        yield " ".join(without_comment.split())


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

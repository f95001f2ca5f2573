"""What the user asks for."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.pytorch.projects import PYTORCH, TORCH
from felloe.requirements import Dependency, parse_dependency, parse_requirement
from felloe.sdk import Profile

_LISTS = ("requirements", "find_links", "extra_index_urls", "gpus", "pairs", "allow_build")


@dataclass(frozen=True, kw_only=True)
class Request:
    """Says what to install, where from and where to. The fields are the flags of `felloe install`."""

    # Replaces the default set.
    requirements: Sequence[str] = ()
    # A version or range for a project, which joins the set: {"torch": "2.9.*"}. "triton" is any of its names.
    versions: Mapping[str, str] = field(default_factory=dict)
    # Not in the repr: these may hold credentials.
    index_url: str | os.PathLike[str] | None = field(default=None, repr=False)
    find_links: Sequence[str | os.PathLike[str]] = field(default=(), repr=False)
    extra_index_urls: Sequence[str] = field(default=(), repr=False)
    sdk: str | os.PathLike[str] | Profile | None = None
    sdk_version: str | None = None
    gpus: Sequence[str] = ()
    family: str | None = None
    channel: str | None = None
    upgrade: bool = False
    pre: bool = False
    # None: only with a family.
    devel: bool | None = None
    pairs: Sequence[str] = ()
    python: str | os.PathLike[str] | None = None
    project: str | os.PathLike[str] | None = None
    installer: Literal["pip", "uv"] | None = None
    allow_build: Sequence[str] = ()
    break_system_packages: bool = False
    sysroot: str | os.PathLike[str] | None = None
    # None: as the installer's settings say.
    timeout: float | None = None
    retries: int | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:
            if isinstance(getattr(self, name), str | os.PathLike):
                raise SettingsError(f"{name} is one string", "pass a list of strings")
        if self.index_url is not None and self.channel is not None:
            raise SettingsError(
                "--channel picks one of the profile's indexes, so it has no effect with --index-url",
                "leave one out; to take nightlies from that index, pass --pre",
            )


def named_requirements(request: Request, profile: Profile | None) -> list[Dependency]:
    """Return the requirements that were typed, or else the default set."""
    texts = request.requirements
    if not texts and profile is not None:
        texts = profile.install.packages
    return [parse_requirement(text) for text in texts or (TORCH, *PYTORCH.companions)]


def version_requirements(request: Request) -> list[Dependency]:
    """Return the version flags as requirements."""
    requirements = []
    for project, text in request.versions.items():
        requirements.append(parse_requirement(project + _as_specifier(text, project)))
    return requirements


def _as_specifier(text: str, project: str) -> str:
    """Turn 2.9.1 into ==2.9.1. A range stays as it is."""
    clauses = []
    for clause in text.replace("%2B", "+").replace("%2b", "+").split(","):
        clause = clause.strip()
        clauses.append(clause if clause.startswith(tuple("<>=!~")) else f"=={clause}")
    specifier = ",".join(clauses)
    try:
        is_valid = not parse_dependency(f"x{specifier}").marker
    except ValueError:
        is_valid = False
    if not is_valid:
        raise SettingsError(
            f"{text!r} cannot be the version of {project}",
            "write a version such as 2.9.1 or 2.9.*, or a range such as '>=2.9'",
        )
    return specifier


def asked_sdk_version(request: Request) -> Version | None:
    """Return `--sdk-version` as a version."""
    if request.sdk_version is None:
        return None
    try:
        return Version(re.sub(r"\.[*x]$", "", request.sdk_version.replace("%2B", "+")))
    except ValueError:
        raise SettingsError(
            f"{request.sdk_version!r} is not a version of an SDK",
            "write it like 7.12, 7.12.0 or 7.13.0a20260425",
        ) from None


def versions_named(dependency: Dependency) -> list[Version]:
    """Return the versions that a requirement starts from. An upper bound or an exclusion asks for nothing."""
    clauses = [clause for clause in dependency.specifier if clause.operator in ("==", ">=", ">", "~=")]
    return sorted(Version(clause.version.removesuffix(".*")) for clause in clauses)

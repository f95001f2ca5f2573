"""What the user asks for."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.repository.metadata import Dependency, parse_dependency
from felloe.resolve.rules import PYTORCH, TORCH, parse_requirement
from felloe.sdk import Profile


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are the flags of `felloe install`."""

    # Replaces the default set.
    requirements: Sequence[str] = ()
    # A version or range for a project, which joins the set: {"torch": "2.9.*"}. "triton" is any of its names.
    versions: Mapping[str, str] = field(default_factory=dict)
    # Not in the repr: these may hold credentials.
    index_url: str | os.PathLike[str] | None = field(default=None, repr=False)
    extra_index_urls: Sequence[str] = field(default=(), repr=False)
    sdk: str | os.PathLike[str] | Profile | None = None
    sdk_version: str | None = None
    gpus: Sequence[str] = ()
    family: str | None = None
    channel: str | None = None
    pre: bool = False
    # None: only with a family.
    devel: bool | None = None
    pairs: Sequence[str] = ()
    python: str | os.PathLike[str] | None = None
    installer: Literal["pip", "uv"] | None = None
    break_system_packages: bool = False
    sysroot: str | os.PathLike[str] | None = None
    timeout: float = 30
    retries: int = 3

    def __post_init__(self) -> None:
        for name in ("requirements", "extra_index_urls", "gpus", "pairs"):
            if isinstance(getattr(self, name), str):
                raise SettingsError(f"{name} is one string", "pass a list of strings")
        if self.index_url is not None and self.channel is not None:
            raise SettingsError(
                "--channel picks one of the profile's indexes, so it has no effect with --index-url",
                "leave one out; to take nightlies from that index, pass --pre",
            )


def named_requirements(request: Request, profile: Profile | None) -> list[Dependency]:
    default = (profile.install.packages if profile else ()) or (TORCH, *PYTORCH.companions)
    return [parse_requirement(text) for text in request.requirements or default]


def version_requirements(request: Request) -> list[Dependency]:
    return [
        parse_requirement(project + as_specifier(text, f"the version of {project}"))
        for project, text in request.versions.items()
    ]


def as_specifier(text: str, what: str) -> str:
    """2.9.1 is ==2.9.1, and a range stays as it is."""
    clauses = [clause.strip() for clause in text.replace("%2B", "+").replace("%2b", "+").split(",")]
    specifier = ",".join(clause if clause.startswith(tuple("<>=!~")) else f"=={clause}" for clause in clauses)
    try:
        if parse_dependency(f"x{specifier}").marker:
            raise ValueError
    except ValueError:
        raise SettingsError(
            f"{text!r} cannot be {what}", "write a version such as 2.9.1 or 2.9.*, or a range such as '>=2.9'"
        ) from None
    return specifier


def asked_sdk_version(request: Request) -> Version | None:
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
    """The versions that a requirement starts from. An upper bound or an exclusion asks for nothing."""
    clauses = (each for each in dependency.specifier if each.operator in ("==", ">=", ">", "~="))
    return sorted(Version(each.version.removesuffix(".*")) for each in clauses)

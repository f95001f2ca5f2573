"""What the user asks for: the flags of `install` and `detect`, and the request that they make."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.pytorch.projects import PYTORCH, TORCH, Pairs
from felloe.repository import Retries, Timeout, check_network_options
from felloe.requirements import Dependency, parse_dependency, parse_requirement
from felloe.sdk import Profile, load_profile
from felloe.settings import Flag, Options

_LISTS = ("requirements", "find_links", "extra_index_urls", "gpus", "pairs", "allow_build")

# The lock files of the project managers that felloe does not drive.
OTHER_MANAGERS_LOCKS = ("poetry.lock", "pdm.lock", "pixi.lock", "Pipfile.lock")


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


WHERE = "where from"
WHICH = "which set"
HOW = "installing"
CHECKING = "checking"

# `--rocm-version` and `--amdgpu-family` are general flags that also name this SDK.
_SCRIPT_SDK = "rocm"


class InstallOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe install`. `request` turns them into what `choose` takes."""

    COMMAND: ClassVar[str] = "install"

    index_url: Annotated[
        str | None, Flag("the set's index, flat page or folder (default: the profile's)", "URL", group=WHERE)
    ] = None
    find_links: Annotated[
        tuple[str, ...],
        Flag("a page of links, a folder or a wheel, as for pip", "URL|DIR", short="-f", group=WHERE),
    ] = ()
    extra_index_url: Annotated[
        tuple[str, ...], Flag("an index for ordinary dependencies", "URL", group=WHERE)
    ] = ()
    channel: Annotated[
        str | None, Flag("which of the profile's indexes: stable, nightly, ...", "NAME", group=WHERE)
    ] = None
    family: Annotated[
        str | None, Flag("a GPU family, whose index is a folder of the URL", "NAME", group=WHERE)
    ] = None
    amdgpu_family: Annotated[str | None, Flag("--family, with ROCm as the SDK", "NAME", group=WHERE)] = None

    gpu: Annotated[
        tuple[str, ...],
        Flag("such as H100, gfx1100, 8.6 or all (default: FELLOE_GPU, or detected)", "TARGET", group=WHICH),
    ] = ()
    sdk: Annotated[
        str | None,
        Flag("rocm, cuda, xpu, cpu or a profile file (default: the GPU's)", "PROFILE", group=WHICH),
    ] = None
    sdk_version: Annotated[
        str | None,
        Flag(
            "a version of the SDK, or how it begins: 7.1 takes 7.1.x, and never 7.12", "VERSION", group=WHICH
        ),
    ] = None
    rocm_version: Annotated[
        str | None, Flag("--sdk-version, with ROCm as the SDK", "VERSION", group=WHICH)
    ] = None
    torch_version: Annotated[str | None, Flag("a version or range of torch", "VERSION", group=WHICH)] = None
    torchvision_version: Annotated[
        str | None, Flag("a version or range of torchvision", "VERSION", group=WHICH)
    ] = None
    torchaudio_version: Annotated[
        str | None, Flag("a version or range of torchaudio", "VERSION", group=WHICH)
    ] = None
    triton_version: Annotated[
        str | None, Flag("a version or range of triton, under any of its names", "VERSION", group=WHICH)
    ] = None
    torch_version_prefix: Annotated[
        str | None, Flag("how torch's version begins: 2.1 takes 2.1.x", "PREFIX", group=WHICH)
    ] = None
    upgrade: Annotated[
        bool, Flag("take the newest set, even if the installed torch would do", short="-U", group=WHICH)
    ] = False
    pre: Annotated[bool, Flag("take a nightly even if there is a stable set", group=WHICH)] = False
    devel: Annotated[
        bool | None, Flag("add the SDK's development files (default: with a family)", group=WHICH)
    ] = None
    sysroot: Annotated[str | None, Flag("detect the GPU from another root's files", "DIR", group=WHICH)] = (
        None
    )

    python: Annotated[
        str | None,
        Flag("a Python or an environment (default: the active one, or the project's)", "EXE", group=HOW),
    ] = None
    project: Annotated[
        str | None, Flag("install into this project's .venv, and record the set for uv", "DIR", group=HOW)
    ] = None
    installer: Annotated[
        Literal["pip", "uv"] | None,
        Flag("default: the one that you have set up, or else the environment's", group=HOW),
    ] = None
    allow_build: Annotated[
        tuple[str, ...], Flag("let this project be built from source", "NAME", group=HOW)
    ] = ()
    break_system_packages: Annotated[
        bool | None, Flag("override a system Python's guard (default: no)", group=HOW)
    ] = None
    dry_run: Annotated[bool, Flag("print the set and the reasons, and change nothing", group=HOW)] = False
    lock: Annotated[
        str | None, Flag("also write the set as a pylock.toml, with hashes", "FILE", group=HOW)
    ] = None
    constraints: Annotated[
        str | None, Flag("also write the set's pins, for a later `pip install -c`", "FILE", group=HOW)
    ] = None

    check: Annotated[bool, Flag("only check what is installed already", group=CHECKING)] = False
    skip_verify: Annotated[bool, Flag("do not check afterwards", group=CHECKING)] = False
    require_gpu: Annotated[bool, Flag("fail unless a kernel runs on a GPU", group=CHECKING)] = False

    timeout: Timeout = None
    retries: Retries = None
    pair: Pairs = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_network_options(self.timeout, self.retries)

    def request(self, requirements: Sequence[str] = ()) -> Request:
        """Return the request that these options make for `requirements`, or for the default set."""
        return Request(
            requirements=requirements,
            versions=self._versions(),
            index_url=self.index_url,
            find_links=self.find_links,
            extra_index_urls=self.extra_index_url,
            sdk=self._profile(),
            sdk_version=self.sdk_version if self.rocm_version is None else self.rocm_version,
            gpus=self.gpu,
            family=self.family if self.amdgpu_family is None else self.amdgpu_family,
            channel=self.channel,
            upgrade=self.upgrade,
            pre=self.pre,
            devel=self.devel,
            pairs=self.pair,
            python=self.python,
            project=self.project,
            installer=self.installer,
            allow_build=self.allow_build,
            break_system_packages=bool(self.break_system_packages),
            sysroot=self.sysroot,
            timeout=self.timeout,
            retries=self.retries,
        )

    def _versions(self) -> dict[str, str]:
        given = {
            "torch": self.torch_version,
            "torchvision": self.torchvision_version,
            "torchaudio": self.torchaudio_version,
            "triton": self.triton_version,
        }
        versions = {project: text for project, text in given.items() if text is not None}
        if self.torch_version_prefix is not None:
            clause = self.torch_version_prefix.strip().rstrip(".*")
            if re.fullmatch(r"[0-9.]+", clause):
                clause += ".*"
            versions["torch"] = f"{versions['torch']},{clause}" if "torch" in versions else clause
        return versions

    def _profile(self) -> Profile | None:
        profile = None if self.sdk is None else load_profile(self.sdk)
        script_flags = (
            ("--rocm-version", self.rocm_version, "--sdk-version", self.sdk_version),
            ("--amdgpu-family", self.amdgpu_family, "--family", self.family),
        )
        for flag, value, general_flag, general_value in script_flags:
            if value is None:
                continue
            if general_value is not None:
                raise SettingsError(
                    f"{general_flag} has no effect beside {flag}", f"leave out {general_flag}"
                )
            profile = profile or load_profile(_SCRIPT_SDK)
            if _SCRIPT_SDK not in (profile.name, *profile.install.labels):
                raise SettingsError(
                    f"{flag} does not go with --sdk {self.sdk}", f"use {general_flag} instead"
                )
        return profile


class DetectOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe detect`."""

    COMMAND: ClassVar[str] = "detect"

    sysroot: Annotated[str | None, Flag("read another root's sys and proc, and run no tool", "DIR")] = None
    sdk: Annotated[str | None, Flag("say what would be chosen from this profile", "PROFILE")] = None
    channel: Annotated[str | None, Flag("say what would be chosen from this channel", "NAME")] = None

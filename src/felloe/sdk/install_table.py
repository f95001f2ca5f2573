"""The `[install]` table of a profile: where its packages are published, and how they are told apart."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from felloe.settings import Table

FAMILY_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,79}\Z"

Family = Annotated[str, Meta(pattern=FAMILY_PATTERN)]
Release = Annotated[str, Meta(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9})*\Z")]
Word = Annotated[str, Meta(pattern=r"^[a-z]+\Z")]
System = Literal["linux", "windows", "macos"]
Processor = Literal["x86_64", "aarch64"]

_PLACEHOLDERS = ("{family}", "{version}", "{major}", "{minor}")


class SdkIndex(Table, frozen=True):
    """One index or flat page of links, and the machines that it serves."""

    url: str
    channel: str = "stable"
    # Choosing this channel is asking for pre-releases.
    pre: bool = False
    # The SDK versions that it holds, as prefixes. Empty: any.
    versions: tuple[Release, ...] = ()
    gpus: tuple[str, ...] = ()
    systems: tuple[System, ...] = ()
    oldest_driver: dict[System, Release] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for placeholder in re.findall(r"\{[^{}]*\}?|\}", self.url):
            if placeholder not in _PLACEHOLDERS:
                raise ValueError(f"`url` holds {placeholder}, and may hold only {', '.join(_PLACEHOLDERS)}")


class TorchBuilds(Table, frozen=True):
    """What torch's builds for some versions of the SDK run on. The first row that applies counts."""

    # The SDK versions, as prefixes.
    versions: Annotated[tuple[Release, ...], Meta(min_length=1)]
    # The versions of torch, such as ">=2.8,<2.11". Empty: any.
    torch: str = ""
    # The processors, such as "aarch64". Empty: any.
    processors: tuple[Processor, ...] = ()
    # The targets that the builds have code for. Empty: not known.
    code: tuple[str, ...] = ()
    oldest_driver: dict[System, Release] = field(default_factory=dict)
    # Drivers up to this one are known to run no later major version of the SDK.
    last_driver: Release | None = None

    def __post_init__(self) -> None:
        if self.torch and not re.fullmatch(r"((?:[<>]=?|==)[0-9]+(\.[0-9]+)*,?)+", self.torch):
            _check_requirement(f"torch{self.torch}")


class Devel(Table, frozen=True):
    """What `--devel` adds, and the installed script, with its arguments, that then prepares it."""

    requirement: str
    run: tuple[str, ...] = ()


class Runtime(Table, frozen=True):
    """How torch shows that it was built for this SDK."""

    # torch.<device> drives the GPU.
    device: str = ""
    # torch.version.<attribute> is set.
    attribute: str = ""
    title: str = ""
    # That attribute is the SDK's version, and not a component's.
    is_sdk_version: bool = False


class Install(Table, frozen=True):
    """The `[install]` table."""

    # As `felloe detect` names it.
    vendor: str = ""
    # Builds for no accelerator, on top of which any vendor's backend may be installed.
    host_only: bool = False
    # Replaces the default set.
    packages: tuple[str, ...] = ()
    # The words that mark this SDK in a local version. By default, the profile's name.
    labels: tuple[Word, ...] = ()
    # The label's last digit is the minor version: 128 is 12.8.
    packed_label: bool = False
    # An extension for one minor version of the SDK also fits a torch for a later one.
    later_minors_fit: bool = False
    # The project whose version is the SDK's.
    sdk_package: str = ""
    # Globs of projects that belong to the set, and so never come from another index.
    members: tuple[str, ...] = ()
    # Globs of projects that their maker also publishes among ordinary packages, so may come from there.
    public: tuple[str, ...] = ()
    # Globs of projects whose version, in the requirements of a torch with no label, is the SDK's.
    version_from: tuple[str, ...] = ()
    # Globs of further projects that only a torch for this SDK requires.
    implied_by: tuple[str, ...] = ()
    device_extra: Annotated[str, Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*-\{target\}\Z")] = "device-{target}"
    devel: Devel | None = None
    runtime: Runtime = field(default_factory=Runtime)
    # A target's families are tried in this order, so a former name follows the present one.
    families: dict[Family, tuple[str, ...]] = field(default_factory=dict)
    pairs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    indexes: tuple[SdkIndex, ...] = ()
    builds: tuple[TorchBuilds, ...] = ()

    def __post_init__(self) -> None:
        requirements = list(self.packages)
        if self.devel:
            requirements.append(self.devel.requirement)
        for leader, followers in self.pairs.items():
            requirements += [leader, *followers]
        for text in requirements:
            # Most are plain, and importing packaging would slow every command that reads a profile.
            if not re.fullmatch(r"[a-z]+(\[[a-z]+\])?", text):
                _check_requirement(text)


def processor_named(platform: str) -> Processor | None:
    """Return the processor in a platform tag such as `win_amd64`, as profiles name it."""
    if re.search("x86_64|amd64", platform):
        return "x86_64"
    if re.search("aarch64|arm64", platform):
        return "aarch64"
    return None


def _check_requirement(text: str) -> None:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"The text {text!r} is not a requirement such as 'torch==2.9.*'") from None

"""A project as one build sees it: its settings, and the torch, SDK and commit that they lead to."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec
import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from felloe.backend.log import warn
from felloe.backend.project.config import TABLE, Config
from felloe.backend.project.settings import WHERE, ProjectSettings
from felloe.errors import Error, SettingsError
from felloe.pytorch import TorchBuild, find_torch
from felloe.pytorch.fit import TorchFit
from felloe.pytorch.stable_abi import series_of
from felloe.sdk import Profile, Sdk, find_sdk, how_to_name, load_profile
from felloe.sdk.building import BuildSdk, find_build_sdk
from felloe.settings import Table, check_format, convert, read_toml
from felloe.text import read_text

SOURCE_RECORD = "felloe-source.toml"
_SOURCE_FORMAT = 1


class SourceRecord(Table, frozen=True):
    """The commit that is being built. An sdist carries it as felloe-source.toml."""

    format: int = _SOURCE_FORMAT
    commit: str = ""
    # YYYYMMDD, in the committer's time zone.
    date: str = ""
    # The local version that the sdist has, and so every wheel that is built from it.
    label: str | None = None

    def as_toml(self) -> str:
        """Return the text of felloe-source.toml."""
        fields = msgspec.structs.asdict(self)
        if self.label is None:
            del fields["label"]
        return tomli_w.dumps(fields)


@dataclass(frozen=True, slots=True)
class GpuLanguage:
    """One of CMake's languages for GPU code."""

    name: str
    sdk_name: str
    # The library that launches kernels, as for -l.
    runtime: str


CUDA = GpuLanguage("CUDA", "cuda", "cudart")
HIP = GpuLanguage("HIP", "rocm", "amdhip64")
GPU_LANGUAGES = {language.sdk_name: language for language in (CUDA, HIP)}


@dataclass(frozen=True, slots=True, kw_only=True)
class ResolvedProject:
    """A project, and what it is being built from and against."""

    settings: ProjectSettings
    torch: TorchBuild
    build_sdk: BuildSdk | None
    sdk_version: str | None
    # CUDA or HIP, if this is an extension whose GPU code is being compiled.
    gpu_language: GpuLanguage | None
    # Its CUDA sources are being translated, for a ROCm build of torch.
    hipified: bool
    source: SourceRecord

    @property
    def config(self) -> Config:
        """The project's `[tool.felloe.backend]`."""
        return self.settings.config

    @property
    def sdk(self) -> Sdk | None:
        """The copy of the SDK that is compiled with."""
        return self.build_sdk.sdk if self.build_sdk else None

    @property
    def torch_release(self) -> str:
        """Torch's version without its local label."""
        return Version(self.torch.version).public

    @property
    def pinned_torch(self) -> str:
        """The version of torch that a device backend requires, and checks for as it loads."""
        return self.torch.version if self.config.pin_torch_label else self.torch_release

    @property
    def stable_release(self) -> Version | None:
        """The oldest torch to support, if this is an extension on the stable ABI."""
        return self.config.stable_release() if self.settings.is_extension else None

    @property
    def fit(self) -> TorchFit:
        """The torches that an extension's wheel will fit."""
        fit = TorchFit(
            torch=self.torch,
            cxx11_abi=self.torch.cxx11_abi,
            floor=self.stable_release,
            has_gpu_code=self.gpu_language is not None,
            pins_label=self.config.pin_torch_label,
        )
        return fit.within(SpecifierSet(self.config.requires_torch))


def resolve_project(settings: ProjectSettings) -> ResolvedProject:
    """Find torch and the SDK, and refuse versions that the project does not support."""
    config = settings.config
    torch_dir = settings.switches.text("PYTORCH_INSTALL_DIR")
    torch = find_torch(settings.path(torch_dir) if torch_dir else None)
    _require("torch", torch.version, torch.root, config.requires_torch, "requires-torch")
    stable_release = config.stable_release()
    if stable_release is not None and stable_release > series_of(torch.version):
        raise Error(
            f"stable-abi is {stable_release}, which torch {torch.version} in {torch.root} does not know",
            f"build against torch {stable_release} or later, or lower stable-abi in {TABLE}",
        )

    profile = _load_profile(settings)
    gpu_language = None
    hipified = False
    if settings.is_extension and profile is not None and profile.name in GPU_LANGUAGES:
        sdk_name = _choose_gpu_sdk(settings, profile, torch)
        if sdk_name is None:
            profile = None
        else:
            gpu_language = GPU_LANGUAGES[sdk_name]
            hipified = sdk_name != profile.name

    # The keys that describe the SDK describe the one that the project names, and no other.
    if hipified:
        build_sdk = _find_sdk(load_profile("rocm"), None, torch)
        sdk_version = build_sdk.sdk.version()
    elif profile is not None:
        build_sdk = _find_sdk(profile, settings.path(config.sdk_path) if config.sdk_path else None, torch)
        sdk_version = _checked_sdk_version(settings, build_sdk.sdk)
    else:
        build_sdk = None
        sdk_version = None if config.sdk else _checked_sdk_version(settings, None)
    if gpu_language and build_sdk and build_sdk.mismatch:
        raise Error(
            build_sdk.mismatch, f"install that major version, and {_how_to_set(build_sdk.sdk.profile)}"
        )

    return ResolvedProject(
        settings=settings,
        torch=torch,
        build_sdk=build_sdk,
        sdk_version=sdk_version,
        gpu_language=gpu_language,
        hipified=hipified,
        source=_source(settings),
    )


def _choose_gpu_sdk(settings: ProjectSettings, profile: Profile, torch: TorchBuild) -> str | None:
    """Return the SDK to compile a CUDA or ROCm extension with, or None to build it for the CPU alone.

    Torch decides, since the code links to its GPU libraries. A ROCm torch takes CUDA sources too.
    """
    if not settings.switches.flag("USE_GPU", default=True):
        return None
    if torch.sdk_name in (profile.name, HIP.sdk_name):
        return torch.sdk_name
    problem = f"torch {torch.version} in {torch.root} is not a {profile.label} build"
    if settings.switches.flag("USE_GPU"):
        raise Error(f"USE_GPU is on, but {problem}", "install a torch that is, or turn USE_GPU off")
    warn(
        f"{problem}, so the GPU kernels are left out",
        "install a torch that is; USE_GPU=1 makes this an error, and USE_GPU=0 accepts it",
    )
    return None


def _source(settings: ProjectSettings) -> SourceRecord:
    """Return the commit being built, with what the switches replace in it."""
    source = _describe_source(settings.root)
    commit = settings.switches.text("PACKAGE_COMMITID").strip()
    if commit:
        source = msgspec.structs.replace(source, commit=commit)
    label = settings.switches.text("PACKAGE_VERSION").strip()
    if settings.switches.flag("FIX_VERSION"):
        source = msgspec.structs.replace(source, label="")
    elif label:
        source = msgspec.structs.replace(source, label=label)
    return source


def _describe_source(root: Path) -> SourceRecord:
    """Return the record of an unpacked sdist, or what git says of a checkout, or else an empty one."""
    if (root / "PKG-INFO").is_file() and (root / SOURCE_RECORD).is_file():
        table = read_toml(root / SOURCE_RECORD)
        check_format(table, _SOURCE_FORMAT, SOURCE_RECORD)
        return convert(table, SourceRecord, SOURCE_RECORD)
    # A project that merely lies inside someone else's checkout must not take its commit.
    if not (root / ".git").exists() and not _git(root, "ls-files", "pyproject.toml"):
        return SourceRecord()
    words = _git(root, "log", "-1", "--no-show-signature", "--date=format:%Y%m%d", "--format=%H %cd").split()
    if len(words) != 2:
        warn(
            f"git names no commit for {root}, so the version has no date",
            "run `git log -1` there to see why, or set PACKAGE_VERSION and PACKAGE_COMMITID",
        )
        return SourceRecord()
    return SourceRecord(commit=words[0], date=words[1])


def _git(root: Path, *words: str) -> str:
    try:
        return subprocess.run(
            ["git", *words], cwd=root, capture_output=True, stdin=subprocess.DEVNULL, check=True
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return ""


def _load_profile(settings: ProjectSettings) -> Profile | None:
    config = settings.config
    if config.sdk is None:
        if config.sdk_path:
            raise SettingsError(f"{WHERE} has sdk-path but no sdk", 'name a profile: sdk = "FILE.toml"')
        return None
    file = settings.path(config.sdk)
    return load_profile(file if file.is_file() else config.sdk)


def _find_sdk(profile: Profile, path: Path | None, torch: TorchBuild) -> BuildSdk:
    if path is not None:
        if not path.is_dir():
            raise SettingsError(
                f"{path}, which sdk-path gives for {profile.label}, is no folder", "correct it"
            )
        return find_build_sdk(find_sdk(profile, path), torch)
    try:
        return find_build_sdk(profile, torch)
    except Error as error:
        # A build has no --sdk flag.
        hint = (error.hint or "").replace(how_to_name(profile), _how_to_set(profile))
        raise Error(error.message, hint) from error


def _how_to_set(profile: Profile) -> str:
    return "set " + " or ".join([*profile.find.variables[:1], f"sdk-path in {TABLE}"])


def _checked_sdk_version(settings: ProjectSettings, sdk: Sdk | None) -> str | None:
    """Return the SDK's version, which must meet `requires-sdk`."""
    config = settings.config
    version = None
    origin = settings.root
    if config.sdk_version_file:
        origin = settings.path(config.sdk_version_file)
        version = read_text(origin, "correct sdk-version-file").strip().partition("\n")[0].strip()
        if not version:
            raise SettingsError(f"{origin} is empty", "write the SDK's version on its first line")
    elif sdk is not None:
        origin = sdk.root
        version = sdk.version()
    if config.requires_sdk:
        title = sdk.profile.label if sdk else "the SDK"
        _require(title, version or "", origin, config.requires_sdk, "requires-sdk")
    return version


def _require(what: str, found: str, place: Path, needed: str, key: str) -> None:
    try:
        specifier = SpecifierSet(needed)
    except InvalidSpecifier as error:
        raise SettingsError(
            f"{WHERE}: {key} is {needed!r}", "write a version specifier, such as '>=2.1,<3' or '==2.1.*'"
        ) from error
    try:
        version = Version(found)
    except InvalidVersion as error:
        # SDKs add build names that PEP 440 has no place for: "3.1.0-rc_internal".
        numbers = re.search(r"\d+(\.\d+)*", found)
        if numbers is None:
            raise Error(
                f"this project needs {what} {needed}, but {place} states no version",
                "add a [[version]] probe to the SDK's profile, or set sdk-version-file",
            ) from error
        version = Version(numbers[0])
    if not specifier.contains(version, prereleases=True):
        raise Error(
            f"this project needs {what} {needed}, but found {found} in {place}",
            f"install a version that fits, or change {key} in {TABLE}",
        )

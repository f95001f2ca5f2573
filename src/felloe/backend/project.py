"""A project as one build sees it: its settings, and the torch, SDK and commit that they lead to."""

import codecs
import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from felloe.backend.config import FORMAT, TABLE, Config
from felloe.backend.names import check_device_name
from felloe.backend.source import Source, describe_source
from felloe.backend.switches import BUILT_IN, Switches
from felloe.backend.text import read_text
from felloe.errors import Error, SettingsError
from felloe.sdk import Sdk, load_profile, locate
from felloe.sdk.torch_build import TorchBuild, find_torch
from felloe.settings import check_format, convert, read_toml

WHERE = f"{TABLE} in pyproject.toml"


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """The checked pyproject.toml and switches. Reading them needs neither torch nor the SDK."""

    root: Path
    pyproject: dict[str, Any]
    config: Config
    switches: Switches
    package: str

    @property
    def device_module(self) -> str:
        return self.config.device_module or f"{self.package}.device"

    def table(self, command: str) -> dict[str, Any] | None:
        return _table(self.pyproject, "tool", "felloe", command)

    def path(self, text: str) -> Path:
        return self.root / Path(text).expanduser()


@dataclass(frozen=True, slots=True, kw_only=True)
class Project:
    request: Request
    torch: TorchBuild
    sdk: Sdk | None
    sdk_version: str | None
    source: Source

    @property
    def config(self) -> Config:
        return self.request.config

    @property
    def torch_release(self) -> str:
        """Torch's version without its local label."""
        return Version(self.torch.version).public


def read_request(root: Path, settings: Mapping[str, str | list[str]]) -> Request:
    path = root / "pyproject.toml"
    pyproject = read_toml(path)
    if path.read_bytes().startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SettingsError(
            f"{path} starts with a byte order mark, which pip and scikit-build-core cannot read",
            "save the file as UTF-8 without one",
        )
    _refuse_mistyped_tables(pyproject)
    table = _table(pyproject, "tool", "felloe", "backend")
    if table is None:
        raise SettingsError(f"{path} has no {TABLE} table", 'add one, with at least device = "NAME"')
    check_format(table, FORMAT, WHERE)
    config = convert(table, Config, WHERE)
    check_device_name(config.device)
    if taken := sorted({name.upper() for name in config.features} & set(BUILT_IN)):
        raise SettingsError(f"{WHERE}: the feature {taken[0]} is a built-in switch", "give it another name")
    switches = Switches(settings, [*config.features, *config.when])
    for variable, override in config.when.items():
        feature = config.features.get(variable, False)
        if switches.flag(variable, feature if isinstance(feature, bool) else feature.default):
            config = config.overridden(override)
    name = (_table(pyproject, "project") or {}).get("name")
    if not isinstance(name, str):
        raise SettingsError(f"{path} does not name the project", 'add name = "..." under [project]')
    package = config.package or re.sub(r"[-_.]+", "_", name)
    return Request(root=root, pyproject=pyproject, config=config, switches=switches, package=package)


def resolve_project(request: Request) -> Project:
    """Find torch and the SDK, and refuse versions that the project does not support."""
    config, switches = request.config, request.switches
    given = switches.text("PYTORCH_INSTALL_DIR")
    torch = find_torch(request.path(given) if given else None)
    _require("torch", torch.version, torch.root, config.requires_torch, "requires-torch")
    sdk = _find_sdk(request)
    if config.sdk_version_file:
        origin = request.path(config.sdk_version_file)
        sdk_version = read_text(origin, "sdk-version-file").strip().partition("\n")[0].strip()
        if not sdk_version:
            raise SettingsError(f"{origin} is empty", "write the SDK's version on its first line")
    else:
        origin = sdk.root if sdk else request.root
        sdk_version = (sdk and sdk.version()) or ""
    if config.requires_sdk:
        label = sdk.profile.label if sdk else "the SDK"
        _require(label, sdk_version, origin, config.requires_sdk, "requires-sdk")
    source = describe_source(request.root)
    if commit := switches.text("PACKAGE_COMMITID").strip():
        source = msgspec.structs.replace(source, commit=commit)
    if switches.flag("FIX_VERSION"):
        source = msgspec.structs.replace(source, label="")
    elif label := switches.text("PACKAGE_VERSION").strip():
        source = msgspec.structs.replace(source, label=label)
    return Project(request=request, torch=torch, sdk=sdk, sdk_version=sdk_version or None, source=source)


def _table(pyproject: dict[str, Any], *keys: str) -> dict[str, Any] | None:
    table = pyproject
    for key in keys:
        if key not in table:
            return None
        table = table[key]
        if not isinstance(table, dict):
            raise SettingsError(f"{key} in pyproject.toml is not a table", f"write [{'.'.join(keys)}]")
    return table


def _refuse_mistyped_tables(pyproject: dict[str, Any]) -> None:
    """A misspelt `bundle` would silently give a bare wheel. Other commands' tables may be there too."""
    for name in _table(pyproject, "tool", "felloe") or ():
        close = difflib.get_close_matches(name.lower(), ("backend", "bundle", "verify"), n=1)
        if close and close != [name]:
            raise SettingsError(
                f"pyproject.toml has the unknown table [tool.felloe.{name}]",
                f"did you mean [tool.felloe.{close[0]}]?",
            )


def _find_sdk(request: Request) -> Sdk | None:
    config = request.config
    if config.sdk is None:
        if config.sdk_path:
            raise SettingsError(f"{WHERE} has sdk-path but no sdk", 'name a profile: sdk = "FILE.toml"')
        return None
    file = request.path(config.sdk)
    profile = load_profile(file if file.is_file() else config.sdk)
    path = request.path(config.sdk_path) if config.sdk_path else None
    if path and not path.is_dir():
        raise SettingsError(f"{path}, which sdk-path gives for {profile.label}, is no folder", "correct it")
    sdk = locate(profile, path)
    ways = " or ".join([*profile.find.variables[:1], f"sdk-path in {TABLE}"])
    if sdk is None:
        looked = f" in {', '.join(profile.find.folders)}" if profile.find.folders else ""
        raise Error(f"{profile.label} was not found{looked}", f"set {ways}")
    if sdk.is_wheel:
        raise Error(f"{sdk.root} is a wheel, and the compiler needs a folder", f"unpack it, and set {ways}")
    return sdk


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
        if not (numbers := re.search(r"\d+(\.\d+)*", found)):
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

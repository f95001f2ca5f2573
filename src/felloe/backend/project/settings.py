"""Reading and checking a project's pyproject.toml, which needs neither torch nor the SDK."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from felloe.backend.log import status
from felloe.backend.project.config import FORMAT, TABLE, Config, check_device_name
from felloe.backend.project.switches import BUILT_IN, FOR_EXTENSIONS, Switches
from felloe.errors import Error, SettingsError
from felloe.settings import check_format, convert, read_project_table, read_toml

if TYPE_CHECKING:
    from scikit_build_core.settings.skbuild_model import ScikitBuildSettings

WHERE = f"{TABLE} in pyproject.toml"


@dataclass(frozen=True, slots=True, kw_only=True)
class ProjectSettings:
    """A project's pyproject.toml, and the switches of one build."""

    root: Path
    pyproject: dict[str, Any]
    config: Config
    switches: Switches
    package: str

    @property
    def is_extension(self) -> bool:
        """Whether the project adds ops to torch's own devices, and no device."""
        return self.config.device is None

    @property
    def device_module(self) -> str:
        """The module that a device backend registers as `torch.<device>`."""
        return self.config.device_module or f"{self.package}.device"

    @property
    def autoload_module(self) -> str:
        """The module that `import torch` calls in a device backend."""
        # Outside the package, so that nothing in the package's __init__.py can break `import torch`.
        return f"_{self.package}_autoload"

    def has_table(self, command: str) -> bool:
        """Return whether the project has `[tool.felloe.COMMAND]`, even an empty one."""
        return _table(self.pyproject, "tool", "felloe", command) is not None

    def path(self, text: str) -> Path:
        """Return the path that a setting means."""
        return self.root / Path(text).expanduser()

    def package_folder(self) -> Path | None:
        """Return the package's folder, if it is in one of the usual places."""
        for parent in ("src", "python", "."):
            folder = self.root / parent / self.package
            if (folder / "__init__.py").is_file():
                return folder
        return None


def read_project_settings(root: Path, config_settings: Mapping[str, str | list[str]]) -> ProjectSettings:
    """Read the project in `root`, and apply the `when` tables whose switches are on."""
    path = root / "pyproject.toml"
    pyproject = read_toml(path)
    if not path.read_bytes()[:1].isascii():
        raise SettingsError(
            f"{path} starts with a byte order mark, which pip and scikit-build-core cannot read",
            "save the file as UTF-8 without one",
        )
    table, warnings = read_project_table(path, "backend")
    for warning in warnings:
        status(f"warning: {warning}")
    if _table(pyproject, "tool", "felloe", "backend") is None:
        raise SettingsError(
            f"{path} has no {TABLE} table", 'add one; a device backend needs device = "NAME" in it'
        )
    check_format(table, FORMAT, WHERE)
    config = convert(table, Config, WHERE)
    _check_kind(config)

    built_in = BUILT_IN if config.device else BUILT_IN + FOR_EXTENSIONS
    for name in config.features:
        if name.upper() in built_in:
            raise SettingsError(f"{WHERE}: the feature {name} is a built-in switch", "give it another name")
    switches = Switches(config_settings, [*built_in, *config.features, *config.when])
    for variable, override in config.when.items():
        if switches.flag(variable, config.feature(variable).default):
            config = config.overridden(override)

    project_name = (_table(pyproject, "project") or {}).get("name")
    if not isinstance(project_name, str):
        raise SettingsError(f"{path} does not name the project", 'add name = "..." under [project]')
    package = config.package or re.sub(r"[-_.]+", "_", project_name)
    return ProjectSettings(root=root, pyproject=pyproject, config=config, switches=switches, package=package)


def _check_kind(config: Config) -> None:
    """Refuse keys that would do nothing in this kind of project."""
    if config.device is not None:
        check_device_name(config.device)
    elif config.device_module or config.backend_stubs:
        key = "device-module" if config.device_module else "backend-stubs"
        raise SettingsError(f"{WHERE} has {key} but no device", 'add device = "NAME"')
    if config.stable_release() and config.stable_abi and (config.device or config.pin_torch_label):
        raise SettingsError(
            f"{WHERE} has stable-abi beside {'device' if config.device else 'pin-torch-label'}",
            "remove one of them: the stable ABI is for an extension that takes every later torch",
        )
    has_gpu_keys = config.gpu or config.gpu_flags or config.relocatable_device_code
    if has_gpu_keys and (config.device or not config.sdk):
        raise SettingsError(
            f"{WHERE}: gpu, gpu-flags and relocatable-device-code are for an extension with an SDK",
            'remove them, or set sdk = "cuda" or "rocm", and no device',
        )


def _table(pyproject: dict[str, Any], *keys: str) -> dict[str, Any] | None:
    table = pyproject
    for key in keys:
        if key not in table:
            return None
        table = table[key]
        if not isinstance(table, dict):
            raise SettingsError(f"{key} in pyproject.toml is not a table", f"write [{'.'.join(keys)}]")
    return table


def scikit_build_hooks() -> Any:
    """Return the module that holds scikit-build-core's own hooks.

    It is imported late, since it is an optional dependency and reads pyproject.toml as it is imported.
    """
    try:
        from scikit_build_core import build
    except ImportError as error:
        raise Error("scikit-build-core is not installed", "install felloe's `backend` extra") from error
    return build


def scikit_build_settings(
    settings: ProjectSettings, state: Literal["sdist", "wheel", "editable"]
) -> "ScikitBuildSettings":
    """Return `[tool.scikit-build]`, with its overrides, variables and config settings applied."""
    scikit_build_hooks()
    from scikit_build_core.settings.skbuild_read_settings import SettingsReader

    reader = SettingsReader(settings.pyproject, settings.switches.others, state=state)
    for key in set(reader.unrecognized_options()) & set(settings.switches.others):
        settings.switches.refuse_near_miss(key)
    reader.validate_may_exit()
    return reader.settings


class ProvidedVersion(NamedTuple):
    """The version that another metadata provider reads, such as from `__init__.py` or git."""

    text: str
    # That provider runs after felloe's, so no label can be added.
    is_final: bool


def provided_version(settings: ProjectSettings) -> ProvidedVersion | None:
    """Run the project's other metadata providers, and return the version if one gives it."""
    if len(settings.pyproject["tool"]["dynamic-metadata"]) < 2:
        return None
    scikit_build_hooks()
    from scikit_build_core.builder._load_provider import process_dynamic_metadata
    from scikit_build_core.settings.skbuild_read_settings import SettingsReader

    entries = SettingsReader(settings.pyproject, settings.switches.others, state="wheel").dynamic_metadata
    place = next(at for at, entry in enumerate(entries) if is_our_provider(entry))
    before, after = entries[:place], entries[place + 1 :]
    project = settings.pyproject["project"]
    earlier = process_dynamic_metadata(project, before).get("version")
    # It takes the place of felloe's version, to show whether a later provider replaces that.
    stand_in = "0+felloe"
    ours = {"provider": "scikit_build_core.metadata.template", "field": "version", "result": stand_in}
    final = stand_in
    if after:
        final = process_dynamic_metadata(project, [*before, ours, *after])["version"]
    if final != stand_in:
        return ProvidedVersion(str(final), is_final=True)
    return ProvidedVersion(str(earlier), is_final=False) if earlier else None


def is_our_provider(entry: object) -> bool:
    """Return whether an entry of `[[tool.dynamic-metadata]]` names felloe's provider."""
    provider = entry.get("provider") if isinstance(entry, dict) else None
    return isinstance(provider, dict) and provider.get("module") == "felloe.backend"

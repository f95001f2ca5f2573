"""Reaching scikit-build-core, which is an optional dependency and reads pyproject.toml as it is imported."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from felloe.backend.project_settings import ProjectSettings
from felloe.errors import Error

if TYPE_CHECKING:
    from scikit_build_core.settings.skbuild_model import ScikitBuildSettings


def scikit_build_hooks() -> Any:
    """Return the module that holds scikit-build-core's own hooks."""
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

"""Reaching scikit-build-core, which is an optional dependency and reads pyproject.toml as it is imported."""

from typing import TYPE_CHECKING, Any, Literal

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

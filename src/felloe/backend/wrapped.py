"""Reaching scikit-build-core, which is an optional dependency and reads pyproject.toml as it is imported."""

from typing import TYPE_CHECKING, Any, Literal

from felloe.backend.project import Request
from felloe.errors import Error

if TYPE_CHECKING:
    from scikit_build_core.settings.skbuild_model import ScikitBuildSettings


def wrapped_backend() -> Any:
    try:
        from scikit_build_core import build
    except ImportError as error:
        raise Error("scikit-build-core is not installed", "install felloe's `backend` extra") from error
    return build


def wrapped_settings(request: Request, state: Literal["sdist", "wheel", "editable"]) -> "ScikitBuildSettings":
    """What `[tool.scikit-build]` and its overrides, variables and config settings come to."""
    wrapped_backend()
    from scikit_build_core.settings.skbuild_read_settings import SettingsReader

    reader = SettingsReader(request.pyproject, request.switches.others, state=state)
    for key in set(reader.unrecognized_options()) & set(request.switches.others):
        request.switches.refuse_near_miss(key)
    reader.validate_may_exit()
    return reader.settings

"""The PEP 517 and PEP 660 hooks. Each reads the project in the current folder.

A front end starts a process for each hook, so the driver is imported only by those that build.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from felloe.backend.project.metadata import check_declarations, project_fields, providing
from felloe.backend.project.resolved import resolve_project
from felloe.backend.project.settings import (
    ProjectSettings,
    read_project_settings,
    scikit_build_hooks,
    scikit_build_settings,
)
from felloe.backend.project.switches import ConfigSettings
from felloe.errors import Error


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    """Build a wheel, and return its file name."""
    from felloe.backend.driver import make_wheel

    with _settings(config_settings) as settings:
        project = resolve_project(settings)
        return make_wheel(project, Path(wheel_directory), metadata_directory, editable=False)


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    """Build a wheel that points at the source tree, and return its file name."""
    from felloe.backend.driver import make_wheel

    with _settings(config_settings) as settings:
        project = resolve_project(settings)
        return make_wheel(project, Path(wheel_directory), metadata_directory, editable=True)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
    """Build an sdist, and return its file name."""
    from felloe.backend.driver import make_sdist

    with _settings(config_settings) as settings:
        return make_sdist(resolve_project(settings), Path(sdist_directory))


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings | None = None
) -> str:
    """Write the wheel's .dist-info folder, and return its name."""
    return _prepare_metadata(metadata_directory, config_settings, "wheel")


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: ConfigSettings | None = None
) -> str:
    """Write the editable wheel's .dist-info folder, and return its name."""
    return _prepare_metadata(metadata_directory, config_settings, "editable")


def get_requires_for_build_wheel(config_settings: ConfigSettings | None = None) -> list[str]:
    """Return what else must be installed to build a wheel."""
    with _settings(config_settings) as settings:
        return list(scikit_build_hooks().get_requires_for_build_wheel(settings.switches.others))


def get_requires_for_build_editable(config_settings: ConfigSettings | None = None) -> list[str]:
    """Return what else must be installed to build an editable wheel."""
    with _settings(config_settings) as settings:
        return list(scikit_build_hooks().get_requires_for_build_editable(settings.switches.others))


def get_requires_for_build_sdist(config_settings: ConfigSettings | None = None) -> list[str]:
    """Return what else must be installed to build an sdist."""
    with _settings(config_settings) as settings:
        return list(scikit_build_hooks().get_requires_for_build_sdist(settings.switches.others))


def _prepare_metadata(
    directory: str, config_settings: ConfigSettings | None, state: Literal["editable", "wheel"]
) -> str:
    with _settings(config_settings) as settings:
        scikit_build_settings(settings, state)
        project = resolve_project(settings)
        hook = getattr(scikit_build_hooks(), f"prepare_metadata_for_build_{state}", None)
        if hook is not None:
            with providing(project_fields(project)):
                return str(hook(directory, settings.switches.others))
        # scikit-build-core has no such hook when an override depends on how the build goes.
        from felloe.backend.driver import make_metadata_by_building

        return make_metadata_by_building(project, Path(directory), editable=state == "editable")


@contextmanager
def _settings(config_settings: ConfigSettings | None) -> Iterator[ProjectSettings]:
    """Yield the project's settings. An error in the block ends the process with its message alone.

    Front ends would otherwise show the whole traceback.
    """
    try:
        settings = read_project_settings(Path.cwd(), config_settings or {})
        check_declarations(settings)
        yield settings
    except Error as error:
        raise SystemExit(f"error: {error}") from error
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        raise SystemExit(
            f"error: {subject}{error.strerror or error}\nhint: check the path, and that its disk has room"
        ) from error

"""The PEP 517 and PEP 660 hooks. Each reads the project in the current folder.

A front end starts a process for each hook, so the driver is imported only by those that build.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from felloe.backend.metadata import check_declarations, project_fields, providing
from felloe.backend.project import Request, read_request, resolve_project
from felloe.backend.switches import ConfigSettings
from felloe.backend.wrapped import wrapped_backend, wrapped_settings
from felloe.errors import Error


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    from felloe.backend.driver import make_wheel

    with _request(config_settings) as request:
        return make_wheel(resolve_project(request), Path(wheel_directory), metadata_directory, editable=False)


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    from felloe.backend.driver import make_wheel

    with _request(config_settings) as request:
        return make_wheel(resolve_project(request), Path(wheel_directory), metadata_directory, editable=True)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
    from felloe.backend.driver import make_sdist

    with _request(config_settings) as request:
        return make_sdist(resolve_project(request), Path(sdist_directory))


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings | None = None
) -> str:
    return _prepare_metadata(metadata_directory, config_settings, editable=False)


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: ConfigSettings | None = None
) -> str:
    return _prepare_metadata(metadata_directory, config_settings, editable=True)


def get_requires_for_build_wheel(config_settings: ConfigSettings | None = None) -> list[str]:
    with _request(config_settings) as request:
        return list(wrapped_backend().get_requires_for_build_wheel(request.switches.others))


def get_requires_for_build_editable(config_settings: ConfigSettings | None = None) -> list[str]:
    with _request(config_settings) as request:
        return list(wrapped_backend().get_requires_for_build_editable(request.switches.others))


def get_requires_for_build_sdist(config_settings: ConfigSettings | None = None) -> list[str]:
    with _request(config_settings) as request:
        return list(wrapped_backend().get_requires_for_build_sdist(request.switches.others))


def _prepare_metadata(directory: str, config_settings: ConfigSettings | None, *, editable: bool) -> str:
    state: Literal["editable", "wheel"] = "editable" if editable else "wheel"
    with _request(config_settings) as request:
        wrapped_settings(request, state)
        project = resolve_project(request)
        if hook := getattr(wrapped_backend(), f"prepare_metadata_for_build_{state}", None):
            with providing(project_fields(project)):
                return str(hook(directory, request.switches.others))
        # scikit-build-core has no such hook when an override depends on how the build goes.
        from felloe.backend.driver import make_metadata_by_building

        return make_metadata_by_building(project, Path(directory), editable=editable)


@contextmanager
def _request(config_settings: ConfigSettings | None) -> Iterator[Request]:
    """Front ends show a hook's whole traceback, so an error ends the process with its message alone."""
    try:
        request = read_request(Path.cwd(), config_settings or {})
        check_declarations(request)
        yield request
    except Error as error:
        raise SystemExit(f"error: {error}") from error
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        raise SystemExit(
            f"error: {subject}{error.strerror or error}\nhint: check the path, and that its disk has room"
        ) from error

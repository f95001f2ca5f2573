"""The PEP 517 and PEP 660 hooks. Each reads the project in the current folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from felloe.backend.driver import make_sdist, make_wheel, wrapped_backend, wrapped_settings
from felloe.backend.metadata import check_declarations, project_fields, providing
from felloe.backend.project import Request, read_request, resolve_project
from felloe.backend.switches import ConfigSettings
from felloe.errors import Error


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    with _request(config_settings) as request:
        return make_wheel(resolve_project(request), Path(wheel_directory), metadata_directory, editable=False)


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    with _request(config_settings) as request:
        return make_wheel(resolve_project(request), Path(wheel_directory), metadata_directory, editable=True)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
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
    state = "editable" if editable else "wheel"
    with _request(config_settings) as request:
        wrapped_settings(request, "editable" if editable else "wheel")
        project = resolve_project(request)
        if hook := getattr(wrapped_backend(), f"prepare_metadata_for_build_{state}", None):
            with providing(project_fields(project)):
                return str(hook(directory, request.switches.others))
        # scikit-build-core has no such hook when an override depends on how the build goes.
        import tempfile
        import zipfile

        with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
            name = make_wheel(project, Path(folder), None, editable=editable)
            with zipfile.ZipFile(Path(folder, name)) as wheel:
                members = [path for path in wheel.namelist() if path.split("/")[0].endswith(".dist-info")]
                wheel.extractall(directory, members)
        return members[0].split("/")[0]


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

"""The `[project]` fields that a build computes, and the provider that hands them to scikit-build-core."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from felloe.backend.config import TABLE
from felloe.backend.libraries import sdk_requirements
from felloe.backend.project import Project
from felloe.backend.project_settings import ProjectSettings
from felloe.backend.requirements import read_requirements
from felloe.backend.scikit_build import is_our_provider
from felloe.backend.version import package_version, version_placeholders
from felloe.errors import Error, SettingsError
from felloe.sdk import fill

_PROVIDER = '[[tool.dynamic-metadata]]\nprovider = { path = ".", module = "felloe.backend" }'
_FIELDS: ContextVar[dict[str, Any]] = ContextVar("fields")


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    """Return the computed fields. `[[tool.dynamic-metadata]]` calls this during a build."""
    fields = _FIELDS.get(None)
    if fields is None:
        raise Error("felloe's metadata provider was called alone", 'set build-backend = "felloe.backend"')
    return fields


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Return the fields in which a wheel may differ from its sdist."""
    return {field: field in _FIELDS.get({}) for field in ("dependencies", "description")}


@contextmanager
def providing(fields: dict[str, Any]) -> Iterator[None]:
    """Make `dynamic_metadata` return `fields` within the block."""
    token = _FIELDS.set(fields)
    try:
        yield
    finally:
        _FIELDS.reset(token)


def check_declarations(settings: ProjectSettings) -> None:
    """Refuse a pyproject.toml that does not leave the computed fields to the build, as the standards ask."""
    if not any(map(is_our_provider, settings.pyproject["tool"].get("dynamic-metadata") or ())):
        raise SettingsError("pyproject.toml does not name felloe's metadata provider", f"add\n{_PROVIDER}")
    static = settings.pyproject["project"]
    computed = ["dependencies"]
    if not settings.is_extension:
        computed.append("entry-points")
    if "version" not in static:
        computed.append("version")
    if settings.config.summary:
        computed.append("description")
    absent = [field for field in computed if field not in static.get("dynamic", ())]
    if absent:
        raise SettingsError(
            f"the build computes {' and '.join(absent)}, which [project] does not leave to it",
            f"add {', '.join(map(repr, absent))} to the `dynamic` list there",
        )
    if settings.config.summary and "description" in static:
        raise SettingsError(f"[project] has a description and {TABLE} has a summary", "keep one of them")


def project_fields(project: Project) -> dict[str, Any]:
    """Compute the fields that `[project]` leaves to the build."""
    settings = project.settings
    static = settings.pyproject["project"]
    fields: dict[str, Any] = {"dependencies": _dependencies(project)}
    if not settings.is_extension:
        entry_point = f"{settings.autoload_module}:autoload"
        fields["entry-points"] = {"torch.backends": {settings.package: entry_point}}
    elif "entry-points" in static["dynamic"]:
        fields["entry-points"] = {}
    if "version" not in static:
        fields["version"] = package_version(project)
    if project.config.summary:
        values = {name: value or "unknown" for name, value in version_placeholders(project).items()}
        values["version"] = package_version(project)
        fields["description"] = " ".join(fill(project.config.summary, values, "summary").split())
    return fields


def _dependencies(project: Project) -> list[str]:
    settings = project.settings
    listed = []
    if project.config.requirements:
        listed = read_requirements(settings.path(project.config.requirements))
    try:
        static = [Requirement(text) for text in settings.pyproject["project"].get("dependencies", ())]
    except (InvalidRequirement, TypeError) as error:
        raise SettingsError(f"[project] dependencies: {error}", "correct that requirement") from error
    for requirement in listed + static:
        _refuse_another_torch(requirement, project.torch.version)
    dependencies = [f"torch=={project.pinned_torch}"]
    if settings.is_extension:
        dependencies += sdk_requirements(project)
    dependencies += map(str, listed)
    return list(dict.fromkeys(dependencies))


def _refuse_another_torch(requirement: Requirement, torch_version: str) -> None:
    applies = requirement.marker is None or requirement.marker.evaluate()
    fits = requirement.specifier.contains(torch_version, prereleases=True)
    if canonicalize_name(requirement.name) == "torch" and applies and not fits:
        raise SettingsError(
            f"the project depends on {requirement}, but is being built against torch {torch_version}",
            "remove that requirement: the wheel pins the torch that it was built against",
        )

"""The `[project]` fields that a build computes, and the provider that hands them to scikit-build-core."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from felloe.backend.config import TABLE
from felloe.backend.project import Project, Request
from felloe.backend.requirements import read_requirements
from felloe.errors import Error, SettingsError
from felloe.sdk.placeholders import fill

_PROVIDER = '[[tool.dynamic-metadata]]\nprovider = { path = ".", module = "felloe.backend" }'
_FIELDS: ContextVar[dict[str, Any]] = ContextVar("fields")


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    """The hook that `[[tool.dynamic-metadata]]` calls."""
    if (fields := _FIELDS.get(None)) is None:
        raise Error("felloe's metadata provider was called alone", 'set build-backend = "felloe.backend"')
    return fields


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Marks the fields in which a wheel may differ from its sdist."""
    return {field: field in _FIELDS.get({}) for field in ("dependencies", "description")}


@contextmanager
def providing(fields: dict[str, Any]) -> Iterator[None]:
    token = _FIELDS.set(fields)
    try:
        yield
    finally:
        _FIELDS.reset(token)


def check_declarations(request: Request) -> None:
    """Packaging standards let a backend fill in only what pyproject.toml leaves to it."""
    entries = request.pyproject["tool"].get("dynamic-metadata")
    providers = [entry.get("provider") for entry in entries or () if isinstance(entry, dict)]
    if not any(isinstance(found, dict) and found.get("module") == "felloe.backend" for found in providers):
        raise SettingsError("pyproject.toml does not name felloe's metadata provider", f"add\n{_PROVIDER}")
    static = request.pyproject["project"]
    needed = ["dependencies", "entry-points"]
    needed += [] if "version" in static else ["version"]
    needed += ["description"] if request.config.summary else []
    if absent := [field for field in needed if field not in static.get("dynamic", ())]:
        raise SettingsError(
            f"the build computes {' and '.join(absent)}, which [project] does not leave to it",
            f"add {', '.join(map(repr, absent))} to the `dynamic` list there",
        )
    if request.config.summary and "description" in static:
        raise SettingsError(f"[project] has a description and {TABLE} has a summary", "keep one of them")


def autoload_module(request: Request) -> str:
    # Outside the package, so that nothing in the package's __init__.py can break `import torch`.
    return f"_{request.package}_autoload"


def project_fields(project: Project) -> dict[str, Any]:
    request = project.request
    fields: dict[str, Any] = {
        "dependencies": _dependencies(project),
        "entry-points": {"torch.backends": {request.package: f"{autoload_module(request)}:autoload"}},
    }
    if "version" not in request.pyproject["project"]:
        fields["version"] = package_version(project)
    if summary := project.config.summary:
        values = _placeholders(project) | {"version": package_version(project)}
        fields["description"] = " ".join(
            fill(summary, {name: value or "unknown" for name, value in values.items()}, "summary").split()
        )
    return fields


def package_version(project: Project) -> str:
    if static := project.request.pyproject["project"].get("version"):
        return str(static)
    public_template, _, label_template = project.config.version.partition("+")
    values = _placeholders(project)
    public = fill(public_template, values, "version")
    label = project.source.label
    if label is None:
        # A part with no value, such as the date without git, drops out along with its dot.
        label = ".".join(re.findall(r"[A-Za-z0-9]+", fill(label_template, values, "version")))
    elif label and not re.fullmatch(r"\+?[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", label):
        raise SettingsError(
            f"PACKAGE_VERSION is {label!r}, which cannot follow the + of a version",
            "use letters and digits, separated by dots",
        )
    text = f"{public}+{label.removeprefix('+')}" if label else public
    try:
        return str(Version(text))
    except InvalidVersion as error:
        raise SettingsError(
            f"the version template {project.config.version!r} gives {text!r}, which is not a version",
            "keep numbers before the +, and put names and parts that may be absent after it",
        ) from error


def _placeholders(project: Project) -> dict[str, str]:
    commit = project.source.commit
    return {
        "torch": project.torch_release,
        "sdk": project.sdk_version or "",
        "date": project.source.date,
        "commit": commit[:7] if re.fullmatch(r"[0-9a-f]{40,64}", commit) else commit,
    }


def _dependencies(project: Project) -> list[str]:
    config, torch = project.config, project.torch
    listed = read_requirements(project.request.path(config.requirements)) if config.requirements else []
    try:
        static = [Requirement(text) for text in project.request.pyproject["project"].get("dependencies", ())]
    except (InvalidRequirement, TypeError) as error:
        raise SettingsError(f"[project] dependencies: {error}", "correct that requirement") from error
    for requirement in listed + static:
        applies = requirement.marker is None or requirement.marker.evaluate()
        fits = requirement.specifier.contains(torch.version, prereleases=True)
        if canonicalize_name(requirement.name) == "torch" and applies and not fits:
            raise SettingsError(
                f"the project depends on {requirement}, but is being built against torch {torch.version}",
                "remove that requirement: the wheel pins the torch that it was built against",
            )
    pin = f"torch=={torch.version if config.pin_torch_label else project.torch_release}"
    return list(dict.fromkeys([pin, *map(str, listed)]))

"""The `[project]` fields that a build computes, and the provider that hands them to scikit-build-core."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from packaging.markers import default_environment
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from felloe.backend.project.config import TABLE
from felloe.backend.project.libraries import sdk_requirements
from felloe.backend.project.resolved import ResolvedProject
from felloe.backend.project.settings import ProjectSettings, is_our_provider, provided_version
from felloe.errors import Error, SettingsError
from felloe.pytorch.projects import TORCH
from felloe.requirements import Dependency, MarkerEnvironment, narrowed, parse_dependency, requirement_lines
from felloe.sdk import fill
from felloe.text import read_text

_PROVIDER = '[[tool.dynamic-metadata]]\nprovider = { path = ".", module = "felloe.backend" }'
_FIELDS: ContextVar[dict[str, Any]] = ContextVar("fields")

_DEVICE_LABEL = "{sdk}.{date}"
_EXTENSION_LABEL = "{built-for}"

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(.+)")
# These tell an installer where and how to look, and say nothing of what the wheel needs.
_INSTALLER_OPTION = re.compile(
    r"-[icf]|--(index-url|extra-index-url|no-index|find-links|constraint|trusted-host|pre"
    r"|prefer-binary|no-binary|only-binary|require-hashes|use-feature)\b"
)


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


def project_fields(project: ResolvedProject, *, for_sdist: bool = False) -> dict[str, Any]:
    """Compute the fields that `[project]` leaves to the build."""
    settings = project.settings
    static = settings.pyproject["project"]
    fields: dict[str, Any] = {"dependencies": _dependencies(project, for_sdist)}
    if not settings.is_extension:
        entry_point = f"{settings.autoload_module}:autoload"
        fields["entry-points"] = {"torch.backends": {settings.package: entry_point}}
    elif "entry-points" in static["dynamic"]:
        fields["entry-points"] = {}
    if "version" not in static:
        fields["version"] = package_version(project)
    if project.config.summary:
        values = {name: value or "unknown" for name, value in _version_placeholders(project).items()}
        values["version"] = package_version(project)
        fields["description"] = " ".join(fill(project.config.summary, values, "summary").split())
    return fields


def _dependencies(project: ResolvedProject, for_sdist: bool) -> list[str]:
    settings = project.settings
    listed = []
    if project.config.requirements:
        listed = _read_requirements(settings.path(project.config.requirements))
    try:
        static = [Requirement(text) for text in settings.pyproject["project"].get("dependencies", ())]
    except (InvalidRequirement, TypeError) as error:
        raise SettingsError(f"[project] dependencies: {error}", "correct that requirement") from error
    for requirement in listed + static:
        _refuse_another_torch(parse_dependency(str(requirement)), project.torch.version)
    dependencies = [f"{TORCH}{_torch_versions(project, for_sdist)}"]
    if settings.is_extension and not for_sdist:
        dependencies += sdk_requirements(project)
    dependencies += map(str, listed)
    return list(dict.fromkeys(dependencies))


def _torch_versions(project: ResolvedProject, for_sdist: bool) -> SpecifierSet:
    """Return the range of torch to require. An sdist takes every torch that the project supports."""
    supported = SpecifierSet(project.config.requires_torch)
    if for_sdist and project.stable_release is None:
        return supported
    if not project.settings.is_extension:
        return SpecifierSet(f"=={project.pinned_torch}")
    return narrowed(project.fit.versions, supported)


def _refuse_another_torch(dependency: Dependency, torch_version: str) -> None:
    if dependency.project != TORCH or dependency.allows(torch_version):
        return
    markers = {name: str(value) for name, value in default_environment().items()}
    if MarkerEnvironment(markers).needs(dependency):
        raise SettingsError(
            f"the project depends on {dependency.text}, but is being built against torch {torch_version}",
            "remove that requirement: the wheel pins the torch that it was built against",
        )


def _read_requirements(path: Path, including: tuple[Path, ...] = ()) -> list[Requirement]:
    """Return the requirements in a file, and in those that it includes. `including` led to this one."""
    if path.resolve() in including:
        raise SettingsError(f"{path} includes itself", "remove one of the -r lines")
    found: list[Requirement] = []
    named_by = f"the -r line in {including[-1]}" if including else "`requirements`"
    for number, statement in requirement_lines(read_text(path, f"correct {named_by}")):
        text = re.sub(r"\s--hash[=\s]\s*\S+", "", statement)
        include = _INCLUDE.fullmatch(text)
        if include:
            found += _read_requirements(path.parent / include[1].strip("'\""), (*including, path.resolve()))
        elif not _INSTALLER_OPTION.match(text):
            try:
                found.append(Requirement(text))
            except InvalidRequirement as error:
                raise SettingsError(
                    f"{path}, line {number}: a wheel cannot depend on {text!r}",
                    "write a name with an optional version, such as 'numpy>=2', or 'NAME @ URL'",
                ) from error
    return found


def package_version(project: ResolvedProject) -> str:
    """Return the version: the static one in `[project]`, another provider's, or the filled template."""
    static = project.settings.pyproject["project"].get("version")
    if static:
        return str(static)
    provided = provided_version(project.settings)
    if provided is not None and provided.is_final:
        return provided.text
    template = _template(project, provided.text if provided else None)
    public_template, _, label_template = template.partition("+")
    text = fill(public_template, _version_placeholders(project), "version")
    label = _label(project, label_template)
    if label:
        text += f"+{label}"
    try:
        return str(Version(text))
    except InvalidVersion as error:
        raise SettingsError(
            f"the version template {template!r} gives {text!r}, which is not a version",
            "keep numbers before the +, and put names and parts that may be absent after it",
        ) from error


def _version_placeholders(project: ResolvedProject) -> dict[str, str]:
    """Return the value of each placeholder of a version template. It is empty where there is none."""
    commit = project.source.commit
    is_hash = re.fullmatch(r"[0-9a-f]{40,64}", commit)
    return {
        "torch": project.torch_release,
        "sdk": project.sdk_version or "",
        "built-for": _built_for(project),
        "date": project.source.date,
        "commit": commit[:7] if is_hash else commit,
    }


def _template(project: ResolvedProject, provided: str | None) -> str:
    template = project.config.version or ""
    is_extension = project.settings.is_extension
    if provided is not None:
        return _template_around(project, provided)
    if not is_extension:
        return template or f"{{torch}}+{_DEVICE_LABEL}"
    if not template.partition("+")[0]:
        raise SettingsError(
            "nothing gives the extension's version",
            f'set version = "1.0" in {TABLE}, or list a provider that reads it before felloe\'s;'
            ' version = "{torch}" follows torch',
        )
    # Without a label, an extension's builds for two torches would have one file name.
    if "+" in template:
        return template
    return f"{template}+{_EXTENSION_LABEL}"


def _template_around(project: ResolvedProject, provided: str) -> str:
    """Return a template that puts felloe's label on the version that another provider has read."""
    own_public, _, label = (project.config.version or "").partition("+")
    if own_public:
        raise SettingsError(
            f"a metadata provider gives the version {provided}, and {TABLE} gives {own_public}",
            'keep one of them; version = "+LABEL" sets only the label',
        )
    if not label:
        label = _EXTENSION_LABEL if project.settings.is_extension else _DEVICE_LABEL
    public, _, their_label = provided.partition("+")
    # In an sdist, a provider may read back from PKG-INFO the label of the machine that made it.
    if their_label and not (project.settings.root / "PKG-INFO").is_file():
        label += f".{their_label}"
    return f"{public}+{label}"


def _label(project: ResolvedProject, template: str) -> str:
    given = project.source.label
    if given is None:
        # A part with no value, such as the date without git, drops out along with its dot.
        filled = fill(template, _version_placeholders(project), "version")
        return ".".join(re.findall(r"[A-Za-z0-9]+", filled))
    if given and not re.fullmatch(r"\+?[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", given):
        raise SettingsError(
            f"PACKAGE_VERSION is {given!r}, which cannot follow the + of a version",
            "use letters and digits, separated by dots",
        )
    return given.removeprefix("+")


def _built_for(project: ResolvedProject) -> str:
    profile = project.sdk.profile if project.sdk else None
    # GPU code shares torch's runtime, so torch's version of the SDK counts and not the compiler's.
    sdk_version = project.torch.sdk_version if project.gpu_language else project.sdk_version
    return project.fit.label(profile, sdk_version)

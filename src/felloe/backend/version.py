"""The version of the package that is being built, and its label."""

import re

from packaging.version import InvalidVersion, Version

from felloe.backend.config import TABLE
from felloe.backend.project import Project
from felloe.backend.scikit_build import provided_version
from felloe.errors import SettingsError
from felloe.pytorch.labels import format_label
from felloe.sdk import fill

_DEVICE_LABEL = "{sdk}.{date}"
_EXTENSION_LABEL = "{built-for}"


def package_version(project: Project) -> str:
    """Return the version: the static one in `[project]`, another provider's, or the filled template."""
    static = project.settings.pyproject["project"].get("version")
    if static:
        return str(static)
    provided = provided_version(project.settings)
    if provided is not None and provided.is_final:
        return provided.text
    template = _template(project, provided.text if provided else None)
    public_template, _, label_template = template.partition("+")
    text = fill(public_template, version_placeholders(project), "version")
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


def version_placeholders(project: Project) -> dict[str, str]:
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


def _template(project: Project, provided: str | None) -> str:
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


def _template_around(project: Project, provided: str) -> str:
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


def _label(project: Project, template: str) -> str:
    given = project.source.label
    if given is None:
        # A part with no value, such as the date without git, drops out along with its dot.
        filled = fill(template, version_placeholders(project), "version")
        return ".".join(re.findall(r"[A-Za-z0-9]+", filled))
    if given and not re.fullmatch(r"\+?[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", given):
        raise SettingsError(
            f"PACKAGE_VERSION is {given!r}, which cannot follow the + of a version",
            "use letters and digits, separated by dots",
        )
    return given.removeprefix("+")


def _built_for(project: Project) -> str:
    profile = project.sdk.profile if project.sdk else None
    # GPU code shares torch's runtime, so torch's version of the SDK counts and not the compiler's.
    sdk_version = project.torch.sdk_version if project.gpu_language else project.sdk_version
    return format_label(profile, sdk_version, project.torch_release)

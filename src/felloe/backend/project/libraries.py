"""The SDK's libraries that a project links to, and the installed packages that some of them come from."""

import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.backend.project.resolved import ResolvedProject
from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.pytorch import hip_library
from felloe.sdk import building
from felloe.sdk.vendor_ranges import range_for_library
from felloe.spelling import did_you_mean


def sdk_library_dirs(project: ResolvedProject) -> list[Path]:
    """Return the SDK's folders of libraries. Torch's own copies come first, since it loads them first."""
    if project.build_sdk is None:
        return []
    folders = [*project.build_sdk.library_dirs, *project.build_sdk.sdk.library_dirs()]
    if project.gpu_language:
        # ROCm builds from PyTorch's index keep the SDK here.
        folders.insert(0, project.torch.library_dir)
    return list(dict.fromkeys(folders))


def library_flags(project: ResolvedProject, folders: list[Path], *, may_arrive: bool) -> list[str]:
    """Return the -l flags for the SDK's libraries. `may_arrive` says that CMake has folders yet to fill."""
    flags = []
    for name in _library_names(project, folders):
        file = building.library_file(name, folders)
        if file is not None:
            flags.append(f"-l:{file}")
        elif project.sdk is None or may_arrive:
            flags.append(f"-l{name}")
        else:
            # The linker would report a mistyped name only after everything has been compiled.
            raise SettingsError(
                f"the project links to {name!r}, but {project.sdk.root} has no lib{name}.so or lib{name}.a",
                did_you_mean(name, _names_in(folders), "check sdk-libraries, and that the SDK is complete"),
            )
    return flags


def libraries_beside_torch(project: ResolvedProject) -> list[Path]:
    """Return the linked SDK libraries that are installed from wheels, relative to site-packages."""
    site_packages = project.torch.root.parent.resolve()
    folders = sdk_library_dirs(project)
    found = []
    for name in _library_names(project, folders):
        for folder in folders:
            file = building.library_file(name, [folder])
            if file is None:
                continue
            path = (folder / file).resolve()
            if path.is_relative_to(site_packages) and path.suffix != ".a":
                found.append(path.relative_to(site_packages))
            break
    return found


def sdk_requirements(project: ResolvedProject) -> list[str]:
    """Return a requirement on each of the vendor's packages that holds a library that is linked."""
    linked = {path.as_posix() for path in libraries_beside_torch(project)}
    if project.sdk is None or not linked:
        return []
    requirements = []
    for distribution in metadata.distributions(path=[str(project.torch.root.parent)]):
        name = canonicalize_name(distribution.name or "")
        if not matches_any(name, project.sdk.profile.packages):
            continue
        if any(file.as_posix() in linked for file in distribution.files or ()):
            versions = range_for_library(project.sdk.profile, name, Version(distribution.version))
            requirements.append(f"{name}{versions}")
    return sorted(requirements)


def _library_names(project: ResolvedProject, folders: list[Path]) -> list[str]:
    listed = project.config.sdk_libraries
    if project.gpu_language:
        names = [project.gpu_language.runtime, *(listed or ())]
        if project.hipified:
            names = [hip_library(name) for name in names]
        return list(dict.fromkeys(names))
    if project.sdk is None and project.config.sdk:
        return []  # A GPU extension, built for the CPU alone.
    if listed is not None:
        return list(listed)
    usual = project.sdk.profile.toolchain.libraries if project.sdk else ()
    return [name for name in usual if building.library_file(name, folders)]


def _names_in(folders: Iterable[Path]) -> set[str]:
    names = set()
    for folder in folders:
        for path in folder.glob("lib*"):
            match = re.match(r"lib(.+?)\.(so\b|a$)", path.name)
            if match:
                names.add(match[1])
    return names

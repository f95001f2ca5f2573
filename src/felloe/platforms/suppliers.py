"""Guessing which of a wheel's requirements holds a library that the set lacks."""

import posixpath
import re
from collections.abc import Mapping

from packaging.utils import canonicalize_name

from felloe.globs import matches_any
from felloe.platforms.loader import Loaded, Loader
from felloe.platforms.nodes import Installed
from felloe.platforms.site import Site
from felloe.sdk import Catalog, unhashed

# Parts of a project's name that say nothing about what it holds.
_VAGUE = {"lib", "libs", "python", "py", "bin", "core", "runtime", "sdk"}


def guess_supplier(
    name: str, needer: Installed, required: Mapping[str, bool], site: Site, loader: Loader, catalog: Catalog
) -> str | None:
    """Return the project among `required` that holds `name`, going by names, profiles and search paths."""
    in_set = {plan.name.project for plan in site.plans}
    projects = sorted(required.keys() - in_set, key=lambda project: (not required[project], project))
    profile = catalog.owner(name)
    stem = re.sub(r"^lib|[\d_.-]*\.(so.*|dll|dylib)$", "", unhashed(name).lower())
    searched = _absent_packages(needer, site, loader)

    by_name = [project for project in projects if _words(project) & {stem, stem.partition("_")[0]}]
    by_profile = [project for project in projects if profile and matches_any(project, profile.packages)]
    by_path = [
        project
        for project in projects
        if any(package == project or _words(package) & _words(project) for package in searched)
    ]
    # torch brings its SDK and its OpenMP, and loads them before any extension.
    frameworks = set()
    if profile or catalog.one_per_process(name):
        frameworks = {catalog.framework(other) for other in needer.binary.needed}
    by_framework = [project for project in projects if project in frameworks]
    return next(iter(by_name + by_profile + by_path + by_framework), None)


def _absent_packages(needer: Installed, site: Site, loader: Loader) -> set[str]:
    """Return the top-level folders that the needer's search path leads into, and that the set lacks."""
    packages = set()
    for folder in map(posixpath.normpath, loader.folders(Loaded.as_root(needer))):
        if folder.startswith(f"{site.packages}/"):
            top = folder.removeprefix(f"{site.packages}/").partition("/")[0]
            if f"{site.packages}/{top}" not in site.folders:
                packages.add(canonicalize_name(top.removesuffix(".libs")).strip("-"))
    return packages


def _words(project: str) -> set[str]:
    return {word.removeprefix("lib") for word in project.split("-")} - _VAGUE

"""Which of a wheel's requirements holds a library that the set lacks. A shared word is no evidence."""

import posixpath
from collections.abc import Mapping

from packaging.utils import canonicalize_name

from felloe.globs import matches_any
from felloe.platforms.loader import Loaded, Loader
from felloe.platforms.nodes import Installed
from felloe.platforms.site import Site
from felloe.sdk import Catalog


def find_supplier(
    name: str,
    needer: Installed,
    required: Mapping[str, bool],
    frameworks: set[str],
    site: Site,
    loader: Loader,
    catalog: Catalog,
) -> str | None:
    """Return the project among `required` that holds `name`, by a profile's table or the search path."""
    in_set = {plan.name.project for plan in site.plans}
    projects = sorted(required.keys() - in_set, key=lambda project: (not required[project], project))
    if not projects:
        return None
    profile = catalog.owner(name)
    listed = [project for project in projects if profile and matches_any(project, profile.packages)]
    searched = _absent_packages(needer, site, loader)
    # An extension searches its framework's folder whatever else it needs, so that path shows nothing.
    on_search_path = [project for project in projects if project in searched - frameworks]
    return next(iter(listed + on_search_path), None)


def _absent_packages(needer: Installed, site: Site, loader: Loader) -> set[str]:
    """Return the projects named by the folders that the needer's search path leads to, outside the set."""
    packages = set()
    for folder in map(posixpath.normpath, loader.folders(Loaded.as_root(needer))):
        if folder.startswith(f"{site.packages}/") and folder not in site.folders:
            parts = folder.removeprefix(f"{site.packages}/").split("/")
            # A namespace package's project is named after two folders: acme/blas for acme-blas.
            for count in (1, 2):
                packages.add(canonicalize_name("-".join(parts[:count]).removesuffix(".libs")).strip("-"))
    return packages

"""Which of a wheel's requirements holds a library that the set lacks. A shared word is no evidence."""

import posixpath
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator

from packaging.utils import canonicalize_name

from felloe.globs import matches_any
from felloe.platforms.graph import Installed
from felloe.platforms.loader import Loaded, Loader
from felloe.platforms.site import Site
from felloe.requirements import (
    Dependency,
    PackageMetadata,
    ServedEnvironments,
    metadata_of,
    ranges_overlap,
    required_projects,
    valid_dependencies,
    walk_requirements,
)
from felloe.sdk import Catalog, Profile, VendorWheel
from felloe.wheel import Plan

# How a vendor marks the SDK's release in a project's name, as in -cu12.
_RELEASE_SUFFIX = re.compile(r"-[a-z]+\d+$")


class Suppliers:
    """Answers from the profiles' tables and from search paths, for the wheels of one site."""

    def __init__(self, site: Site, loader: Loader, catalog: Catalog) -> None:
        self._site = site
        self._loader = loader
        self._catalog = catalog
        self._given = {str(plan.name.project): plan for plan in site.plans}
        # What is known of each wheel, by its `.dist-info` folder.
        self._metadata: dict[str, PackageMetadata] = {}
        self._required: dict[str, dict[str, bool]] = {}
        self._possible: dict[str, list[Dependency]] = {}
        self._installs: dict[str, list[list[Dependency]]] = {}
        self._searched: dict[Installed, list[str]] = {}
        self._listed: dict[tuple[str, str], str | None] = {}

    def required(self, plan: Plan) -> dict[str, bool]:
        """Return each project that may be installed with `plan`, and whether every plain install gets it."""
        if plan.dist_info not in self._required:
            self._required[plan.dist_info] = required_projects(plan)
        return self._required[plan.dist_info]

    def listed(self, name: str, plan: Plan) -> str | None:
        """Return the project outside the set that holds `name` by a profile, and that `plan` brings."""
        key = plan.dist_info, name
        if key not in self._listed:
            self._listed[key] = next(self._by_profile(name, self._possible_requirements(plan)), None)
        return self._listed[key]

    def plain_installs(self, plan: Plan) -> list[list[Dependency]]:
        """Return the requirements that a plain install of `plan` follows, for each Python and machine."""
        if plan.dist_info not in self._installs:
            installs = []
            for environment in self._served(plan).environments:
                installs.append(self._followed(plan, environment.dependencies))
            self._installs[plan.dist_info] = installs
        return self._installs[plan.dist_info]

    def is_listed_among(self, name: str, requirements: Iterable[Dependency]) -> bool:
        """Return whether one of `requirements` brings, by a profile, a project that holds `name`."""
        return any(self._by_profile(name, requirements))

    def searched(self, needer: Installed) -> list[str]:
        """Return the required projects outside the set into whose folders the needer's search path leads."""
        if needer not in self._searched:
            required = self.required(needer.plan)
            absent = _absent_packages(needer, self._site, self._loader)
            projects = [project for project in absent if project in required and project not in self._given]
            self._searched[needer] = sorted(projects, key=lambda project: (not required[project], project))
        return self._searched[needer]

    def _by_profile(self, name: str, requirements: Iterable[Dependency]) -> Iterator[str]:
        profile, holders = self._catalog.owner(name), self._catalog.vendor_wheels(name)
        if profile is None and not holders:
            return
        for requirement in requirements:
            project = requirement.project
            if holders:
                for holder in self._catalog.installed_by(requirement):
                    is_absent = holder in holders and holder.project not in self._given
                    if is_absent and (holder.project != project or _admits(requirement, holder)):
                        yield holder.project if project in self._given else project
            elif profile and project not in self._given and _may_hold(profile, requirement, name):
                yield project

    def _possible_requirements(self, plan: Plan) -> Iterator[Dependency]:
        """Yield what a plain install of `plan` may follow on any Python, then what its own extras add."""
        if plan.dist_info not in self._possible:
            served = self._served(plan)
            possible = self._followed(plan, served.dependencies)
            followed = set(possible)
            for dependency in dict.fromkeys(valid_dependencies(self._metadata_of(plan).requires)):
                if dependency not in followed and served.may_ever_need(dependency):
                    possible.append(dependency)
            self._possible[plan.dist_info] = possible
        yield from self._possible[plan.dist_info]

    def _followed(
        self, plan: Plan, dependencies: Callable[[PackageMetadata, str], list[Dependency]]
    ) -> list[Dependency]:
        """Return the requirements of `plan`, then those of the set's wheels that it brings."""
        own = str(plan.name.project)
        plans = ChainMap({own: plan}, self._given)
        walk = walk_requirements(
            packages=[own],
            find=lambda dependency: dependency.project if dependency.project in plans else None,
            dependencies=lambda project, extra: dependencies(self._metadata_of(plans[project]), extra),
        )
        return [dependency for _, dependency in walk]

    def _served(self, plan: Plan) -> ServedEnvironments:
        """Return the Pythons and machines that the markers of `plan`, and of what it brings, tell apart."""
        brought = []
        for dependency in self._followed(plan, ServedEnvironments([plan]).dependencies):
            if dependency.project in self._given:
                brought.append(self._metadata_of(self._given[dependency.project]))
        return ServedEnvironments([plan], brought)

    def _metadata_of(self, plan: Plan) -> PackageMetadata:
        if plan.dist_info not in self._metadata:
            self._metadata[plan.dist_info] = metadata_of(plan)
        return self._metadata[plan.dist_info]


def _admits(requirement: Dependency, wheel: VendorWheel) -> bool:
    """Return whether a requirement of the wheel's project allows the versions of the wheel's release."""
    return ranges_overlap(str(requirement.specifier), wheel.versions)


def _may_hold(profile: Profile, requirement: Dependency, name: str) -> bool:
    """Return whether a project is among the profile's packages, for a library that no table lists."""
    project = requirement.project
    if not matches_any(project, profile.packages):
        return False
    if not profile.wheels:
        return True
    if any(wheel.project == project and _admits(requirement, wheel) for wheel in profile.wheels):
        return False
    # For a release that the table lacks, take the project that holds the library in those that it has.
    stem = re.match(r"[A-Za-z_]+", name)
    start = stem[0] if stem else name
    for wheel in profile.wheels:
        if _RELEASE_SUFFIX.sub("", wheel.project) != _RELEASE_SUFFIX.sub("", project):
            continue
        for globs in (*wheel.linux.values(), *wheel.windows.values()):
            if any(glob.startswith(start) for glob in globs):
                return True
    return False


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

"""Which of a wheel's requirements holds a library that the set lacks. A shared word is no evidence."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from felloe.globs import matches_any
from felloe.platforms.graph import Installed
from felloe.platforms.loader import Loaded, Loader
from felloe.platforms.site import Site
from felloe.sdk import Catalog, Profile, VendorWheel
from felloe.wheel import Plan

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# How a vendor marks the SDK's release in a project's name, as in -cu12.
_RELEASE_SUFFIX = re.compile(r"-[a-z]+\d+$")


class Suppliers:
    """Answers from the profiles' tables and from search paths, for the wheels of one site."""

    def __init__(self, site: Site, loader: Loader, catalog: Catalog) -> None:
        self._site = site
        self._loader = loader
        self._catalog = catalog
        self._given = {str(plan.name.project): plan for plan in site.plans}
        self._stated: dict[str, list[Requirement]] = {}
        self._installs: dict[str, list[list[Requirement]]] = {}
        self._listed: dict[tuple[str, str], str | None] = {}

    def listed(self, name: str, plan: Plan) -> str | None:
        """Return the project outside the set that holds `name` by a profile, and that `plan` brings."""
        key = plan.dist_info, name
        if key not in self._listed:
            self._listed[key] = next(self._by_profile(name, self._requirements(plan)), None)
        return self._listed[key]

    def plain_installs(self, plan: Plan) -> list[list["Requirement"]]:
        """Return the requirements that a plain install of `plan` follows, for each Python and machine."""
        from felloe.wheel.requirements import environments_served

        if plan.dist_info not in self._installs:
            installs = (self._plain_install(plan, each) for each in environments_served(plan))
            self._installs[plan.dist_info] = list(installs)
        return self._installs[plan.dist_info]

    def is_listed_among(self, name: str, requirements: Iterable["Requirement"]) -> bool:
        """Return whether one of `requirements` brings, by a profile, a project that holds `name`."""
        return any(self._by_profile(name, requirements))

    def _plain_install(self, plan: Plan, environment: Mapping[str, str]) -> list["Requirement"]:
        from felloe.wheel.requirements import applies

        followed = [each for each in self._stated_by(plan) if applies(each, environment)]
        for requirement in followed:
            given = self._given.get(canonicalize_name(requirement.name))
            for further in self._stated_by(given) if given else ():
                if applies(further, environment, requirement.extras) and further not in followed:
                    followed.append(further)
        return followed

    def _stated_by(self, plan: Plan) -> list["Requirement"]:
        from felloe.wheel.requirements import requirements_of

        if plan.dist_info not in self._stated:
            self._stated[plan.dist_info] = requirements_of(plan)
        return self._stated[plan.dist_info]

    def searched(self, needer: Installed, required: Mapping[str, bool]) -> list[str]:
        """Return the required projects outside the set into whose folders the needer's search path leads."""
        projects = _absent_packages(needer, self._site, self._loader) & required.keys() - self._given.keys()
        return sorted(projects, key=lambda project: (not required[project], project))

    def _by_profile(self, name: str, requirements: Iterable["Requirement"]) -> Iterator[str]:
        profile, holders = self._catalog.owner(name), self._catalog.vendor_wheels(name)
        if profile is None and not holders:
            return
        for requirement in requirements:
            project = canonicalize_name(requirement.name)
            if holders:
                for holder in self._catalog.installed_by(requirement):
                    is_absent = holder in holders and holder.project not in self._given
                    if is_absent and (holder.project != project or _admits(requirement, holder)):
                        yield holder.project if project in self._given else project
            elif profile and project not in self._given and _may_hold(profile, requirement, name):
                yield project

    def _requirements(self, plan: Plan) -> Iterator["Requirement"]:
        """Yield a wheel's requirements, then those of the set's wheels that it brings with no extra."""
        # The parser is slow to import, and most wheels never get here.
        from felloe.wheel.requirements import environments_served, may_apply

        plans, of_extras = [plan], []
        for each in plans:
            environments = environments_served(each)
            for requirement in self._stated_by(each):
                if may_apply(requirement, environments, extras=()):
                    yield requirement
                    given = self._given.get(canonicalize_name(requirement.name))
                    if given and all(given is not other for other in plans):
                        plans.append(given)
                elif each is plan and may_apply(requirement, environments):
                    of_extras.append(requirement)
        yield from of_extras


def _admits(requirement: "Requirement", wheel: VendorWheel) -> bool:
    """Return whether a requirement of the wheel's project allows the versions of the wheel's release."""
    from felloe.requirements import ranges_overlap

    return ranges_overlap(str(requirement.specifier), wheel.versions)


def _may_hold(profile: Profile, requirement: "Requirement", name: str) -> bool:
    """Return whether a project is among the profile's packages, for a library that no table lists."""
    project = canonicalize_name(requirement.name)
    if not matches_any(project, profile.packages):
        return False
    if not profile.wheels:
        return True
    if any(wheel.project == project and _admits(requirement, wheel) for wheel in profile.wheels):
        return False
    # For a release that the table lacks, take the project that holds the library in those that it has.
    stem = re.match(r"[A-Za-z_]*", name)
    start = stem[0] if stem and stem[0] else name
    for wheel in profile.wheels:
        globs = [
            glob for folders in (wheel.linux, wheel.windows) for each in folders.values() for glob in each
        ]
        is_namesake = _RELEASE_SUFFIX.sub("", wheel.project) == _RELEASE_SUFFIX.sub("", project)
        if is_namesake and any(glob.startswith(start) for glob in globs):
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

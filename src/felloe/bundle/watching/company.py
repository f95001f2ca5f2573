"""What is installed beside the wheel for a run: its requirements, and what `--with` adds."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.bundle.options import BundleOptions
from felloe.bundle.providers import split_provider
from felloe.environment import InstalledPackage, Interpreter
from felloe.environment.neighbours import Neighbour, find_neighbours, fits_beside
from felloe.errors import SettingsError
from felloe.requirements import Dependency, MarkerEnvironment, PackageMetadata, metadata_of, walk_requirements
from felloe.wheel import Plan


class Company(NamedTuple):
    """The wheels to install, and the installed packages to link to."""

    plans: list[Plan]
    borrowed: list[InstalledPackage]


def choose_company(
    plan: Plan, interpreter: Interpreter, options: BundleOptions, read_wheel: Callable[[Path], Plan]
) -> Company:
    """Return all of `--with`, and what the wheel requires: from `--provided-by`, or else the interpreter."""
    given = _neighbours("--with", options.with_, plan)
    offered = _neighbours("--provided-by", [split_provider(value)[0] for value in options.provided_by], plan)
    at_hand: dict[str, Neighbour | InstalledPackage] = {**interpreter.packages, **offered, **given}
    environment = MarkerEnvironment(interpreter.markers)
    own = plan.name.project

    def dependencies(project: str, extra: str) -> list[Dependency]:
        if project == own:
            return environment.dependencies(metadata_of(plan), extra)
        return environment.dependencies(PackageMetadata(requires=at_hand[project].requires), extra)

    def find(dependency: Dependency) -> str | None:
        return dependency.project if dependency.project in at_hand else None

    projects = list(given)
    for _, dependency in walk_requirements(packages=[own, *given], find=find, dependencies=dependencies):
        projects.append(dependency.project)
    company = Company([], [])
    for project in dict.fromkeys(projects):
        found = at_hand.get(project)
        source = found.source if isinstance(found, Neighbour) else found
        if isinstance(source, Path):
            company.plans.append(read_wheel(source))
        elif source and project != own:
            company.borrowed.append(source)
    return company


def _neighbours(flag: str, places: Sequence[str], plan: Plan) -> dict[str, Neighbour]:
    """Return the newest build of each other project in some places that can be installed beside `plan`."""
    found: list[Neighbour] = []
    for place in places:
        there = find_neighbours(place)
        if not there:
            raise SettingsError(
                f"{flag} names {place}, where there is no wheel and no installed package",
                "give a wheel, a folder of wheels or an environment",
            )
        found += there
    by_project: dict[str, Neighbour] = {}
    for neighbour in sorted(found, key=lambda neighbour: neighbour.name.version):
        if neighbour.name.project != plan.name.project and fits_beside(neighbour.name, plan):
            by_project[neighbour.name.project] = neighbour
    return by_project

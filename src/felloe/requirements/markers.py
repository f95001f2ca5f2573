"""Evaluating markers, for one Python on one machine and for all those that a wheel serves."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from felloe.requirements.dependency import Dependency, parse_marker, valid_dependencies
from felloe.requirements.metadata import PackageMetadata, extras_named, metadata_of
from felloe.wheel import Plan

_IMPLEMENTATIONS = {"cp": {"CPython"}, "pp": {"PyPy"}}
_ANY_IMPLEMENTATION = {"CPython", "PyPy"}
# Stands for the newest patch release of a Python.
LAST_PATCH = 99
_FULL_VERSION = re.compile(r"(?<![\d.])3\.(\d{1,2})\.(\d{1,3})")


class MarkerEnvironment:
    """The values of the environment markers for one Python on one machine.

    A variable that `markers` lacks is unknown. It never takes its value from the machine that runs felloe.
    """

    def __init__(self, markers: Mapping[str, str]) -> None:
        self.markers = dict(markers)
        self._verdicts: dict[tuple[str, str], bool | None] = {}

    def evaluate(self, marker: str, extra: str = "") -> bool | None:
        """Return whether a marker holds here with `extra`, or None if that cannot be known."""
        if not marker:
            return True
        key = marker, extra
        if key not in self._verdicts:
            # Most markers name one variable, so many environments share an answer.
            values = tuple((name, self.markers.get(name)) for name in _variables_of(marker))
            self._verdicts[key] = _evaluate(marker, values, extra)
        return self._verdicts[key]

    def needs(self, dependency: Dependency, extra: str = "") -> bool:
        """Return whether a dependency is sure to be installed here, with `extra`."""
        return self.evaluate(dependency.marker, extra) is True

    def may_need(self, dependency: Dependency, extra: str = "") -> bool:
        """Return whether a dependency is installed here with `extra`, or could be for all that is known."""
        return self.evaluate(dependency.marker, extra) is not False

    def dependencies(self, metadata: PackageMetadata, extra: str = "") -> list[Dependency]:
        """Return what a package is sure to need here with no extra, or what `extra` adds to that."""
        candidates = _candidates(metadata.requires, extra)
        return [dependency for dependency in candidates if self.needs(dependency, extra)]

    def runs(self, requires_python: str) -> bool:
        """Return whether this Python meets a Requires-Python."""
        return _meets(self.markers["python_full_version"], requires_python)


class ServedEnvironments:
    """Every Python and machine that may install some wheels together, by their tags and Requires-Python.

    A wheel's name does not say which patch release of Python will install it. So `environments` holds the
    first and the last, and those around each one that a marker names. `others` are further packages whose
    markers will be evaluated. If no Python suits all the wheels, those of the first count.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        others: Iterable[PackageMetadata] = (),
        *,
        read_metadata: Callable[[Plan], PackageMetadata] = metadata_of,
    ) -> None:
        packages = list(map(read_metadata, plans))
        named = _versions_named([*packages, *others])
        pythons = _pythons(plans, packages, named)
        # Whether some Python can install all the wheels.
        self.is_shared = bool(pythons)
        if not pythons:
            pythons = _pythons(plans[:1], packages[:1], named) or _pythons(plans[:1], [], named)
        machines: list[dict[str, str]] = []
        for plan in plans:
            machines = machines or plan.target.marker_environments()
        self.environments: list[MarkerEnvironment] = []
        for machine, python in product(machines or [{}], pythons):
            self.environments.append(MarkerEnvironment(machine | python))

    @property
    def newest(self) -> list[MarkerEnvironment]:
        """Return one environment for each machine and minor version: its newest CPython."""
        cpythons = [each for each in self.environments if each.markers["implementation_name"] == "cpython"]
        by_python = {}
        # They come oldest first.
        for environment in cpythons or self.environments:
            markers = environment.markers
            by_python[markers.get("platform_machine"), markers["python_version"]] = environment
        return list(by_python.values())

    def may_need(self, dependency: Dependency, extra: str = "") -> bool:
        """Return whether a dependency can be installed in any of the environments, with `extra`."""
        return any(environment.may_need(dependency, extra) for environment in self.environments)

    def may_ever_need(self, dependency: Dependency) -> bool:
        """Return whether a dependency can be installed in any of the environments, with any extra or none."""
        return any(self.may_need(dependency, extra) for extra in ("", *extras_named(dependency.marker)))

    def dependencies(self, metadata: PackageMetadata, extra: str = "") -> list[Dependency]:
        """Return what a package may need in any of the environments with no extra, or what `extra` adds."""
        candidates = _candidates(metadata.requires, extra)
        return [dependency for dependency in candidates if self.may_need(dependency, extra)]


def required_projects(plan: Plan) -> dict[str, bool]:
    """Return each project that may be installed with a wheel, and whether every plain install gets it."""
    by_project: dict[str, list[Dependency]] = {}
    for dependency in valid_dependencies(metadata_of(plan).requires):
        by_project.setdefault(dependency.project, []).append(dependency)
    served = ServedEnvironments([plan])
    required = {}
    for project, stated in by_project.items():
        # Two lines with opposite markers leave no Python out.
        if all(any(map(environment.needs, stated)) for environment in served.environments):
            required[project] = True
        elif any(map(served.may_ever_need, stated)):
            required[project] = False
    return required


def python_markers(version: str, implementation: str = "CPython") -> dict[str, str]:
    """Return the values of the markers that describe a Python, given a full version such as 3.12.4."""
    markers = {
        "python_version": version.rpartition(".")[0],
        "python_full_version": version,
        "platform_python_implementation": implementation,
        "implementation_name": implementation.lower(),
    }
    if implementation == "CPython":
        markers["implementation_version"] = version
    return markers


def _pythons(
    plans: Sequence[Plan], packages: Sequence[PackageMetadata], named: set[tuple[int, int]]
) -> list[dict[str, str]]:
    """Return the marker values of the Pythons that the tags of `plans` and all of `packages` allow."""
    minors = set(plans[0].name.python_minors)
    implementations = set(_ANY_IMPLEMENTATION)
    for plan in plans:
        minors.intersection_update(plan.name.python_minors)
        tagged: set[str] = set()
        for tag in plan.name.pythons:
            tagged |= _IMPLEMENTATIONS.get(tag[:2], _ANY_IMPLEMENTATION)
        implementations &= tagged

    releases = set(product(minors, (0, LAST_PATCH)))
    for minor, patch in named:
        if minor in minors:
            releases.update(product([minor], (max(patch - 1, 0), patch, patch + 1)))

    pythons = []
    for minor, patch in sorted(releases):
        version = f"3.{minor}.{patch}"
        if all(_meets(version, package.requires_python) for package in packages):
            pythons += [python_markers(version, name) for name in sorted(implementations)]
    return pythons


def _versions_named(packages: Iterable[PackageMetadata]) -> set[tuple[int, int]]:
    """Return the minor and patch number of each Python 3 that a marker or a Requires-Python names."""
    named: set[tuple[int, int]] = set()
    for package in packages:
        named |= _versions_in(package.requires, package.requires_python)
    return named


@lru_cache(maxsize=1 << 8)
def _versions_in(requires: tuple[str, ...], requires_python: str) -> set[tuple[int, int]]:
    markers = [line.partition(";")[2] for line in requires]
    found = _FULL_VERSION.findall(" ".join([requires_python, *markers]))
    return {(int(minor), int(patch)) for minor, patch in found}


@lru_cache(maxsize=1 << 12)
def _meets(python: str, requires_python: str) -> bool:
    release = re.sub(r"[^0-9.].*", "", python)
    try:
        return SpecifierSet(requires_python).contains(release)
    except InvalidSpecifier:
        # Installers ignore one that they cannot read.
        return True


@lru_cache(maxsize=1 << 14)
def _candidates(lines: tuple[str, ...], extra: str) -> list[Dependency]:
    """Return the dependencies that may belong to `extra`, or to a plain install if that is empty."""
    if not extra:
        # Most lines belong to extras that nobody asks for, and parsing is slow.
        return valid_dependencies(line for line in lines if not _needs_an_extra(line))
    dependencies = valid_dependencies(line for line in lines if "extra" in line)
    return [dependency for dependency in dependencies if extra in extras_named(dependency.marker)]


def _needs_an_extra(line: str) -> bool:
    """Return whether a line plainly cannot apply without an extra. With an `or` in its marker, it could."""
    marker = line.rpartition(";")[2]
    return bool(re.search(r"""\bextra *== *["']\w""", marker)) and not re.search(r"\bor\b", marker)


@lru_cache(maxsize=1 << 12)
def _variables_of(marker: str) -> list[str]:
    """Return the variables that a marker reads, but for `extra`."""
    unquoted = re.sub(r""""[^"]*"|'[^']*'""", "", str(parse_marker(marker)))
    return re.findall(r"[a-z]+(?:_[a-z]+)+", unquoted)


@lru_cache(maxsize=1 << 12)
def _evaluate(marker: str, values: tuple[tuple[str, str | None], ...], extra: str) -> bool | None:
    known = {"extra": extra}
    for name, value in values:
        if value is None:
            return None
        known[name] = value
    try:
        return parse_marker(marker).evaluate(known)
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        return None

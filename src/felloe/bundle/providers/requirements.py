"""What a wheel's requirements install, and adding the requirement on a provider."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from felloe.bundle.providers.candidates import Provider
from felloe.environment.neighbours import Neighbour
from felloe.errors import Error
from felloe.requirements import (
    Dependency,
    MarkerEnvironment,
    PackageMetadata,
    ServedEnvironments,
    metadata_of,
    parse_dependency,
    ranges_overlap,
    valid_dependencies,
    walk_requirements,
)
from felloe.sdk import Catalog
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of, set_fields


class RequiredProjects:
    """The projects that a wheel's requirements install, by the candidates' METADATA and the profiles."""

    def __init__(self, plan: Plan, candidates: Sequence[Neighbour], catalog: Catalog) -> None:
        self._candidates = candidates
        self._catalog = catalog
        self._own = valid_dependencies(metadata_of(plan).requires)
        self.served = ServedEnvironments([plan])
        # What a plain install gets wherever the wheel installs. From each project to the requirement of
        # the wheel's own that leads to it.
        self.always: dict[str, Dependency] = {}
        # What it gets only with an extra, or on some Pythons.
        self.sometimes: dict[str, Dependency] = {}
        # The versions that a plain install leaves open: one range for each environment that differs.
        self.ranges: dict[str, set[SpecifierSet]] = {}
        # The versions to prefer among several wheels of a project.
        self.versions: dict[str, SpecifierSet] = {}

        installs = [self._plain_install(environment) for environment in self.served.environments]
        for install in installs:
            for project, (own, versions) in install.items():
                if all(project in other for other in installs):
                    self.always.setdefault(project, own)
                self.ranges.setdefault(project, set()).add(versions)
                self.versions[project] = self.versions.get(project, SpecifierSet()) & versions
        for own in filter(self.served.may_ever_need, self._own):
            for project, versions in self._installed_by(own, self.served):
                if project not in self.always:
                    self.sometimes.setdefault(project, own)
                    self.versions.setdefault(project, versions)

    def leading_to(self, project: str) -> Dependency | None:
        """Return the wheel's own requirement that installs a project, always or sometimes."""
        project = canonicalize_name(project)
        return self.always.get(project) or self.sometimes.get(project)

    def _plain_install(self, environment: MarkerEnvironment) -> dict[str, tuple[Dependency, SpecifierSet]]:
        """Return each project that is installed there, with what leads to it and the versions allowed."""
        install: dict[str, tuple[Dependency, SpecifierSet]] = {}
        for own in filter(environment.needs, self._own):
            for project, versions in self._installed_by(own, environment):
                first, allowed = install.get(project, (own, SpecifierSet()))
                install[project] = first, allowed & versions
        return install

    def _installed_by(
        self, own: Dependency, where: MarkerEnvironment | ServedEnvironments
    ) -> Iterator[tuple[str, SpecifierSet]]:
        """Yield each project that a requirement leads to, with the versions that are asked of it."""

        def dependencies(candidate: Neighbour, extra: str) -> list[Dependency]:
            return where.dependencies(PackageMetadata(requires=candidate.requires), extra)

        for _, dependency in walk_requirements(wanted=[own], find=self._newest, dependencies=dependencies):
            yield dependency.project, dependency.specifier
            if self._newest(dependency) is None:
                for row in self._catalog.installed_by(dependency):
                    yield canonicalize_name(row.project), SpecifierSet()

    def _newest(self, dependency: Dependency) -> Neighbour | None:
        """Return the newest candidate that meets a requirement."""
        fitting = []
        for candidate in self._candidates:
            if candidate.name.project == dependency.project and dependency.allows(candidate.name.version):
                fitting.append(candidate)
        return max(fitting, key=lambda candidate: candidate.name.version, default=None)


def with_requirement(
    plan: Plan, provider: Provider, required: RequiredProjects, *, allow_partial: bool
) -> Plan:
    """Make a plain install of a wheel get a provider, unless it does already.

    With `allow_partial`, a requirement in an extra or for some Pythons is enough. Raises Error if the wheel
    requires another build.
    """
    name = provider.plan.name
    lines = fields_of(plan, "METADATA", "Requires-Dist")
    is_enough = name.project in required.always or (allow_partial and name.project in required.sometimes)
    if provider.versions is not None and provider.row is None:
        # The user gave a range, which replaces the stated ones.
        _check_range(provider, provider.versions)
        stated = []
        for dependency in valid_dependencies(lines):
            if dependency.project == name.project and required.served.may_ever_need(dependency):
                stated.append(dependency)
        lines = _with_range(lines, stated, provider.versions)
        if stated and is_enough:
            return _with_lines(plan, lines, name.project)
    else:
        for versions in sorted(required.ranges.get(name.project, ()), key=str):
            _check_range(provider, versions)
        if is_enough:
            return plan

    project: str = name.project
    if provider.row:
        project = provider.row.require or provider.row.project
    wanted = parse_dependency(project).with_versions(provider.versions or SpecifierSet(f"=={name.version}"))
    return _with_lines(plan, [*lines, wanted], wanted)


def _with_range(lines: list[str], stated: Iterable[Dependency], versions: SpecifierSet) -> list[str]:
    """Give the lines of `stated` another range. Their extras and markers stay."""
    changed = {}
    for dependency in stated:
        if dependency.specifier != versions:
            changed[dependency.text] = dependency.with_versions(versions)
    return list(dict.fromkeys(changed.get(line, line) for line in lines))


def _check_range(provider: Provider, versions: SpecifierSet) -> None:
    name, row = provider.plan.name, provider.row
    if row and not ranges_overlap(row.versions, str(versions)):
        raise Error(
            f"the wheel requires {name.project}{versions}, and its libraries need {row.versions}",
            "correct the requirement, or build against the release that it names",
        )
    if not row and not versions.contains(name.version, prereleases=True):
        raise Error(
            f"{name} is outside the range {name.project}{versions}",
            "give a wheel in that range, or another range after its name",
        )


def _with_lines(plan: Plan, lines: list[str], wanted: str) -> Plan:
    if lines == fields_of(plan, "METADATA", "Requires-Dist"):
        return plan
    path = f"{plan.dist_info}/METADATA"
    content = set_fields(plan.entries[path].read(), "Requires-Dist", lines)
    return plan.with_file(path, content, f"requires {wanted}")

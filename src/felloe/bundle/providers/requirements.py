"""What a wheel's requirements install, and adding the requirement on a provider."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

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

# The projects that are installed on one machine, each with what leads to it and the versions allowed.
_Install = dict[str, tuple[Dependency, SpecifierSet]]


class RequiredProjects:
    """The projects that a wheel's requirements install, by the candidates' METADATA and the profiles."""

    def __init__(self, plan: Plan, candidates: Mapping[str, Sequence[Neighbour]], catalog: Catalog) -> None:
        """`candidates` are by their projects."""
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
        self._installs = installs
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

    def add(self, own: Dependency) -> None:
        """Bring `always` and `ranges` up to date with a further requirement, which has no marker."""
        projects: set[str] = set()
        for environment, install in zip(self.served.environments, self._installs, strict=True):
            projects.update(self._extend(install, own, environment))
        for project in projects:
            holding = [install[project] for install in self._installs if project in install]
            self.ranges[project] = {versions for _, versions in holding}
            if len(holding) == len(self._installs):
                self.always.setdefault(project, own)
            else:
                self.sometimes.setdefault(project, own)

    def _plain_install(self, environment: MarkerEnvironment) -> _Install:
        """Return each project that is installed there, with what leads to it and the versions allowed."""
        install: _Install = {}
        for own in filter(environment.needs, self._own):
            self._extend(install, own, environment)
        return install

    def _extend(self, install: _Install, own: Dependency, environment: MarkerEnvironment) -> list[str]:
        """Add what one requirement leads to, and return those projects."""
        projects = []
        for project, versions in self._installed_by(own, environment):
            first, allowed = install.get(project, (own, SpecifierSet()))
            install[project] = first, allowed & versions
            projects.append(project)
        return projects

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
        for candidate in self._candidates.get(dependency.project, ()):
            if dependency.allows(candidate.name.version):
                fitting.append(candidate)
        return max(fitting, key=lambda candidate: candidate.name.version, default=None)


class RequiresDist:
    """The Requires-Dist lines of a plan, to which providers are added one by one."""

    def __init__(self, plan: Plan, *, allow_partial: bool) -> None:
        """With `allow_partial`, a requirement in an extra or for some Pythons is enough."""
        self._plan = plan
        self._allow_partial = allow_partial
        self._lines = fields_of(plan, "METADATA", "Requires-Dist")
        self._reasons: list[str] = []

    def plan(self) -> Plan:
        """Return the plan with the lines as they are now."""
        if not self._reasons:
            return self._plan
        path = f"{self._plan.dist_info}/METADATA"
        content = set_fields(self._plan.entries[path].read(), "Requires-Dist", self._lines)
        return self._plan.with_file(path, content, "; ".join(self._reasons))

    def add(self, provider: Provider, required: RequiredProjects) -> str | None:
        """Make a plain install get a provider, unless it does already. Returns the line that was added.

        Raises Error if the wheel requires another build.
        """
        name = provider.plan.name
        is_partial = name.project in required.sometimes
        is_enough = name.project in required.always or (self._allow_partial and is_partial)
        if provider.has_users_range:
            assert provider.versions is not None
            # The user's range replaces the stated ones.
            _check_range(provider, provider.versions)
            stated = []
            for dependency in valid_dependencies(self._lines):
                if dependency.project == name.project and required.served.may_ever_need(dependency):
                    stated.append(dependency)
            earlier, self._lines = self._lines, _with_range(self._lines, stated, provider.versions)
            if stated and is_enough:
                if self._lines != earlier:
                    self._reasons.append(f"requires {name.project}")
                return None
        else:
            for versions in sorted(required.ranges.get(name.project, ()), key=str):
                _check_range(provider, versions)
            if is_enough:
                return None

        project: str = name.project
        if provider.row:
            project = provider.row.require or provider.row.project
        versions = provider.versions or SpecifierSet(f"=={name.version}")
        wanted = parse_dependency(project).with_versions(versions)
        self._lines.append(wanted)
        self._reasons.append(f"requires {wanted}")
        return wanted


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

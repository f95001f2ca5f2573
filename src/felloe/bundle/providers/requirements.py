"""What a wheel's requirements install, and adding the requirement on a provider."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from felloe.bundle.providers.candidates import Candidate
from felloe.bundle.providers.provider import Provider
from felloe.errors import Error
from felloe.sdk import Catalog, ranges_overlap
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of, set_fields
from felloe.wheel.requirements import need_for, parse_requirement, requirements_of


class Required:
    """The projects that a wheel's requirements install, by the candidates' METADATA and the profiles."""

    def __init__(self, plan: Plan, candidates: Sequence[Candidate], catalog: Catalog) -> None:
        self._plan = plan
        self._candidates = candidates
        self._catalog = catalog
        # From each project to the requirement of the wheel's own that leads to it.
        self.always: dict[str, Requirement] = {}
        self.with_an_extra: dict[str, Requirement] = {}
        # The versions that the requirements which always hold leave open.
        self.versions: dict[str, SpecifierSet] = {}
        for own in requirements_of(plan):
            need = need_for(plan, own)
            if need == "never":
                continue
            for project, versions in self._installed_by(own):
                if need == "always":
                    self.always.setdefault(project, own)
                    self.versions[project] = self.versions.get(project, SpecifierSet()) & versions
                else:
                    self.with_an_extra.setdefault(project, own)

    def leading_to(self, project: str) -> Requirement | None:
        """Return the wheel's own requirement that installs a project, with an extra or without."""
        project = canonicalize_name(project)
        return self.always.get(project) or self.with_an_extra.get(project)

    def _installed_by(self, start: Requirement) -> Iterator[tuple[str, SpecifierSet]]:
        pending, seen = [start], {start}
        while pending:
            requirement = pending.pop()
            project = canonicalize_name(requirement.name)
            yield project, requirement.specifier
            holders = [
                candidate
                for candidate in self._candidates
                if candidate.name.project == project
                and requirement.specifier.contains(candidate.name.version, prereleases=True)
            ]
            if not holders:
                for row in self._catalog.installed_by(requirement):
                    yield canonicalize_name(row.project), SpecifierSet()
                continue
            newest = max(holders, key=lambda candidate: candidate.name.version)
            for further in self._applying(newest.requires, requirement.extras):
                if further not in seen:
                    seen.add(further)
                    pending.append(further)

    def _applying(self, lines: Iterable[str], extras: Iterable[str]) -> Iterator[Requirement]:
        for requirement in filter(None, map(parse_requirement, lines)):
            if need_for(self._plan, requirement, extras) == "always":
                yield requirement


def with_requirement(plan: Plan, provider: Provider, required: Required) -> Plan:
    """Make a wheel require a provider, unless it does already. Raises Error if it requires another build."""
    name = provider.plan.name
    lines = fields_of(plan, "METADATA", "Requires-Dist")
    stated = {line: need for line in lines if (need := _need_of(plan, line, name.project)) != "never"}
    is_users_range = provider.versions is not None and provider.row is None
    if is_users_range:
        assert provider.versions is not None
        _check_range(provider, provider.versions)
        if stated:
            return _with_lines(plan, _with_range(lines, stated, provider.versions), name.project)
    elif name.project in required.always:
        _check_range(provider, required.versions[name.project])
        return plan
    elif name.project in required.with_an_extra:
        return plan

    if provider.row:
        wanted = Requirement(provider.row.require or provider.row.project)
    else:
        wanted = Requirement(name.project)
    wanted.specifier = provider.versions or SpecifierSet(f"=={name.version}")
    return _with_lines(plan, [*lines, str(wanted)], str(wanted))


def _need_of(plan: Plan, line: str, project: str) -> str:
    """Say when a line of METADATA installs `project`."""
    requirement = parse_requirement(line)
    if requirement is None or canonicalize_name(requirement.name) != project:
        return "never"
    return need_for(plan, requirement)


def _with_range(lines: list[str], stated: Iterable[str], versions: SpecifierSet) -> list[str]:
    """Give the lines in `stated` another range. Their extras and markers stay."""
    changed = {}
    for line in stated:
        requirement = Requirement(line)
        if requirement.specifier != versions:
            requirement.specifier, requirement.url = versions, None
            changed[line] = str(requirement)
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

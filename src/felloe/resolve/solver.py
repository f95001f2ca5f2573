"""Completing a set around one release, by backtracking over the index's other releases."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from felloe.errors import Error
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.repository import run_in_background
from felloe.requirements import Dependency, Environment, PackageMetadata
from felloe.resolve.admission import (
    Admission,
    CheckBinaries,
    Need,
    SetMember,
    describe_release,
    needs_source_build,
    unknown_extra,
)
from felloe.resolve.builds import PackageBuild
from felloe.resolve.catalog import OrdinaryPackages, Release, ReleaseCatalog
from felloe.resolve.conflicts import Conflict

_MOST_MEMBERS = 300
_MOST_TRIES = 20_000
_MOST_LISTED = 4

PackageSet = dict[str, SetMember]


@dataclass(kw_only=True)
class Solver:
    """Finds the packages that must come from one build. Ordinary dependencies are left to the installer."""

    catalog: ReleaseCatalog
    environment: Environment
    # The GPUs to serve. Empty if none is known; None leaves the question out.
    gpus: Sequence[str] | None = None
    # Where ordinary dependencies come from, if that is known.
    ordinary: OrdinaryPackages | None = None
    # The projects that the user has told the installer to leave out, whatever needs them.
    excluded: Container[str] = ()
    # The installer will also ask its own default index, whose contents are not known here.
    has_default_index: bool = False
    # All that is installed, and those of it that are tried first. A torch among those is the only one tried.
    installed: Mapping[str, PackageBuild] = field(default_factory=dict)
    kept: Mapping[str, Release] = field(default_factory=dict)
    # Whether a project's sdist may be taken.
    may_build: Callable[[str], bool] = lambda project: True
    # Fetch pages and metadata in other threads, before they are needed.
    prefetches: bool = False
    # Gets a line for each file whose metadata could not be read.
    unreadable: list[str] = field(default_factory=list)
    check_binaries: CheckBinaries | None = None

    def __post_init__(self) -> None:
        self._admission = self._new_admission(None, ())
        self._tries = 0
        self._prefetched: set[tuple[Dependency, Release | None]] = set()

    def solve(self, anchor: Release, wanted: Sequence[Dependency]) -> PackageSet | Conflict:
        """Return the set that holds `anchor` and meets `wanted`, one of which names the anchor's project."""
        self._admission = self._new_admission(anchor, wanted)
        self._tries = 0
        needs = [Need(dependency) for dependency in wanted if self.environment.needs(dependency)]
        needs.sort(key=lambda need: need.dependency.project != anchor.project)
        self._prefetch(needs)
        return self._extend({}, needs)

    def add(self, members: PackageSet, wanted: Sequence[Dependency]) -> PackageSet | Conflict:
        """Return the set with `wanted` added, and its members unchanged but for their extras."""
        self._tries = 0
        return self._extend(members, [Need(dependency) for dependency in wanted])

    def ordinary_dependencies(self, members: PackageSet) -> Iterator[tuple[Release, Dependency]]:
        """Yield each member with each of its dependencies that lies outside the set."""
        for member in members.values():
            for extra in ("", *sorted(member.extras)):
                for dependency in self.environment.dependencies(member.metadata, extra):
                    if dependency.project not in members and dependency.project not in self.excluded:
                        yield member.release, dependency

    def _new_admission(self, anchor: Release | None, wanted: Sequence[Dependency]) -> Admission:
        return Admission(
            catalog=self.catalog,
            environment=self.environment,
            gpus=self.gpus,
            may_build=self.may_build,
            anchor=anchor,
            unreadable=self.unreadable,
            check_binaries=self.check_binaries,
            pins=frozenset((dependency.project, dependency.pin) for dependency in wanted),
        )

    def _extend(self, members: PackageSet, needs: Sequence[Need]) -> PackageSet | Conflict:
        pending = list(reversed(needs))
        ordinary: list[Need] = []
        while pending:
            need = pending.pop()
            dependency = need.dependency
            member = members.get(dependency.project)
            if member is None:
                if self._joins_set(need):
                    # The ordinary ones are asked again, in case they join the set after all.
                    return self._choose(members, need, [*reversed(pending), *ordinary])
                ordinary.append(need)
                continue
            if dependency.url or not dependency.allows(member.release.version):
                culprits = need.because | {dependency.project}
                return Conflict(f"{need}, not {member.release.version}", "", culprits)
            new_extras = dependency.extras - member.extras
            if new_extras:
                conflict = unknown_extra(member, need, self.catalog.rules)
                if conflict:
                    return conflict
                members = members | {dependency.project: replace(member, extras=member.extras | new_extras)}
                pending += reversed(self._needs_of(member, sorted(new_extras), need))
        for need in ordinary:
            conflict = self._unobtainable(need)
            if conflict:
                return conflict
        return members

    def _choose(self, members: PackageSet, need: Need, rest: Sequence[Need]) -> PackageSet | Conflict:
        project = need.dependency.project
        culprits = set(need.because)
        best, best_stage = None, -1
        for release in self._candidates(members, need):
            stage, outcome = self._admission.admit(members, need, release)
            if isinstance(outcome, SetMember):
                self._count_try(members)
                needs = self._needs_of(outcome, ["", *sorted(outcome.extras)], need)
                result = self._extend(members | {project: outcome}, [*needs, *rest])
                # Another version of this project cannot mend what it had no part in.
                if not isinstance(result, Conflict) or project not in result.culprits:
                    return result
                outcome = result
            culprits |= outcome.culprits
            if stage > best_stage:
                best, best_stage = outcome, stage
        return replace(best or self._nothing_allowed(need), culprits=frozenset(culprits - {project}))

    def _candidates(self, members: Mapping[str, SetMember], need: Need) -> Iterable[Release]:
        dependency = need.dependency
        anchor = self._admission.anchor
        kept = self.kept.get(dependency.project)
        if anchor and anchor.project == dependency.project:
            return [anchor] if dependency.allows(anchor.version) else []
        if dependency.url:
            return []
        present = [kept] if kept and dependency.allows(kept.version) else []
        if kept and dependency.project == TORCH:
            return present
        lead = next((member.release for member in members.values() if member.release.label), anchor)
        published = self._published(need, lead)
        if kept and not kept.torch_label and self._may_be_extension(kept):
            # Nothing shows which torch the installed one is for, so a build that does say comes first.
            return chain(published, present)
        return chain(present, published)

    def _published(self, need: Need, lead: Release | None) -> Iterator[Release]:
        """Yield the index's releases. Being a generator, it fetches no page if an installed one will do."""
        yield from self.catalog[need.dependency.project].allowed_by(need.dependency, lead)

    def _may_be_extension(self, release: Release) -> bool:
        is_part = release.project in TORCH_PROJECTS or self.catalog.rules.owner(release.project)
        return not is_part and self.catalog[release.project].is_extension

    def _needs_of(self, member: SetMember, extras: Iterable[str], cause: Need) -> list[Need]:
        because = cause.because | {member.release.project}
        needs = []
        for extra in extras:
            for dependency in self.environment.dependencies(member.metadata, extra):
                if dependency.project not in self.excluded:
                    needs.append(Need(dependency, member.release, because))
        self._prefetch(needs)
        return needs

    def _joins_set(self, need: Need) -> bool:
        if need.by is None:
            return True
        dependency = need.dependency
        kept = self.kept.get(dependency.project)
        if kept and dependency.project == TORCH:
            return True
        if need.by.installed:
            if kept and dependency.allows(kept.version):
                return dependency.project in TORCH_PROJECTS or bool(self.catalog.rules.owner(kept.project))
            # What an installed package lacks came from wherever that did, unless an extra now asks for it.
            is_offered = any(self.catalog[dependency.project].allowed_by(dependency))
            if not is_offered and "extra" not in dependency.marker:
                return False
        return self._is_part_of_set(dependency)

    def _is_part_of_set(self, dependency: Dependency) -> bool:
        """Return whether a dependency must come from the same build, and so from the set's index."""
        name, pin = dependency.project, dependency.pin
        rules = self.catalog.rules
        project = self.catalog[name]
        if not project.releases:
            has_label = pin is not None and pin.local is not None
            if name in PYTORCH.tritons or rules.owner(name):
                return has_label or not (self.has_default_index and rules.is_public(name))
            # A vendor's backend may be published apart from the torch that it was built for.
            return has_label and name not in TORCH_PROJECTS
        if name in PYTORCH.tritons or rules.owner(name) or (pin is not None and pin.local):
            return True
        if dependency.url:
            return False
        if name in TORCH_PROJECTS or project.is_labelled or project.is_extension:
            return True
        # An exact pin that the set's index meets was probably built with the set.
        if pin is None or not any(project.allowed_by(dependency)):
            return False
        return self.ordinary is None or not self.ordinary.may_be_users_own(name)

    def _unobtainable(self, need: Need) -> Conflict | None:
        """Refuse an ordinary dependency that is published, but in no version that would do."""
        dependency = need.dependency
        installed = self.installed.get(dependency.project)
        is_installed = installed is not None and dependency.allows(installed.version)
        if self.ordinary is None or self.has_default_index or dependency.url or is_installed:
            return None
        project = self.ordinary.offered(dependency, self.environment)
        if project is None or not project.releases:
            return None
        sdist_only = None
        for release in project.allowed_by(dependency):
            file = release.file_for(self.environment, allow_yanked=bool(dependency.pin))
            if file and (file.name.wheel or self.may_build(release.project)):
                return None
            if file and sdist_only is None:
                sdist_only = release
        if sdist_only:
            conflict = needs_source_build(sdist_only)
            return Conflict(f"{need}, and {conflict.reason}", conflict.hint, need.because)
        return Conflict(
            f"{need}, and the index has no such version for {self.environment}",
            "add --extra-index-url for an index that has it",
            need.because,
        )

    def _nothing_allowed(self, need: Need) -> Conflict:
        project = need.dependency.project
        if need.dependency.url:
            return Conflict(f"{need} from a URL outside the index")
        if project == TORCH and TORCH in self.kept:
            return Conflict(f"{need}, and {self.kept[TORCH].version} is installed")
        releases = self.catalog[project].releases
        if not releases:
            is_public = self.catalog.rules.is_public(project) and "+" not in str(need.dependency)
            hint = "add --extra-index-url for an index of ordinary packages" if is_public else ""
            return Conflict(f"{need}, which is not on the index", hint)
        newest = ", ".join(str(release.version) for release in releases[:_MOST_LISTED])
        more = " and others" if len(releases) > _MOST_LISTED else ""
        return Conflict(f"{need}, and the index has {newest}{more}")

    def _count_try(self, members: PackageSet) -> None:
        self._tries += 1
        if self._tries > _MOST_TRIES or len(members) > _MOST_MEMBERS:
            raise Error(
                f"gave up on completing the set of {self._admission.anchor}:"
                " it has too many packages or combinations",
                "narrow the search by pinning versions",
            )

    def _prefetch(self, needs: Iterable[Need]) -> None:
        if not self.prefetches:
            return
        for need in needs:
            key = need.dependency, self._admission.anchor
            if key not in self._prefetched:
                self._prefetched.add(key)
                run_in_background(partial(self._fetch_likeliest, need))

    def _fetch_likeliest(self, need: Need) -> None:
        """Fetch the metadata of the release that will probably meet a need, and go on to what that needs."""
        anchor = self._admission.anchor
        if anchor is None or not self._joins_set(need):
            return
        # Labels can be compared before the anchor's own metadata has arrived.
        file = anchor.files[0]
        build = describe_release(anchor, file, PackageMetadata(), self.catalog.rules, self.environment)
        members = {anchor.project: SetMember(anchor, file, build)}
        for release in self._candidates(members, need):
            wheel = release.file_for(self.environment, allow_sdist=False)
            if wheel and not self._admission.label_conflict(members, need, release):
                metadata = release.source.metadata(wheel)
                for extra in ("", *need.dependency.extras):
                    self._prefetch(
                        Need(each, release) for each in self.environment.dependencies(metadata, extra)
                    )
                return

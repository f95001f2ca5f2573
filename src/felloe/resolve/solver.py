"""Completing a set around one release, by backtracking over the index's other releases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error, FormatError
from felloe.repository.files import IndexFile
from felloe.repository.metadata import Dependency, PackageMetadata, dependencies_by_extra
from felloe.resolve.catalog import Release, ReleaseCatalog
from felloe.resolve.conflicts import (
    Conflict,
    active_dependencies,
    check_version_pairs,
    labels_agree,
    limits_on,
)
from felloe.resolve.environment import Environment
from felloe.resolve.rules import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.resolve.spelling import closest
from felloe.settings import suggest

_MOST_MEMBERS = 300
_MOST_TRIES = 20_000


@dataclass(frozen=True, slots=True)
class SetMember:
    release: Release
    file: IndexFile
    metadata: PackageMetadata
    extras: frozenset[str] = frozenset()
    # What asked for it, if not the user.
    needed_by: Release | None = None


@dataclass(frozen=True, slots=True)
class _Need:
    dependency: Dependency
    by: Release | None = None
    # The projects whose choice led to this need.
    because: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.by} needs {self.dependency}" if self.by else f"{self.dependency} is asked for"


PackageSet = dict[str, SetMember]


@dataclass(kw_only=True)
class Solver:
    catalog: ReleaseCatalog
    environment: Environment
    # The GPUs to add device extras for. Empty if none is known; None leaves the extras alone.
    gpus: Sequence[str] | None = None
    # Where ordinary dependencies come from, if that is known, and which are there already.
    ordinary: ReleaseCatalog | None = None
    installed: Mapping[str, Version] = field(default_factory=dict)
    _only: Release | None = None
    _pins: frozenset[tuple[str, Version | None]] = frozenset()
    _takes_ordinary: bool = False
    _tries: int = 0

    def solve(self, anchor: Release, wanted: Sequence[Dependency]) -> PackageSet | Conflict:
        """The set that holds `anchor` and meets `wanted`, one of which names the anchor's project."""
        self._only, self._tries = anchor, 0
        self._pins = frozenset((each.project, each.pin) for each in wanted)
        needs = [_Need(each) for each in wanted if self.environment.needs(each)]
        return self._extend({}, sorted(needs, key=lambda need: need.dependency.project != anchor.project))

    def add(self, members: PackageSet, wanted: Sequence[Dependency]) -> PackageSet | Conflict:
        self._tries = 0
        return self._extend(members, [_Need(each) for each in wanted])

    def with_ordinary(self, members: PackageSet) -> PackageSet | Conflict:
        """The set and all that it depends on."""
        needs = [_Need(dependency, by) for by, dependency in self.outside(members)]
        return replace(self, _takes_ordinary=True, _tries=0)._extend(members, needs)

    def outside(self, members: PackageSet) -> Iterator[tuple[Release, Dependency]]:
        """The set's ordinary dependencies, and who has each."""
        for member in members.values():
            for extra in ("", *sorted(member.extras)):
                for dependency in active_dependencies(member.metadata, self.environment, extra):
                    if dependency.project not in members:
                        yield member.release, dependency

    def _extend(self, members: PackageSet, needs: Sequence[_Need]) -> PackageSet | Conflict:
        pending = list(reversed(needs))
        put_off: list[_Need] = []
        while pending:
            need = pending.pop()
            dependency = need.dependency
            if (member := members.get(dependency.project)) is None:
                if self._takes_ordinary or need.by is None or self._belongs(dependency):
                    # What was put off is asked again, in case it joins the set after all.
                    return self._choose(members, need, [*reversed(pending), *put_off])
                put_off.append(need)
            elif dependency.url or not dependency.allows(member.release.version):
                return Conflict(
                    f"{need}, not {member.release.version}", "", need.because | {dependency.project}
                )
            elif added := dependency.extras - member.extras:
                if conflict := self._unknown_extra(member, need):
                    return conflict
                members = members | {dependency.project: replace(member, extras=member.extras | added)}
                pending += reversed(self._needs_of(member, sorted(added), need))
        return next(filter(None, map(self._unobtainable, put_off)), None) or members

    def _choose(self, members: PackageSet, need: _Need, rest: Sequence[_Need]) -> PackageSet | Conflict:
        project = need.dependency.project
        culprits = set(need.because)
        # The release that came closest explains the failure best.
        best, best_progress = None, -1
        for release in self._candidates(members, need):
            progress, outcome = self._admit(members, need, release)
            if isinstance(outcome, SetMember):
                self._count(members)
                needs = self._needs_of(outcome, ["", *sorted(outcome.extras)], need)
                result = self._extend(members | {project: outcome}, [*needs, *rest])
                if not isinstance(result, Conflict) or project not in result.culprits:
                    return result
                outcome = result
            culprits |= outcome.culprits
            if progress > best_progress:
                best, best_progress = outcome, progress
        return replace(best or self._nothing_allowed(need), culprits=frozenset(culprits - {project}))

    def _candidates(self, members: PackageSet, need: _Need) -> Iterable[Release]:
        dependency = need.dependency
        if self._only and self._only.project == dependency.project:
            return [self._only] if dependency.allows(self._only.version) else []
        if dependency.url:
            return []
        lead = next((member.release for member in members.values() if member.release.label), self._only)
        return self._home(need)[dependency.project].allowed_by(dependency, lead)

    def _home(self, need: _Need) -> ReleaseCatalog:
        is_ordinary = self._takes_ordinary and not self._belongs(need.dependency)
        return self.ordinary if self.ordinary and is_ordinary else self.catalog

    def _admit(self, members: PackageSet, need: _Need, release: Release) -> tuple[int, SetMember | Conflict]:
        """How many tests the release passed, and the outcome."""
        if conflict := self._other_build(members, need, release):
            return 0, conflict
        # A yanked file is for whoever pins it, and for what that pins in turn.
        pinned = release if need.by is None else self._only if need.dependency.pin else None
        allow_yanked = pinned is not None and (pinned.project, pinned.version) in self._pins
        if not (file := release.file_for(self.environment, allow_yanked=allow_yanked)):
            return 1, Conflict(release.why_no_file(self.environment))
        try:
            metadata = release.source.metadata(file)
        except FormatError as error:
            return 2, Conflict(error.message, "tell the index's owner")
        if not self.environment.runs(metadata.requires_python):
            return 1, Conflict(f"{release} requires Python {metadata.requires_python}")
        member = SetMember(release, file, metadata, need.dependency.extras, need.by)
        if conflict := self._unmarked_companion(members, member):
            return 0, conflict
        if conflict := self._against_table(members, member) or self._unknown_extra(member, need):
            return 2, conflict
        return 3, self._with_devices(member)

    def _other_build(self, members: PackageSet, need: _Need, release: Release) -> Conflict | None:
        if release.label is None:
            return None
        rules, seen = self.catalog.rules, set()
        for lead in (member.release for member in members.values()):
            # The first package of each SDK, and torch, speak for the rest.
            if lead.label and (lead.label.sdk not in seen or lead.project == TORCH):
                seen.add(lead.label.sdk)
                if not labels_agree(rules, lead, release, need.dependency if need.by else None):
                    reason = f"the index has no {need.dependency} for {rules.describe(lead.label)}"
                    return Conflict(reason, "", frozenset([lead.project]))
        return None

    def _unmarked_companion(self, members: PackageSet, member: SetMember) -> Conflict | None:
        """torch and its companions all carry the label, or none does."""
        release, torch = member.release, members.get(TORCH)
        if torch is None or release.project not in PYTORCH.companions:
            return None
        label = torch.release.label or release.label
        if label is None or (torch.release.label and release.label):
            return None
        # PyTorch's own index leaves the label off on some platforms; the pin then vouches for the file.
        pins_torch = any(each.pin for each in limits_on(TORCH, member.metadata))
        labelled = (each for each in self.catalog[release.project].releases if each.label)
        if pins_torch and not any(each.file_for(self.environment) for each in labelled):
            return None
        sdk = self.catalog.rules.describe(torch.release.label)
        return Conflict(f"the index has no {release.project} for {sdk}", "", frozenset([TORCH]))

    def _against_table(self, members: PackageSet, member: SetMember) -> Conflict | None:
        rules, new = self.catalog.rules, (member.release, member.metadata)
        for other in members.values() if member.release.project in rules.paired else ():
            old = other.release, other.metadata
            if conflict := check_version_pairs(rules, old, new) or check_version_pairs(rules, new, old):
                return conflict
        return None

    def _unknown_extra(self, member: SetMember, need: _Need) -> Conflict | None:
        """Installers only warn about one, and then leave out what it stands for."""
        unknown = need.dependency.extras.difference(member.metadata.extras)
        # An sdist may declare its extras only once it is built.
        if not unknown or need.by or not (member.file.name.wheel or member.metadata.extras):
            return None
        declared = ", ".join(member.metadata.extras) or "none"
        return Conflict(
            f"{member.release} has no extra {min(unknown)}; it has {declared}",
            suggest(min(unknown), member.metadata.extras) if member.metadata.extras else "leave it out",
            frozenset([member.release.project]),
            device=bool(self.catalog.rules.device_of(min(unknown))),
        )

    def _with_devices(self, member: SetMember) -> SetMember | Conflict:
        declared = self.catalog.rules.devices(member.metadata)
        if self.gpus is None or not declared.keys() - {"all"}:
            return member
        usable = self.usable_devices(member)
        gpus = list(usable) if "all" in self.gpus and "all" not in usable else self.gpus
        fitting = {gpu: usable.get(canonicalize_name(gpu)) for gpu in gpus}
        lacking = [gpu for gpu in gpus if not fitting[gpu]]
        if (lacking or not gpus) and (member.release.project == TORCH or member.release is self._only):
            problem = (
                f"has no device extra for {', '.join(lacking)}"
                if gpus
                else "needs a device extra, and no GPU is known"
            )
            example = (lacking and closest(lacking[0], usable)) or next(iter(usable), "TARGET")
            return Conflict(
                f"{member.release} {problem}; it has {', '.join(usable.values()) or 'none for this system'}",
                f"name the GPU to install for, as in --gpu {example}",
                device=True,
            )
        return replace(member, extras=member.extras.union(filter(None, fitting.values())))

    def usable_devices(self, member: SetMember) -> dict[str, str]:
        """The device extras, less those whose packages are all for another system."""
        by_extra = dependencies_by_extra(member.metadata)
        return {
            target: extra
            for target, extra in self.catalog.rules.devices(member.metadata).items()
            if extra not in by_extra or active_dependencies(member.metadata, self.environment, extra)
        }

    def _needs_of(self, member: SetMember, extras: Iterable[str], cause: _Need) -> list[_Need]:
        because = cause.because | {member.release.project}
        return [
            _Need(dependency, member.release, because)
            for extra in extras
            for dependency in active_dependencies(member.metadata, self.environment, extra)
        ]

    def _belongs(self, dependency: Dependency) -> bool:
        """Whether a dependency is part of the set, and so must come from the set's index."""
        name, pin = dependency.project, dependency.pin
        project = self.catalog[name]
        if name in PYTORCH.tritons or self.catalog.rules.owner(name):
            # The SDK packages of a torch that came from elsewhere come from there too.
            return not self._takes_ordinary or bool(project.releases)
        if not project.releases and name in TORCH_PROJECTS:
            # A vendor's backend may be published apart from the torch that it was built for.
            return False
        if pin is not None and pin.local:
            return not self._takes_ordinary or bool(project.releases)
        return not dependency.url and (
            name in TORCH_PROJECTS
            or project.is_labelled
            or (pin is not None and any(project.allowed_by(dependency)))
        )

    def _unobtainable(self, need: _Need) -> Conflict | None:
        """An ordinary dependency that is published, but in no version that would do."""
        dependency = need.dependency
        installed = self.installed.get(dependency.project)
        if self.ordinary is None or dependency.url or (installed and dependency.allows(installed)):
            return None
        project = self.ordinary[dependency.project]
        releases = project.allowed_by(dependency)
        if not project.releases or any(
            each.file_for(self.environment, allow_yanked=bool(dependency.pin)) for each in releases
        ):
            return None
        return Conflict(
            f"{need}, and the index has no such version for {self.environment}",
            "add --extra-index-url for an index that has it",
            need.because,
        )

    def _nothing_allowed(self, need: _Need) -> Conflict:
        releases = self._home(need)[need.dependency.project].releases
        if need.dependency.url:
            return Conflict(f"{need} from a URL outside the index")
        if not releases:
            return Conflict(f"{need}, which is not on the index")
        newest = ", ".join(str(release.version) for release in releases[:4])
        return Conflict(f"{need}, and the index has {newest}{' and others' if len(releases) > 4 else ''}")

    def _count(self, members: PackageSet) -> None:
        self._tries += 1
        if self._tries > _MOST_TRIES or len(members) > _MOST_MEMBERS:
            raise Error(
                f"gave up on completing the set of {self._only}: it has too many packages or combinations",
                "narrow the search by pinning versions",
            )

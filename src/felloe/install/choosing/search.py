"""Finding the newest complete set on one index."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from felloe.errors import Error, SettingsError
from felloe.install.choosing.anchors import Anchors, AnchorScreen
from felloe.install.choosing.binaries import BinaryCheck
from felloe.install.choosing.constraints import InstalledTorch, UserLimits
from felloe.install.choosing.indexes import IndexCandidate
from felloe.install.destination import Destination, is_wholly_installed
from felloe.install.gpu_flag import require_served
from felloe.install.sources import PackageSources
from felloe.install.target import InstallTarget
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.repository import redact_url
from felloe.requirements import Dependency, parse_dependency, parse_requirement
from felloe.resolve import (
    Conflict,
    OrdinaryPackages,
    PackageBuild,
    PackageSet,
    Release,
    ReleaseCatalog,
    Solver,
    installed_release,
)
from felloe.sdk import Profile

# Each costs requests, and an index of nightlies has thousands.
_MOST_READ = 100
_MOST_READ_FOR_ADVICE = 30
_MOST_SUGGESTED = 3


@dataclass(frozen=True, slots=True)
class Found:
    """Holds a complete set, and the release that it was built around."""

    anchor: Release
    members: PackageSet
    # Only nightlies were to be had.
    fell_back: bool = False

    @property
    def build(self) -> PackageBuild:
        """Return what the anchor was built for."""
        return self.members[self.anchor.project].build


class Search:
    """Searches one index, with the pages of `--find-links`, and remembers why releases were passed over."""

    def __init__(
        self,
        target: InstallTarget,
        destination: Destination,
        sources: PackageSources,
        limits: UserLimits,
        candidate: IndexCandidate,
        installed_torch: InstalledTorch | None,
    ) -> None:
        self.target = target
        self.destination = destination
        self.sources = sources
        self.candidate = candidate
        self.index = sources.open(candidate.address) if candidate.address else None
        self.rejected: dict[Release, Conflict] = {}
        # What rules out the remaining releases all at once.
        self.obstacle: Conflict | None = None
        # A line for each file whose metadata could not be read.
        self.unreadable: list[str] = []
        self._rules = target.rules
        self._environment = destination.environment
        self._typed = {parse_requirement(text).project for text in target.request.requirements}
        self._limits = limits
        # The indexes that hold the set. A site with a folder for each torch has several.
        self.folders = [sources.open(address) for address in candidate.torch_folders]
        self._own_sources = [*sources.set_links, *(self.folders or filter(None, [self.index]))]
        self.binaries = BinaryCheck(target.rules)

        self.catalog = ReleaseCatalog(
            self._own_sources,
            self._rules,
            fallback=sources.suppliers,
            may_fall_back=self._may_come_from_elsewhere,
            allows=limits.allows,
        )
        may_stay = installed_torch is not None and installed_torch.objection is None
        staying = installed_torch.build if installed_torch and may_stay else None
        self._candidates = Anchors(target, self._environment, self.catalog, staying)
        self.project = self._candidates.project
        self.wanted = list(dict.fromkeys([self.project, *(each.project for each in self._candidates.named)]))
        # What was asked for and need not match torch, so that the installer chooses it.
        self.also_asked = self._candidates.ordinary
        self.pre = candidate.pre or target.request.pre or self._candidates.names_a_nightly()
        self.installed_torch = installed_torch
        if installed_torch and may_stay:
            self.installed_torch = replace(installed_torch, objection=self._index_objection(installed_torch))
        self._screen = AnchorScreen(
            target=target,
            destination=destination,
            catalog=self.catalog,
            candidates=self._candidates,
            wanted=self.wanted,
            may_build=self.may_build,
            is_mirror=candidate.mirror is not None,
            unreadable=self.unreadable,
        )
        # A backend for a GPU that no profile knows may stand on a host-only build.
        if self.profile and not self.profile.install.host_only:
            for gpu in target.given_gpus:
                require_served(self.profile, gpu)

    @property
    def keeps_torch(self) -> bool:
        """Return whether the installed torch stays, and so limits the rest."""
        return self.installed_torch is not None and self.installed_torch.objection is None

    @cached_property
    def profile(self) -> Profile | None:
        """Return the SDK of the set that is looked for."""
        if self.installed_torch and self.keeps_torch and self.project == TORCH:
            label = self.installed_torch.build.label
            return self._rules.profiles.get(label.sdk) if label else self.target.given_profile
        return self._candidates.profile

    @cached_property
    def solver(self) -> Solver:
        """Return the solver, which tries what is installed first if torch stays."""
        kept = {}
        for name, build in self.destination.installed.items():
            # A backend decides its own set, and takes only torch as it finds it.
            may_stay = self.keeps_torch and TORCH in (self.project, name)
            if may_stay and is_wholly_installed(build) and self._limits.allows(name, build.version):
                kept[name] = installed_release(build)
        tritons = [name for name in PYTORCH.tritons if name in kept]
        if len(tritons) > 1:
            # They have overwritten each other's files.
            kept = {name: release for name, release in kept.items() if name not in tritons}
        return Solver(
            catalog=self.catalog,
            environment=self._environment,
            gpus=self.target.gpus_for(self.profile),
            ordinary=OrdinaryPackages(
                named=ReleaseCatalog(self._own_sources, self._rules),
                others=ReleaseCatalog(
                    [], self._rules, fallback=self.sources.suppliers, may_fall_back=lambda project: True
                ),
                overridden=self._limits.overridden,
            ),
            excluded=self._limits.excluded,
            has_default_index=self.sources.uses_default_index(self.index),
            installed=self.destination.installed,
            kept=kept,
            may_build=self.may_build,
            prefetches=True,
            unreadable=self.unreadable,
            check_binaries=self.binaries,
        )

    @property
    def lists_what_was_typed(self) -> bool:
        """Return whether the index has a page for any project that was asked for by name."""
        return self.index is not None and any(map(self.index.files, self._typed))

    @property
    def has_anchor(self) -> bool:
        """Return whether the index or the links list the project that the set is built around."""
        return self._lists(self.project)

    @property
    def newest_offer(self) -> Release | None:
        """Return the best release that the index lists, which no set on it can be newer than."""
        fitting = [each for each in self._asked_releases() if each.file_for(self._environment)]
        return max(fitting, key=self.merit, default=None)

    def merit(self, anchor: Release) -> tuple[object, ...]:
        """Return the key by which indexes are compared: the anchor's version, and then its SDK's."""
        is_stable = self.pre or not anchor.is_nightly
        return is_stable, anchor.public_version, anchor.age[0]

    def may_build(self, project: str) -> bool:
        """Return whether a project's sdist may be taken: if that was asked, or it is a part of the SDK."""
        allowed = {canonicalize_name(name) for name in self.target.request.allow_build}
        return project in allowed or self._rules.owner(project) is not None

    def best(self) -> Found | None:
        """Return the set around the installed torch if that stays, and else the newest complete one."""
        if self.keeps_torch and self.project == TORCH:
            return self._first_complete([self.solver.kept[TORCH]])
        asked = self._asked_releases()
        if not asked:
            self.obstacle = Conflict(self._candidates.why_empty())
            return None
        if self.pre:
            return self._first_complete(_newest_first(asked))
        found = self._first_complete(release for release in asked if not release.is_nightly)
        if found:
            return self._with_extensions_own_sdk(found, asked)
        nightlies = _newest_first(release for release in asked if release.is_nightly)
        if not nightlies:
            return None
        stable = [release for release in self._candidates.releases if not release.is_nightly]
        if any(self._sets_of_any_version(stable)):
            reason = f"{nightlies[0]} is a nightly, and the index has stable sets"
            self.obstacle = Conflict(reason, "pass --pre to take a nightly")
            return None
        found = self._first_complete(nightlies)
        return replace(found, fell_back=True) if found else None

    def nearest(self) -> list[Found]:
        """Return sets that fit the machine, though not the versions that were asked for or are installed."""
        return list(islice(self._sets_of_any_version(self._candidates.nearest_first()), _MOST_SUGGESTED))

    def ties_of(self, chosen: Release) -> list[Release]:
        """Return the releases that nothing but a commit hash tells from the chosen one."""
        if chosen.installed:
            return []
        ties = []
        for release in self._asked_releases():
            is_rival = release.version != chosen.version and release not in self.rejected
            if is_rival and release.age == chosen.age and release.file_for(self._environment):
                ties.append(release)
        return ties

    def _with_extensions_own_sdk(self, found: Found, asked: Sequence[Release]) -> Found:
        """Prefer, to a torch for a later SDK than an extension's, the same torch for that very SDK."""
        ours = found.anchor.label
        for member in found.members.values():
            theirs = member.release.label
            if ours and theirs and member.release.torch_label and not ours.is_within(theirs.build):
                same_torch = [each for each in asked if each.public_version == found.anchor.public_version]
                exact = [each for each in same_torch if each.label and each.label.is_within(theirs.build)]
                return self._first_complete(exact) or found
        return found

    def _asked_releases(self) -> list[Release]:
        return [release for release in self._candidates.releases if self._candidates.is_asked_for(release)]

    def _may_come_from_elsewhere(self, project: str) -> bool:
        """Return whether an extra index or a mirror may supply a project that the set's index lacks."""
        if project not in TORCH_PROJECTS and not self._rules.owner(project):
            return project in self._typed
        # An index of extensions has no torch, so that comes from where the user's other packages do.
        if self.target.request.index_url is None or self._lists(TORCH):
            return False
        return any(map(self._lists, self._typed - TORCH_PROJECTS))

    def _lists(self, project: str) -> bool:
        return any(source.files(project) for source in self._own_sources)

    def _index_objection(self, torch: InstalledTorch) -> str | None:
        """Return why naming this index is naming another torch than the installed one."""
        build = torch.build
        if self.index is None or self.project != TORCH:
            return None
        # A wheel that was installed from a download folder says nothing of a server's families.
        scheme = self.index.address.partition(":")[0]
        if self.candidate.is_family and (build.package.origin or "").startswith(scheme):
            listed = {unquote(redact_url(file.url)) for file in self.index.files(TORCH)}
            folder = unquote(redact_url(self.index.address))
            origin = unquote(redact_url(build.package.origin or ""))
            if listed and origin not in listed and not origin.startswith(folder):
                return "it came from another family's index"
        # An index of extensions has no torch, whatever the user's other sources have.
        if self.target.request.index_url is None or self.target.given_profile or not self._lists(TORCH):
            return None
        offered = self._candidates.offered_sdks
        if offered and not (build.label and build.label.sdk in offered):
            return f"it is built for {self._rules.describe(build.label)}, which the index has no torch for"
        return None

    def _first_complete(self, anchors: Iterable[Release]) -> Found | None:
        read = 0
        for anchor in anchors:
            # All of one index's plain builds are for one vendor, so the rest need not be fetched.
            if self._screen.has_other_vendors_torch and anchor.version.local is None:
                continue
            outcome: PackageSet | Conflict | None = self._screen.label_conflict(anchor, self.solver.kept)
            if outcome is None:
                if anchor.file_for(self._environment):
                    read += 1
                outcome = self._complete(anchor, [*self._candidates.named, *self._candidates.limits])
            if not isinstance(outcome, Conflict):
                return Found(anchor, outcome)
            # An older build might need no GPU named, but taking it for that reason would be a surprise.
            if outcome.lacks_device_extra and not self.solver.gpus:
                raise Error(outcome.reason, outcome.hint)
            self.rejected[anchor] = outcome
            if read >= _MOST_READ:
                self.obstacle = Conflict(
                    f"gave up after {read} builds", "name an older one with --sdk-version"
                )
                break
        return None

    def _sets_of_any_version(self, anchors: Iterable[Release]) -> Iterator[Found]:
        unversioned = [parse_dependency(each.name_with_extras) for each in self._candidates.named]
        solver = replace(self.solver, kept={})
        fitting = (each for each in anchors if each.file_for(self._environment))
        promising = (each for each in fitting if not self._screen.label_conflict(each, ()))
        for anchor in islice(promising, _MOST_READ_FOR_ADVICE):
            if self._screen.build_conflict(anchor, any_version=True):
                continue
            members = self._solve(solver, anchor, unversioned)
            if not isinstance(members, Conflict) and not self._serves_no_stated_gpu(members):
                yield Found(anchor, members)

    def _complete(self, anchor: Release, asked: Sequence[Dependency]) -> PackageSet | Conflict:
        outcome = self._screen.build_conflict(anchor) or self._solve(self.solver, anchor, asked)
        if isinstance(outcome, Conflict):
            return outcome
        if self._serves_no_stated_gpu(outcome):
            return Conflict(f"{anchor} does not say which GPUs it serves")
        version = self._candidates.sdk_version
        labels = [member.build.label for member in outcome.values() if member.build.label]
        if version and not any(label.has_version and label.is_within(version) for label in labels):
            return Conflict(f"nothing shows that {anchor} is built for version {version} of the SDK")
        return outcome

    def _solve(self, solver: Solver, anchor: Release, asked: Sequence[Dependency]) -> PackageSet | Conflict:
        # --triton-version applies to triton under whichever name this torch asks for.
        tritons = [each for each in asked if each.project == "triton" and each in self._candidates.limits]
        wanted = [parse_dependency(self.project), *(each for each in asked if each not in tritons)]
        devel = self._devel()
        members = solver.solve(anchor, wanted)
        if tritons and not isinstance(members, Conflict):
            wanted.append(parse_dependency(f"{self._triton_name(members)}{tritons[0].specifier}"))
            members = solver.solve(anchor, wanted)
        if devel and not isinstance(members, Conflict):
            members = solver.solve(anchor, [*wanted, devel])
            if isinstance(members, Conflict):
                return Conflict(members.reason, "pass --no-devel to do without the development files")
        return members

    def _serves_no_stated_gpu(self, members: PackageSet) -> bool:
        """Once a newer build has refused the GPU, an older one that lists none is no build for it."""
        was_refused = any(conflict.lacks_device_extra for conflict in self.rejected.values())
        return was_refused and not any(self._rules.devices(each.metadata) for each in members.values())

    def _triton_name(self, members: PackageSet) -> str:
        for name in PYTORCH.tritons:
            if name in members:
                return name
        return next((name for name in PYTORCH.tritons if self.catalog[name].releases), "triton")

    def _devel(self) -> Dependency | None:
        request = self.target.request
        devel = self.profile.install.devel if self.profile else None
        if request.devel and devel is None:
            subject = self.profile.label if self.profile else "this build"
            raise SettingsError(
                f"--devel has no effect: {subject} has no package of development files",
                "leave out --devel, or name the SDK with --sdk",
            )
        is_wanted = request.family is not None if request.devel is None else request.devel
        return parse_dependency(devel.requirement) if devel and is_wanted else None


def _newest_first(releases: Iterable[Release]) -> list[Release]:
    """Sort by age. Builds of a developer's commit come last, whatever their number."""

    def key(release: Release) -> tuple[object, ...]:
        is_dev = release.label is not None and release.label.is_dev
        return not is_dev, release.age, release.version

    return sorted(releases, key=key, reverse=True)

"""Finding the newest complete set on one index."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from felloe.errors import Error, SettingsError
from felloe.install.candidates import Candidates
from felloe.install.installed import Interpreter
from felloe.install.target import InstallTarget, require_served
from felloe.repository.metadata import Dependency, parse_dependency
from felloe.resolve.catalog import Release, ReleaseCatalog
from felloe.resolve.conflicts import Conflict
from felloe.resolve.rules import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.resolve.solver import PackageSet, Solver
from felloe.resolve.spelling import meant

# Each costs requests, and an index of nightlies has thousands.
_MOST_READ = 100
_MOST_READ_FOR_ADVICE = 30


@dataclass(frozen=True, slots=True)
class Found:
    anchor: Release
    members: PackageSet
    # Only nightlies were to be had.
    fell_back: bool = False


class Search:
    """`ordinary` has ordinary dependencies too. `pre` is whether the index is a channel of nightlies."""

    def __init__(
        self,
        aim: InstallTarget,
        interpreter: Interpreter,
        catalog: ReleaseCatalog,
        ordinary: ReleaseCatalog,
        *,
        pre: bool,
    ) -> None:
        self._aim = aim
        self._catalog = catalog
        self._environment = interpreter.environment
        self._lineup = lineup = Candidates(aim, self._environment, catalog)
        self.project, self.profile = lineup.project, lineup.profile
        # A backend for a GPU that no profile knows may stand on a host-only build.
        if self.profile and not self.profile.install.host_only:
            for target in aim.given_gpus:
                require_served(self.profile, target)
        self.wanted = list(dict.fromkeys([self.project, *(each.project for each in lineup.named)]))
        self.pre = pre or aim.request.pre or lineup.names_a_nightly()
        self.rejected: dict[Release, Conflict] = {}
        # What rules out the remaining releases all at once.
        self.obstacle: Conflict | None = None
        self.solver = Solver(
            catalog=catalog,
            environment=self._environment,
            gpus=aim.targets_for(self.profile),
            ordinary=ordinary,
            installed={name: package.version for name, package in interpreter.installed.items()},
        )

    def best(self) -> Found | None:
        asked = [each for each in self._lineup.releases if self._lineup.is_asked_for(each)]
        if not asked:
            self.obstacle = Conflict(self._lineup.why_empty())
            return None
        if self.pre:
            return self._first_complete(_newest_first(asked))
        if found := self._first_complete(each for each in asked if not each.is_nightly):
            return found
        if not (nightlies := _newest_first(each for each in asked if each.is_nightly)):
            return None
        if any(self._any_versions(each for each in self._lineup.releases if not each.is_nightly)):
            reason = f"{nightlies[0]} is a nightly, and the index has stable sets"
            self.obstacle = Conflict(reason, "pass --pre to take a nightly")
            return None
        found = self._first_complete(nightlies)
        return replace(found, fell_back=True) if found else None

    def nearest(self) -> list[Found]:
        """Sets that fit the machine, though not the versions that were asked for."""
        return list(islice(self._any_versions(self._lineup.nearest_first()), 3))

    def ties_of(self, chosen: Release) -> list[Release]:
        """Releases that nothing but a commit hash tells from the chosen one."""
        others = (each for each in self._lineup.releases if each is not chosen and each not in self.rejected)
        same = (each for each in others if each.age == chosen.age and self._lineup.is_asked_for(each))
        return [each for each in same if each.file_for(self._environment)]

    def _first_complete(self, anchors: Iterable[Release]) -> Found | None:
        read = 0
        for anchor in anchors:
            outcome: PackageSet | Conflict | None = self._lacks_companion(anchor)
            if outcome is None:
                read += anchor.file_for(self._environment) is not None
                outcome = self._solve(anchor, [*self._lineup.named, *self._lineup.limits])
            outcome = (
                outcome if isinstance(outcome, Conflict) else self._objection(anchor, outcome) or outcome
            )
            if not isinstance(outcome, Conflict):
                return Found(anchor, outcome)
            # An older build might need no GPU named, but taking it for that reason would be a surprise.
            if outcome.device and not self.solver.gpus:
                raise Error(outcome.reason, outcome.hint)
            self.rejected[anchor] = outcome
            if read >= _MOST_READ:
                self.obstacle = Conflict(
                    f"gave up after {read} builds", "name an older one with --sdk-version"
                )
                break
        return None

    def _any_versions(self, anchors: Iterable[Release]) -> Iterator[Found]:
        bare = [parse_dependency(str(each).removesuffix(str(each.specifier))) for each in self._lineup.named]
        fitting = (
            each for each in anchors if each.file_for(self._environment) and not self._lacks_companion(each)
        )
        for anchor in islice(fitting, _MOST_READ_FOR_ADVICE):
            members = self._solve(anchor, bare)
            if not isinstance(members, Conflict) and not self._serves_no_stated_gpu(members):
                yield Found(anchor, members)

    def _solve(self, anchor: Release, asked: Sequence[Dependency]) -> PackageSet | Conflict:
        # --triton-version applies to triton under whichever name this torch asks for.
        triton = next(
            (each for each in asked if each.project == "triton" and each in self._lineup.limits), None
        )
        wanted = [parse_dependency(self.project), *(each for each in asked if each is not triton)]
        devel = self._devel()
        members = self.solver.solve(anchor, wanted)
        if triton and not isinstance(members, Conflict):
            wanted.append(parse_dependency(f"{self._triton_name(members)}{triton.specifier}"))
            members = self.solver.solve(anchor, wanted)
        if devel and not isinstance(members, Conflict):
            members = self.solver.solve(anchor, [*wanted, devel])
            if isinstance(members, Conflict):
                return Conflict(members.reason, "pass --no-devel to do without the development files")
        return members

    def _objection(self, anchor: Release, members: PackageSet) -> Conflict | None:
        if self._serves_no_stated_gpu(members):
            return Conflict(f"{anchor} does not say which GPUs it serves")
        asked = self._lineup.sdk_version
        if asked and not (anchor.label and anchor.label.has_version):
            labels = (each.release.label for each in members.values())
            if not any(label and label.has_version and label.is_within(asked) for label in labels):
                return Conflict(f"nothing shows that {anchor} is built for version {asked} of the SDK")
        return None

    def _serves_no_stated_gpu(self, members: PackageSet) -> bool:
        """Once a newer build has refused the GPU, an older one that lists none is no build for it."""
        was_refused = any(conflict.device for conflict in self.rejected.values())
        return was_refused and not any(self._aim.rules.devices(each.metadata) for each in members.values())

    def _triton_name(self, members: PackageSet) -> str:
        in_set = (name for name in PYTORCH.tritons if name in members)
        published = (name for name in PYTORCH.tritons if self._catalog[name].releases)
        return next(in_set, None) or next(published, "triton")

    def _devel(self) -> Dependency | None:
        request, devel = self._aim.request, self.profile.install.devel if self.profile else None
        if request.devel and devel is None:
            subject = self.profile.label if self.profile else "this build"
            raise SettingsError(
                f"--devel has no effect: {subject} has no package of development files",
                "leave out --devel, or name the SDK with --sdk",
            )
        is_wanted = request.family is not None if request.devel is None else request.devel
        return parse_dependency(devel.requirement) if devel and is_wanted else None

    def _lacks_companion(self, anchor: Release) -> Conflict | None:
        """What the solver would find too, but only after it had fetched the anchor's metadata."""
        label = anchor.label if anchor.project == TORCH else None
        for name in self.wanted if anchor.file_for(self._environment) else ():
            project = self._catalog[name]
            if not project.releases:
                hint = "to do without it, name the packages to install"
                others = (
                    ()
                    if name in TORCH_PROJECTS
                    else (each for each in TORCH_PROJECTS if self._catalog[each].releases)
                )
                return Conflict(f"{name} is not on the index", meant(name, others, hint))
            is_unmatched = (
                label and label.has_version and name in PYTORCH.companions and not project.built_for(label)
            )
            if is_unmatched and all(each.label and each.label.has_version for each in project.releases):
                return Conflict(f"the index has no {name} for {self._aim.rules.describe(label)}")
        return None


def _newest_first(releases: Iterable[Release]) -> list[Release]:
    """Builds of a developer's commit come last, whatever their number."""
    return sorted(
        releases,
        key=lambda each: (not (each.label and each.label.is_dev), each.age, each.version),
        reverse=True,
    )

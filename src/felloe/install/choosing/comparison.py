"""Choosing a set: which index, which packages, and why."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from felloe.environment import inspect_interpreter
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.install.choice import Choice
from felloe.install.choosing.anchors import asked_requirements, chosen_profile
from felloe.install.choosing.constraints import UserLimits, judge_installed_torch
from felloe.install.choosing.explanation import describe_choice
from felloe.install.choosing.indexes import (
    IndexCandidate,
    family_folders,
    indexes_of_build,
    profile_indexes,
    split_folders,
    torch_folders,
)
from felloe.install.choosing.no_set_error import refusal, summarise_failure
from felloe.install.choosing.search import Found, Search
from felloe.install.choosing.solution import Solution, record_of
from felloe.install.destination import Destination, find_destination, installer_settings_for
from felloe.install.projects.project import Project
from felloe.install.request import Request, named_requirements
from felloe.install.sources import PackageSources
from felloe.install.target import InstallTarget
from felloe.pytorch.projects import TORCH
from felloe.repository import UnreachableError, index_address, redact_url


def choose(request: Request | None = None) -> Choice:
    """Choose the set that meets `request`: around the installed torch, or else the newest complete one.

    Nothing is installed or written.
    """
    request = typed = request or Request()
    python, project = find_destination(request)
    if project is not None:
        request = project.complete(request)
    executable = python
    if executable is None:
        assert project is not None
        executable = project.base_python()
    # The interpreter describes itself while the first pages arrive.
    with ThreadPoolExecutor(1) as pool:
        interpreter = pool.submit(inspect_interpreter, executable)
        target = InstallTarget(request)
        sources = PackageSources(request, installer_settings_for(request, python, project))
        _prefetch_named_sources(target, sources)
        destination = Destination.of(interpreter.result(), target.rules, is_empty=python is None)
    limits = UserLimits(sources.settings.limits, destination.environment)
    with closing(sources):
        try:
            sources.check_links()
            comparison = _Comparison(target, destination, sources, limits, project)
            search, found = comparison.run()
            solution = Solution(search, found, project, needs_environment=python is None)
            choice = describe_choice(solution, [*comparison.reasons, *limits.reasons()], comparison.findings)
            if project is None or not project.uses_uv:
                return choice
            record = record_of(solution)
        except Error as error:
            explained = limits.explain(project.explain(error) if project else error)
            raise sources.explain(explained) from None
    from felloe.install.projects.recording import plan_recording

    edit = plan_recording(project, record, typed)
    return replace(choice, pyproject_diff=edit.diff(), plan=replace(choice.plan, pyproject_edit=edit))


def _prefetch_named_sources(target: InstallTarget, sources: PackageSources) -> None:
    request = target.request
    indexes = list(sources.set_links)
    if request.index_url is not None and request.family is None:
        indexes.append(sources.open(index_address(request.index_url)))
    named = named_requirements(request, chosen_profile(target))
    sources.prefetch(indexes, dict.fromkeys([TORCH, *(dependency.project for dependency in named)]))


class _Comparison:
    """Looks through the indexes that could hold the set, and keeps the best set that it finds."""

    def __init__(
        self,
        target: InstallTarget,
        destination: Destination,
        sources: PackageSources,
        limits: UserLimits,
        project: Project | None,
    ) -> None:
        self.reasons: list[str] = []
        self.findings: list[Finding] = []
        self._target = target
        self._destination = destination
        self._sources = sources
        self._limits = limits
        self._is_recorded = project is not None and project.uses_uv
        self._torch = judge_installed_torch(target, destination, limits)
        self._failed: list[Search] = []
        self._best: tuple[Search, Found] | None = None

    def run(self) -> tuple[Search, Found]:
        """Return the best set, or raise the error that explains why there is none."""
        try:
            for rivals in self._rounds():
                self._compare(rivals)
                if self._is_settled():
                    break
        except UnreachableError as error:
            if self._best is None:
                lines = [error.message, *map(summarise_failure, self._failed)]
                raise UnreachableError("\n  ".join(lines), error.hint) from None
            self._note_unreachable(error)
        if self._best is None:
            raise refusal(self._failed, self.reasons)
        self.reasons += [summarise_failure(search) for search in self._failed if search.has_anchor]
        return self._best

    def _rounds(self) -> Iterator[Sequence[IndexCandidate]]:
        """Yield the indexes to compare. A round is reached only if those before it left the matter open."""
        request, system = self._target.request, self._destination.system
        if request.index_url is not None:
            yield from self._named_index_rounds(index_address(request.index_url))
            return
        staying = self._torch.build if self._torch and self._torch.objection is None else None
        # A project must be told where torch comes from, even if it is installed already.
        needs_index = self._is_recorded and staying is not None and staying.version.local is not None
        if (self._sources.set_links or staying) and not needs_index:
            yield [IndexCandidate("")]
        if self._sources.settings.no_index and self._failed:
            self.reasons.append(f"no index was asked, since {self._sources.settings.no_index} sets no-index")
            return
        mirror = self._sources.default_mirror
        if mirror and request.channel is None and request.family is None:
            if staying is None:
                self._target.require_profile()
            yield [IndexCandidate(self._sources.mirrors[mirror].address, mirror=mirror)]
        if staying is not None and self._wants_torch():
            for candidate in indexes_of_build(self._target, system, staying):
                yield [candidate]
            if needs_index:
                yield [IndexCandidate("")]
            return
        candidates, passed_over = profile_indexes(self._target, system, self._list_folders)
        self.reasons += passed_over
        yield candidates

    def _named_index_rounds(self, address: str) -> Iterator[Sequence[IndexCandidate]]:
        if self._target.request.family is None:
            yield [IndexCandidate(address)]
        # Another name of the family is a guess, for when there is no trace of the set so far.
        for candidate in family_folders(self._target, address):
            if not any(search.has_anchor for search in self._failed):
                yield [candidate]

    def _wants_torch(self) -> bool:
        profile = chosen_profile(self._target)
        return profile is None or bool(profile.install.runtime.attribute or profile.install.host_only)

    def _list_folders(self, address: str) -> list[str]:
        root = self._sources.open(address).read_root()
        if root is None:
            self.reasons.append(
                f"{redact_url(address)} has no list of its indexes, so only known ones are tried"
            )
            return []
        return list(root.folders)

    def _compare(self, rivals: Sequence[IndexCandidate]) -> None:
        if len(rivals) > 1:
            indexes = [self._sources.open(candidate.address) for candidate in rivals]
            first = asked_requirements(self._target, self._destination.environment)[0]
            self._sources.prefetch(indexes, [first.project])
        for candidate in rivals:
            try:
                self._try(candidate)
            except UnreachableError as error:
                if self._best is None:
                    raise
                self._note_unreachable(error)

    def _try(self, candidate: IndexCandidate) -> None:
        search = Search(self._target, self._destination, self._sources, self._limits, candidate, self._torch)
        is_leaf = candidate.is_family or candidate.is_split or candidate.mirror or candidate.torch_folders
        if self._try_torch_folders(search):
            return
        if search.index is not None and not is_leaf and not search.index.files(search.project):
            folders, reasons = split_folders(self._target, search.index)
            self.reasons += reasons
            self._compare(folders)
            if self._best and replace(self._best[0].candidate, torch_folders=()) in folders:
                return
            if folders and any(failed.folders for failed in self._failed):
                return
        if self._best is not None and not self._could_win(search):
            return
        found = search.best()
        if found is None or self._lacks_source(search, found):
            self._failed.append(search)
        elif self._best is None:
            self._best = search, found
        elif search.merit(found.anchor) > self._best_merit():
            self._pass_over(self._best[0], self._best[1].anchor)
            self._best = search, found
        else:
            self._pass_over(search, found.anchor)

    def _try_torch_folders(self, search: Search) -> bool:
        """Search the folders for each torch that a named index has in place of packages, if it has any."""
        candidate, index = search.candidate, search.index
        is_named = self._target.request.index_url is not None and bool(self._target.request.requirements)
        if index is None or not is_named or candidate.torch_folders or search.lists_what_was_typed:
            return False
        every_folder = torch_folders(self._target.rules, index, None)
        if not every_folder:
            return False
        staying = self._torch.build if self._torch and self._torch.objection is None else None
        fitting = torch_folders(self._target.rules, index, staying)
        if fitting and fitting != every_folder:
            failures = len(self._failed)
            self._try(replace(candidate, torch_folders=fitting))
            if len(self._failed) == failures:
                return True
            # Only all the folders together show what would fit.
            self._failed.pop()
        self._try(replace(candidate, torch_folders=every_folder))
        return True

    def _lacks_source(self, search: Search, found: Found) -> bool:
        """Return whether a project could not get the installed torch again from this index."""
        if not (self._is_recorded and found.anchor.installed and found.anchor.version.local and search.index):
            return False
        return all(each.version != found.anchor.version for each in search.catalog[TORCH].releases)

    def _best_merit(self) -> tuple[object, ...]:
        assert self._best is not None
        search, found = self._best
        return search.merit(found.anchor)

    def _could_win(self, search: Search) -> bool:
        assert self._best is not None
        if self._best[1].anchor.installed:
            return False
        newest = search.newest_offer
        if newest is None:
            return False
        if search.merit(newest) < self._best_merit():
            self._pass_over(search, newest)
        return search.merit(newest) > self._best_merit()

    def _pass_over(self, search: Search, newest: object) -> None:
        self.reasons.append(f"{redact_url(search.candidate.address)} is passed over: it stops at {newest}")

    def _is_settled(self) -> bool:
        if self._best is not None:
            search = self._best[0]
            # A vendor may have a newer build for an old GPU than a mirror of the general index has.
            lacks_code = any(conflict.is_hardware for conflict in search.rejected.values())
            return not (search.candidate.mirror and lacks_code)
        # No other index can mend an extension that has no build for the installed torch.
        last = self._failed[-1] if self._failed else None
        return bool(last and last.keeps_torch and any(each.is_extension for each in last.rejected.values()))

    def _note_unreachable(self, error: Error) -> None:
        self.findings.append(
            codes.INDEX_UNREACHABLE.at("", f"{error.message}, so a newer set may be missed", error.hint or "")
        )

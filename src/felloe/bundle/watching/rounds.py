"""The rounds from a run of the wheel as it was built to a draft on which the same run misses nothing."""

import os
import posixpath
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from felloe.bundle.draft import Draft
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.watching.company import choose_company
from felloe.bundle.watching.flags import FlagWriter
from felloe.bundle.watching.trial import Outcome, Trial
from felloe.bundle.watching.usage import Ownership, Usage, Use
from felloe.cleanroom import (
    CodeToRun,
    HostView,
    Observation,
    Room,
    check_fits,
    host_view,
    interpreter_for,
    open_room,
    report_outcome,
    report_unwatched,
)
from felloe.errors import DefectError, Error
from felloe.findings import Finding, codes
from felloe.platforms import InstalledGraph, OnDisk, Reason, Site, host_platform
from felloe.platforms.built_in_paths import is_shared_folder
from felloe.settings import unused_patterns
from felloe.wheel import Plan

_MOST_LISTED = 6
_LINES_SHOWN = 15


def bundle_watched(
    plan: Plan,
    make_draft: Callable[[BundleOptions], Draft],
    read_wheel: Callable[[Path], Plan],
    options: BundleOptions,
) -> Draft:
    """Return a draft that holds all that the code uses, and on which the code passes in the clean room.

    Raises `Error` if the code fails on the wheel as it was built, and `DefectError` if it does on the draft.
    """
    return _Rounds(plan, make_draft, read_wheel, options).finish()


class _Rounds:
    """Adds flags until the run is whole. The flags alone decide the wheel, so they can replace the run."""

    def __init__(
        self,
        plan: Plan,
        make_draft: Callable[[BundleOptions], Draft],
        read_wheel: Callable[[Path], Plan],
        options: BundleOptions,
    ) -> None:
        self._interpreter = interpreter_for(options.python)
        check_fits(self._interpreter, plan.name)
        self._make_draft = make_draft
        self._read_wheel = read_wheel
        self._options = options
        self._code = CodeToRun(imports=options.imports, statements=options.run, timeout=options.timeout)
        self._first_draft = make_draft(options)
        self._view = self._view_for(self._first_draft)
        self._first, self._ownership, self._usage = self._run_as_built(plan)
        self._writer = FlagWriter(self._first_draft, self._ownership)
        self._through_prefix: set[Use] = set()
        self._variables: dict[str, str] = {}
        self._shared: list[str] = []

    def finish(self) -> Draft:
        """Return the first draft that is whole. Each round makes one change, and none makes it twice."""
        while True:
            draft = self._draft()
            with self._clean_room(draft) as room:
                trial = Trial(draft, room, self._code, self._usage.own)
                outcome = trial.run({})
                if outcome.is_whole:
                    return self._with_report(draft, outcome.observation)
                has_changed = (
                    self._add_reopened(outcome)
                    or self._add_variables(trial, outcome)
                    or self._hand_back(outcome)
                    or self._go_through_prefix(outcome)
                )
                if not has_changed:
                    raise self._not_whole(draft, outcome)

    # The first run

    def _view_for(self, draft: Draft) -> HostView:
        graph = draft.graph
        platform = graph.platform if graph.plan.host_binaries() else host_platform()
        excluded = parse_globs(self._options, platform).excluded
        site = Site([graph.plan], graph.site.providers)
        return host_view(self._interpreter, InstalledGraph(site, platform, graph.catalog, excluded))

    def _run_as_built(self, plan: Plan) -> tuple[Observation, Ownership, Usage]:
        draft = self._first_draft
        company = choose_company(draft.plan, self._interpreter, self._options, self._read_wheel)
        # The loader cannot read a wheel, so an SDK that is given as wheels is installed too.
        sdk_wheels = {
            root: wheel
            for root, wheel in self._mounted(draft).items()
            if all(wheel is not other for other in company.plans)
        }
        plans = [*sdk_wheels.values(), *company.plans, plan]
        with open_room(self._interpreter, self._view, plans, company.borrowed) as room:
            in_sdk_wheels = {}
            for root, wheel in sdk_wheels.items():
                for member in wheel.entries:
                    installed, source = room.environment.path_of(wheel, member), f"{root}/{member}"
                    in_sdk_wheels[installed] = source
                    in_sdk_wheels.setdefault(posixpath.dirname(installed), posixpath.dirname(source))
            in_sdk_wheels.pop(str(room.environment.packages), None)
            installed_at = {source: installed for installed, source in in_sdk_wheels.items()}
            folders = [
                posixpath.dirname(installed_at.get(path, path)) for path in _found_through_flags(draft)
            ]
            for wheel in company.plans:
                for node in draft.graph.provided():
                    if node.plan is wheel:
                        folders.append(posixpath.dirname(room.environment.path_of(wheel, node.path)))
            observation = room.run_as_user(self._code, list(dict.fromkeys(folders)))
            if not observation.has_passed:
                hint = "make it pass here first; --python and --with give it the packages that it imports"
                raise Error(self._failure("the code fails on the wheel as it was built", observation), hint)
            ownership = Ownership(draft, self._options.run, in_sdk_wheels)
            usage = ownership.sort(observation, str(room.folder))
            usage.machines = [path for path in usage.machines if not room.view.shows(path)]
            return observation, ownership, usage

    def _mounted(self, draft: Draft) -> dict[str, Plan]:
        """Return the wheels that were given as an SDK or a folder of libraries, by their real paths."""
        paths = [*map(Path, self._options.add_path), *(sdk.root for sdk in draft.sources.sdks.flagged)]
        wheels = [path for path in paths if path.is_file()]
        return {os.path.realpath(path): self._read_wheel(path) for path in wheels}

    # One draft

    def _added_flags(self) -> dict[str, tuple[str, ...]]:
        set_env = []
        for name, value in self._variables.items():
            set_env.append(f"{name}={self._writer.spell(value.rstrip('/'))}{'/' * value.endswith('/')}")
        return {
            "include": tuple(self._writer.includes(self._usage.own, self._through_prefix)),
            "set_env": tuple(set_env),
            "share_env": tuple(self._shared),
        }

    def _draft(self) -> Draft:
        added = self._added_flags()
        if not any(added.values()):
            return self._first_draft
        joined = {key: (*getattr(self._options, key), *values) for key, values in added.items()}
        return self._make_draft(structs.replace(self._options, **joined))

    @contextmanager
    def _clean_room(self, draft: Draft) -> Iterator[Room]:
        usage = self._usage
        kept = [*(use.path for use in usage.own), *(node.location for node in draft.graph.copies())]
        shown = []
        for path in (*usage.machines, *usage.users, *usage.declared):
            holds_ours = any(each.startswith(f"{os.path.realpath(path)}/") for each in kept)
            if not holds_ours and not is_shared_folder(path):
                shown.append(os.path.normpath(path))
        company = choose_company(draft.plan, self._interpreter, self._options, self._read_wheel)
        view = self._view.with_paths(shown)
        with open_room(self._interpreter, view, [*company.plans, draft.plan], company.borrowed) as room:
            yield room

    # What a round may change

    def _add_reopened(self, outcome: Outcome) -> bool:
        """Add the libraries that are opened by a name under which the first run had loaded them already."""
        loaded = {}
        for request in self._first.requests:
            if (
                request.path
                and self._first_draft.sources.files.lookup(request.path) in self._first_draft.graph.edges
            ):
                loaded[posixpath.basename(request.name)] = request.path
        new = []
        for request in outcome.observation.requests:
            if request.by_dlopen and not request.path and request.name in loaded:
                use = Use(loaded[request.name], opened_as=request.name)
                if use not in self._usage.own:
                    new.append(use)
        self._usage.own += dict.fromkeys(new)
        return bool(new)

    def _add_variables(self, trial: Trial, outcome: Outcome) -> bool:
        """A variable that is found again has not worked under a name of the wheel's own."""
        has_changed = False
        for name, value in trial.find_variables(outcome).items():
            if name not in self._variables and name not in self._options.variables():
                self._variables[name] = value
                has_changed = True
            elif name not in self._shared:
                self._shared.append(name)
                has_changed = True
        return has_changed

    def _hand_back(self, outcome: Outcome) -> bool:
        """Take for the user's own the files that the run asks for by a path which nothing bundled holds."""
        asked = {}
        for access in outcome.observation.watched.accesses:
            if access.state == "host":
                asked[os.path.realpath(access.path)] = os.path.normpath(access.path)
        has_changed = False
        for use in outcome.unmet:
            spelled = asked.get(os.path.realpath(use.path))
            if spelled and not use.opened_as and not self._ownership.is_built_in(spelled):
                self._usage.own.remove(use)
                self._usage.machines.append(spelled)
                has_changed = True
        return has_changed

    def _go_through_prefix(self, outcome: Outcome) -> bool:
        """Give the wheel the libraries' prefix, for one that climbs to it or has a variable that names it."""
        before = self._added_flags()
        self._through_prefix.update(outcome.unmet)
        return self._added_flags() != before

    # Reporting

    def _with_report(self, draft: Draft, last: Observation) -> Draft:
        usage = self._usage
        findings = [*report_unwatched(self._first), *report_unwatched(last)]
        if usage.machines:
            message = f"the run used {_listed(usage.machines)}, which nothing shows to be a bundled library's"
            hint = (
                "users' machines need them: confirm that with --exclude PATH, or bundle them with --include"
            )
            findings.append(codes.LEFT_TO_MACHINE.at("", message, hint))
        if usage.private:
            message = f"the run read {_listed(usage.private)}, and passes without; no setting is ever bundled"
            hint = "check that the results do not depend on them"
            findings.append(codes.LEFT_TO_MACHINE.at("", message, hint))
        assumptions = []
        if usage.users:
            assumptions.append(f"what the code names is your own, and stays out: {_listed(usage.users)}")
        flags: list[str] = []
        for key, values in self._added_flags().items():
            for value in values:
                flags += [f"--{key.replace('_', '-')}", value]

        excluded = parse_globs(self._options, draft.graph.platform).excluded
        # A glob that matched nothing in the graph may have matched a file of the run.
        patterns = tuple(match.pattern for match in excluded.matching(*usage.declared))
        disproved = set(unused_patterns([replace(excluded, patterns=patterns)], ()))
        kept = tuple(finding for finding in draft.plan.findings if finding not in disproved)
        return replace(
            draft,
            plan=replace(draft.plan, findings=kept).with_findings(findings),
            moved=(*draft.moved, *(use.path for use in usage.own)),
            flags=tuple(flags),
            assumptions=tuple(assumptions),
        )

    def _not_whole(self, draft: Draft, outcome: Outcome) -> DefectError:
        heading = f"{draft.plan.name} does not run as it did before bundling, so it was not written"
        findings: list[Finding] = []
        hint = "run `felloe bundle` with no --import and --run, and then `felloe verify` with them"
        folders = set()
        for use in outcome.unmet:
            if posixpath.dirname(use.path) not in folders:
                folders.add(posixpath.dirname(use.path))
                hint = (
                    "name the variable that moves it with --set-env NAME=PATH, or pass "
                    f"--exclude {shlex.quote(outcome.unmet[0].path)} if users' machines have it"
                )
                message = f"it used {use.path}, and does not find the copy; no variable seems to move it"
                findings.append(codes.FILE_ON_HOST.at("", message, hint))
        if self._usage.private and not outcome.unmet:
            hint = f"if users' machines have it, pass --exclude {shlex.quote(self._usage.private[0])}"
            message = f"it used {_listed(self._usage.private)}, and no home or settings folder is bundled"
            findings.append(codes.FILE_ON_HOST.at("", message, hint))
        lines = [heading, *(f"  [{finding.code}] {finding.message}" for finding in findings[:_MOST_LISTED])]
        findings += report_outcome(outcome.observation, self._code)
        return DefectError(self._failure("\n".join(lines), outcome.observation), hint, findings=findings)

    def _failure(self, heading: str, observation: Observation) -> str:
        lines = [heading]
        lines += [f"  [{each.code}] {each.message}" for each in report_outcome(observation, self._code)]
        lines += [f"  | {line}" for line in observation.watched.output.splitlines()[-_LINES_SHOWN:]]
        return "\n".join(lines)


def _found_through_flags(draft: Draft) -> Iterator[str]:
    """Yield the paths of the needed libraries that felloe found, and that the loader would not find."""
    graph, search = draft.graph, draft.sources.search
    for edge in graph.all_edges():
        if not isinstance(edge.target, OnDisk) or (
            edge.reason is Reason.OPENED and edge.target in graph.routes
        ):
            continue
        path = graph.loaded[edge.target].path
        is_in_a_wheel = not os.path.exists(path)
        is_found = search.on_search_path(edge.name, graph.loaded[edge.needer]) or search.is_system_folder(
            path
        )
        if is_in_a_wheel or not is_found:
            yield path
    for node in graph.included.values():
        if isinstance(node, OnDisk) and not search.is_system_folder(graph.loaded[node].path):
            yield graph.loaded[node].path


def _listed(paths: Sequence[str]) -> str:
    ordered = list(dict.fromkeys(map(os.path.normpath, paths)))
    text = ", ".join(ordered[:_MOST_LISTED])
    if len(ordered) > _MOST_LISTED:
        text += f" and {len(ordered) - _MOST_LISTED} more"
    return text

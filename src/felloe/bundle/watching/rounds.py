"""The rounds from a run of the wheel as it was built to a draft on which the same run misses nothing."""

import os
import posixpath
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path

from msgspec import structs

from felloe.bundle.draft import Draft
from felloe.bundle.layout import placed_files
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.variables import path_in_wheel
from felloe.bundle.watching.company import Company, choose_company
from felloe.bundle.watching.first_run import run_as_built
from felloe.bundle.watching.flags import FlagWriter
from felloe.bundle.watching.reporting import describe_change, list_users_own, refusal, report_left_out
from felloe.bundle.watching.trial import Outcome, Trial
from felloe.bundle.watching.usage import Use
from felloe.cleanroom import (
    CodeToRun,
    HostView,
    Room,
    check_fits,
    host_view,
    interpreter_for,
    open_room,
    report_unwatched,
)
from felloe.environment import Interpreter
from felloe.platforms import InstalledGraph, Site, host_platform
from felloe.platforms.built_in_paths import is_shared_folder
from felloe.settings import unused_patterns
from felloe.wheel import Plan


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


@dataclass(frozen=True, slots=True)
class _Choices:
    """What the rounds have decided so far, besides which files to add."""

    # Each variable with a path of this machine.
    variables: tuple[tuple[str, str], ...] = ()
    shared: tuple[str, ...] = ()
    # Files that the wheel holds at their path from the prefix, and not just from their library.
    through_prefix: tuple[Use, ...] = ()
    # Libraries that came with their folder, and were left out as faulty though the run needs them.
    named: tuple[Use, ...] = ()
    # Libraries that look for their own file's name among the loaded ones.
    kept_names: tuple[str, ...] = ()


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
        self._plain = make_draft(options)
        view = _view_for(self._plain, self._interpreter)
        company = self._company(self._plain)
        self._first = run_as_built(
            plan, self._plain, self._code, self._interpreter, view, company, read_wheel
        )
        self._usage = self._first.usage
        self._writer = FlagWriter(self._plain, self._first.ownership)
        self._choices = _Choices()

    def finish(self) -> Draft:
        """Return the first draft that is whole. No change is made twice, so the rounds end."""
        draft, outcome = self._settle()
        while not outcome.is_whole:
            better = self._experiment(outcome)
            if better is None and not self._hand_back(outcome):
                raise refusal(draft, outcome, self._usage, self._code)
            draft, outcome = better or self._settle()
        return self._with_report(draft, outcome)

    def _settle(self) -> tuple[Draft, Outcome]:
        """Return a draft and its run, once no further name or variable helps."""
        while True:
            draft = self._draft()
            with self._clean_room(draft) as room:
                trial = Trial(draft, room, self._code, self._usage.own)
                outcome = trial.run({})
                has_changed = not outcome.is_whole and (
                    self._add_reopened(outcome)
                    or self._name_left_out(draft, outcome)
                    or self._add_variables(trial, outcome)
                )
                if outcome.is_whole:
                    return self._compared(draft, trial, outcome), outcome
                if not has_changed:
                    return draft, outcome

    def _compared(self, draft: Draft, trial: Trial, outcome: Outcome) -> Draft:
        """Return a whole draft, with a warning if its output is new. Raises if a setting is the cause."""
        change = describe_change(self._first.observation, outcome.observation)
        findings = [change] if change and trial.is_steady(outcome) else []
        if trial.depends_on(self._left_out(draft, self._usage.private), outcome):
            raise refusal(draft, outcome, self._usage, self._code)
        return replace(draft, plan=draft.plan.with_findings(findings))

    def _experiment(self, outcome: Outcome) -> tuple[Draft, Outcome] | None:
        """Try another layout and other names. Keep the first change with which the run misses less."""
        before, flags = self._choices, self._added_flags()
        graph = self._plain.graph
        self_locating = [escape(graph.label(node)) for node in graph.copies() if node.binary.locates_itself]
        experiments = (
            replace(before, kept_names=tuple(self_locating)),
            replace(before, through_prefix=(*before.through_prefix, *outcome.unmet)),
        )
        for choices in experiments:
            self._choices = choices
            if outcome.unmet and self._added_flags() != flags:
                draft, after = self._settle()
                if len(after.unmet) < len(outcome.unmet):
                    return draft, after
        self._choices = before
        return None

    def _add_reopened(self, outcome: Outcome) -> bool:
        """Add the libraries that the first run had loaded by a name which now finds nothing.

        One may be opened after it was linked, or be promised by the tag and absent from this system.
        """
        loaded = {}
        for request in self._first.observation.requests:
            name = posixpath.basename(request.name)
            is_bundled = (
                request.path and self._plain.sources.files.lookup(request.path) in self._plain.graph.edges
            )
            if is_bundled or (request.path and self._plain.graph.platform.is_system_library(name)):
                loaded[name] = request.path
        new = []
        for request in outcome.observation.requests:
            if not request.path and request.name in loaded:
                use = Use(loaded[request.name], "open", request.name)
                if use not in self._usage.own:
                    new.append(use)
        self._usage.own += dict.fromkeys(new)
        return bool(new)

    def _name_left_out(self, draft: Draft, outcome: Outcome) -> bool:
        """Insist on the libraries that the run opened, and that the draft lacks."""
        new = []
        for use in outcome.unmet:
            is_absent = draft.sources.files.lookup(use.path) not in draft.graph.edges
            if use.opened_as and is_absent and use not in self._choices.named:
                new.append(use)
        self._choices = replace(self._choices, named=(*self._choices.named, *new))
        return bool(new)

    def _add_variables(self, trial: Trial, outcome: Outcome) -> bool:
        """Add the variables that help. One that is found again has not worked under a name of the wheel's."""
        before = self._choices
        known = {*dict(before.variables), *self._options.variables()}
        for name, value in trial.find_variables(outcome).items():
            if name not in known:
                self._choices = replace(self._choices, variables=(*self._choices.variables, (name, value)))
            elif name not in before.shared:
                self._choices = replace(self._choices, shared=(*self._choices.shared, name))
        return self._choices != before

    def _hand_back(self, outcome: Outcome) -> bool:
        """Leave out the files that the run asks for by a path which nothing bundled holds: it was given."""
        asked = {}
        for access in outcome.observation.watched.accesses:
            if access.state == "host":
                asked[os.path.realpath(access.path)] = os.path.normpath(access.path)
        count = len(self._usage.own)
        for use in outcome.unmet:
            spelled = asked.get(os.path.realpath(use.path))
            if spelled and not use.opened_as and not self._first.ownership.is_built_in(spelled):
                self._usage.own.remove(use)
                self._usage.machines.append(spelled)
        return len(self._usage.own) < count

    def _added_flags(self) -> dict[str, tuple[str, ...]]:
        choices = self._choices
        set_env = []
        # The library reads all of a folder that its variable names.
        folders = [Use(value.rstrip("/"), "name") for _, value in choices.variables if os.path.isdir(value)]
        uses = [*folders, *self._usage.own]
        for name, value in choices.variables:
            slash = "/" if value.endswith("/") else ""
            set_env.append(f"{name}={self._writer.spell(value.rstrip('/'))}{slash}")
        return {
            "include": tuple(self._writer.includes(uses, choices.through_prefix, choices.named)),
            "set_env": tuple(set_env),
            "share_env": choices.shared,
            "no_mangle": choices.kept_names,
        }

    def _draft(self) -> Draft:
        added = self._added_flags()
        if not any(added.values()):
            return self._plain
        joined = {key: (*getattr(self._options, key), *values) for key, values in added.items()}
        return self._make_draft(structs.replace(self._options, **joined))

    def _left_out(self, draft: Draft, paths: list[str]) -> list[str]:
        """Return those of some files that a flag or their folder has not brought in after all."""
        placed = placed_files(draft.graph, draft.layout)
        return [path for path in paths if not path_in_wheel(os.path.realpath(path), placed)]

    def _company(self, draft: Draft) -> Company:
        return choose_company(draft.plan, self._interpreter, self._options, self._read_wheel)

    def _clean_room(self, draft: Draft) -> AbstractContextManager[Room]:
        """Open a room with the draft, that shows what was left to the machine and to the user."""
        usage = self._usage
        bundled = [*(use.path for use in usage.own), *(node.location for node in draft.graph.copies())]
        shown = []
        for path in (*usage.machines, *usage.users, *usage.declared):
            holds_bundled = any(each.startswith(f"{os.path.realpath(path)}/") for each in bundled)
            if not holds_bundled and not is_shared_folder(path):
                shown.append(os.path.normpath(path))
        company = self._company(draft)
        view = _view_for(draft, self._interpreter).with_paths(shown)
        return open_room(self._interpreter, view, [*company.plans, draft.plan], company.borrowed)

    def _with_report(self, draft: Draft, outcome: Outcome) -> Draft:
        usage = self._usage
        findings = [*report_unwatched(self._first.observation), *report_unwatched(outcome.observation)]
        findings += report_left_out(
            self._left_out(draft, usage.machines), self._left_out(draft, usage.private)
        )
        flags: list[str] = []
        for key, values in self._added_flags().items():
            for value in values:
                flags += [f"--{key.replace('_', '-')}", value]

        # A glob that matched nothing in the graph may have matched a file of the run.
        excluded = parse_globs(self._options, draft.graph.platform).excluded
        asked = [access.path for access in self._first.observation.watched.accesses]
        patterns = tuple(match.pattern for match in excluded.matching(*usage.declared, *asked))
        disproved = set(unused_patterns([replace(excluded, patterns=patterns)], ()))
        kept = tuple(finding for finding in draft.plan.findings if finding not in disproved)
        return replace(
            draft,
            plan=replace(draft.plan, findings=kept).with_findings(findings),
            moved=(*draft.moved, *(use.path for use in usage.own)),
            flags=tuple(flags),
            assumptions=tuple(list_users_own(usage)),
        )


def _view_for(draft: Draft, interpreter: Interpreter) -> HostView:
    graph = draft.graph
    # Code that is for any system runs on this one.
    platform = graph.platform if graph.plan.host_binaries() else host_platform()
    excluded = parse_globs(draft.options, platform).excluded
    # The wheel as built leads to what is excluded, and the draft has the copies.
    copies = {path: entry for path, entry in draft.plan.entries.items() if path not in graph.plan.entries}
    site = Site([graph.plan.with_entries(copies)], graph.site.providers)
    return host_view(interpreter, InstalledGraph(site, platform, graph.catalog, excluded))

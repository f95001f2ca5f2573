"""Running the user's imports and code in the environment, to settle what its files cannot."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from felloe.cleanroom import CodeToRun, report_in_place, report_outcome, run_in_place
from felloe.findings import Finding, codes
from felloe.platforms import Installed
from felloe.verify.audience import NOWHERE
from felloe.verify.environment.installed_set import InstalledSet
from felloe.verify.options import VerifyOptions
from felloe.verify.usage import DEFECTS, WANTS

# A run that passes shows that these do not fail the imports that it made.
_SETTLED = WANTS | DEFECTS | {codes.REQUIREMENT_CONFLICT, codes.FILE_CLASH, codes.BUILD_MISMATCH}


class Trial:
    """One run of the code of `--import` and `--run`."""

    def __init__(self, installed: InstalledSet, options: VerifyOptions) -> None:
        self._set = installed
        installation = installed.installation
        self._code = CodeToRun(imports=options.imports, statements=options.run, timeout=options.timeout)
        more_packages = None if installation.executable else installation.path
        self._observation = run_in_place(installation.interpreter.executable, self._code, more_packages)
        self.report = report_in_place(self._observation, installation.interpreter, installed.graph)
        self._opened: set[str] = set()
        self._refused: set[str] = set()
        for request in self._observation.requests:
            if request.path and request.by_dlopen:
                (self._opened if request.has_opened else self._refused).add(os.path.realpath(request.path))

    def outcome(self, known: Sequence[Finding]) -> Iterator[Finding]:
        """Report that the code failed, if it did, and the libraries that it names and `known` do not."""
        if self._observation.has_passed:
            return
        explained = "".join(finding.message for finding in known if finding.severity == "error")
        unfound: dict[str, str] = {}
        for request in self._observation.requests:
            is_named = request.name in self._observation.watched.output and "/" not in request.name
            if request.is_for_python_code and not request.path and is_named:
                # Of several versions, the first that code tries is the one that it likes best.
                unfound.setdefault(self._set.graph.platform.unversioned(request.name), request.name)
        names = [name for stem, name in unfound.items() if stem not in explained and stem.endswith(".so")]
        if names:
            yield codes.LIBRARY_MISSING.at("", f"the code failed to open these, {NOWHERE}:", details=names)
        for finding in report_outcome(self._observation, self._code):
            yield replace(finding, hint="") if finding.code == codes.RUN_FAILED else finding

    def settle(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        """Yield the findings as the run shows them: without those on files that loaded, and graded anew."""
        graph = self._set.graph
        loaded = set(graph.reachable(self._files_at(self._opened)))
        refused = set(graph.reachable(self._files_at(self._refused - self._opened))) - loaded
        for finding in findings:
            if finding.code not in _SETTLED and finding.code != codes.NOT_CHECKED:
                yield finding
                continue
            # That a file loads says nothing of what it opens later, or of another order of imports.
            is_about_loading = finding.code in (
                codes.LIBRARY_MISSING,
                codes.LIBRARY_OFF_PATH,
                codes.SYMBOL_MISSING,
                codes.NOT_CHECKED,
            )
            places = [
                place
                for place in finding.places
                if not is_about_loading or self._set.node_at(place) not in loaded
            ]
            if not places:
                continue
            finding = finding.about(places)
            if self._observation.has_passed:
                is_disproved = finding.severity == "error" and self._was_imported(finding)
                yield replace(finding, severity="warning") if is_disproved else finding
            elif self._is_named_in_failure(finding) and not refused.isdisjoint(self._set.nodes_of(finding)):
                yield replace(finding, severity="error")
            else:
                yield finding

    def _files_at(self, paths: set[str]) -> list[Installed]:
        return [node for node in self._set.judged if os.path.realpath(node.location) in paths]

    def _was_imported(self, finding: Finding) -> bool:
        """Return whether `--import` named a module of the package that a finding is about."""
        plan = self._set.plan_of(finding)
        starts = tuple(f"{name}." for name in self._set.flow.top_level_names(plan)) if plan else ()
        return any(f"{module}.".startswith(starts) for module in self._code.imports)

    def _is_named_in_failure(self, finding: Finding) -> bool:
        """Return whether the code's output names a finding's file, or a library that the file needs."""
        output = self._observation.watched.output
        for node in self._set.nodes_of(finding):
            lacked = [name for name in node.binary.needed if name in finding.message]
            if any(name in output for name in (node.name, *lacked)):
                return True
        return False

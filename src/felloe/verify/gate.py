"""The checks of a set, in the order in which they run, and how their findings become a report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from felloe.findings import Finding, Place, codes, in_order
from felloe.globs import Match, Patterns
from felloe.platforms import InstalledGraph, Source
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.settings import IgnoreList, unused_patterns
from felloe.verify.binaries import check_binaries, check_refusals
from felloe.verify.builds import check_builds
from felloe.verify.clashes import check_file_clashes, check_library_clashes
from felloe.verify.companions import check_companions, companion_names
from felloe.verify.gpu import check_site_coverage
from felloe.verify.loading import check_libraries
from felloe.verify.modules import check_modules
from felloe.verify.optional import soften_optional
from felloe.verify.options import VerifyOptions
from felloe.verify.report import join_causes, unused_ignores, without_ignored
from felloe.verify.symbols import check_symbols
from felloe.verify.unchecked import check_unread
from felloe.verify.usage import Usage
from felloe.verify.wheel_set import WheelSet


def check_linking(wheel_set: WheelSet) -> list[Finding]:
    """Report the libraries and symbols that will not be found."""
    findings = list(check_libraries(wheel_set))
    lacking_versions = {finding.place for finding in findings if finding.code == codes.SYMBOL_VERSION_MISSING}
    return [*findings, *check_symbols(wheel_set, lacking_versions), *check_companions(wheel_set)]


def check_contents_of_set(
    wheel_set: WheelSet, gpus: Sequence[GpuTarget], jobs: int | None
) -> Iterator[Finding]:
    """Report all else that holds for wheels and for installed packages alike. It follows `check_linking`."""
    graph = wheel_set.graph
    yield from check_modules(wheel_set)
    yield from check_binaries(wheel_set)
    yield from check_refusals(wheel_set)
    yield from check_library_clashes(wheel_set)
    if len(graph.site.plans) > 1 or wheel_set.python:
        yield from check_file_clashes(wheel_set)
        yield from wheel_set.requirements.check()
        yield from check_builds(wheel_set)
    if gpus:
        yield from check_site_coverage(graph.site, GpuRules(graph.catalog.profiles), gpus, jobs=jobs)
    yield from check_unread(wheel_set)


@dataclass
class Report:
    """Collects findings under the user's `--ignore`, `--optional` and `--exclude`."""

    options: VerifyOptions
    _kept: list[Finding] = field(default_factory=list)
    _seen: list[Finding] = field(default_factory=list)
    _matched: set[Match] = field(default_factory=set)
    _has_judged_a_set: bool = False

    def __post_init__(self) -> None:
        self._ignored = IgnoreList(self.options.ignore)

    def sift(self, findings: Iterable[Finding], wheel_set: WheelSet | None = None) -> list[Finding]:
        """Return the findings that are not ignored, with those about a set's optional files made milder."""
        findings = list(findings)
        self._seen += findings
        kept = list(without_ignored(findings, self._ignored))
        if wheel_set is None:
            return kept
        self._has_judged_a_set = True
        graph = wheel_set.graph
        optional = Patterns("--optional", self.options.optional, graph.excluded.ignore_case)
        declared = []
        for node in wheel_set.judged:
            matches = optional.matching(node.path, str(Place(node.path, node.plan.name.project)))
            if matches:
                declared.append(node)
                self._matched |= matches
        if graph.excluded:
            self.mark_asked(graph, _asked_names(wheel_set))
        return list(soften_optional(kept, wheel_set, Usage(wheel_set, declared)))

    def mark_asked(self, graph: InstalledGraph, names: Iterable[str]) -> None:
        """Count the `--exclude` globs that match these names as used."""
        self._matched |= graph.excluded.matching(*names)

    def add(self, findings: Iterable[Finding]) -> None:
        """Add sifted findings."""
        self._kept += findings

    def finish(self) -> tuple[tuple[Finding, ...], bool]:
        """Return one finding for each cause, and whether they allow a pass."""
        unused: list[Finding] = []
        if self._has_judged_a_set:
            flags = Patterns("--exclude", self.options.exclude), Patterns("--optional", self.options.optional)
            unused += unused_patterns(flags, self._matched)
            unused += unused_ignores([*self._seen, *unused], self._ignored)
        kept = [*self._kept, *without_ignored(unused, self._ignored)]
        findings = in_order(join_causes(dict.fromkeys(kept)))
        failing = ("error", "warning") if self.options.strict else ("error",)
        return findings, not any(finding.severity in failing for finding in findings)


def _asked_names(wheel_set: WheelSet) -> list[str]:
    """Return every name in the set's files that `--exclude` may have been given for."""
    names = [edge.name for edge in wheel_set.graph.all_edges() if edge.source is Source.EXCLUDED]
    return [*names, *companion_names(wheel_set)]

"""What `felloe verify` returns, and how findings get there: some are ignored, softened or joined."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from felloe.findings import Finding, Place, Severity, codes, in_order
from felloe.globs import Match, Patterns
from felloe.platforms import InstalledGraph, Source
from felloe.settings import IgnoreList, unused_patterns
from felloe.verify.companions import companion_names
from felloe.verify.optional import soften_optional
from felloe.verify.options import VerifyOptions
from felloe.verify.usage import Usage
from felloe.verify.wheel_set import WheelSet

if TYPE_CHECKING:
    from felloe.cleanroom import RunReport

# What these codes say of one file they often say of many, for one reason.
_JOINED_BY_MESSAGE = frozenset(
    {
        codes.ABI3_VIOLATION,
        codes.COMPANION_MISSING,
        codes.EXECUTABLE_STACK,
        codes.GPU_NOT_COVERED,
        codes.GPU_UNKNOWN,
        codes.ISA_LEVEL,
        codes.LIBRARY_MISSING,
        codes.LIBRARY_OFF_PATH,
        codes.LOAD_REFUSED,
        codes.MSVC_RUNTIME_OLD,
        codes.NEEDS_LIBPYTHON,
        codes.NOT_CHECKED,
        codes.NUMPY_ABI,
        codes.OPENS_UNBUNDLED,
        codes.PAGE_SIZE,
        codes.REQUIREMENT_MISSING,
        codes.SEARCH_PATH_LEAK,
        codes.SYMBOL_MISSING,
        codes.SYMBOL_VERSION_MISSING,
        codes.WRONG_PYTHON,
    }
)


@dataclass(frozen=True, slots=True, kw_only=True)
class EnvironmentSummary:
    """What a maintainer needs to know about an installed environment."""

    path: str
    # Such as "Python 3.12", and the platform tag that suits it best.
    python: str
    platform: str
    package_count: int
    # The installed frameworks, such as "torch 2.14.1 for CUDA 13.0".
    frameworks: tuple[str, ...]
    # The GPUs whose code was looked for: those of `--gpu`, or else this machine's.
    gpus: tuple[str, ...]
    # The packages that have errors.
    failed_packages: tuple[str, ...]
    # Lines for the shell that mend the environment. Those that start with # explain.
    remedies: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    """The findings about some wheels, or about an installed environment."""

    findings: tuple[Finding, ...]
    # No error was found; with `strict`, no warning either.
    passed: bool
    # What happened, if code was run.
    trial: "RunReport | None" = None
    environment: EnvironmentSummary | None = None


class Reporter:
    """Collects findings under the user's `--ignore`, `--optional` and `--exclude`."""

    def __init__(self, options: VerifyOptions) -> None:
        self._options = options
        self._ignored = IgnoreList(options.ignore)
        self._kept: list[Finding] = []
        # With the ignored ones, to tell which entries of `--ignore` were of use.
        self._seen: list[Finding] = []
        self._matched: set[Match] = set()
        self._has_judged_a_set = False

    def sift(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings that are not ignored."""
        findings = list(findings)
        self._seen += findings
        return list(_without_ignored(findings, self._ignored))

    def sift_set(self, findings: Iterable[Finding], wheel_set: WheelSet) -> tuple[list[Finding], Usage]:
        """Like `sift`, with the findings about optional files made milder. Also returns which those are."""
        kept = self.sift(findings)
        self._has_judged_a_set = True
        graph = wheel_set.graph
        optional = Patterns("--optional", self._options.optional, graph.excluded.ignore_case)
        declared = []
        for node in wheel_set.judged:
            with_project = Place(node.path, node.plan.name.project)
            matches = optional.matching(node.path, str(with_project))
            if matches:
                declared.append(node)
                self._matched |= matches
        if graph.excluded:
            self.mark_asked(
                graph, [edge.name for edge in graph.all_edges() if edge.source is Source.EXCLUDED]
            )
            self.mark_asked(graph, companion_names(wheel_set))
        usage = Usage(wheel_set, kept, declared)
        return list(soften_optional(kept, wheel_set, usage)), usage

    def mark_asked(self, graph: InstalledGraph, names: Iterable[str]) -> None:
        """Count the `--exclude` globs that match these names as used."""
        self._matched |= graph.excluded.matching(*names)

    def add(self, findings: Iterable[Finding]) -> None:
        """Add sifted findings."""
        self._kept += findings

    def finish(self) -> Verification:
        """Return one finding for each cause, and whether they allow a pass."""
        options = self._options
        unused: list[Finding] = []
        if self._has_judged_a_set:
            flags = Patterns("--exclude", options.exclude), Patterns("--optional", options.optional)
            unused += unused_patterns(flags, self._matched)
            unused += _unused_ignores([*self._seen, *unused], self._ignored)
        kept = [*self._kept, *_without_ignored(unused, self._ignored)]
        findings = in_order(join_causes(dict.fromkeys(kept)))
        failing = ("error", "warning") if options.strict else ("error",)
        has_failed = any(finding.severity in failing for finding in findings)
        return Verification(findings=findings, passed=not has_failed)


def _without_ignored(findings: Iterable[Finding], ignored: IgnoreList) -> Iterator[Finding]:
    """Yield the findings without the files that are ignored, unless none is left."""
    for finding in findings:
        places = [place for place in finding.places if not ignored.covers(finding.code, place)]
        if places:
            yield finding.about(places)


def _unused_ignores(findings: Iterable[Finding], ignored: IgnoreList) -> Iterator[Finding]:
    """Report the entries of `--ignore` that cover none of `findings`."""
    for entry in ignored.unused(findings):
        # A bare code states a policy, which holds for wheels that do not draw the finding too.
        severity: Severity = "warning" if ":" in entry else "note"
        message = f"--ignore {entry} matched nothing"
        yield codes.PATTERN_UNUSED.at("", message, "remove it, or correct its glob", severity=severity)


def join_causes(findings: Iterable[Finding]) -> list[Finding]:
    """Return one finding for each cause, with all its files and details."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(_cause(finding), []).append(finding)
    joined = []
    for group in groups.values():
        places: list[Place] = []
        details: list[str] = []
        for finding in group:
            places += finding.places
            details += finding.details
        first = group[0].reworded(group[0].heading, dict.fromkeys(details))
        joined.append(first.about(list(dict.fromkeys(places))))
    return joined


def _cause(finding: Finding) -> object:
    if finding.code == codes.TAG_NOT_EARNED:
        # Each file names other symbols, and one tag is too old for them all.
        return finding.code, finding.severity, finding.project, finding.hint
    if finding.code in _JOINED_BY_MESSAGE:
        return finding.code, finding.severity, finding.project, finding.heading, finding.hint
    return finding

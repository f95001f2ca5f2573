"""From the checks' findings to those that are reported: ignoring some, and joining those of one cause."""

from collections.abc import Iterable, Iterator

from felloe.findings import Finding, Place, Severity, codes
from felloe.settings import IgnoreList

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
        codes.OPENS_UNBUNDLED,
        codes.PAGE_SIZE,
        codes.REQUIREMENT_MISSING,
        codes.SEARCH_PATH_LEAK,
        codes.SYMBOL_MISSING,
        codes.SYMBOL_VERSION_MISSING,
        codes.WRONG_PYTHON,
    }
)


def without_ignored(findings: Iterable[Finding], ignored: IgnoreList) -> Iterator[Finding]:
    """Yield the findings without the files that are ignored, unless none is left."""
    for finding in findings:
        places = [place for place in finding.places if not ignored.covers(finding.code, place)]
        if places:
            yield finding.about(places)


def unused_ignores(findings: Iterable[Finding], ignored: IgnoreList) -> Iterator[Finding]:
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

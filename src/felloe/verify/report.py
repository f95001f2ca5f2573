"""From the checks' findings to those that are reported: ignoring some, and joining those of one cause."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from felloe.findings import Finding, Severity, codes
from felloe.settings import IgnoreList

_DETAIL = "\n    "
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


def with_details(heading: str, details: Iterable[str]) -> str:
    """Return a message with one detail a line. Findings that share a heading are joined."""
    return _DETAIL.join([heading, *details])


def split_details(message: str) -> tuple[str, list[str]]:
    """Return the heading and the details of a message."""
    heading, *details = message.split(_DETAIL)
    return heading, details


def files_of(finding: Finding) -> tuple[str, ...]:
    """Return every file that a finding concerns."""
    return finding.files or (finding.path,)


def for_files(finding: Finding, files: Sequence[str]) -> Finding:
    """Return the finding as one about `files`."""
    return replace(finding, path=files[0], files=tuple(files) if len(files) > 1 else ())


def without_ignored(findings: Iterable[Finding], ignored: IgnoreList) -> Iterator[Finding]:
    """Yield the findings without the files that are ignored, unless none is left."""
    for finding in findings:
        files = [path for path in files_of(finding) if not ignored.covers(finding.code, path)]
        if files:
            yield for_files(finding, files)


def unused_ignores(findings: Iterable[Finding], ignored: IgnoreList) -> Iterator[Finding]:
    """Report the entries of `--ignore` that cover none of `findings`."""
    one_a_file = [replace(finding, path=path) for finding in findings for path in files_of(finding)]
    for entry in ignored.unused(one_a_file):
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
        files = dict.fromkeys(path for finding in group for path in files_of(finding))
        details = dict.fromkeys(each for finding in group for each in split_details(finding.message)[1])
        message = with_details(split_details(group[0].message)[0], details)
        joined.append(for_files(replace(group[0], message=message), list(files)))
    return joined


def _cause(finding: Finding) -> object:
    project = finding.path.rpartition(":")[0]
    if finding.code == codes.TAG_NOT_EARNED:
        # Each file names other symbols, and one tag is too old for them all.
        return finding.code, finding.severity, project, finding.hint
    if finding.code in _JOINED_BY_MESSAGE:
        return finding.code, finding.severity, project, split_details(finding.message)[0], finding.hint
    return finding

"""Judging the faults of optional libraries more mildly than those that fail an import."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Installed, Source
from felloe.verify.usage import Optionality, Usage
from felloe.verify.wheel_set import WheelSet

# These say that a file lacks something which its user may well supply.
_WANTS = frozenset(
    {
        codes.COMPANION_MISSING,
        codes.DATA_MISSING,
        codes.LIBRARY_FROM_REQUIREMENT,
        codes.LIBRARY_MISSING,
        codes.LIBRARY_OFF_PATH,
        codes.MSVC_RUNTIME_MISSING,
        codes.REQUIREMENT_MISSING,
        codes.SYMBOL_MISSING,
    }
)
# These say that it is broken for everybody.
_DEFECTS = frozenset(
    {
        codes.COMPANION_RENAMED,
        codes.LIBRARY_CLASH,
        codes.LOAD_REFUSED,
        codes.MODULE_INIT_MISSING,
        codes.SYMBOL_VERSION_MISSING,
        codes.VERSION_NEED_ORPHANED,
        codes.WRONG_PYTHON,
    }
)
# These hold for every file that may be used, however late.
_PROMISES = frozenset({codes.GPU_NOT_COVERED, codes.TAG_NOT_EARNED, codes.ISA_LEVEL})
_HINT = "nothing fails until it is used; --optional marks it as meant to be so"


def soften_optional(findings: Sequence[Finding], wheel_set: WheelSet, usage: Usage) -> Iterator[Finding]:
    """Yield the findings, with those about optional libraries as notes or warnings that say why."""
    nodes = {wheel_set.graph.place(node): node for node in wheel_set.judged}
    # The files that cannot load, under "", and those that break each promise.
    failing: dict[str, set[Installed]] = {}
    for finding in findings:
        if finding.severity == "error":
            failing.setdefault(_kind(finding), set()).update(
                nodes[path] for path in finding.places if path in nodes
            )
    for finding in findings:
        if finding.severity == "note" or finding.code not in _WANTS | _DEFECTS | _PROMISES:
            yield finding
            continue
        broken = failing.get(_kind(finding), set())
        by_verdict: dict[tuple[Optionality, Severity] | None, list[Place]] = {}
        for path in finding.places:
            verdict = _verdict(finding, nodes[path], usage, broken) if path in nodes else None
            by_verdict.setdefault(verdict, []).append(path)
        for verdict, paths in by_verdict.items():
            part = finding.about(paths)
            yield _softened(part, wheel_set, nodes[paths[0]], *verdict) if verdict else part


def _kind(finding: Finding) -> str:
    return finding.code if finding.code in _PROMISES else ""


def _verdict(
    finding: Finding, node: Installed, usage: Usage, broken: set[Installed]
) -> tuple[Optionality, Severity] | None:
    """Return why a file is optional and how grave the finding then is, or None if it stands."""
    try:
        reason = usage.why_optional(node)
    except FormatError:
        # Symbols that cannot be read are no evidence.
        return None
    if reason is None:
        return None
    if reason is Optionality.DECLARED:
        return reason, "note"
    if finding.code in _PROMISES:
        # Only another variant that keeps the promise helps.
        if reason is not Optionality.VARIANT or broken.issuperset(usage.variants(node)):
            return None
        return reason, "note" if finding.code == codes.GPU_NOT_COVERED else "warning"
    if finding.severity == "warning":
        return reason, "note"
    # Whatever opens a plug-in may define its symbols, with libraries that need not be in the set.
    if finding.code == codes.SYMBOL_MISSING and usage.is_plug_in(node):
        return Optionality.PLUG_IN, "note"
    has_no_working_variant = bool(usage.variants(node)) and broken.issuperset(usage.variants(node))
    if finding.code in _DEFECTS or reason is Optionality.ON_DEMAND or has_no_working_variant:
        return reason, "warning"
    return reason, "warning" if finding.code == codes.SYMBOL_MISSING else "note"


def _softened(
    finding: Finding, wheel_set: WheelSet, node: Installed, reason: Optionality, severity: Severity
) -> Finding:
    if finding.code == codes.LIBRARY_MISSING:
        # All that a wheel's optional libraries lack is then joined into one finding.
        names = [edge.name for edge in wheel_set.graph.edges[node] if edge.source is Source.MISSING]
        heading = f"it is {reason.value}, and loads only where the user has:"
        hint = "" if reason is Optionality.DECLARED else _HINT
        return replace(finding, severity=severity, hint=hint).reworded(heading, names)
    heading = f"it is {reason.value}; {finding.heading}"
    return replace(finding, severity=severity).reworded(heading, finding.details)

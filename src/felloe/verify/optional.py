"""Judging the faults of optional binaries more mildly."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Installed, Source
from felloe.verify.usage import DEFECTS, WANTS, Optionality, Usage
from felloe.verify.wheel_set import WheelSet

# These hold for every file that may be used, however late.
_PROMISES = frozenset({codes.GPU_NOT_COVERED, codes.TAG_NOT_EARNED, codes.ISA_LEVEL})
_HINT = "nothing fails until it is used; --optional marks it as meant to be so"
_NAMED_BY_CODE = (Optionality.SUBMODULE, Optionality.ON_DEMAND, Optionality.FORGIVEN)

Verdict = tuple[Optionality, Severity]


def soften_optional(findings: Sequence[Finding], wheel_set: WheelSet, usage: Usage) -> Iterator[Finding]:
    """Yield the findings, with those about optional binaries as notes or warnings that say why."""
    breaking: dict[str, set[Installed]] = {}
    for finding in findings:
        if finding.severity == "error" and finding.code in _PROMISES:
            breaking.setdefault(finding.code, set()).update(wheel_set.nodes_of(finding))
    breakers = {code: frozenset(files) for code, files in breaking.items()}
    for finding in findings:
        if finding.severity == "note" or finding.code not in WANTS | DEFECTS | _PROMISES:
            yield finding
            continue
        by_verdict: dict[Verdict | None, list[Place]] = {}
        for place in finding.places:
            node = wheel_set.node_at(place)
            verdict = None
            if node:
                verdict = _verdict(finding, node, wheel_set, usage, breakers.get(finding.code, frozenset()))
            by_verdict.setdefault(verdict, []).append(place)
        for verdict, places in by_verdict.items():
            part = finding.about(places)
            yield _softened(part, wheel_set, *verdict) if verdict else part


def _verdict(
    finding: Finding, node: Installed, wheel_set: WheelSet, usage: Usage, breakers: frozenset[Installed]
) -> Verdict | None:
    """Return why a file is optional and how grave the finding then is, or None if it stands.

    `breakers` are the files that break the same promise, if the finding is about one.
    """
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
        if reason is not Optionality.VARIANT or usage.variants.are_all_among(node, breakers):
            return None
        return reason, "note" if finding.code == codes.GPU_NOT_COVERED else "warning"
    if finding.severity == "warning":
        return reason, "note"
    # Whatever opens a plug-in may define its symbols, with libraries that need not be in the set.
    if finding.code == codes.SYMBOL_MISSING and usage.is_plug_in(node):
        return Optionality.PLUG_IN, "note"
    if finding.code in DEFECTS or finding.code == codes.SYMBOL_MISSING:
        return _defect_verdict(node, reason, wheel_set, usage)
    return reason, _severity_of_want(node, reason, wheel_set, usage)


def _defect_verdict(
    node: Installed, reason: Optionality, wheel_set: WheelSet, usage: Usage
) -> Verdict | None:
    counts_all = wheel_set.audience.counts_all_files
    if reason not in _NAMED_BY_CODE:
        return reason, "warning" if counts_all else "note"
    # No user can mend it, so a module that is shipped so never imports anywhere.
    if counts_all and any(map(wheel_set.is_module, usage.users_of(node))):
        return None
    # An extension of torch may import without its compiled code, and can then do nothing.
    is_the_purpose = counts_all or bool(wheel_set.graph.frameworks_of(node))
    if is_the_purpose and not usage.has_library_in_use(node.plan):
        return None
    return reason, "warning"


def _severity_of_want(node: Installed, reason: Optionality, wheel_set: WheelSet, usage: Usage) -> Severity:
    if reason is Optionality.FORGIVEN:
        return "warning" if wheel_set.audience.counts_all_files else "note"
    has_no_working_variant = usage.variants.has_any(node) and usage.variants.are_all_among(
        node, usage.unloadable
    )
    if has_no_working_variant:
        # If an import needs one of them, the one that lacks least has the error.
        is_reported = any(usage.why_optional(other) is None for other in usage.variants.of(node))
        is_of_note = wheel_set.audience.counts_all_files or usage.is_picked_by_code(node)
        return "warning" if is_of_note and not is_reported else "note"
    return "warning" if reason in _NAMED_BY_CODE else "note"


def _softened(finding: Finding, wheel_set: WheelSet, reason: Optionality, severity: Severity) -> Finding:
    if finding.code == codes.LIBRARY_MISSING:
        # All that a wheel's optional libraries lack is then joined into one finding.
        edges = wheel_set.graph.edges[wheel_set.nodes_of(finding)[0]]
        names = [edge.name for edge in edges if edge.source is Source.MISSING]
        heading = f"it is {reason.value}, and loads only where the user has:"
        hint = "" if reason is Optionality.DECLARED else _HINT
        return replace(finding, severity=severity, hint=hint).reworded(heading, names or finding.details)
    heading = f"it is {reason.value}; {finding.heading}"
    return replace(finding, severity=severity).reworded(heading, finding.details)

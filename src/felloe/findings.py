"""A defect or remark, reported as a value."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """`code` is stable across releases; `path` is the file it concerns, or empty."""

    code: str
    severity: Severity
    path: str
    message: str
    hint: str = ""


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Without repeats, and the gravest first."""
    return tuple(
        sorted(dict.fromkeys(findings), key=lambda finding: get_args(Severity).index(finding.severity))
    )

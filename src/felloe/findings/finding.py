"""A defect or remark, reported as a value."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from felloe.findings.code import Severity
from felloe.findings.registry import all_codes

# Programs may make findings with codes of their own, so only felloe's tests turn this check on.
_REGISTERED_ONLY = bool(os.environ.get("FELLOE_REGISTERED_CODES_ONLY"))


@dataclass(frozen=True, slots=True)
class Finding:
    """A defect or remark. `code` is stable across releases; `path` is the file it concerns, or empty."""

    code: str
    severity: Severity
    path: str
    message: str
    hint: str = ""
    # When one cause affects several files, all of them. `path` is then the first.
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if _REGISTERED_ONLY and self.code not in all_codes():
            raise AssertionError(f"the finding code {self.code!r} is not in felloe.findings.codes")

    @classmethod
    def of(cls, code: str, path: str, message: str, hint: str = "") -> "Finding":
        """Make a finding with the code's default severity."""
        return cls(code, all_codes()[code].severity, path, message, hint)


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the findings without repeats: errors, then warnings, then notes."""
    severities = get_args(Severity)
    distinct = dict.fromkeys(findings)
    return tuple(sorted(distinct, key=lambda finding: severities.index(finding.severity)))

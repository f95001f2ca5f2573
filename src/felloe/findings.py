"""A defect or remark, reported as a value."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """`code` is stable across releases; `path` is the file it concerns, or empty."""

    code: str
    severity: Severity
    path: str
    message: str
    hint: str = ""

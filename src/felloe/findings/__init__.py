"""Findings: the record, the registry of its codes, and `--ignore`."""

from felloe.findings.code import Code, Severity, Subject
from felloe.findings.finding import Finding, in_order
from felloe.findings.ignore import IgnoreList
from felloe.findings.patterns import unused_patterns
from felloe.findings.registry import all_codes, all_subjects

__all__ = [
    "Code",
    "Finding",
    "IgnoreList",
    "Severity",
    "Subject",
    "all_codes",
    "all_subjects",
    "in_order",
    "unused_patterns",
]

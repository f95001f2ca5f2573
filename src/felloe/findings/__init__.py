"""Findings: the record, and the codes that felloe reports."""

from felloe.findings import codes
from felloe.findings.codes import all_codes
from felloe.findings.finding import Code, Finding, Place, Severity, Subject, in_order

__all__ = ["Code", "Finding", "Place", "Severity", "Subject", "all_codes", "codes", "in_order"]

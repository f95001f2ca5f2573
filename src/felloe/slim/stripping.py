"""`--strip`, as a step from one plan to another."""

from collections.abc import Iterable
from dataclasses import replace

from felloe.binary import Elf, read_binary
from felloe.binary.elf.strip import strip_elf
from felloe.errors import FormatError
from felloe.findings import codes
from felloe.wheel import Plan


def strip_binaries(plan: Plan, paths: Iterable[str]) -> Plan:
    """Return the plan without the debug data and the symbol tables of the ELF files at `paths`."""
    changed, findings = {}, []
    for path in paths:
        entry = plan.entries[path]
        assert isinstance(entry.binary, Elf)
        try:
            blob = strip_elf(entry.blob)
        except FormatError as error:
            findings.append(
                codes.NOT_STRIPPED.at(path, f"it stays whole: {error.message}", "strip it as it is built")
            )
            continue
        if blob is not entry.blob:
            facts = read_binary(blob.reader())
            assert isinstance(facts, Elf)
            binary = replace(facts, edit_risks=entry.binary.edit_risks)
            changed[path] = entry._replace(blob=blob, binary=binary, reason=entry.reason or "stripped")
    return plan.with_entries(changed).with_findings(findings)

"""The first steps of every command that writes a wheel: refuse damage, and mend what can be mended."""

from collections import Counter
from dataclasses import replace

from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.rewrite.links import resolve_links
from felloe.verify.archive import is_program
from felloe.wheel import Plan, Wheel
from felloe.wheel.scan import DAMAGE_CODES, scan
from felloe.wheel.workers import Progress

_STALE = {
    "record-mismatch": "wrong hashes",
    "record-unlisted-file": "unlisted files",
    "record-missing-file": "missing files",
    "record-lists-folder": "folders",
    "record-malformed": "unreadable parts",
}


def sound_plan(
    wheel: Wheel, jobs: int | None, progress: Progress | None, ignore: frozenset[str] = frozenset()
) -> Plan:
    plan = scan(wheel, jobs=jobs, progress=progress)
    for finding in plan.findings:
        if finding.code == "member-damaged" or (finding.code in DAMAGE_CODES and finding.code not in ignore):
            raise FormatError(f"{finding.path} in {wheel.path}: {finding.message}", finding.hint)
    stale = [finding for finding in plan.findings if finding.code in _STALE]
    plan = replace(plan, findings=())
    if stale:
        counts = ", ".join(
            f"{_STALE[code]}: {count}" for code, count in Counter(f.code for f in stale).items()
        )
        message = f"it is stale ({counts}), starting with {stale[0].path}"
        hint = "the new wheel gets a true one; `felloe verify` lists the differences"
        plan = plan.noting([Finding("record-mended", "warning", f"{plan.dist_info}/RECORD", message, hint)])
    plan = resolve_links(plan)
    return plan.changing(
        {
            path: entry._replace(mode=entry.mode | 0o755, reason="made executable")
            for path, entry in plan.entries.items()
            if not entry.mode & 0o111 and is_program(path, entry.binary, plan)
        }
    )

"""The first steps of every command that writes a wheel: refuse damage, and mend what can be mended."""

from collections import Counter
from dataclasses import replace

from felloe.errors import FormatError
from felloe.findings import Finding, codes
from felloe.rewrite.links import resolve_links
from felloe.settings import IgnoreList
from felloe.wheel import Plan, Progress, Wheel
from felloe.wheel.scan import DAMAGE_CODES, scan

_STALE: dict[str, str] = {
    codes.RECORD_MISMATCH: "wrong hashes",
    codes.RECORD_UNLISTED_FILE: "unlisted files",
    codes.RECORD_MISSING_FILE: "missing files",
    codes.RECORD_LISTS_FOLDER: "folders",
    codes.RECORD_MALFORMED: "unreadable parts",
}


def load_and_validate(
    wheel: Wheel, jobs: int | None, progress: Progress | None, ignored: IgnoreList | None = None
) -> Plan:
    """Read a wheel into a plan, with its links resolved and its programs executable.

    Raises FormatError if a member is damaged. A stale RECORD is only a warning.
    """
    scanned = scan(wheel, jobs=jobs, progress=progress)
    for finding in (ignored or IgnoreList()).keep(scanned.findings):
        if finding.code in DAMAGE_CODES:
            message = f"{finding.path} in {wheel.path}: {finding.message}"
            raise FormatError(message, finding.hint, findings=[finding])
    plan = replace(scanned, findings=_stale_record(scanned))
    return _with_run_bits(resolve_links(plan))


def _stale_record(plan: Plan) -> tuple[Finding, ...]:
    stale = [finding for finding in plan.findings if finding.code in _STALE]
    if not stale:
        return ()
    counts = Counter(_STALE[finding.code] for finding in stale)
    listed = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
    message = f"it is stale ({listed}), starting with {stale[0].path}"
    hint = "the new wheel gets a true one; `felloe verify` lists the differences"
    return (codes.RECORD_MENDED.at(f"{plan.dist_info}/RECORD", message, hint),)


def _with_run_bits(plan: Plan) -> Plan:
    mended = {}
    for path in plan.programs():
        entry = plan.entries[path]
        if not entry.mode & 0o111:
            mended[path] = entry._replace(mode=entry.mode | 0o755, reason="made executable")
    return plan.with_entries(mended) if mended else plan

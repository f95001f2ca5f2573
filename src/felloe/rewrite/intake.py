"""The first step of every command that writes a wheel: refuse damage, and mend what can be mended.

Wheels cannot hold links. One real file stays, and its other names become aliases or copies.
"""

import posixpath
import stat
from collections import Counter
from dataclasses import replace

from felloe.binary import HostBinary
from felloe.errors import FormatError
from felloe.findings import Finding, codes
from felloe.platforms import Platform, platform_for
from felloe.settings import IgnoreList
from felloe.wheel import Entry, Plan, Progress, Wheel
from felloe.wheel.record import check_record
from felloe.wheel.scan import DAMAGE_CODES, scan_members

_STALE: dict[str, str] = {
    codes.RECORD_MISMATCH: "wrong hashes",
    codes.RECORD_UNLISTED_FILE: "unlisted files",
    codes.RECORD_MISSING_FILE: "missing files",
    codes.RECORD_LISTS_FOLDER: "folders",
    codes.RECORD_MALFORMED: "unreadable parts",
}

_MOST_HOPS = 40
_LONGEST_TARGET = 4096


def load_and_validate(
    wheel: Wheel, jobs: int | None, progress: Progress | None, ignored: IgnoreList | None = None
) -> Plan:
    """Read a wheel into a plan, with its links resolved and its programs executable.

    Raises FormatError if a member is damaged. RECORD is left to `report_stale_record`, which should be
    called as late as possible, because it waits for every member's hash.
    """
    scanned = scan_members(wheel, jobs, progress)
    for finding in (ignored or IgnoreList()).keep(scanned.findings):
        if finding.code in DAMAGE_CODES:
            message = f"{finding.path} in {wheel.path}: {finding.message}"
            raise FormatError(message, finding.hint, findings=[finding])
    plan = replace(scanned, findings=())
    return _with_run_bits(_resolve_links(plan))


def report_stale_record(wheel: Wheel) -> tuple[Finding, ...]:
    """Return one warning if a wheel's RECORD is untrue, which writing the wheel mends."""
    stale = list(check_record(wheel))
    if not stale:
        return ()
    counts = Counter(_STALE[finding.code] for finding in stale)
    listed = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
    message = f"it is stale ({listed}), starting with {stale[0].path}"
    hint = "the new wheel gets a true one; `felloe verify` lists the differences"
    return (codes.RECORD_MENDED.at(f"{wheel.dist_info}/RECORD", message, hint),)


def _with_run_bits(plan: Plan) -> Plan:
    mended = {}
    for path in plan.programs():
        entry = plan.entries[path]
        if not entry.mode & 0o111:
            mended[path] = entry._replace(mode=entry.mode | 0o755, reason="made executable")
    return plan.with_entries(mended) if mended else plan


def under_all_names(platform: Platform, entry: Entry, paths: list[str]) -> dict[str, Entry]:
    """Return the files that give `entry` all of `paths`, of which the first is its own.

    A library lives under its SONAME if that is one of them.
    """
    home = paths[0]
    if isinstance(entry.binary, HostBinary) and entry.binary.soname:
        by_soname = posixpath.join(posixpath.dirname(home), posixpath.basename(entry.binary.soname))
        if by_soname in paths:
            home = by_soname
    files = {}
    for path in paths:
        if path == home:
            files[path] = entry
        else:
            files[path] = platform.alias(entry, home, path)
    return files


def broken_link(path: str, target: str, problem: str) -> Finding:
    """Return the warning for a link that is left out."""
    message = f"it is a link to {target}, which {problem}, so it is left out"
    return codes.LINK_BROKEN.at(path, message, "mend or remove the link if it matters")


def _resolve_links(plan: Plan) -> Plan:
    """Replace the link entries that some archivers store."""
    links = {}
    for path, entry in plan.entries.items():
        if stat.S_ISLNK(entry.mode):
            links[path] = entry.blob.reader().read(0, _LONGEST_TARGET).decode(errors="replace")
    if not links:
        return plan
    names: dict[str, list[str]] = {}
    findings = []
    for path, text in links.items():
        target = _follow(path, links)
        if target in ("", ".") or path.startswith(f"{target}/"):
            findings.append(broken_link(path, text, "leads round in a loop"))
            continue
        files = _real_files(plan, target, links)
        for file, real in files.items():
            names.setdefault(real, [real]).append(path + file.removeprefix(target))
        if not files:
            findings.append(broken_link(path, text, "is not in the wheel"))
    platform = platform_for(plan)
    resolved = {}
    for real, paths in names.items():
        resolved.update(under_all_names(platform, plan.entries[real], paths))
    return plan.with_entries(resolved, removed=links).with_findings(findings)


def _real_files(plan: Plan, target: str, links: dict[str, str]) -> dict[str, str]:
    """Return the member `target`, or those in the folder `target`, each with the real file behind it."""
    if target in plan.entries:
        members = [target]
    else:
        members = [path for path in plan.entries if path.startswith(f"{target}/")]
    followed = {member: _follow(member, links) for member in members}
    return {member: real for member, real in followed.items() if real in plan.entries}


def _follow(path: str, links: dict[str, str]) -> str:
    """Return where a path leads, or "" for a loop."""
    for _ in range(_MOST_HOPS):
        link = _first_link(path, links)
        if link is None:
            return path
        target = posixpath.join(posixpath.dirname(link), links[link])
        path = posixpath.normpath(target + path.removeprefix(link))
    return ""


def _first_link(path: str, links: dict[str, str]) -> str | None:
    parts = path.split("/")
    for end in range(1, len(parts) + 1):
        start = "/".join(parts[:end])
        if start in links:
            return start
    return None

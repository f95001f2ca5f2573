"""From a wheel to the plan of that same wheel, in one pass over its bytes."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from felloe.archive import SMALL, Checking, Member, read_together
from felloe.binary import claims_target, may_be_binary, read_binary
from felloe.errors import FormatError
from felloe.findings import Finding, codes
from felloe.wheel.plan import Entry, Plan
from felloe.wheel.record import UNLISTED, check_record
from felloe.wheel.view import Wheel
from felloe.wheel.workers import Progress, working

DAMAGE_CODES = (codes.MEMBER_DAMAGED, codes.BINARY_MALFORMED)


def scan(wheel: Wheel, *, jobs: int | None = None, progress: Progress | None = None) -> Plan:
    """Check every member and RECORD, and read every binary. What is wrong becomes the plan's findings."""
    plan = scan_members(wheel, jobs, progress)
    return replace(plan, findings=(*plan.findings, *check_record(wheel)))


def scan_members(wheel: Wheel, jobs: int | None, progress: Progress | None, *, hashes: bool = True) -> Plan:
    """Check every member and read every binary, leaving RECORD to `check_record`.

    The largest binaries are still being hashed when this returns, on the core that the next step leaves
    idle. Without `hashes`, a member is hashed only if its hash is asked for.
    """
    scanned: dict[str, Entry] = {}
    findings: list[Finding] = []
    total = sum(member.size for member in wheel.members.values())
    core_is_free = threading.Event()
    with working("reading", total, jobs, progress) as workers:
        checking = Checking(workers.advance, may_be_binary, hashes, core_is_free)
        try:
            results = workers.pool.map(partial(_scan_batch, wheel, checking), _batches(wheel))
            # Last in the queue, so the first thread that runs out of work takes it.
            workers.pool.submit(core_is_free.set)
            for entries, faults in results:
                scanned |= entries
                findings += faults
        finally:
            core_is_free.set()
    findings.sort(key=lambda finding: finding.path)
    unlisted = {f"{wheel.dist_info}/{name}" for name in UNLISTED}
    entries = {path: scanned[path] for path in sorted(scanned) if path not in unlisted}
    return Plan(name=wheel.name, dist_info=wheel.dist_info, entries=entries, findings=tuple(findings))


def _batches(wheel: Wheel) -> Iterator[list[tuple[str, Member]]]:
    """Yield the members in batches: each large one alone and first, since the longest job sets the pace."""
    large, small = [], []
    for path, member in wheel.members.items():
        if member.size > SMALL:
            large.append((path, member))
        else:
            small.append((path, member))
    for pair in sorted(large, key=lambda pair: -pair[1].size):
        yield [pair]
    for start in range(0, len(small), 128):
        yield small[start : start + 128]


def _scan_batch(
    wheel: Wheel, checking: Checking, batch: list[tuple[str, Member]]
) -> tuple[dict[str, Entry], list[Finding]]:
    entries, findings = {}, []
    fetched = read_together([member for _, member in batch])
    for (path, member), stored in zip(batch, fetched, strict=True):
        binary = reader = None
        try:
            reader = member.check(checking, stored)
            binary = read_binary(reader)
        except FormatError as error:
            if reader is None:
                message = error.message.removeprefix(f"{member.name} ")
                findings.append(codes.MEMBER_DAMAGED.at(path, f"it {message}", error.hint or ""))
            elif claims_target(reader, wheel.name.target):
                message = f"it is not a valid binary: {error.message}"
                findings.append(codes.BINARY_MALFORMED.at(path, message, "build or copy it again"))
        entries[path] = Entry(member, member.mode, binary, path, "", member.timestamp)
    return entries, findings

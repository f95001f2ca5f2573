"""Binaries that no check could look at, so that "passed" never stands for "not read"."""

import re
from collections.abc import Iterator

from felloe.binary import HostBinary, System
from felloe.findings import Finding, Severity, codes
from felloe.platforms import is_modelled
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Entry, Plan

_LIBRARY_NAME = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd|wasm)$", re.IGNORECASE)


def check_unread(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report what was not checked. It comes after the checks that read symbols."""
    graph = wheel_set.graph
    for plan in wheel_set.site.wheels:
        reported = {finding.path for finding in plan.findings}
        for path, entry in plan.entries.items():
            reason = None if path in reported else _reason(plan, path, entry)
            # In an environment, a file for another machine will never be loaded.
            if reason and (reason[0] == "warning" or wheel_set.python is None):
                severity, why = reason
                hint = "try it on its own platform"
                yield codes.NOT_CHECKED.at(
                    graph.site.place(plan, path), f"it was not checked: {why}", hint, severity=severity
                )
    for node, fault in wheel_set.unreadable.items():
        message = f"its symbols were not checked, since they cannot be read: {fault}"
        yield codes.NOT_CHECKED.at(graph.place(node), message, "build or copy it again")
    if graph.platform.binder() is None and is_modelled(graph.platform.target):
        for node in wheel_set.judged:
            message = f"its symbols were not checked: felloe does not bind those of {node.binary.system}"
            yield codes.NOT_CHECKED.at(
                graph.place(node), message, "import it on its own platform", severity="note"
            )


def _reason(plan: Plan, path: str, entry: Entry) -> tuple[Severity, str] | None:
    system = plan.target.system
    if isinstance(entry.binary, HostBinary):
        if is_modelled(plan.target) or entry.binary.role not in ("library", "program"):
            return None
        if system is not System.ANY:
            return "warning", f"felloe has no model of the loader of {plan.name.platforms[0]}"
        # Launchers for several machines are usual in a wheel for any. Libraries are loaded, somewhere.
        if entry.binary.role == "library":
            return "note", "the wheel is for any machine, and holds libraries for several"
        return None
    if entry.binary is None and _LIBRARY_NAME.search(path) and b"\0" in entry.blob.reader().read(0, 64):
        is_native = not is_modelled(plan.target) and system is not System.ANY
        return "warning" if is_native else "note", "felloe cannot read its format"
    return None

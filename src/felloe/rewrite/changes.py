"""The account of how a plan differs from the wheel that it started from."""

from dataclasses import dataclass
from typing import Literal

from felloe.wheel import Plan, Wheel


@dataclass(frozen=True, slots=True)
class Change:
    """One file that was added, changed, moved or removed, and why."""

    action: Literal["added", "changed", "moved", "removed"]
    path: str
    size: int
    reason: str
    # For a file that was copied in: its path on this machine, and the package that it belongs to.
    source: str = ""
    package: str = ""


def list_changes(wheel: Wheel, plan: Plan) -> tuple[Change, ...]:
    """Return the changes from `wheel` to `plan`, by action and path."""
    changes = []
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    versioned_folders = (plan.dist_info, plan.data_folder)
    for path, entry in plan.entries.items():
        # A new version renames these two folders, which is no news for each file in them.
        follows_version = entry.origin.startswith(f"{old_stem}.") and path.startswith(versioned_folders)
        if entry.is_new:
            changes.append(
                Change("added", path, entry.blob.size, entry.reason, entry.copied_from, entry.package)
            )
        elif entry.origin != path and not follows_version:
            reason = "; ".join(filter(None, (f"from {entry.origin}", entry.reason)))
            changes.append(Change("moved", path, entry.blob.size, reason))
        elif entry.reason:
            changes.append(Change("changed", path, entry.blob.size, entry.reason))
    kept = {entry.origin for entry in plan.entries.values()} | {f"{wheel.dist_info}/RECORD"}
    for path, member in wheel.members.items():
        if path not in kept and path not in plan.entries:
            changes.append(Change("removed", path, member.size, ""))
    return tuple(sorted(changes, key=lambda change: (change.action, change.path)))

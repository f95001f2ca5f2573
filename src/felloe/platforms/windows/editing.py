"""Editing a PE file in a plan."""

from collections.abc import Mapping

from felloe.binary import Pe
from felloe.blob import PatchedBlob
from felloe.errors import Error
from felloe.wheel import Entry


def edited(path: str, entry: Entry, renames: Mapping[str, str], *, clear_load_flags: bool = False) -> Entry:
    """Return the file at `path` with its imports renamed, or `entry` itself if nothing would change."""
    before = entry.binary
    assert isinstance(before, Pe)
    if not renames and not clear_load_flags:
        return entry
    # Checking a wheel never needs the editor.
    from felloe.binary.pe.editor import PeEdit, edit_pe

    edit = PeEdit(rename_needed=renames, clear_load_flags=clear_load_flags)
    try:
        outcome = edit_pe(entry.blob.reader(), before, edit)
    except Error as error:
        raise type(error)(f"cannot edit {path}: {error.message}", error.hint or "link it again") from error
    if outcome is None:
        return entry
    patch, after = outcome

    # For a new file, why it was added is what matters.
    reasons = [entry.reason] if entry.reason else []
    if not entry.is_new:
        new_names = [name for name in after.needed if name not in before.needed]
        if new_names:
            reasons.append(f"imports {', '.join(new_names)}")
        if after.load_flags != before.load_flags:
            reasons.append("DependentLoadFlags cleared")
    return entry._replace(blob=PatchedBlob(entry.blob, patch), binary=after, reason="; ".join(reasons))

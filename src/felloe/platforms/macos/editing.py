"""Editing a plan's Mach-O files."""

import posixpath
from typing import NamedTuple

from felloe.binary.macho import MachO, MachOEdit, SignatureChange, edit_macho
from felloe.errors import Error
from felloe.wheel import Entry

_SIGNATURE_REASONS = {
    SignatureChange.ADDED: "signed ad hoc",
    SignatureChange.REPAIRED: "stale signature renewed",
    SignatureChange.CERTIFICATE_DROPPED: "certificate replaced by an ad hoc signature",
}


class EditedEntry(NamedTuple):
    """A file after an edit, and what else than new hashes its signatures went through."""

    entry: Entry
    signature_changes: frozenset[SignatureChange]


def edit_entry(path: str, entry: Entry, edit: MachOEdit) -> EditedEntry:
    """Return the Mach-O file at `path` with the edit made and valid signatures."""
    before = entry.binary
    assert isinstance(before, MachO)
    try:
        edited = edit_macho(entry.blob, before, edit, posixpath.basename(path))
    except Error as error:
        raise type(error)(f"cannot edit {path}: {error.message}", error.hint or "link it again") from error
    reasons = [entry.reason]
    # For a new file, why it was added is what matters.
    if not entry.is_new:
        reasons += _differences(before, edited.binary)
        reasons += [_SIGNATURE_REASONS[change] for change in sorted(edited.signature_changes)]
        if edited.blob is not entry.blob and not any(reasons):
            reasons.append("repeated load commands mended")
    reason = "; ".join(filter(None, reasons))
    new_entry = entry._replace(blob=edited.blob, binary=edited.binary, reason=reason)
    return EditedEntry(new_entry, edited.signature_changes)


def _differences(before: MachO, after: MachO) -> list[str]:
    lines = []
    gained = [name for name in after.needed if name not in before.needed]
    if gained:
        lines.append(f"needs {', '.join(gained)}")
    if before.search_path != after.search_path:
        old = ":".join(before.search_path) or "none"
        new = ":".join(after.search_path) or "none"
        lines.append(f"rpaths {new} (were {old})")
    if before.soname != after.soname:
        lines.append(f"install name {after.soname}")
    return lines

"""Applying an ELF edit to one entry of a plan."""

from felloe.binary import Elf
from felloe.binary.elf.edit import ElfEdit, edit_elf
from felloe.blob import PatchedBlob
from felloe.errors import Error
from felloe.wheel import Entry


def edited(path: str, entry: Entry, edit: ElfEdit) -> Entry:
    before = entry.binary
    assert isinstance(before, Elf)
    try:
        outcome = edit_elf(entry.blob.reader(), before, edit)
    except Error as error:
        raise type(error)(f"cannot edit {path}: {error.message}", error.hint or "link it again") from error
    if outcome is None:
        return entry
    patch, after = outcome
    # For a new file, why it was added is what matters.
    reason = (
        "; ".join(filter(None, (entry.reason, *_differences(before, after))))
        if entry.origin
        else entry.reason
    )
    return entry._replace(blob=PatchedBlob(entry.blob, patch), binary=after, reason=reason)


def _differences(before: Elf, after: Elf) -> list[str]:
    lines = []
    if (before.rpath, before.runpath) != (after.rpath, after.runpath):
        old, new = (":".join(binary.search_path) or "none" for binary in (before, after))
        lines.append(f"{'RPATH' if after.runpath is None else 'RUNPATH'} {new} (was {old})")
    if gained := [name for name in after.needed if name not in before.needed]:
        lines.append(f"needs {', '.join(gained)}")
    if lost := [name for name in before.needed if name not in after.needed]:
        lines.append(f"no longer {', '.join(lost)}")
    if before.executable_stack != after.executable_stack:
        lines.append("stack not executable")
    return lines

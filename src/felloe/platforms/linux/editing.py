"""Editing a plan's ELF files, and giving one a second name."""

import posixpath
import shlex

from felloe.binary import Elf, read_binary
from felloe.binary.elf.alias import alias_library
from felloe.binary.elf.editor import ElfEdit, edit_elf
from felloe.blob import BytesBlob, PatchedBlob
from felloe.errors import Error
from felloe.platforms.linux.search import origin_entry
from felloe.platforms.platform import LinkEdit
from felloe.platforms.site import relative_path
from felloe.wheel import PROGRAM, Entry

# bash, because programs such as clang and lld act on the name that they were called by.
_LAUNCHER = (
    '#!/usr/bin/env bash\n# Added by felloe, in place of a link.\nexec -a "$0" "${BASH_SOURCE[0]%/*}"/'
)


def elf_edit(binary: Elf, edit: LinkEdit) -> ElfEdit:
    """Return an edit in ELF's terms, where an overridable search path is a RUNPATH."""
    named = {*binary.needed, *binary.version_needs}
    return ElfEdit(
        soname=edit.soname,
        rename_needed={name: new for name, new in edit.rename_needed.items() if name in named},
        add_needed=edit.add_needed,
        remove_needed=edit.remove_needed,
        search_path=edit.search_path,
        runpath=binary.runpath is not None if edit.overridable is None else edit.overridable,
        clear_executable_stack=edit.clear_executable_stack and binary.role == "library",
    )


def edited(path: str, entry: Entry, edit: LinkEdit) -> Entry:
    """Return the ELF file at `path` with the edit made, or `entry` itself if nothing would change."""
    before = entry.binary
    assert isinstance(before, Elf)
    try:
        outcome = edit_elf(entry.blob.reader(), before, elf_edit(before, edit))
    except Error as error:
        raise type(error)(f"cannot edit {path}: {error.message}", error.hint or "link it again") from error
    if outcome is None:
        return entry
    patch, after = outcome
    reason = entry.reason
    # For a new file, why it was added is what matters.
    if not entry.is_new:
        reason = "; ".join(filter(None, (reason, *_differences(before, after))))
    return entry._replace(blob=PatchedBlob(entry.blob, patch), binary=after, reason=reason)


def alias(real: Entry, real_path: str, alias_path: str) -> Entry | None:
    """Return a small file that leads to a library or program, or None if only a copy will do."""
    if not isinstance(real.binary, Elf):
        return None
    route = relative_path(posixpath.dirname(real_path), posixpath.dirname(alias_path))
    real_name, alias_name = posixpath.basename(real_path), posixpath.basename(alias_path)
    if real.binary.needs_run_bits:
        # Beside the wheel's own program a copy works as well, and patterns that name it go on matching.
        if route == "." and not real.is_new:
            return None
        script = _LAUNCHER + shlex.quote(f"{route}/{real_name}") + ' "$@"\n'
        launcher = BytesBlob(script.encode("utf-8", "surrogateescape"))
        return Entry(launcher, PROGRAM, reason=f"starts {real_path}")
    if real.binary.role != "library":
        return None
    entry = origin_entry(route)
    needed, soname = real_name, alias_name
    # An alias that asked for its own name would be given itself.
    if real_name == alias_name:
        needed, soname = f"{entry}/{real_name}", ""
    image = alias_library(real.blob.reader(), needed, entry, soname, linkable=alias_name.endswith(".so"))
    if image is None:
        return None
    blob = BytesBlob(image)
    return Entry(blob, real.mode, read_binary(blob), reason=f"another name for {real_path}")


def _differences(before: Elf, after: Elf) -> list[str]:
    lines = []
    if (before.rpath, before.runpath) != (after.rpath, after.runpath):
        kind = "RPATH" if after.runpath is None else "RUNPATH"
        old = ":".join(before.search_path) or "none"
        new = ":".join(after.search_path) or "none"
        if old == new:
            old = "an RPATH" if kind == "RUNPATH" else "a RUNPATH"
        lines.append(f"{kind} {new} (was {old})")
    gained = [name for name in after.needed if name not in before.needed]
    if gained:
        lines.append(f"needs {', '.join(gained)}")
    lost = [name for name in before.needed if name not in after.needed]
    if lost:
        lines.append(f"no longer {', '.join(lost)}")
    if before.executable_stack != after.executable_stack:
        lines.append("stack not executable")
    return lines

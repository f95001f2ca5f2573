"""Changing an ELF file's names and search path without shifting a byte."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, repeat

from felloe.binary.elf import layout as elf
from felloe.binary.elf.reader import Elf, read_elf
from felloe.binary.elf.space import Rearrangement
from felloe.binary.elf.symbols import version_needs
from felloe.blob import Patch, PatchedReader, Reader
from felloe.errors import Error, FormatError


@dataclass(frozen=True, slots=True, kw_only=True)
class ElfEdit:
    """None and empty values leave that part as it is."""

    soname: str | None = None
    rename_needed: Mapping[str, str] = field(default_factory=dict)
    add_needed: tuple[str, ...] = ()
    remove_needed: frozenset[str] = frozenset()
    search_path: tuple[str, ...] | None = None
    # Write the search path as DT_RUNPATH rather than DT_RPATH. Never both.
    runpath: bool = False
    clear_executable_stack: bool = False

    def outcome(self, before: Elf) -> Elf:
        """The facts that the edited file must show."""
        kept = (
            self.rename_needed.get(name, name) for name in before.needed if name not in self.remove_needed
        )
        needed = tuple(kept)
        needs: dict[str, tuple[str, ...]] = {}
        for file, versions in before.version_needs.items():
            file = self.rename_needed.get(file, file)
            needs[file] = needs.get(file, ()) + versions
        after = replace(
            before,
            soname=self.soname or before.soname,
            needed=needed + tuple(name for name in dict.fromkeys(self.add_needed) if name not in needed),
            version_needs=needs,
            executable_stack=before.executable_stack and not self.clear_executable_stack,
        )
        if self.search_path is None:
            return after
        if self.runpath and self.search_path:
            return replace(after, rpath=(), runpath=self.search_path)
        return replace(after, rpath=self.search_path, runpath=None)


def edit_elf(reader: Reader, before: Elf, edit: ElfEdit) -> tuple[Patch, Elf] | None:
    """The patch that makes the edit and the facts read back from it, or None if nothing would change."""
    wanted = edit.outcome(before)
    if wanted == before:
        return None
    layout = elf.Layout(reader)
    if not layout.wide or layout.order != "<" or before.architecture not in elf.ARCHITECTURES.values():
        raise Error(
            f"it is built for {before.architecture}, and only 64-bit little-endian files can be edited",
            "link it with the search path and names that it needs, or leave it out with --exclude",
        )
    if versioned := sorted(edit.remove_needed & before.version_needs.keys()):
        raise Error(f"it takes versioned symbols from {versioned[0]}, so that entry cannot be removed")
    try:
        patch = _build_patch(layout, before, wanted, edit)
    except (struct.error, OverflowError) as error:
        raise FormatError(f"its headers hold impossible values ({error})") from error
    after = read_elf(PatchedReader(reader, patch))
    new_faults = set(after.layout_faults) - set(before.layout_faults)
    # Giving a program a SONAME, or dropping an emptied segment, may change these three.
    if new_faults or wanted != replace(
        after, role=wanted.role, layout_faults=wanted.layout_faults, page_size=wanted.page_size
    ):
        raise FormatError(
            f"it did not read back as intended after the edit: {'; '.join(new_faults) or 'names differ'}"
        )
    return patch, after


class _Strings:
    """Only ever appends: linkers store one name as the tail of another, and versions share the SONAME's."""

    def __init__(self, table: bytes) -> None:
        self._table = table
        self.added = b""

    def offset(self, text: str) -> int:
        wanted = text.encode("utf-8", "surrogateescape") + b"\0"
        if (at := self._table.find(wanted)) >= 0:
            return at
        if wanted not in self.added:
            self.added += wanted
        return len(self._table) + self.added.index(wanted)


def _build_patch(layout: elf.Layout, before: Elf, wanted: Elf, edit: ElfEdit) -> Patch:
    strings = _Strings(layout.strings)
    tags = [
        tag
        for tag, value in layout.dynamic
        if tag in elf.NEEDING_TAGS and layout.string(value) not in edit.remove_needed
    ]
    entries = list(zip(chain(tags, repeat(elf.DT_NEEDED)), map(strings.offset, wanted.needed), strict=False))
    rewritten = set(elf.NEEDING_TAGS)
    if wanted.soname != before.soname:
        rewritten.add(elf.DT_SONAME)
        entries.append((elf.DT_SONAME, strings.offset(wanted.soname)))
    if edit.search_path is not None:
        rewritten |= {elf.DT_RPATH, elf.DT_RUNPATH}
        if edit.search_path:
            tag = elf.DT_RUNPATH if edit.runpath else elf.DT_RPATH
            entries.append((tag, strings.offset(":".join(edit.search_path))))
    entries += [entry for entry in layout.dynamic if entry[0] not in rewritten]

    space = Rearrangement(layout)
    for need in version_needs(layout):
        if need.file in edit.rename_needed:
            space.overwrite(need.file_field, struct.pack("<I", strings.offset(edit.rename_needed[need.file])))
    if before.executable_stack != wanted.executable_stack:
        space.clear_executable_stack()
    return space.finish(entries, strings.added)

"""Changing an ELF file's names and search path without shifting a byte."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from felloe.binary.elf import layout as elf
from felloe.binary.elf.movable import refers_to
from felloe.binary.elf.reader import Elf, read_elf
from felloe.binary.elf.rearrangement import Rearrangement, dynamic_capacity
from felloe.binary.elf.symbols import version_needs
from felloe.blob import Patch, PatchedReader, Reader
from felloe.errors import Error, FormatError

# The two counts only let the loader take a shortcut through the relocations.
_DT_RELACOUNT, _DT_RELCOUNT = 0x6FFFFFF9, 0x6FFFFFFA
# Linkers ask for binding at load twice: in DT_FLAGS and in DT_FLAGS_1.
_DT_FLAGS, _BIND_NOW, _NOW = 30, 8, 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ElfEdit:
    """Changes to an ELF file's names and search path. None and empty values leave that part as it is."""

    soname: str | None = None
    rename_needed: Mapping[str, str] = field(default_factory=dict)
    add_needed: tuple[str, ...] = ()
    remove_needed: frozenset[str] = frozenset()
    search_path: tuple[str, ...] | None = None
    # Write the search path as DT_RUNPATH rather than DT_RPATH. Never both.
    runpath: bool = False
    clear_executable_stack: bool = False

    def outcome(self, before: Elf) -> Elf:
        """Return the facts that the edited file must show."""
        kept = [name for name in before.needed if name not in self.remove_needed]
        needed = tuple(self.rename_needed.get(name, name) for name in kept)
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
    """Return the patch that makes the edit and the facts read back from it, or None if nothing changes.

    If the file reads itself in a way that the edit may disturb, the new facts say so in `edit_risks`.
    """
    wanted = edit.outcome(before)
    if wanted == before:
        return None
    layout = elf.ElfLayout(reader)
    if before.architecture not in elf.ARCHITECTURES.values():
        raise Error(
            f"it is built for {before.architecture}, whose files felloe cannot edit",
            "link it with the search path and names that it needs, or leave it out with --exclude",
        )
    versioned = sorted(edit.remove_needed & before.version_needs.keys())
    if versioned:
        raise Error(f"it takes versioned symbols from {versioned[0]}, so that entry cannot be removed")
    try:
        patch, risks = _build_patch(layout, before, wanted, edit)
    except (struct.error, OverflowError) as error:
        raise FormatError(f"its headers hold impossible values ({error})") from error
    after = read_elf(PatchedReader(reader, patch))
    new_faults = set(after.layout_faults) - set(before.layout_faults)
    # Giving a program a SONAME, or dropping an emptied segment, may change these three.
    comparable = replace(
        after, role=wanted.role, layout_faults=wanted.layout_faults, page_size=wanted.page_size
    )
    if new_faults or comparable != wanted:
        raise FormatError(
            f"it did not read back as intended after the edit: {'; '.join(new_faults) or 'names differ'}"
        )
    return patch, replace(after, edit_risks=tuple(dict.fromkeys((*before.edit_risks, *risks))))


class _Strings:
    """A string table that only grows, because a linker may store one name as the tail of another."""

    def __init__(self, table: bytes) -> None:
        self._table = table
        self.added = b""

    def offset(self, text: str) -> int:
        wanted = text.encode("utf-8", "surrogateescape") + b"\0"
        at = self._table.find(wanted)
        if at >= 0:
            return at
        if wanted not in self.added:
            self.added += wanted
        return len(self._table) + self.added.index(wanted)


def _build_patch(layout: elf.ElfLayout, before: Elf, wanted: Elf, edit: ElfEdit) -> tuple[Patch, list[str]]:
    cut = _cut_search_path(layout, before, wanted)
    if cut:
        return cut, []
    strings = _Strings(layout.strings)
    entries = _dynamic_entries(layout, before, wanted, edit, strings)
    risks = []
    if len(entries) > dynamic_capacity(layout):
        is_read = _reads_own_dynamic_section(layout)
        shortened = _without_optional_entries(layout, entries)
        if is_read is not False and shortened is not None:
            entries = shortened
        elif is_read:
            risks.append("its code reads its own dynamic section, which was full and had to move")

    space = Rearrangement(layout)
    for need in version_needs(layout):
        if need.file in edit.rename_needed:
            name = strings.offset(edit.rename_needed[need.file])
            space.overwrite(need.file_field, struct.pack(layout.order + "I", name))
    if before.executable_stack != wanted.executable_stack:
        space.clear_executable_stack()
    patch = space.finish(entries, strings.added)
    if patch.trailer:
        risks.append("the data appended to it is still at its end, but no longer at the same offset")
    return patch, risks


def _cut_search_path(layout: elf.ElfLayout, before: Elf, wanted: Elf) -> Patch | None:
    """Return a patch of one byte, if the edit only drops the last entries of the search path."""
    places = [value for tag, value in layout.dynamic if tag in (elf.DT_RPATH, elf.DT_RUNPATH)]
    keeps_kind = (before.runpath is None) == (wanted.runpath is None)
    keeps_the_rest = replace(wanted, rpath=before.rpath, runpath=before.runpath) == before
    if len(places) != 1 or not wanted.search_path or not keeps_kind or not keeps_the_rest:
        return None
    kept = ":".join(wanted.search_path).encode("utf-8", "surrogateescape")
    start, colon = places[0], places[0] + len(kept)
    if not layout.strings.startswith(b"\0" + kept + b":/", start - 1):
        return None
    # Another entry may share the string's tail. No symbol's name holds ":/".
    if sum(start <= value <= colon for _, value in layout.dynamic) > 1:
        return None
    table = layout.offset_of(layout.tags[elf.DT_STRTAB], "the dynamic strings")
    return Patch(((table + colon, b"\0"),))


def _dynamic_entries(
    layout: elf.ElfLayout, before: Elf, wanted: Elf, edit: ElfEdit, strings: _Strings
) -> list[tuple[int, int]]:
    # A name that stays keeps its tag, which may be DT_FILTER.
    tags = []
    for tag, value in layout.dynamic:
        if tag in elf.NEEDING_TAGS and layout.string(value) not in edit.remove_needed:
            tags.append(tag)
    tags += [elf.DT_NEEDED] * (len(wanted.needed) - len(tags))
    entries = [(tag, strings.offset(name)) for tag, name in zip(tags, wanted.needed, strict=True)]
    rewritten = set(elf.NEEDING_TAGS)
    if wanted.soname != before.soname:
        rewritten.add(elf.DT_SONAME)
        entries.append((elf.DT_SONAME, strings.offset(wanted.soname)))
    if edit.search_path is not None:
        rewritten |= {elf.DT_RPATH, elf.DT_RUNPATH}
        if edit.search_path:
            tag = elf.DT_RUNPATH if edit.runpath else elf.DT_RPATH
            entries.append((tag, strings.offset(":".join(edit.search_path))))
    return entries + [(tag, value) for tag, value in layout.dynamic if tag not in rewritten]


def _reads_own_dynamic_section(layout: elf.ElfLayout) -> bool | None:
    dynamic = layout.segment(elf.PT_DYNAMIC)
    assert dynamic is not None
    return refers_to(layout, range(dynamic.address, dynamic.address + layout.encoding.dynamic.size))


def _without_optional_entries(
    layout: elf.ElfLayout, entries: list[tuple[int, int]]
) -> list[tuple[int, int]] | None:
    """Make `entries` fit where the dynamic section is, by dropping what no loader needs. None if too few."""
    optional = [_DT_RELACOUNT, _DT_RELCOUNT, elf.DT_SYMENT]
    if layout.tags.get(_DT_FLAGS) == _BIND_NOW and layout.tags.get(elf.DT_FLAGS_1, 0) & _NOW:
        optional.insert(0, _DT_FLAGS)
    for dropped in optional:
        entries = [(tag, value) for tag, value in entries if tag != dropped]
        if len(entries) <= dynamic_capacity(layout):
            return entries
    return None

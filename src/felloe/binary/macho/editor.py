"""Changing a Mach-O file's install name, library names and rpaths, and joining slices into a fat file.

Only the load commands and the signature change. The commands cannot move, so they must fit in the room
that the linker left before the first section.
"""

import posixpath
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from felloe.binary.bounded import align_up
from felloe.binary.macho import layout as macho
from felloe.binary.macho.fat import SliceRange, lay_out_fat, slice_ranges
from felloe.binary.macho.reader import MachO, Slice, read_macho
from felloe.binary.macho.signing import (
    SIGNATURE_COMMAND_SIZE,
    SignatureChange,
    needs_signature,
    with_commands,
)
from felloe.blob import Blob, EditedBlob, Piece, Zeros
from felloe.errors import Error, FormatError


@dataclass(frozen=True, slots=True, kw_only=True)
class MachOEdit:
    """What to change in every slice. None and empty values leave that part as it is."""

    # Ignored for a file that has none, such as a bundle or a program.
    install_name: str | None = None
    rename_needed: Mapping[str, str] = field(default_factory=dict)
    # All of the rpaths that the file is to have, in order.
    rpaths: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class EditedMachO:
    """The outcome of an edit. `blob` is the very blob that was given, if nothing had to change."""

    blob: Blob
    binary: MachO
    signature_changes: frozenset[SignatureChange]


class HeaderFullError(Error):
    """The new load commands do not fit before the first section."""


def edit_macho(blob: Blob, before: MachO, edit: MachOEdit, file_name: str) -> EditedMachO:
    """Make an edit, and leave every slice with a valid signature or, where macOS allows it, with none.

    An empty edit only does the second. Libraries keep their order, since symbols refer to them by
    position, and no rpath or library name is written twice. `file_name` names a new signature.
    """
    for name in before.lazy_needs:
        if edit.rename_needed.get(name, name) != name:
            raise Error(
                f"it loads {name} lazily, and such a name cannot be changed",
                f"link it to that library in the usual way, or as @rpath/{posixpath.basename(name)}",
            )
    missing = missing_room(blob, before, edit)
    if missing:
        raise HeaderFullError(
            f"its header has no room for the new load commands, which need {missing} more bytes",
            "link it with -Wl,-headerpad_max_install_names",
        )
    identifier = posixpath.splitext(file_name)[0]
    contents = []
    changes: set[SignatureChange] = set()
    is_changed = False
    for facts in before.slices:
        original: Blob = EditedBlob(blob, [range(facts.offset, facts.offset + facts.size)])
        content = original
        if facts.is_dynamic:
            layout = macho.MachOLayout(original.reader())
            commands = _edit_commands(layout, edit)
            content, slice_changes = with_commands(original, layout, facts, commands, identifier)
            changes |= slice_changes
        is_changed = is_changed or content is not original
        contents.append(content)
    if not is_changed:
        return EditedMachO(blob, replace(before, signatures_checked=True), frozenset())
    edited = _replace_slices(blob, before, contents)
    after = read_macho(edited.reader())
    for old, new in zip(before.slices, after.slices, strict=True):
        _check_read_back(old, new, edit)
    return EditedMachO(edited, replace(after, signatures_checked=True), frozenset(changes))


def missing_room(blob: Blob, binary: MachO, edit: MachOEdit) -> int:
    """Return how many bytes the fullest slice lacks for `edit`, or 0 if it fits."""
    reader = blob.reader()
    missing = 0
    for facts in binary.slices:
        if not facts.is_dynamic:
            continue
        layout = macho.MachOLayout(facts.open(reader))
        end = len(layout.header) + sum(len(command.data) for command in _edit_commands(layout, edit))
        if needs_signature(facts) and not facts.signed:
            end += SIGNATURE_COMMAND_SIZE
        missing = max(missing, end - layout.commands_limit)
    return missing


def split_slices(blob: Blob) -> dict[str, Blob]:
    """Return each architecture's slice as a thin file, as `lipo -thin` does."""
    slices: dict[str, Blob] = {}
    for place in slice_ranges(blob.reader()):
        slices[place.architecture] = EditedBlob(blob, [range(place.offset, place.offset + place.size)])
    return slices


def join_slices(blobs: Sequence[Blob]) -> Blob:
    """Return one fat file with every slice of `blobs`, as `lipo -create` does. Signatures stay valid."""
    slices: dict[str, tuple[SliceRange, Blob]] = {}
    for blob in blobs:
        for place in slice_ranges(blob.reader()):
            if place.architecture in slices:
                raise Error(f"more than one of the files to join has code for {place.architecture}")
            content = EditedBlob(blob, [range(place.offset, place.offset + place.size)])
            slices[place.architecture] = (place, content)
    # lipo's order, which wastes the least padding.
    ordered = sorted(slices.values(), key=lambda pair: (pair[0].alignment_log2, pair[0].cpu_type))
    return _fat_file([place for place, _ in ordered], [content for _, content in ordered])


def _fat_file(places: Sequence[SliceRange], contents: Sequence[Blob]) -> Blob:
    resized = [replace(place, size=content.size) for place, content in zip(places, contents, strict=True)]
    header, new_places = lay_out_fat(resized)
    pieces: list[Piece] = [header]
    end = len(header)
    for place, content in zip(new_places, contents, strict=True):
        pieces += [Zeros(place.offset - end), content]
        end = place.offset + place.size
    return EditedBlob(contents[0], pieces)


def _replace_slices(blob: Blob, before: MachO, contents: Sequence[Blob]) -> Blob:
    if not before.is_fat:
        return contents[0]
    if [content.size for content in contents] != [facts.size for facts in before.slices]:
        return _fat_file(slice_ranges(blob.reader()), contents)
    pieces: list[Piece] = []
    end = 0
    for facts, content in zip(before.slices, contents, strict=True):
        pieces += [range(end, facts.offset), content]
        end = facts.offset + facts.size
    return EditedBlob(blob, [*pieces, range(end, blob.size)])


def _edit_commands(layout: macho.MachOLayout, edit: MachOEdit) -> list[macho.Command]:
    old_names = [command.name for command in layout.commands if command.type in macho.LOADING_COMMANDS]
    new_names = iter(_renamed(old_names, edit.rename_needed))
    unplaced_rpaths = list(dict.fromkeys(edit.rpaths or ()))
    commands = []
    for command in layout.commands:
        if command.type in macho.LOADING_COMMANDS:
            commands.append(_with_name(layout, command, next(new_names)))
        elif command.type == macho.LC_ID_DYLIB and edit.install_name is not None:
            commands.append(_with_name(layout, command, edit.install_name))
        elif command.type == macho.LC_RPATH and edit.rpaths is not None:
            if unplaced_rpaths:
                commands.append(_with_name(layout, command, unplaced_rpaths.pop(0)))
        else:
            commands.append(command)
    for rpath in unplaced_rpaths:
        name_offset = struct.pack(f"{layout.order}I", 12)
        commands.append(_named_command(layout, macho.LC_RPATH, name_offset, rpath))
    return commands


def _renamed(names: Sequence[str], renames: Mapping[str, str]) -> list[str]:
    """Apply `renames`, spelling a name differently where it would otherwise appear twice.

    dyld refuses a file that names a library twice, as happens when two aliases of one library get the
    same new name. Neither command can be dropped, so the second gets a harmless `./`.
    """
    taken = {name for name in names if name not in renames}
    result = []
    for name in names:
        if name in renames:
            name = renames[name]
            while name in taken:
                folder, slash, file_name = name.rpartition("/")
                name = f"{folder}{slash}./{file_name}"
            taken.add(name)
        result.append(name)
    return result


def _with_name(layout: macho.MachOLayout, command: macho.Command, name: str) -> macho.Command:
    if command.name == name:
        return command
    # What precedes the name holds the versions and, in the newer form of the command, flags.
    return _named_command(layout, command.type, command.data[8 : command.name_offset], name)


def _named_command(layout: macho.MachOLayout, command_type: int, fields: bytes, name: str) -> macho.Command:
    if "\0" in name:
        raise Error(f"the path {name!r} holds a NUL character, which a load command cannot")
    body = fields + name.encode("utf-8", "surrogateescape") + b"\0"
    size = align_up(8 + len(body), 8 if layout.is_64_bit else 4)
    data = struct.pack(f"{layout.order}II", command_type, size) + body
    return macho.Command(command_type, data.ljust(size, b"\0"), layout.order)


def _check_read_back(old: Slice, new: Slice, edit: MachOEdit) -> None:
    if not old.is_dynamic:
        return
    names = _renamed([dependency.name for dependency in old.dependencies], edit.rename_needed)
    dependencies = [replace(each, name=name) for each, name in zip(old.dependencies, names, strict=True)]
    rpaths = old.rpaths if edit.rpaths is None else tuple(dict.fromkeys(edit.rpaths))
    if list(new.dependencies) != dependencies or new.rpaths != rpaths:
        raise FormatError(f"its {old.architecture} slice did not read back as intended after the edit")

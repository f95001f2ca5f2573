"""Putting new load commands into a slice, and leaving its signature valid."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

from felloe.binary.bounded import align_up
from felloe.binary.macho import layout as macho
from felloe.binary.macho.reader import Slice
from felloe.binary.macho.signature import (
    SHA1,
    SHA256,
    AdHocSigner,
    Signature,
    current_hashes,
    differing_pages,
    read_signature,
    signature_range,
)
from felloe.blob import Blob, EditedBlob, Patch, PatchedBlob, Zeros
from felloe.errors import Error, FormatError

SIGNATURE_COMMAND_SIZE = 16
_LARGEST_PAGE = 1 << 14
# Older systems know only SHA-1 page hashes.
_FIRST_WITH_SHA256 = (10, 11, 4)


class SignatureChange(StrEnum):
    """What happened to a signature, other than new hashes for the pages that an edit changed."""

    ADDED = "added"
    # It was wrong before the edit.
    REPAIRED = "repaired"
    # A signature with a certificate gave way to an ad hoc one.
    CERTIFICATE_DROPPED = "certificate-dropped"


def needs_signature(facts: Slice) -> bool:
    """Return whether macOS refuses to run the slice unsigned."""
    return facts.is_dynamic and facts.architecture in ("arm64", "arm64e")


def with_commands(
    content: Blob, layout: macho.MachOLayout, facts: Slice, commands: Sequence[macho.Command], identifier: str
) -> tuple[Blob, set[SignatureChange]]:
    """Return the slice `content` with `commands` in its header and a valid signature if it needs one.

    The caller has made sure that the commands fit. `content` itself is returned if nothing changes.
    `identifier` is the name that a new signature gives the code.
    """
    edited = _replace_commands(content, layout, commands)
    try:
        signature = read_signature(layout.reader)
    except FormatError:
        return _sign_afresh(content, layout, facts, commands, identifier, None), {SignatureChange.REPAIRED}
    if signature is None:
        if not needs_signature(facts):
            return edited, set()
        return _sign_afresh(content, layout, facts, commands, identifier, None), {SignatureChange.ADDED}

    header_end = 0
    if edited is not content:
        header_end = max(layout.commands_end, len(layout.header) + sum(len(new.data) for new in commands))
    overwrites, was_stale = _hash_overwrites(edited, signature, header_end)
    changes = {SignatureChange.REPAIRED} if was_stale else set()
    if not overwrites:
        return edited, changes
    # A framework's binary that is copied out alone no longer has the resources that it seals.
    if signature.is_ad_hoc and not signature.seals_resources:
        return PatchedBlob(edited, Patch(tuple(overwrites))), changes
    if not signature.is_ad_hoc:
        changes.add(SignatureChange.CERTIFICATE_DROPPED)
    return _sign_afresh(content, layout, facts, commands, identifier, signature), changes


def _replace_commands(content: Blob, layout: macho.MachOLayout, commands: Sequence[macho.Command]) -> Blob:
    if list(commands) == layout.commands:
        return content
    table = b"".join(command.data for command in commands)
    counts = struct.pack(f"{layout.order}II", len(commands), len(table))
    header = layout.header[:16] + counts + layout.header[24:] + table
    return PatchedBlob(content, Patch(((0, header.ljust(layout.commands_end, b"\0")),)))


def _hash_overwrites(
    edited: Blob, signature: Signature, header_end: int
) -> tuple[list[tuple[int, bytes]], bool]:
    """Return what makes the page hashes right, and whether any past `header_end` was wrong.

    Every page is hashed, not only the header's: a hash that was stale already must not survive.
    """
    overwrites = []
    was_stale = False
    all_hashes = current_hashes(edited.reader(), signature)
    for directory, actual in zip(signature.directories, all_hashes, strict=True):
        pages = differing_pages(directory, actual)
        if pages:
            start = pages[0] * directory.hash_size
            stop = (pages[-1] + 1) * directory.hash_size
            overwrites.append((directory.page_hashes_offset + start, actual[start:stop]))
            was_stale = was_stale or pages[-1] * directory.page_size >= header_end
    return overwrites, was_stale


def _sign_afresh(
    content: Blob,
    layout: macho.MachOLayout,
    facts: Slice,
    commands: Sequence[macho.Command],
    identifier: str,
    old: Signature | None,
) -> Blob:
    """Write an ad hoc signature over the old one if it fits there, and otherwise grow the slice."""
    text = layout.segment(b"__TEXT")
    linkedit = layout.segment(b"__LINKEDIT")
    if text is None or linkedit is None:
        raise FormatError("it cannot be signed, since it lacks a __TEXT or __LINKEDIT segment")
    offset, room = signature_range(layout) or (align_up(linkedit.end, 16), 0)
    if not layout.commands_limit <= offset < 1 << 32 or offset < linkedit.offset:
        raise FormatError(f"it cannot be signed, since a signature cannot lie at offset {offset}")
    signer = AdHocSigner(
        identifier=identifier.encode("utf-8", "surrogateescape"),
        code_limit=offset,
        text_offset=text.offset,
        text_size=text.file_size,
        is_program=facts.role == "program",
    )
    if facts.minimum_version is not None and facts.minimum_version < _FIRST_WITH_SHA256:
        signer = replace(signer, hash_types=(SHA1, SHA256))
    if old is not None:
        first = old.directories[0]
        signer = replace(signer, identifier=first.identifier, page_size=first.page_size)
        if signer.is_program:
            signer = replace(signer, entitlements=old.entitlements)

    after_signature = range(offset + room, content.size)
    if signer.size > room:
        if linkedit.end != content.size or offset + room < content.size:
            raise Error(
                "it cannot be signed, since other data follows the place for its signature",
                "sign it with `codesign --force --sign -` before anything is appended to it",
            )
        room = align_up(signer.size, 16)
        commands = _with_signature_room(layout, commands, linkedit, offset, room)
        after_signature = range(0)
    kept_size = min(offset, content.size)
    code = EditedBlob(
        _replace_commands(content, layout, commands), [range(kept_size), Zeros(offset - kept_size)]
    )
    signature = signer.sign(code.reader())
    return EditedBlob(content, [code, signature, Zeros(room - len(signature)), after_signature])


def _with_signature_room(
    layout: macho.MachOLayout,
    commands: Sequence[macho.Command],
    linkedit: macho.MachOSegment,
    offset: int,
    size: int,
) -> list[macho.Command]:
    """Return `commands`, changed so that __LINKEDIT ends with a signature of `size` bytes at `offset`."""
    order = layout.order
    file_size = offset + size - linkedit.offset
    memory_size = max(linkedit.memory_size, align_up(file_size, _LARGEST_PAGE))
    old_segment = layout.commands[linkedit.index]
    segment_data = bytearray(old_segment.data)
    shape = f"{order}4Q" if layout.is_64_bit else f"{order}4I"
    struct.pack_into(shape, segment_data, 24, linkedit.address, memory_size, linkedit.offset, file_size)
    signature_data = struct.pack(f"{order}4I", macho.LC_CODE_SIGNATURE, SIGNATURE_COMMAND_SIZE, offset, size)
    signature_command = macho.Command(macho.LC_CODE_SIGNATURE, signature_data, order)

    result = list(commands)
    result[result.index(old_segment)] = replace(old_segment, data=bytes(segment_data))
    old_signature_command = layout.find(macho.LC_CODE_SIGNATURE)
    if old_signature_command is None:
        result.append(signature_command)
    else:
        result[result.index(old_signature_command)] = signature_command
    return result

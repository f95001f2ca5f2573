"""Dropping images from the containers of one file."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from felloe.archive import Spool
from felloe.binary.elf.holes import cut_holes
from felloe.binary.gpu import rebuild_container
from felloe.blob import Blob, EditedBlob, Piece, Zeros
from felloe.errors import FormatError
from felloe.gpu_code import Trim

# "holes" and "shortened" make the installed file smaller. "zeroed" makes only the download smaller.
Method = Literal["holes", "shortened", "zeroed"]


class SlimmedFile(NamedTuple):
    """The result of trimming a file's containers."""

    blob: Blob
    # The same, before any hole was cut.
    uncut: Blob
    method: Method
    done: list[Trim]
    # The trims that could not be made, each with the reason.
    failed: list[tuple[Trim, str]]


def slim_file(
    blob: Blob, trims: list[Trim], spool: Spool, advance: Callable[[int], None], *, may_shrink: bool
) -> SlimmedFile:
    """Close up each container at its own offset, and zero or cut out the bytes that this frees.

    `advance` is given the size of each container as its turn comes.
    """
    reader = blob.reader()
    # A container that is a file of its own has nothing after it that must keep its offset.
    is_whole_file = may_shrink and not trims[0].container.section
    pieces: list[Piece] = []
    zero_runs, done, failed = [], [], []
    position = 0
    for trim in trims:
        container = trim.container
        advance(container.size)
        try:
            parts = rebuild_container(reader, container, trim.kept)
        except FormatError as error:
            failed.append((trim, error.message))
            continue
        rebuilt = EditedBlob(blob, [spool.add(part) if isinstance(part, bytes) else part for part in parts])
        if rebuilt.size > container.size:
            failed.append((trim, "its entries share bytes, so it would grow"))
            continue
        pieces += [range(position, container.offset), rebuilt]
        position = container.offset + container.size
        freed = range(container.offset + rebuilt.size, position)
        if not is_whole_file:
            pieces.append(Zeros(len(freed)))
            zero_runs.append(freed)
        done.append(trim)
    pieces.append(range(position, blob.size))
    uncut = EditedBlob(blob, pieces)
    if is_whole_file:
        return SlimmedFile(uncut, uncut, "shortened", done, failed)
    cut = cut_holes(uncut, zero_runs) if may_shrink else uncut
    return SlimmedFile(cut, uncut, "zeroed" if cut is uncut else "holes", done, failed)

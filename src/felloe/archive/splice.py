"""Compressing an edited member by reusing the stretches of old streams that the edit left valid."""

from collections.abc import Iterator
from typing import NamedTuple

from felloe.archive.deflate import END_OF_STREAM, WINDOW, deflate_chunk
from felloe.archive.inflate import INFLATE_ERRORS
from felloe.archive.member import Member
from felloe.archive.records import DEFLATED
from felloe.archive.seams import Seam, block_before, inflater_at, lead_in, lead_out, seam_after, window_before
from felloe.archive.spool import Spool
from felloe.blob import CHUNK, Blob, BytesBlob, EditedBlob, Piece, RangeBlob, Span
from felloe.errors import Error

# Below this, compressing a stretch again is as quick as looking for its seams.
_WORTH_REUSING = 1 << 19
# One thread makes a splice. With this much to compress and little to reuse, all threads together are quicker.
_MUCH_TO_COMPRESS = 64 << 20


class Splice(NamedTuple):
    """A deflate stream made of fresh bytes and of ranges of old streams."""

    stream: Blob
    # How many bytes of `stream` were copied.
    reused_size: int


class _Stretch(NamedTuple):
    """The blocks of `source` between two seams, whose content belongs at `position` of the new member."""

    position: int
    source: Member
    first: Seam
    last: Seam
    # A seam shortly before `last`. None if the stretch ends both the old stream and the new.
    before_last: Seam | None

    @property
    def size(self) -> int:
        return self.last.offset - self.first.offset


class _Joint(NamedTuple):
    """The part of a new stream from inside one copied stretch to inside the next, with all that is fresh."""

    start: Seam
    # The offset at which its content ends, or None if it ends the stream.
    stop: int | None


def can_splice(blob: Blob) -> bool:
    """Tell whether `blob` keeps a range of a compressed member that is long enough to reuse."""
    return isinstance(blob, EditedBlob) and any(map(_is_candidate, blob.spans))


def splice(blob: EditedBlob) -> Splice | None:
    """Compress `blob` around the stretches that can be copied. Returns None if there are too few.

    Raises Error unless the new stream is proven to give the content of `blob`.
    """
    stretches = list(_reusable_stretches(blob))
    reused = sum(stretch.size for stretch in stretches)
    fresh = blob.size - reused
    if not stretches or fresh > max(_MUCH_TO_COMPRESS, 4 * reused):
        return None
    builder = _StreamBuilder(blob)
    for stretch in stretches:
        builder.compress_up_to(stretch.position)
        builder.copy(stretch)
    stream = builder.finish()
    are_unedited = all(_is_unedited(blob, stretch) for stretch in stretches)
    if not are_unedited or not all(_gives_content(stream, joint, blob) for joint in builder.joints):
        raise Error(
            f"the edited {stretches[-1].source.name} did not read back as it should",
            "pass -z 6 to compress everything afresh, and report this",
        )
    return Splice(stream, builder.reused_size)


def _is_candidate(span: Span) -> bool:
    return isinstance(span.source, Member) and span.source.method == DEFLATED and span.size >= _WORTH_REUSING


def _reusable_stretches(blob: EditedBlob) -> Iterator[_Stretch]:
    """Find the blocks that stay valid: those that lie in one span, with the window that they refer to."""
    for span in filter(_is_candidate, blob.spans):
        source = span.source
        assert isinstance(source, Member)
        start = span.start + WINDOW if span.start else 0
        stop = span.start + span.size
        if stop - start < _WORTH_REUSING:
            continue
        first = seam_after(source, start, stop - WINDOW) if start else Seam(0, 0)
        if first is None:
            continue
        ends_both_files = stop == source.size and span.position + span.size == blob.size
        position = span.position + first.offset - span.start
        if ends_both_files:
            yield _Stretch(position, source, first, Seam(source.size, source.packed_size), None)
            continue
        block = block_before(source, stop, first.offset)
        if block is None:
            continue
        before_last, last = block
        if last.offset - first.offset > WINDOW and last.packed_offset > first.packed_offset:
            yield _Stretch(position, source, first, last, max(before_last, first))


class _StreamBuilder:
    """Collects the pieces of a deflate stream for `blob`, and the joints between those that are copied."""

    def __init__(self, blob: Blob) -> None:
        self.joints: list[_Joint] = []
        self.reused_size = 0
        self._pieces: list[Piece] = []
        self._packed_size = 0
        self._reader = blob.reader()
        self._spool = Spool()
        self._done = 0
        self._joint_start: Seam | None = Seam(0, 0)

    def compress_up_to(self, stop: int) -> None:
        before = window_before(self._reader, self._done)
        for offset in range(self._done, stop, CHUNK):
            data = self._reader.read(offset, min(CHUNK, stop - offset))
            self._add(self._spool.add(deflate_chunk(data, before, None)))
            before = data[-WINDOW:]
        self._done = stop

    def copy(self, stretch: _Stretch) -> None:
        source, first, last = stretch.source, stretch.first, stretch.last
        assert self._joint_start is not None
        self.joints.append(_Joint(self._joint_start, stretch.position + WINDOW))
        start = first.packed_offset
        if first.bit:
            self._add(BytesBlob(lead_in(source.read_packed(start, 1)[0], first.bit)))
            start += 1
        self._joint_start = None
        if stretch.before_last is not None:
            offset, packed_offset, bit = stretch.before_last
            new_offset = stretch.position + offset - first.offset
            self._joint_start = Seam(new_offset, self._packed_size + packed_offset - start, bit)
        self._add(RangeBlob(source.read_packed, start, last.packed_offset - start))
        if last.bit:
            self._add(BytesBlob(lead_out(source.read_packed(last.packed_offset, 1)[0], last.bit)))
        self.reused_size += last.packed_offset - start
        self._done += stretch.size

    def finish(self) -> Blob:
        """Return the stream, with what is left after the last stretch."""
        if self._joint_start is not None:
            self.compress_up_to(self._reader.size)
            self._add(BytesBlob(END_OF_STREAM))
            self.joints.append(_Joint(self._joint_start, None))
        return EditedBlob(BytesBlob(b""), self._pieces)

    def _add(self, piece: Blob) -> None:
        self._pieces.append(piece)
        self._packed_size += piece.size


def _is_unedited(blob: EditedBlob, stretch: _Stretch) -> bool:
    """Return whether `blob` takes a stretch's content from the very range that the stretch inflates to."""
    spans = list(blob.spans_between(stretch.position, stretch.position + stretch.size))
    return spans == [Span(stretch.position, stretch.size, stretch.source, stretch.first.offset)]


def _gives_content(stream: Blob, joint: _Joint, blob: Blob) -> bool:
    """Return whether a joint of the finished stream inflates to its part of `blob`.

    A joint reaches one window into the stretch that follows it. From there on the decoder has the same
    window and the same input as when the old stream was checked, so the rest needs no second inflating.
    """
    content = blob.reader()
    # Asking for one byte more makes the decoder read the end of the stream.
    stop = blob.size + 1 if joint.stop is None else joint.stop
    try:
        inflater = inflater_at(stream.reader().read, joint.start, window_before(content, joint.start.offset))
        for piece in inflater.pieces_up_to(stop):
            if piece != content.read(inflater.offset - len(piece), len(piece)):
                return False
    except INFLATE_ERRORS:
        return False
    if joint.stop is not None:
        return inflater.offset == joint.stop
    return inflater.decoder.eof and (inflater.offset, inflater.packed_offset) == (blob.size, stream.size)

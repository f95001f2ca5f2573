"""Dropping images from one file's containers, and proving that its GPUs are offered what they were before."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from felloe.archive import Spool
from felloe.binary.elf.holes import cut_holes, load_differences, loaded_view
from felloe.binary.gpu import Container, GpuImage, image_digests, read_container, rebuild_container
from felloe.blob import Blob, EditedBlob, Piece, Zeros, is_same_content, ranges_outside
from felloe.errors import Error, FormatError
from felloe.gpu_code import Trim
from felloe.sdk.targets import GpuRules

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


def check_slimmed(
    path: str,
    before: Blob,
    slimmed: SlimmedFile,
    gpus: Sequence[str],
    rules: GpuRules,
    advance: Callable[[int], None],
) -> None:
    """Raise Error unless only containers and headers changed, and each GPU is offered the same images."""
    try:
        fault = next(_faults(before, slimmed, gpus, rules, advance), None)
    except FormatError as error:
        fault = error.message
    if fault is not None:
        workaround = "try --no-holes, and " if slimmed.method == "holes" else ""
        raise Error(
            f"the slimmed {path} failed its check, so nothing was written: {fault}",
            f"{workaround}report this, with the file if you can",
        )


def _faults(
    before: Blob, slimmed: SlimmedFile, gpus: Sequence[str], rules: GpuRules, advance: Callable[[int], None]
) -> Iterator[str]:
    containers = [trim.container for trim in slimmed.done]
    changed = [range(container.offset, container.offset + container.size) for container in containers]
    growth = slimmed.uncut.size - before.size
    if growth and slimmed.method != "shortened":
        yield "its size changed"
    for part in ranges_outside(range(before.size), changed):
        if not is_same_content(before, part.start, slimmed.uncut, part.start + growth, len(part)):
            yield f"bytes {part.start} to {part.stop} changed, outside any container"

    # The containers are read again where the runtime will look for them.
    after = slimmed.blob
    if slimmed.method == "holes":
        yield from load_differences(slimmed.uncut, slimmed.blob)
        after = loaded_view(before, slimmed.blob)
    comparison = _Comparison(before, after)
    for old in containers:
        advance(old.size)
        new = read_container(comparison.new_reader, old.offset, min(old.offset + old.size, after.size))
        if new.format != old.format:
            yield f"the container at byte {old.offset} changed its format"
        offers = {(_offered(old, gpu, rules), _offered(new, gpu, rules)): gpu for gpu in gpus}
        for (old_images, new_images), gpu in offers.items():
            if not comparison.are_same(old, old_images, new, new_images):
                yield f"the container at byte {old.offset} offers {gpu} other images"


def _offered(container: Container, gpu: str, rules: GpuRules) -> tuple[GpuImage, ...]:
    return tuple(image for image in container.images if rules.must_keep(image.target, gpu))


def _without_offsets(images: Sequence[GpuImage]) -> list[GpuImage]:
    return [image._replace(offset=0) for image in images]


class _Comparison:
    def __init__(self, before: Blob, after: Blob) -> None:
        self._before = before
        self._after = after
        self._old_reader = before.reader()
        self.new_reader = after.reader()

    def are_same(
        self, old: Container, old_images: Sequence[GpuImage], new: Container, new_images: Sequence[GpuImage]
    ) -> bool:
        """Tell whether two lists of images have the same names and bytes, in the same order."""
        if _without_offsets(old_images) != _without_offsets(new_images):
            return False
        if old.format == "compressed-bundle":
            old_digests = image_digests(self._old_reader, old, old_images)
            return old_digests == image_digests(self.new_reader, new, new_images)
        for was, now in zip(old_images, new_images, strict=True):
            old_start, new_start = old.offset + was.offset, new.offset + now.offset
            if not is_same_content(self._before, old_start, self._after, new_start, was.size):
                return False
        return True

"""The proof, made on every run, that a slimmed file offers its GPUs what the whole one did."""

from collections.abc import Callable, Iterator, Sequence

from felloe.binary.elf.holes import load_differences, loaded_view
from felloe.binary.gpu import Container, Image, image_digests, read_container
from felloe.blob import Blob, is_same_content, ranges_outside
from felloe.errors import Error, FormatError
from felloe.sdk.targets import GpuRules
from felloe.slim.editing import SlimmedFile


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


def _offered(container: Container, gpu: str, rules: GpuRules) -> tuple[Image, ...]:
    return tuple(image for image in container.images if rules.must_keep(image.target, gpu))


def _without_offsets(images: Sequence[Image]) -> list[Image]:
    return [image._replace(offset=0) for image in images]


class _Comparison:
    def __init__(self, before: Blob, after: Blob) -> None:
        self._before = before
        self._after = after
        self._old_reader = before.reader()
        self.new_reader = after.reader()

    def are_same(
        self, old: Container, old_images: Sequence[Image], new: Container, new_images: Sequence[Image]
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

"""What a file holds for GPUs: containers, and the images in them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

ContainerFormat = Literal["fatbin", "bundle", "compressed-bundle", "kernel-pack", "code-object"]
# "portable" code is compiled at run time: PTX, LTO-IR or SPIR-V. "host" is a bundle's placeholder.
ImageKind = Literal["machine", "portable", "host", "unknown"]

_TARGET_PLACEHOLDER = "@GFXARCH@"


class GpuImage(NamedTuple):
    """One entry of a container: the code of one compilation unit for one target."""

    kind: ImageKind
    # Such as sm_90a, compute_80, lto_75, gfx90a:xnack- or amdgcnspirv. Empty for "host" and "unknown".
    target: str
    # From the start of the container. In a compressed bundle, both describe the unpacked bundle.
    offset: int
    size: int
    # Its id in a bundle, or the `LIBRARY#UNIT` key in a kernel pack.
    name: str = ""


class Container(NamedTuple):
    """The images of one compilation unit, among which the runtime chooses; or a whole kernel pack."""

    format: ContainerFormat
    # In the file.
    offset: int
    size: int
    images: tuple[GpuImage, ...]
    # Empty if the container is a file of its own.
    section: str = ""

    @property
    def is_relocatable(self) -> bool:
        """Whether it holds code from `nvcc -rdc`, which the driver links if nothing ready-linked fits."""
        return self.section.startswith("__nv_rel")

    def stored_size(self, image: GpuImage) -> int:
        """Return the bytes of the file that `image` takes. A compressed bundle's are shared out by size."""
        if self.format != "compressed-bundle" or not image.size:
            return image.size
        unpacked = sum(other.size for other in self.images)
        return max(1, self.size * image.size // unpacked)


class Unreadable(NamedTuple):
    """GPU code that is damaged, or of a format or version that felloe does not know."""

    offset: int
    # The bytes up to the next container, or to the end of the section.
    size: int
    section: str
    reason: str


@dataclass(frozen=True, slots=True)
class PackReference:
    """Where a ROCm library whose kernels were moved out looks for them."""

    # The library's name in the packs, whose keys are `KERNEL_NAME#UNIT`.
    kernel_name: str
    # From the library's folder. They may hold `@GFXARCH@`, which stands for the GPU's target.
    search_paths: tuple[str, ...]

    def paths_for(self, target: str) -> list[str]:
        """Return the paths that the runtime tries for `target`. With "*", they are globs for all packs."""
        return [path.replace(_TARGET_PLACEHOLDER, target, 1) for path in self.search_paths]

    def owns(self, image: GpuImage) -> bool:
        """Tell whether an image of a kernel pack is this library's."""
        return self.kernel_name in (image.name, image.name.rpartition("#")[0])


@dataclass(frozen=True, slots=True)
class DeviceCode:
    """All the GPU code of one file."""

    containers: tuple[Container, ...] = ()
    unreadable: tuple[Unreadable, ...] = ()
    pack_reference: PackReference | None = None
    # It has a section for GPU code that was emptied. `pack_reference` may say where the code went.
    was_moved_out: bool = False

    def __bool__(self) -> bool:
        return bool(self.containers or self.unreadable or self.pack_reference or self.was_moved_out)

    def images(self) -> Iterator[GpuImage]:
        """Yield the images of all the containers."""
        for container in self.containers:
            yield from container.images

    def bytes_by_target(self) -> Counter[str]:
        """Return how many bytes of the file each target takes."""
        sizes: Counter[str] = Counter()
        for container in self.containers:
            for image in container.images:
                if image.target:
                    sizes[image.target] += container.stored_size(image)
        return sizes
